//! The user memory that a transfer names.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::{mem, slice};

use bellows_abi::page::Perms;
use bellows_base::errno::{Error, Result};
use bellows_base::user::{USER_END, UserAddr};
use bellows_base::{ensure, error};
use bellows_fs::channel::{Direction, block_on};
use bellows_fs::open_file::OpenFile;
use bellows_fs::scratch::{MAX_RECORD_LEN, PIECE_LEN, Scratch};
use bellows_task::Task;
use linux_raw_sys::general::{O_NONBLOCK, POLLERR, POLLIN, UIO_MAXIOV};
use zerocopy::IntoBytes;

/// The most bytes in one call, as on Linux.
pub const MAX_LEN: usize = 0x7fff_f000;
pub const BAD_BUFFER: Error = error!(EFAULT, "the buffer is not mapped");
/// The user memory that a call names.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(UserAddr, usize),
    /// An array of `struct iovec`, and its length.
    Many(UserAddr, usize),
}

/// Addresses and lengths.
enum Parts {
    One([usize; 2]),
    Many(Vec<[usize; 2]>),
}

/// The part of some [`Buffers`] before the first byte that cannot be accessed.
pub struct Segments {
    parts: Parts,
    pub len: usize,
    /// Whether more bytes than that were asked for.
    pub is_cut: bool,
    /// Whether the call cannot have slept since the mappings were checked.
    is_fresh: bool,
}

impl Segments {
    pub fn new(task: &Task, buffers: Buffers, direction: Direction) -> Result<Self> {
        let parts = match buffers {
            Buffers::One(address, len) => {
                ensure!(
                    isize::try_from(len).is_ok(),
                    EFAULT,
                    "the buffer is larger than memory"
                );
                Parts::One([address.0, len])
            }
            Buffers::Many(address, count) => {
                ensure!(count <= UIO_MAXIOV as usize, EINVAL, "too many buffers");
                let mut parts = vec![[0_usize; 2]; count];
                task.memory().read(address, parts.as_mut_bytes())?;
                ensure!(
                    parts.iter().all(|&[_, len]| isize::try_from(len).is_ok()),
                    EINVAL,
                    "a negative length"
                );
                Parts::Many(parts)
            }
        };
        let mut segments = Self {
            parts,
            len: 0,
            is_cut: false,
            is_fresh: true,
        };
        // Linux refuses these even if it would move no byte, as at the end of a file.
        let is_too_high = |&[address, len]: &[usize; 2]| len > 0 && address >= USER_END;
        if segments.parts().iter().any(is_too_high) {
            return Err(BAD_BUFFER);
        }
        segments.trim(task, direction);
        Ok(segments)
    }

    fn parts(&self) -> &[[usize; 2]] {
        match &self.parts {
            Parts::One(part) => slice::from_ref(part),
            Parts::Many(parts) => parts,
        }
    }

    fn trim(&mut self, task: &Task, direction: Direction) {
        let perms = match direction {
            Direction::Read => Perms::WRITE,
            Direction::Write => Perms::READ,
        };
        let mut total = 0;
        for &[address, len] in self.parts() {
            let wanted = len.min(MAX_LEN - total);
            let usable = task.memory().accessible(UserAddr(address), wanted, perms);
            total += usable;
            if usable < wanted {
                self.is_cut = true;
                break;
            }
        }
        self.len = total;
    }

    /// Whether bytes were asked for, but not even the first can be accessed.
    pub fn is_unusable(&self) -> bool {
        self.is_cut && self.len == 0
    }

    /// Gives `copy` each address of the `len` bytes after `skip`, and its place among those bytes.
    fn visit(
        &self,
        mut skip: usize,
        len: usize,
        mut copy: impl FnMut(UserAddr, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        for &[address, room] in self.parts() {
            let start = skip.min(room);
            let part = (room - start).min(len - done);
            if part > 0 {
                copy(UserAddr(address).offset(start), done..done + part)?;
            }
            skip -= start;
            done += part;
        }
        Ok(())
    }

    /// Copies out the bytes that follow the first `skip`.
    pub fn gather(&self, task: &Task, skip: usize, into: &mut [u8]) -> Result<()> {
        self.visit(skip, into.len(), |address, part| {
            task.memory().read(address, &mut into[part])
        })
    }

    /// Copies in bytes after the first `skip`.
    pub fn scatter(&self, task: &Task, skip: usize, bytes: &[u8]) -> Result<()> {
        self.visit(skip, bytes.len(), |address, part| {
            task.memory().write(address, &bytes[part])
        })
    }

    /// Whether a read from a stream that has moved `done` bytes goes on without waiting. A program
    /// that waits for edges takes a short read to mean that nothing is left.
    pub fn wants_more(&self, task: &Task, file: &OpenFile, done: usize) -> bool {
        (1..self.len).contains(&done)
            && done.is_multiple_of(PIECE_LEN)
            && !file.keeps_records()
            && file.poll(task) & (POLLIN | POLLERR) == POLLIN
    }

    /// A buffer for the next read from a stream, no larger than what can be delivered after `done`
    /// bytes. Another thread may have unmapped memory while the call slept.
    pub fn room(&mut self, task: &Task, file: &OpenFile, done: usize) -> Result<Scratch<'static>> {
        if !mem::take(&mut self.is_fresh) {
            self.trim(task, Direction::Read);
        }
        let keeps_records = file.keeps_records();
        if self.is_cut && (keeps_records || self.len <= done) {
            return Err(BAD_BUFFER);
        }
        let most = if keeps_records {
            MAX_RECORD_LEN
        } else {
            PIECE_LEN
        };
        task.kernel
            .vfs
            .scratch
            .take(self.len.saturating_sub(done).min(most))
    }
}

/// Writes up to `len` bytes to `file`, waiting for room as its flags say. `step` gets the count so
/// far and a buffer, which it fills and writes. A failure is reported only if nothing has moved.
pub fn write_pieces(
    task: &Task,
    file: &OpenFile,
    len: usize,
    dont_wait: bool,
    mut step: impl FnMut(usize, &mut [u8]) -> Result<usize>,
) -> Result<usize> {
    let keeps_records = file.keeps_records();
    ensure!(
        !keeps_records || len <= MAX_RECORD_LEN,
        EMSGSIZE,
        "a message has at most 256 KiB"
    );
    let waits = file.may_block() && !dont_wait && file.flags() & O_NONBLOCK == 0;
    let mut done = 0;
    loop {
        let piece = if keeps_records {
            len
        } else {
            file.piece_len().min(len - done)
        };
        let attempt = || step(done, &mut task.kernel.vfs.scratch.take(piece)?);
        let moved = unless_moved(
            done,
            block_on(task, file, Direction::Write, dont_wait, attempt),
        )?;
        done += moved;
        if done >= len || moved == 0 || keeps_records || (moved < piece && !waits) {
            return Ok(done);
        }
    }
}

/// Makes a failure the end of a transfer, if `done` bytes have moved already.
pub fn unless_moved(done: usize, result: Result<usize>) -> Result<usize> {
    result.or_else(|error| if done == 0 { Err(error) } else { Ok(0) })
}
