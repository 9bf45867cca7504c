//! Moving bytes between files and user memory, in pieces that pass through the heap.

use alloc::collections::VecDeque;
use alloc::vec;
use core::ops::Range;

use bellows_abi::file_call::Seek;
use bellows_abi::page::Perms;
use linux_raw_sys::errno::EPIPE;
use linux_raw_sys::general::{
    O_APPEND, O_DSYNC, RWF_APPEND, RWF_DSYNC, RWF_HIPRI, RWF_SYNC, SEEK_CUR, SEEK_DATA, SEEK_END,
    SEEK_HOLE, SEEK_SET, SIGPIPE, UIO_MAXIOV,
};
use zerocopy::IntoBytes;

use super::non_negative;
use crate::errno::{Error, Result, ensure, error};
use crate::fs::inode::Object;
use crate::fs::open_file::OpenFile;
use crate::fs::zeroed;
use crate::mm::UserAddr;
use crate::task::Task;

/// The most bytes in one piece: what a pipe holds.
const PIECE_LEN: usize = 64 << 10;
/// The most bytes in one call, as on Linux.
const MAX_LEN: usize = 0x7fff_f000;
const BAD_BUFFER: Error = error!(EFAULT, "the buffer is not mapped");

/// Where and how to transfer.
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// `None` is the file's position.
    offset: Option<u64>,
    /// Status flags that hold for this call only.
    flags: u32,
}

impl Request {
    pub fn at(offset: i64) -> Result<Self> {
        Ok(Self {
            offset: Some(non_negative(offset)?),
            flags: 0,
        })
    }

    pub fn with_flags(offset: i64, flags: u32) -> Result<Self> {
        let request = if offset == -1 {
            Self::default()
        } else {
            Self::at(offset)?
        };
        ensure!(
            flags & !(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND) == 0,
            EOPNOTSUPP,
            "unsupported flags"
        );
        let when = |bits, flag| if flags & bits == 0 { 0 } else { flag };
        Ok(Self {
            flags: when(RWF_APPEND, O_APPEND) | when(RWF_DSYNC | RWF_SYNC, O_DSYNC),
            ..request
        })
    }

    fn offset_after(self, done: usize) -> Option<u64> {
        self.offset.map(|offset| offset + done as u64)
    }
}

/// The user memory that a call names.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(UserAddr, usize),
    /// An array of `struct iovec`, and its length.
    Many(UserAddr, usize),
}

/// The part of some [`Buffers`] before the first byte that cannot be accessed.
struct Segments {
    left: VecDeque<[usize; 2]>,
    len: usize,
    /// Whether bytes were asked for, but not even the first can be accessed.
    is_unusable: bool,
}

impl Segments {
    fn new(task: &Task, buffers: Buffers, perms: Perms) -> Result<Self> {
        let mut segments = match buffers {
            Buffers::One(address, len) => {
                ensure!(
                    isize::try_from(len).is_ok(),
                    EFAULT,
                    "the buffer is larger than memory"
                );
                vec![[address.0, len]]
            }
            Buffers::Many(address, count) => {
                ensure!(count <= UIO_MAXIOV as usize, EINVAL, "too many buffers");
                let mut segments = vec![[0_usize; 2]; count];
                task.memory().read(address, segments.as_mut_bytes())?;
                ensure!(
                    segments
                        .iter()
                        .all(|&[_, len]| isize::try_from(len).is_ok()),
                    EINVAL,
                    "a negative length"
                );
                segments
            }
        };
        let (mut total, mut is_cut) = (0, false);
        segments.retain_mut(|[address, len]| {
            let wanted = if is_cut {
                0
            } else {
                (*len).min(MAX_LEN - total)
            };
            if wanted == 0 {
                return false;
            }
            *len = task.memory().accessible(UserAddr(*address), wanted, perms);
            is_cut = *len < wanted;
            total += *len;
            true
        });
        Ok(Self {
            left: segments.into(),
            len: total,
            is_unusable: is_cut && total == 0,
        })
    }

    /// Uses up the next `len` bytes, giving `copy` each address and its place among those bytes.
    fn advance(
        &mut self,
        len: usize,
        mut copy: impl FnMut(UserAddr, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let [address, room] = self.left.pop_front().ok_or(BAD_BUFFER)?;
            let part = room.min(len - done);
            copy(UserAddr(address), done..done + part)?;
            done += part;
            if part < room {
                self.left.push_front([address + part, room - part]);
            }
        }
        Ok(())
    }
}

/// Moves up to `len` bytes, by giving `step` the count so far and a buffer for the next piece. It
/// stops at a short piece. A failure is reported only if nothing has moved.
fn in_pieces(len: usize, mut step: impl FnMut(usize, &mut [u8]) -> Result<usize>) -> Result<u64> {
    let mut buffer = zeroed(len.min(PIECE_LEN))?;
    let mut done = 0;
    loop {
        let piece = &mut buffer[..PIECE_LEN.min(len - done)];
        let moved =
            step(done, piece).or_else(|error| if done == 0 { Err(error) } else { Ok(0) })?;
        done += moved;
        if moved < piece.len() || done == len {
            return Ok(done as u64);
        }
    }
}

pub fn read(task: &Task, fd: i32, buffers: Buffers, request: Result<Request>) -> Result<u64> {
    let (request, file) = (request?, task.files().descriptors.usable(fd)?);
    ensure!(file.is_readable(), EBADF, "not open for reading");
    let mut segments = Segments::new(task, buffers, Perms::WRITE)?;
    if segments.is_unusable && file.remaining(request.offset)? != Some(0) {
        return Err(BAD_BUFFER);
    }
    let len = if file.may_block() {
        segments.len.min(PIECE_LEN)
    } else {
        segments.len
    };
    in_pieces(len, |done, piece| {
        let count = file.read(request.offset_after(done), piece)?;
        segments.advance(count, |address, part| {
            task.memory().write(address, &piece[part])
        })?;
        Ok(count)
    })
}

pub fn write(task: &Task, fd: i32, buffers: Buffers, request: Result<Request>) -> Result<u64> {
    let (request, file) = (request?, task.files().descriptors.usable(fd)?);
    ensure!(file.is_writable(), EBADF, "not open for writing");
    let mut segments = Segments::new(task, buffers, Perms::READ)?;
    if segments.is_unusable {
        return Err(BAD_BUFFER);
    }
    in_pieces(segments.len, |done, piece| {
        segments.advance(piece.len(), |address, part| {
            task.memory().read(address, &mut piece[part])
        })?;
        write_piece(
            task,
            &file,
            request.offset_after(done),
            piece,
            request.flags,
        )
    })
}

fn write_piece(
    task: &Task,
    file: &OpenFile,
    offset: Option<u64>,
    bytes: &[u8],
    more_flags: u32,
) -> Result<usize> {
    let flags = file.flags() | more_flags;
    let written = file.write(offset, bytes, flags).inspect_err(|error| {
        if error.errno == EPIPE {
            task.raise(SIGPIPE);
        }
    })?;
    if flags & O_DSYNC != 0 && matches!(file.object, Object::Regular(_)) {
        file.sync()?;
    }
    Ok(written)
}

pub fn sendfile(task: &Task, to: i32, from: i32, offset: UserAddr, len: usize) -> Result<u64> {
    let descriptors = &task.files().descriptors;
    let (from, to) = (descriptors.usable(from)?, descriptors.usable(to)?);
    ensure!(
        from.is_readable() && to.is_writable(),
        EBADF,
        "not open in that direction"
    );
    ensure!(
        offset.is_null() || !from.may_block(),
        ESPIPE,
        "a stream has no offsets"
    );
    let has_offsets = !from.may_block() && !matches!(from.object, Object::Directory(_));
    ensure!(
        has_offsets && to.flags() & O_APPEND == 0,
        EINVAL,
        "these files cannot be spliced"
    );
    ensure!(isize::try_from(len).is_ok(), EINVAL, "a negative length");

    let start = if offset.is_null() {
        from.seek(Seek::Current(0))?
    } else {
        non_negative(task.memory().read_value(offset)?)?
    };
    let sent = in_pieces(len.min(MAX_LEN), |done, piece| {
        match from.read(Some(start + done as u64), piece)? {
            0 => Ok(0),
            count => write_piece(task, &to, None, &piece[..count], 0),
        }
    })?;
    let end = start + sent;
    if offset.is_null() {
        from.seek(Seek::Start(end.cast_signed()))?;
    } else {
        task.memory().write_value(offset, &end)?;
    }
    Ok(sent)
}

pub fn lseek(task: &Task, fd: i32, offset: i64, whence: u32) -> Result<u64> {
    task.files().descriptors.usable(fd)?.seek(match whence {
        SEEK_SET => Seek::Start(offset),
        SEEK_CUR => Seek::Current(offset),
        SEEK_END => Seek::End(offset),
        SEEK_DATA => Seek::Data(offset),
        SEEK_HOLE => Seek::Hole(offset),
        _ => return Err(error!(EINVAL, "an unknown origin")),
    })
}

pub fn getdents(task: &Task, fd: i32, into: UserAddr, room: usize) -> Result<u64> {
    let file = task.files().descriptors.usable(fd)?;
    let usable = task
        .memory()
        .accessible(into, room.min(PIECE_LEN), Perms::WRITE);
    if usable == 0 && room > 0 {
        return Err(BAD_BUFFER);
    }
    let records = file.read_entries(usable)?;
    task.memory().write(into, &records)?;
    Ok(records.len() as u64)
}
