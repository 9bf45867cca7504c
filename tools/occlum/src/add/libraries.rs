//! Finds the files that a loader opens for an ELF file, by glibc's or musl's rules, without
//! running anything.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;

use super::elf::Elf;
use super::ld_cache;
use crate::files::folder_of;

/// The folders that the common builds of glibc search last.
const GLIBC_FOLDERS: &str =
    "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
const MUSL_FOLDERS: &str = "/lib:/usr/local/lib:/usr/lib";
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";
/// Libraries for which musl's loader stands in.
const MUSL_PARTS: [&str; 7] = [
    "libc.",
    "libpthread.",
    "librt.",
    "libm.",
    "libdl.",
    "libutil.",
    "libxnet.",
];

/// What one ELF file needs, directly or not.
#[derive(Default)]
pub struct Needs {
    /// Host paths, spelt as the loader spells them.
    pub files: Vec<PathBuf>,
    pub missing: Vec<Missing>,
}

/// A library or loader that the host lacks.
pub struct Missing {
    pub name: OsString,
    pub needed_by: PathBuf,
    /// Where the loader would look.
    pub candidates: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Libc {
    Glibc,
    Musl,
}

/// A search of the host that remembers the files it has read.
pub struct Libraries {
    library_path: Vec<PathBuf>,
    cache: HashMap<OsString, PathBuf>,
    read: HashMap<PathBuf, Option<Rc<Elf>>>,
}

impl Libraries {
    /// `library_path` is the enclave's `LD_LIBRARY_PATH`; `cache` is the host's `ld.so.cache`.
    pub fn new(library_path: &str, cache: &[u8]) -> Self {
        Self {
            library_path: folders(library_path.as_bytes()),
            cache: ld_cache::parse(cache).unwrap_or_default(),
            read: HashMap::new(),
        }
    }

    /// Empty if `path` is no dynamically linked ELF file.
    pub fn needs(&mut self, path: &Path) -> Needs {
        let mut needs = Needs::default();
        let Some(root) = self.elf(path) else {
            return needs;
        };
        match &root.interpreter {
            Some(loader) if loader.is_file() => needs.files.push(loader.clone()),
            Some(loader) => needs.missing.push(Missing {
                name: loader.into(),
                needed_by: path.to_owned(),
                candidates: vec![loader.clone()],
            }),
            None => {}
        }
        let libc = libc_of(&root);
        let system = match libc {
            Libc::Glibc => folders(GLIBC_FOLDERS.as_bytes()),
            Libc::Musl => musl_folders(&root, &mut needs),
        };

        // Loaders go breadth first, and load each name once.
        let mut seen = HashSet::new();
        let mut queue = VecDeque::from([(path.to_owned(), root, Vec::new())]);
        while let Some((path, elf, inherited)) = queue.pop_front() {
            let (search, passed_on) = self.search_order(libc, &path, &elf, inherited);
            for name in &elf.needed {
                let is_part = |part: &&str| name.as_bytes().starts_with(part.as_bytes());
                if (libc == Libc::Musl && MUSL_PARTS.iter().any(is_part))
                    || !seen.insert(name.clone())
                {
                    continue;
                }
                let cached = self
                    .cache
                    .get(name)
                    .filter(|_| libc == Libc::Glibc)
                    .cloned();
                let candidates: Vec<_> = if name.as_bytes().contains(&b'/') {
                    expand(name, &path)
                } else {
                    let within = |folder: &PathBuf| folder.join(name);
                    let early = search.iter().map(within).chain(cached.clone());
                    early.chain(system.iter().map(within)).collect()
                };
                let found = candidates
                    .iter()
                    .find_map(|at| Some((at.clone(), self.elf(at)?)));
                let Some((library, library_elf)) = found else {
                    let (name, needed_by) = (name.clone(), path.clone());
                    needs.missing.push(Missing {
                        name,
                        needed_by,
                        candidates,
                    });
                    continue;
                };
                if cached.as_ref() == Some(&library) && !self.is_beside_libc(&library) {
                    needs.files.push(ld_cache::PATH.into());
                }
                needs.files.push(library.clone());
                queue.push_back((library, library_elf, passed_on.clone()));
            }
        }
        needs
    }

    /// The folders searched before the system's, and those that the file's libraries inherit.
    fn search_order(
        &self,
        libc: Libc,
        path: &Path,
        elf: &Elf,
        inherited: Vec<PathBuf>,
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let own = elf.runpath.as_ref().or(elf.rpath.as_ref());
        let own = own.map_or_else(Vec::new, |list| expand(list, path));
        let variable = &self.library_path[..];
        if libc == Libc::Glibc && elf.runpath.is_some() {
            return ([variable, &own].concat(), inherited);
        }
        let chain = [own, inherited].concat();
        match libc {
            Libc::Glibc => ([&chain, variable].concat(), chain),
            Libc::Musl => ([variable, &chain].concat(), chain),
        }
    }

    /// Whether glibc is sure to find a library with no cache.
    fn is_beside_libc(&self, library: &Path) -> bool {
        let libc = self.cache.get(OsStr::new("libc.so.6"));
        libc.is_some_and(|libc| libc.parent() == library.parent())
    }

    fn elf(&mut self, path: &Path) -> Option<Rc<Elf>> {
        let entry = self.read.entry(path.to_owned());
        entry
            .or_insert_with(|| Elf::read(path).map(Rc::new))
            .clone()
    }
}

fn libc_of(elf: &Elf) -> Libc {
    let loader = elf.interpreter.as_deref().and_then(Path::file_name);
    let mut names = elf.needed.iter().map(OsString::as_os_str).chain(loader);
    let is_musl = |name: &OsStr| name == "libc.so" || name.as_bytes().contains_str("musl-x86_64");
    if names.any(is_musl) {
        Libc::Musl
    } else {
        Libc::Glibc
    }
}

/// musl reads its folders from a file in the `etc` beside its loader's folder.
fn musl_folders(elf: &Elf, needs: &mut Needs) -> Vec<PathBuf> {
    let loader = elf.interpreter.as_deref().unwrap_or(Path::new(MUSL_LOADER));
    let file = folder_of(folder_of(loader)).join("etc/ld-musl-x86_64.path");
    let Ok(list) = fs::read(&file) else {
        return folders(MUSL_FOLDERS.as_bytes());
    };
    needs.files.push(file);
    folders(&list)
}

fn expand(list: &OsStr, file: &Path) -> Vec<PathBuf> {
    let origin = folder_of(file).as_os_str().as_bytes();
    folders(
        &list
            .as_bytes()
            .replace("${ORIGIN}", "$ORIGIN")
            .replace("$ORIGIN", origin),
    )
}

/// Splits a search path. Programs start in `/`, so relative entries start there.
pub fn folders(list: &[u8]) -> Vec<PathBuf> {
    let entries = list
        .split(|byte| b":\n".contains(byte))
        .filter(|entry| !entry.is_empty());
    entries
        .map(|entry| Path::new("/").join(OsStr::from_bytes(entry)))
        .collect()
}
