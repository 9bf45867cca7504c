//! The modes of `fallocate` that file systems do not provide themselves.
//!
//! The caller holds the file's write gate. Moving a range copies it, in several steps.

use core::ops::Range;

use bellows_abi::file_call::Allocation;
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_mm::cache::Position;

use crate::OpenFile;
use crate::attributes::BLOCK;
use crate::inode::{MAX_FILE_SIZE, Object, Regular};
use crate::scratch::PIECE_LEN;
impl OpenFile {
    pub fn zero_range(&self, range: Range<u64>, growth: Allocation) -> Result<()> {
        self.allocate(growth, range.clone())?;
        self.allocate(Allocation::PunchHole, range.clone())?;
        self.allocate(growth, range)
    }

    /// Removes `range`, and moves what follows into its place.
    pub fn collapse_range(&self, range: Range<u64>) -> Result<()> {
        let (file, size) = self.for_shifting(&range)?;
        ensure!(
            range.end < size,
            EINVAL,
            "the range reaches the end of the file"
        );
        let len = range.end - range.start;
        file.check_resize(size - len)?;
        let mut buffer = zeroed(PIECE_LEN)?;
        for from in (range.end..size).step_by(PIECE_LEN) {
            copy_piece(file, from, from - len, &mut buffer)?;
        }
        self.resize(size - len)
    }

    /// Makes `range` a hole, and moves what was there and after it up.
    pub fn insert_range(&self, range: Range<u64>) -> Result<()> {
        let (file, size) = self.for_shifting(&range)?;
        ensure!(
            range.start < size,
            EINVAL,
            "the range starts past the end of the file"
        );
        let len = range.end - range.start;
        ensure!(size + len <= MAX_FILE_SIZE, EFBIG, "past the largest size");
        // First, so that a full disk cannot stop the move half-way.
        self.allocate(Allocation::Extend, range.end..size + len)?;
        let (mut buffer, mut end) = (zeroed(PIECE_LEN)?, size);
        while end > range.start {
            let piece = &mut buffer[..at_most(end - range.start, PIECE_LEN)];
            end -= piece.len() as u64;
            copy_piece(file, end, end + len, piece)?;
        }
        self.allocate(Allocation::PunchHole, range)
    }

    fn for_shifting(&self, range: &Range<u64>) -> Result<(&(dyn Regular + 'static), u64)> {
        let Object::Regular(file) = &self.object else {
            return Err(error!(ENODEV, "not a regular file"));
        };
        ensure!(
            (range.start | range.end).is_multiple_of(BLOCK),
            EINVAL,
            "the range is not of whole blocks"
        );
        file.check_write(|| Ok(0))?;
        Ok((&**file, file.size()?))
    }
}

fn copy_piece(file: &(dyn Regular + 'static), from: u64, to: u64, buffer: &mut [u8]) -> Result<()> {
    let len = file.pages().read(from, buffer)?;
    let written = file.pages().write(Position::At(to), &buffer[..len])?;
    ensure!(
        written.end == to + len as u64,
        ENOSPC,
        "no room to move the range"
    );
    Ok(())
}
