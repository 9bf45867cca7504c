//! A directory's entries at one moment, as `getdents64` gives them.
//!
//! An open directory reads from one listing until it is rewound, so that no entry is skipped or
//! repeated when others come and go. A position is the index of an entry.

use alloc::vec::Vec;
use core::iter;

use bellows_base::buffer::{at_most, reserve};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};

const HEADER_LEN: usize = 19;
const MAX_LEN: usize = 256 << 20;

#[derive(Default)]
pub struct Listing {
    records: Vec<u8>,
    ends: Vec<usize>,
}

impl Listing {
    /// Adds an entry. `format` is the type bits of its mode.
    pub fn push(&mut self, inode: u64, format: u32, name: &[u8]) -> Result<()> {
        let len = (HEADER_LEN + name.len() + 1).next_multiple_of(8);
        let record_len =
            u16::try_from(len).map_err(|_| error!(EIO, "an entry's name is too long"))?;
        let end = self.records.len() + len;
        ensure!(
            end <= MAX_LEN,
            ENOMEM,
            "the directory's listing is over 256 MiB"
        );
        reserve(&mut self.records, len)?;
        reserve(&mut self.ends, 1)?;
        self.ends.push(end);
        self.records.extend(inode.to_le_bytes());
        self.records.extend(self.ends.len().to_le_bytes());
        self.records.extend(record_len.to_le_bytes());
        self.records.push((format >> 12).to_le_bytes()[0]);
        self.records.extend(name);
        self.records.resize(end, 0);
        Ok(())
    }

    /// The name of each entry.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let starts = iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).filter_map(|(&start, &end)| {
            let padded = &self.records[start + HEADER_LEN..end];
            padded.split(|&byte| byte == 0).next()
        })
    }

    /// The whole records from `position` that fit `room`, and how many they are.
    pub fn records(&self, position: u64, room: usize) -> Result<(&[u8], u64)> {
        let (before, after) = self.ends.split_at(at_most(position, self.ends.len()));
        let start = before.last().copied().unwrap_or(0);
        let count = after.partition_point(|end| end - start <= room);
        ensure!(
            count > 0 || after.is_empty(),
            EINVAL,
            "no room for one entry"
        );
        let end = after[..count].last().copied().unwrap_or(start);
        Ok((&self.records[start..end], count as u64))
    }
}
