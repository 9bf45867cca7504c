//! Bringing a store in line with a rebuilt image, before any of its files is in use.
//!
//! The store records the image that it was last used with, and for each of its names what the
//! image had there. So one walk over its names finds what has changed, and tells of it once.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bellows_abi::file_call::Time;
use bellows_abi::image;
use bellows_abi::image::{Blob, DIRECTORY_DIGEST, Reader};
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::Result;
use bellows_base::rt::logging::tell_user;
use bellows_store::{Digest, Entry, Id, Lower, Origin, Purpose, ROOT};
use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};

use super::entries::format_of;
use super::origin;
use super::origin::ImageDirectory;
use super::volume::{Transaction, Volume, update};
use crate::attributes::{lose_name, now};
use crate::inode::PERMISSIONS;
use crate::scratch::PIECE_LEN;

/// The name in the root directory that covers the whole image. No file can have it.
pub const WHOLE_IMAGE: &[u8] = b"";
/// How many names are taken from the store at once.
const BATCH_LEN: usize = 256;
/// How many paths of each kind of news get a line.
const MAX_LINES: usize = 10;
/// The most characters of a path that a line shows, so that the remedy still fits.
const MAX_SHOWN_LEN: usize = 160;

/// Does nothing if the store was last used with this image.
pub fn follow(volume: &Volume, root: Blob) -> Result<()> {
    if volume.reading().covered(ROOT, WHOLE_IMAGE)? == Some(root.hash()) {
        return Ok(());
    }
    let mut walk = Walk {
        volume,
        pending: Vec::new(),
        dropped: Vec::new(),
        hidden: 0,
        gone: 0,
        is_recorded: true,
    };
    // A walk that is cut short leaves the store in line with neither image.
    walk.change(None, |it| Ok(it.set_covered(ROOT, WHOLE_IMAGE, None)?));
    let (listing, path) = (root, Vec::new());
    walk.pending
        .push((ROOT, Some(ImageDirectory { listing, path })));
    while let Some((id, lower)) = walk.pending.pop() {
        walk.directory(id, lower)?;
    }
    while let Some(name) = walk.dropped.pop() {
        walk.dropped_directory(&name)?;
    }
    for (count, what) in [(walk.hidden, "are hidden"), (walk.gone, "are gone")] {
        if let Some(more @ 1..) = count.checked_sub(MAX_LINES) {
            tell_user(format_args!("{more} more such files {what}"));
        }
    }
    if walk.is_recorded {
        walk.change(None, |it| {
            Ok(it.set_covered(ROOT, WHOLE_IMAGE, Some(root.hash()))?)
        });
    }
    Ok(())
}

struct Walk<'a> {
    volume: &'a Volume,
    /// Stored directories yet to be seen, each with the image's that shows through it.
    pending: Vec<(Id, Option<ImageDirectory>)>,
    /// Directories that came from an earlier image and are not in this one, parents first.
    dropped: Vec<Name>,
    hidden: usize,
    gone: usize,
    /// Whether the store has taken every change.
    is_recorded: bool,
}

/// A name of a stored file.
struct Name {
    directory: Id,
    name: Vec<u8>,
    id: Id,
    format: u32,
    /// Its path in the image, unless the directory hides that.
    path: Option<Vec<u8>>,
    /// What the image has there.
    covered: Option<image::Entry>,
}

impl Walk<'_> {
    /// A store that is full or read-only is still used, and the next run tries again.
    fn change(
        &mut self,
        updated: impl IntoIterator<Item = Id>,
        changes: impl FnOnce(&mut Transaction<'_>) -> Result<()>,
    ) {
        self.is_recorded =
            self.is_recorded && (self.volume.transact(Purpose::Free, updated, changes)).is_ok();
    }

    fn directory(&mut self, directory: Id, lower: Option<ImageDirectory>) -> Result<()> {
        let listing = lower.as_ref().map(|it| it.listing).unwrap_or_default();
        let image = self.volume.vfs.image.directory(listing)?;
        let mut last = Vec::new();
        loop {
            let mut batch = Vec::with_capacity(BATCH_LEN);
            let store = self.volume.reading();
            store.entries_after(directory, &last, |name, entry| {
                batch.push((name.to_vec(), entry));
                if batch.len() < BATCH_LEN {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            match batch.last() {
                Some((name, _)) => last.clone_from(name),
                None => return Ok(()),
            }
            for (name, entry) in batch {
                let found = image.binary_search_by(|entry| entry.name.cmp(&name));
                let covered = found.ok().map(|index| &image[index]);
                match entry {
                    Entry::Whiteout => _ = self.record(directory, &name, covered)?,
                    Entry::File { id, format } => self.file(Name {
                        directory,
                        path: lower.as_ref().map(|it| origin::join(&it.path, &name)),
                        name,
                        id,
                        format,
                        covered: covered.cloned(),
                    })?,
                }
            }
        }
    }

    /// Records what the image has under a name, and says whether that is news.
    fn record(
        &mut self,
        directory: Id,
        name: &[u8],
        covered: Option<&image::Entry>,
    ) -> Result<bool> {
        let digest: Option<Digest> = covered.map(|entry| entry.kind.digest());
        let is_new = self.volume.reading().covered(directory, name)? != digest;
        if is_new {
            self.change(None, |it| Ok(it.set_covered(directory, name, digest)?));
        }
        Ok(is_new)
    }

    fn file(&mut self, name: Name) -> Result<()> {
        if name.format == S_IFDIR {
            return self.subdirectory(name);
        }
        let Some(old) = self.volume.reading().origin(name.id)? else {
            return self.tell_if_hiding(&name, |walk, kind| walk.has_content_of(&name, kind));
        };
        let is_in_place = name.path.as_ref() == Some(&old.path);
        let source = match is_in_place {
            true => name.covered.clone(),
            false => origin::find(self.volume, &old.path)?,
        };
        let Some(source) = source.filter(|it| format_of(&it.kind) == name.format) else {
            if !is_in_place {
                self.tell_of_gone(&old.path);
            }
            self.remove(&name);
            return Ok(());
        };
        let new = origin::of(&source, old.path.clone());
        if new != old {
            self.refresh(name.id, &old, &new);
        }
        self.tell_if_hiding(&name, |_, kind| Ok(kind.digest() == new.digest))
    }

    fn subdirectory(&mut self, name: Name) -> Result<()> {
        let (volume, inode) = (self.volume, self.volume.inode(name.id)?);
        let (path, shows) = match inode.attributes.lower {
            Lower::ByName => (name.path.clone(), name.covered.clone()),
            Lower::Hidden => (None, None),
            Lower::Moved => {
                let path = volume.text(name.id, &inode)?;
                let shows = origin::find(volume, &path)?;
                (Some(path), shows)
            }
        };
        let listing = match shows.map(|entry| entry.kind) {
            Some(image::Kind::Directory(listing)) => Some(listing),
            _ => None,
        };
        let is_dropped = listing.is_none()
            && inode.attributes.lower == Lower::ByName
            && volume.reading().covered(name.directory, &name.name)? == Some(DIRECTORY_DIGEST);
        // An empty one stands in for one that has gone, so that its files keep their paths.
        let listing = listing.unwrap_or_default();
        let path = path.filter(|path| Origin::allows(path));
        let lower = path.map(|path| ImageDirectory { listing, path });
        self.pending.push((name.id, lower));
        if is_dropped {
            self.dropped.push(name);
            return Ok(());
        }
        self.tell_if_hiding(&name, |_, kind| Ok(format_of(kind) == S_IFDIR))
    }

    /// Removes it, unless it still holds files of a program's.
    fn dropped_directory(&mut self, name: &Name) -> Result<()> {
        if self.volume.has_files_in(name.id)? {
            return self.tell_if_hiding(name, |_, _| Ok(false));
        }
        self.remove(name);
        Ok(())
    }

    /// New content brings its time, by which programs tell that a file has changed. Otherwise a
    /// time or a mode that a program has set stays.
    fn refresh(&mut self, id: Id, old: &Origin, new: &Origin) {
        let [old_time, new_time] = [old.mtime, new.mtime].map(|seconds| Time { seconds, nanos: 0 });
        self.change([id], |transaction| {
            update(transaction, id, |it| {
                if new.digest != old.digest || it.modified == old_time {
                    it.modified = new_time;
                }
                if it.mode & PERMISSIONS == old.mode & PERMISSIONS {
                    it.mode = it.mode & S_IFMT | new.mode & PERMISSIONS;
                }
                it.changed = now();
            })?;
            Ok(transaction.set_origin(id, Some(new))?)
        });
    }

    /// Forgets a name, so that whatever the image has there shows.
    fn remove(&mut self, name: &Name) {
        let (directory, id, mut was_last) = (name.directory, name.id, false);
        self.change([directory, id], |transaction| {
            transaction.set_entry(directory, &name.name, None)?;
            transaction.set_covered(directory, &name.name, None)?;
            if name.format == S_IFDIR {
                update(transaction, directory, |it| it.links -= 1)?;
            }
            was_last = update(transaction, id, |it| {
                lose_name(it, it.changed);
                it.links == 0
            })?;
            Ok(())
        });
        if was_last {
            self.volume.delete(id);
        }
    }

    /// Tells the user if the image has something new under a name, unless that `is_alike`.
    fn tell_if_hiding(
        &mut self,
        name: &Name,
        is_alike: impl FnOnce(&Self, &image::Kind) -> Result<bool>,
    ) -> Result<()> {
        let is_new = self.record(name.directory, &name.name, name.covered.as_ref())?;
        if let (true, Some(entry), Some(path)) = (is_new, &name.covered, &name.path)
            && !is_alike(self, &entry.kind)?
        {
            self.hidden += 1;
            if self.hidden <= MAX_LINES {
                tell_user(format_args!(
                    "{} in the image is hidden by a different file that a program stored; have a \
                     program update that, or erase all stored files with `occlum build --reset`",
                    shown(path)
                ));
            }
        }
        Ok(())
    }

    fn tell_of_gone(&mut self, path: &[u8]) {
        self.gone += 1;
        if self.gone <= MAX_LINES {
            tell_user(format_args!(
                "the image no longer has the file {}, so a name that a program moved or linked it \
                 to is gone too",
                shown(path)
            ));
        }
    }

    fn has_content_of(&self, name: &Name, kind: &image::Kind) -> Result<bool> {
        let inode = self.volume.inode(name.id)?;
        let content = match (name.format, kind) {
            (S_IFLNK, image::Kind::Symlink(target)) => {
                return Ok(self.volume.text(name.id, &inode)? == *target);
            }
            (S_IFREG, image::Kind::File { content, .. }) if content.len() == inode.size => *content,
            _ => return Ok(false),
        };
        let (mut reader, len) = (Reader::new(content), at_most(inode.size, PIECE_LEN));
        let (mut ours, mut theirs) = (zeroed(len)?, zeroed(len)?);
        for offset in (0..inode.size).step_by(PIECE_LEN) {
            let len = self.volume.reading().read(name.id, offset, &mut ours)?;
            self.volume
                .vfs
                .image
                .read(&mut reader, offset, &mut theirs)?;
            if ours[..len] != theirs[..len] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The end of a path in the image, as text for one line. The store's own names are secret.
fn shown(path: &[u8]) -> String {
    let text: Vec<char> = String::from_utf8_lossy(path).escape_debug().collect();
    let cut = text.len().saturating_sub(MAX_SHOWN_LEN);
    let dots = if cut > 0 { "..." } else { "" };
    dots.chars().chain(text[cut..].iter().copied()).collect()
}
