//! `occlum add`: copies host files to the same paths in the image, with all they need to run.

mod elf;
mod image;
pub mod ld_cache;
mod ledger;
pub mod libraries;
mod merge;
pub mod paths;
mod script;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use self::image::Image;
use self::ledger::Ledger;
use self::libraries::{Libraries, Missing, folders};
use crate::config::Settings;
use crate::files::folder_of;
use crate::instance::Instance;
use crate::key;
use crate::terminal::{say, warn};

/// Folders of a new image that are links into `/usr` on most hosts.
const MERGED_FOLDERS: [&str; 4] = ["/bin", "/sbin", "/lib", "/lib64"];
/// Views of the host's kernel, which mean nothing in the enclave.
pub const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
/// Where the C library looks for programs when `PATH` is unset.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// The most links that Linux follows in one path.
const MAX_LINKS: u32 = 40;

/// Why a path is copied.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reason {
    /// The user named it, or it interprets a script that they named.
    Named,
    /// It lies in a folder that is copied. It may be an optional plug-in, so a library that it
    /// lacks is only worth a warning.
    Inside,
    /// A loader opens it. What it needs in turn is already known.
    Loaded,
}

/// Copies `paths` into the image of the instance in the current folder.
pub fn add(paths: &[PathBuf]) -> Result<()> {
    let instance = Instance::current()?;
    let _lock = instance.lock()?;
    let settings = Settings::read(instance.root())?;
    fs::create_dir_all(instance.image_folder()).context("cannot make image/")?;
    let image_root = fs::canonicalize(instance.image_folder())?;

    let private = instance.generated().into_iter().chain(key::default_path());
    let mut excluded: Vec<_> = private
        .map(|path| fs::canonicalize(&path).unwrap_or(path))
        .collect();
    excluded.extend(KERNEL_FOLDERS.map(PathBuf::from));
    let mut adder = Adder {
        image: Image::new(image_root, Ledger::load(instance.ledger_file())),
        libraries: Libraries::new(
            settings.variable("LD_LIBRARY_PATH").unwrap_or_default(),
            &fs::read(ld_cache::PATH).unwrap_or_default(),
        ),
        program_folders: folders(settings.variable("PATH").unwrap_or(DEFAULT_PATH).as_bytes()),
        excluded,
        queue: Vec::new(),
        visited: HashSet::new(),
        copied: HashSet::new(),
        missing: Vec::new(),
    };
    for path in paths {
        adder
            .accept(path)
            .with_context(|| format!("cannot add {}", path.display()))?;
    }

    let outcome = adder.copy_all();
    let totals = adder.image.finish();
    outcome?;
    let totals = totals?;
    for path in paths.iter().filter_map(|path| path::absolute(path).ok()) {
        if is_program(&path) && !settings.is_entry_point(&path) {
            warn(format_args!(
                "{} is not under entry_points, so only other programs can start it; for `occlum run`, add {:?} to entry_points in Occlum.json",
                path.display(),
                folder_of(&path)
            ));
        }
    }
    say(format_args!(
        "Files copied to image/: {} ({}); already there: {}",
        totals.copied,
        HumanBytes(totals.bytes),
        totals.unchanged
    ))
}

/// A library may be executable too.
fn is_program(path: &Path) -> bool {
    let is_library = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .split('.')
        .any(|part| part == "so");
    !is_library && fs::metadata(path).is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

struct Adder {
    image: Image,
    libraries: Libraries,
    program_folders: Vec<PathBuf>,
    /// Real paths that are never copied.
    excluded: Vec<PathBuf>,
    queue: Vec<(PathBuf, Reason)>,
    visited: HashSet<(PathBuf, Reason)>,
    /// Files and links that have been dealt with.
    copied: HashSet<PathBuf>,
    missing: Vec<(Missing, Reason)>,
}

impl Adder {
    /// Checks a path from the command line and queues it.
    fn accept(&mut self, path: &Path) -> Result<()> {
        fs::symlink_metadata(path)?;
        match fs::canonicalize(path) {
            Ok(real) => {
                ensure!(
                    !self.is_excluded(&real),
                    "the image, the build, the signing key, /proc, /sys and /dev are never copied"
                );
                ensure!(
                    real.is_file() || real.is_dir(),
                    "it is neither a file nor a folder"
                );
            }
            Err(error) => warn(format_args!(
                "{} is a link to nothing: {error}",
                path.display()
            )),
        }
        self.queue.push((path::absolute(path)?, Reason::Named));
        Ok(())
    }

    fn copy_all(&mut self) -> Result<()> {
        for folder in MERGED_FOLDERS.map(Path::new) {
            if folder.is_symlink() {
                self.follow(folder).with_context(|| {
                    format!(
                        "cannot make image{} a link, as on the host",
                        folder.display()
                    )
                })?;
            }
        }
        while let Some((path, reason)) = self.queue.pop() {
            if self.visited.insert((path.clone(), reason)) {
                self.copy(&path, reason)
                    .with_context(|| format!("cannot add {}", path.display()))?;
            }
        }
        self.report_missing()
    }

    fn copy(&mut self, path: &Path, reason: Reason) -> Result<()> {
        let Some(real) = self.follow(path)? else {
            return Ok(());
        };
        let kind = fs::metadata(&real)?.file_type();
        if kind.is_dir() {
            // A link to a folder above itself is a loop, and could bring in the whole host.
            if reason == Reason::Inside && real != path && path.starts_with(&real) {
                return Ok(());
            }
            self.image.put_folder(&real)?;
            for entry in fs::read_dir(&real)? {
                self.queue.push((entry?.path(), Reason::Inside));
            }
        } else if kind.is_file() {
            if self.copied.insert(real.clone()) {
                self.image.put_file(&real)?;
            }
            self.queue_needs(&real, reason)?;
        } else {
            warn(format_args!(
                "left out {}, which is a device, pipe or socket",
                real.display()
            ));
        }
        Ok(())
    }

    /// Walks an absolute path as the kernel does, and copies each folder and link on the way.
    /// Returns its real path, unless it dangles, loops or is excluded.
    fn follow(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let mut real = PathBuf::new();
        let mut rest = path.to_owned();
        let mut links = 0;
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else {
                return Ok(Some(real));
            };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::ParentDir => real = folder_of(&real).to_owned(),
                Component::CurDir => {}
                part => real.push(part),
            }
            match fs::symlink_metadata(&real) {
                _ if self.is_excluded(&real) => return Ok(None),
                Ok(metadata) if metadata.is_symlink() && links < MAX_LINKS => {
                    links += 1;
                    if self.copied.insert(real.clone()) {
                        self.image.put_link(&real)?;
                    }
                    after = fs::read_link(&real)?.join(after);
                    real.pop();
                }
                Ok(metadata) if metadata.is_symlink() => return Ok(None),
                Ok(metadata) if metadata.is_dir() => self.image.pass_through(&real)?,
                Ok(_) if after.as_os_str().is_empty() => {}
                Err(error) if links == 0 => return Err(error.into()),
                Ok(_) | Err(_) => return Ok(None),
            }
            rest = after;
        }
    }

    fn queue_needs(&mut self, file: &Path, reason: Reason) -> Result<()> {
        if reason == Reason::Loaded {
            return Ok(());
        }
        let mut needs = self.libraries.needs(file);
        self.queue.extend(
            needs
                .files
                .into_iter()
                .map(|file| (file.host, Reason::Loaded)),
        );
        if reason == Reason::Named {
            for program in script::interpreters(file, &self.program_folders)? {
                if program.is_file() {
                    self.queue.push((program, Reason::Named));
                } else {
                    needs.missing.push(Missing {
                        name: program.clone().into(),
                        needed_by: file.to_owned(),
                        candidates: vec![program],
                        home: None,
                    });
                }
            }
        }
        self.missing
            .extend(needs.missing.into_iter().map(|missing| (missing, reason)));
        Ok(())
    }

    fn report_missing(&self) -> Result<()> {
        // A plug-in often counts on its program to have loaded a library from the same folder tree.
        let added: HashSet<_> = self
            .copied
            .iter()
            .filter_map(|path| path.file_name())
            .collect();
        let mut required = BTreeMap::new();
        let mut optional = BTreeMap::new();
        for (missing, reason) in &self.missing {
            if missing.candidates.iter().any(|path| self.image.holds(path)) {
                continue;
            }
            if *reason == Reason::Named {
                required.insert(&missing.name, &missing.needed_by);
            } else if !added.contains(missing.name.as_os_str()) {
                optional.insert(&missing.name, &missing.needed_by);
            }
        }
        let describe = |(name, user): (&OsString, &PathBuf)| {
            format!("cannot find {name:?}, which {} needs", user.display())
        };
        optional.into_iter().map(describe).for_each(warn);
        let required: Vec<_> = required.into_iter().map(describe).collect();
        ensure!(
            required.is_empty(),
            "{}. Everything else is copied. Install what is missing, or name its folder in \
             LD_LIBRARY_PATH (for a program, PATH) under env.default in Occlum.json, and add again",
            required.join("; ")
        );
        Ok(())
    }

    fn is_excluded(&self, real: &Path) -> bool {
        self.excluded
            .iter()
            .any(|excluded| real.starts_with(excluded))
    }
}
