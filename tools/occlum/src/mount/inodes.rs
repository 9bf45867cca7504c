//! The numbers by which the kernel knows the enclave's files.

use std::collections::HashMap;

use bellows_abi::file_call::Status;
use bellows_abi::inspect::FileId;
use fuser::{Errno, INodeNo};

pub fn id(status: &Status) -> FileId {
    (status.device, status.inode)
}

/// A file keeps its number for as long as it is mounted. The first gets 1, which is the root's.
#[derive(Default)]
pub struct Inodes {
    /// Each file, and how often the kernel has been given it.
    files: Vec<(FileId, u64)>,
    indices: HashMap<FileId, usize>,
}

impl Inodes {
    /// Counts `lookups` more.
    pub fn number(&mut self, id: FileId, lookups: u64) -> INodeNo {
        let index = *self.indices.entry(id).or_insert_with(|| {
            self.files.push((id, 0));
            self.files.len() - 1
        });
        self.files[index].1 += lookups;
        INodeNo(index as u64 + 1)
    }

    fn file(&mut self, number: INodeNo) -> Option<&mut (FileId, u64)> {
        self.files
            .get_mut(usize::try_from(number.0).ok()?.checked_sub(1)?)
    }

    pub fn id(&mut self, number: INodeNo) -> Result<FileId, Errno> {
        self.file(number).map(|(id, _)| *id).ok_or(Errno::ESTALE)
    }

    /// Gives the file if the enclave need no longer hold it.
    pub fn forget(&mut self, number: INodeNo, lookups: u64) -> Option<FileId> {
        let (id, left) = self.file(number).filter(|_| number != INodeNo::ROOT)?;
        *left = left.saturating_sub(lookups);
        (*left == 0).then_some(*id)
    }
}
