//! Writes the finished tree. Each entry is new, in a folder just made, so no link is followed.

use crate::attributes::{Ownership, key};
use std::collections::BTreeMap;
use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::some_of;
use super::tree::{Attributes, Content, Node, Tree};
use crate::add::paths::{normalize, relative, under};
use crate::files::folder_of;

/// On the host, these would lend the importing user's rights to whoever runs the file.
const SET_ID: u32 = 0o6000;
/// What `occlum build` needs of each file, and of each folder.
const FILE_ACCESS: u32 = 0o400;
const FOLDER_ACCESS: u32 = 0o500;

/// What became of the tree.
#[derive(Default)]
pub struct Written {
    pub files: u64,
    pub bytes: u64,
    pub ownerships: BTreeMap<String, Ownership>,
    skipped: Vec<String>,
}

impl Written {
    pub fn notes(&self) -> Option<String> {
        let names = some_of(&self.skipped);
        (!names.is_empty()).then(|| format!("Skipped, as devices or FIFOs: {names}"))
    }
}

/// Makes the folder `image`.
pub fn write(tree: &Tree, image: &Path) -> Result<Written> {
    let mut writer = Writer {
        tree,
        image,
        placed: HashMap::new(),
        written: Written::default(),
    };
    writer.write_all(Path::new("/"), tree.root())?;
    Ok(writer.written)
}

pub fn mode(bits: u32) -> Permissions {
    Permissions::from_mode(bits & 0o7777)
}

struct Writer<'a> {
    tree: &'a Tree,
    image: &'a Path,
    /// Where each spooled file has gone.
    placed: HashMap<&'a Path, PathBuf>,
    written: Written,
}

impl<'a> Writer<'a> {
    fn write_all(&mut self, path: &Path, node: &'a Node) -> Result<()> {
        let copy = under(self.image, path);
        let failure = || format!("cannot write {path:?} in image/");
        let attributes = match node {
            Node::Folder(_, attributes) => Some(attributes),
            Node::File(content) => Some(&content.attributes),
            _ => None,
        };
        if let Some(attributes) = attributes.filter(|it| it.ownership != Ownership::default()) {
            self.written
                .ownerships
                .insert(key(path), attributes.ownership.clone());
        }
        match node {
            Node::Folder(entries, attributes) => {
                fs::create_dir(&copy).with_context(failure)?;
                for (name, node) in entries {
                    self.write_all(&path.join(name), node)?;
                }
                set_attributes(&copy, attributes, attributes.mode | FOLDER_ACCESS)
            }
            Node::File(content) => self.place(content, copy),
            Node::Link(target) => {
                symlink(confined(self.tree, folder_of(path), target), copy).map_err(Into::into)
            }
            Node::Special => {
                self.written.skipped.push(path.display().to_string());
                Ok(())
            }
        }
        .with_context(failure)
    }

    fn place(&mut self, content: &'a Content, copy: PathBuf) -> Result<()> {
        self.written.files += 1;
        if let Some(first) = self.placed.get(content.spooled.as_path()) {
            return Ok(fs::hard_link(first, copy)?);
        }
        let Content {
            spooled,
            attributes,
        } = content;
        self.written.bytes += fs::metadata(spooled)?.len();
        let bits = attributes.mode & !SET_ID | FILE_ACCESS;
        set_attributes(spooled, attributes, bits)?;
        fs::rename(spooled, &copy)?;
        self.placed.insert(spooled, copy);
        Ok(())
    }
}

fn set_attributes(path: &Path, attributes: &Attributes, bits: u32) -> Result<()> {
    let modified = UNIX_EPOCH.checked_add(Duration::from_secs(attributes.modified));
    let file = File::open(path)?;
    file.set_modified(modified.unwrap_or(UNIX_EPOCH))?;
    Ok(file.set_permissions(mode(bits))?)
}

/// A target that leads, from `folder`, where `target` does in the image, and stays in `image/` on
/// the host too, so that `cp x image/var/run/` cannot land in the host's `/run`.
///
/// It climbs no higher than the root, and after that only descends. If every link has that form,
/// no chain of them leaves the root.
fn confined(tree: &Tree, folder: &Path, target: &Path) -> PathBuf {
    let parts: Vec<_> = target.components().collect();
    let descends = |part: &&Component| matches!(part, Component::Normal(_) | Component::CurDir);
    let descent = parts.iter().rev().take_while(descends).count();
    let (climb, descent) = parts.split_at(parts.len() - descent);
    let only_climbs = climb.iter().all(|&part| part == Component::ParentDir);
    if only_climbs && climb.len() < folder.components().count() {
        return target.to_owned();
    }
    let top = folder.join(PathBuf::from_iter(climb));
    let mut reached = tree.resolve(&top).unwrap_or_else(|_| normalize(&top));
    reached.extend(descent);
    relative(folder, &reached)
}
