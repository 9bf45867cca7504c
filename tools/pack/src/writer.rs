//! Stores a scanned tree, depth first, so that a listing follows all that it names.

use bellows_abi::image::encode_directory;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bellows_abi::image::{Blob, Entry, ImageKey, ImageRoot, Kind, MAX_TABLE_LEN, ROOT_INODE};
use object::elf::ELFMAG;

use crate::index::{Index, StoredFile, StoredFiles};
use crate::rewrite::{MAX_ELF_LEN, find_patches};
use crate::scan::{Node, NodeKind};
use crate::stamp::Stamp;
use crate::store::Store;
use crate::{PackError, Packed, Progress};

/// The bytes read between two reports of progress.
const PIECE_LEN: u64 = 1 << 20;

pub struct Writer<'a, 'k> {
    store: &'a mut Store<'k>,
    key: Option<ImageKey>,
    previous: Option<(Index, File)>,
    progress: &'a mut dyn FnMut(Progress),
    total_bytes: u64,
    last_inode: u64,
    packed: Packed,
    files: StoredFiles,
}

impl<'a, 'k> Writer<'a, 'k> {
    pub fn new(
        store: &'a mut Store<'k>,
        previous: Option<(Index, File)>,
        key: Option<ImageKey>,
        total_bytes: u64,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Self {
        Self {
            store,
            key,
            previous,
            progress,
            total_bytes,
            last_inode: ROOT_INODE,
            packed: Packed::default(),
            files: StoredFiles::new(),
        }
    }

    pub fn write(
        mut self,
        source: &Path,
        nodes: &[Node],
    ) -> Result<(Packed, StoredFiles), PackError> {
        self.advance(0);
        self.packed.root = ImageRoot::new(self.directory(source, nodes)?);
        Ok((self.packed, self.files))
    }

    fn directory(&mut self, folder: &Path, nodes: &[Node]) -> Result<Blob, PackError> {
        let mut entries = Vec::with_capacity(nodes.len());
        for node in nodes {
            let path = folder.join(&node.name);
            let (kind, mtime) = match &node.kind {
                NodeKind::Directory(nodes) => (Kind::Directory(self.directory(&path, nodes)?), 0),
                NodeKind::File(stamp, time) => {
                    let StoredFile {
                        content, patches, ..
                    } = self.file(&path, *stamp)?;
                    (
                        Kind::File { content, patches },
                        time.seconds(content.hash()),
                    )
                }
                NodeKind::Symlink(target) => (Kind::Symlink(target.clone()), 0),
            };
            self.last_inode += 1;
            entries.push(Entry {
                name: node.name.as_bytes().to_vec(),
                mode: node.mode,
                mtime,
                inode: self.last_inode,
                kind,
                extra: node.extra.clone(),
            });
        }
        let listing = encode_directory(&entries)?;
        if listing.len() > MAX_TABLE_LEN {
            return Err(PackError::TooWide(folder.into()));
        }
        self.store.add(&listing)
    }

    fn file(&mut self, path: &Path, stamp: Stamp) -> Result<StoredFile, PackError> {
        let stored = match self.reuse(stamp)? {
            Some(stored) => stored,
            None => self.read(path, stamp)?,
        };
        self.files.insert(stamp, stored);
        self.packed.files += 1;
        self.packed.sites_patched += stored.sites_patched;
        self.packed.sites_left += stored.sites_left;
        Ok(stored)
    }

    /// Takes an unchanged file from the old image.
    fn reuse(&mut self, stamp: Stamp) -> Result<Option<StoredFile>, PackError> {
        let Some((index, image)) = &self.previous else {
            return Ok(None);
        };
        let Some(mut stored) = index.files.get(&stamp).copied() else {
            return Ok(None);
        };
        for blob in [&mut stored.content].into_iter().chain(&mut stored.patches) {
            *blob = self.store.copy(image, *blob)?;
        }
        self.advance(stamp.size());
        Ok(Some(stored))
    }

    fn read(&mut self, path: &Path, stamp: Stamp) -> Result<StoredFile, PackError> {
        stamp.settle();
        // The name may stand for a link or a FIFO by now.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)
            .map_err(PackError::reading(path))?;

        // An ELF stays in memory, so that the bytes decoded are the bytes hashed.
        let mut bytes = Vec::new();
        let mut rest = (&file).take(stamp.size());
        let mut is_elf = None;
        loop {
            let start = bytes.len();
            let piece = rest.by_ref().take(PIECE_LEN).read_to_end(&mut bytes);
            let len = piece.map_err(PackError::reading(path))?;
            if len == 0 {
                break;
            }
            if len as u64 == stamp.size() && self.is_key_file(&bytes) {
                return Err(PackError::HoldsKey(path.into()));
            }
            self.store.append(&bytes[start..])?;
            self.advance(len as u64);
            if !*is_elf.get_or_insert(bytes.starts_with(&ELFMAG) && stamp.size() <= MAX_ELF_LEN) {
                bytes.clear();
            }
        }
        let metadata = file.metadata().map_err(PackError::reading(path))?;
        if rest.limit() != 0 || Stamp::of(&metadata) != stamp {
            return Err(PackError::Changed(path.into()));
        }
        self.packed.files_read += 1;

        let content = self.store.finish_blob()?;
        let rewrite = find_patches(&bytes);
        let mut stored = StoredFile {
            content,
            sites_left: rewrite.sites_patched + rewrite.sites_left,
            ..StoredFile::default()
        };
        let table = postcard::to_allocvec(&rewrite.table)?;
        if rewrite.sites_patched > 0 && table.len() <= MAX_TABLE_LEN {
            stored.patches = Some(self.store.add(&table)?);
            stored.sites_patched = rewrite.sites_patched;
            stored.sites_left = rewrite.sites_left;
        }
        Ok(stored)
    }

    /// Goes by content, so that a copy under any name is found.
    fn is_key_file(&self, bytes: &[u8]) -> bool {
        self.key
            .is_some_and(|key| str::from_utf8(bytes).is_ok_and(|text| text.parse() == Ok(key)))
    }

    fn advance(&mut self, bytes: u64) {
        self.packed.bytes += bytes;
        (self.progress)(Progress {
            done_bytes: self.packed.bytes,
            total_bytes: self.total_bytes,
        });
    }
}
