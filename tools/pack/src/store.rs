//! Appends blobs to a new image file, each distinct one once.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem;
use std::path::{Path, PathBuf};

use bellows_abi::image::{Blob, HEADER, Hash, TreeBuilder};

use crate::PackError;

/// An image under construction. Dropping it unpublished leaves the old image as it was.
pub struct Store {
    file: File,
    partial: PathBuf,
    target: PathBuf,
    /// Where the last finished blob ends.
    end: u64,
    /// The tree of the blob being written.
    tree: TreeBuilder,
    blobs: HashMap<(u64, Hash), Blob>,
}

impl Store {
    /// The caller holds the index's lock, so the partial file can have a fixed name and the next
    /// build reclaims one that a killed build left.
    pub fn create(target: &Path) -> Result<Self, PackError> {
        let partial = target.with_added_extension("partial");
        let mut store = Self {
            file: File::create(&partial).map_err(PackError::writing(&partial))?,
            partial,
            target: target.into(),
            end: HEADER.len() as u64,
            tree: TreeBuilder::default(),
            blobs: HashMap::new(),
        };
        store.with_file(|file| file.write_all(HEADER))?;
        Ok(store)
    }

    /// Adds bytes to the blob being written.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), PackError> {
        self.tree.update(bytes);
        self.with_file(|file| file.write_all(bytes))
    }

    /// Ends the blob being written. If the image holds its like, the room is used again.
    pub fn finish_blob(&mut self) -> Result<Blob, PackError> {
        let (blob, levels) = mem::take(&mut self.tree).finish(self.end);
        if let Some(twin) = self.twin(blob) {
            let end = SeekFrom::Start(self.end);
            self.with_file(|file| file.seek(end))?;
            return Ok(twin);
        }
        self.with_file(|file| file.write_all(&levels))?;
        Ok(self.record(blob))
    }

    /// Adds a whole blob.
    pub fn add(&mut self, bytes: &[u8]) -> Result<Blob, PackError> {
        self.append(bytes)?;
        self.finish_blob()
    }

    /// Adds a blob of another image, with its tree.
    pub fn copy(&mut self, mut image: &File, blob: Blob) -> Result<Blob, PackError> {
        if let Some(twin) = self.twin(blob) {
            return Ok(twin);
        }
        self.with_file(|file| {
            image.seek(SeekFrom::Start(blob.offset()))?;
            if io::copy(&mut image.take(blob.stored_len()), file)? < blob.stored_len() {
                return Err(io::Error::other("the old image shrank during the build"));
            }
            Ok(())
        })?;
        Ok(self.record(blob.moved_to(self.end)))
    }

    /// Puts the image in place of the old one, and returns it.
    pub fn publish(mut self) -> Result<File, PackError> {
        let end = self.end;
        let image = self.with_file(|file| {
            file.set_len(end)?;
            file.sync_all()?;
            file.try_clone()
        })?;
        fs::rename(&self.partial, &self.target).map_err(PackError::writing(&self.target))?;
        Ok(image)
    }

    fn twin(&self, blob: Blob) -> Option<Blob> {
        if blob.is_empty() {
            return Some(blob);
        }
        self.blobs.get(&(blob.len(), blob.hash())).copied()
    }

    fn record(&mut self, blob: Blob) -> Blob {
        self.end += blob.stored_len();
        self.blobs.insert((blob.len(), blob.hash()), blob);
        blob
    }

    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> Result<T, PackError> {
        work(&mut self.file).map_err(PackError::writing(&self.partial))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Already gone if it was published; otherwise the next build overwrites what remains.
        let _ = fs::remove_file(&self.partial);
    }
}
