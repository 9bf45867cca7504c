//! Moving bytes between files and user memory, in pieces that pass through the heap.

use alloc::sync::Arc;
use bellows_base::wait::WaiterExt;

use bellows_abi::file_call::Seek;
use bellows_abi::page::Perms;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::channel::{Direction, NOT_SEEKABLE, block_on};
use bellows_fs::inode::Object;
use bellows_fs::open_file::OpenFile;
use bellows_fs::scratch::PIECE_LEN;
use bellows_pseudo::pty::ends::PtyEnd;
use bellows_task::Task;
use bellows_task::process::limits::UNLIMITED;
use linux_raw_sys::errno::{EAGAIN, EPIPE};
use linux_raw_sys::general::{
    IN_ACCESS, IN_MODIFY, O_APPEND, O_DSYNC, O_NONBLOCK, RLIMIT_FSIZE, RWF_APPEND, RWF_DSYNC,
    RWF_HIPRI, RWF_SYNC, SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET, SIGPIPE,
};

use super::non_negative;
use crate::buffers::{BAD_BUFFER, Buffers, MAX_LEN, Segments, unless_moved, write_pieces};
use crate::fs::{check_size_limit, lock_for_writing};

/// Where and how to transfer.
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// `None` is the file's position.
    pub offset: Option<u64>,
    /// Status flags that hold for this call only.
    pub flags: u32,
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
        if flags & !(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND) != 0 {
            return Err(unsupported!(EOPNOTSUPP, "flags"));
        }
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

/// The file of a transfer, if it is open in that direction and has the offset asked for.
pub fn file_for(
    task: &Task,
    fd: i32,
    direction: Direction,
    request: Request,
) -> Result<Arc<OpenFile>> {
    let file = task.files().get(fd)?;
    if request.offset.is_some() && file.may_block() {
        return Err(NOT_SEEKABLE);
    }
    match direction {
        Direction::Read => ensure!(file.is_readable(), EBADF, "not open for reading"),
        Direction::Write => ensure!(file.is_writable(), EBADF, "not open for writing"),
    }
    super::terminal::check_transfer(task, &file, direction)?;
    Ok(file)
}

pub fn read(task: &Task, fd: i32, buffers: Buffers, request: Result<Request>) -> Result<u64> {
    let request = request?;
    let file = file_for(task, fd, Direction::Read, request)?;
    let mut segments = Segments::new(task, buffers, Direction::Read)?;
    if segments.is_unusable() && file.remaining(request.offset)? != Some(0) {
        return Err(BAD_BUFFER);
    }
    let count = match (file.may_block(), segments.len) {
        (true, 0) => 0,
        (true, _) => read_stream(task, &file, &mut segments).or_else(|error| {
            let is_timed_out = error.errno == EAGAIN
                && file.flags() & O_NONBLOCK == 0
                && file.channel_as().is_some_and(PtyEnd::times_out_quietly);
            if is_timed_out { Ok(0) } else { Err(error) }
        })?,
        (false, _) => read_pieces(task, &file, &segments, request)?,
    };
    if count > 0 {
        file.announce(IN_ACCESS);
    }
    Ok(count as u64)
}

fn read_stream(task: &Task, file: &OpenFile, segments: &mut Segments) -> Result<usize> {
    let mut done = 0;
    loop {
        let result = block_on(task, file, Direction::Read, done > 0, || {
            let mut piece = segments.room(task, file, done)?;
            let count = file.read(task, None, &mut piece)?;
            segments
                .scatter(task, done, &piece[..count])
                .map(|()| count)
        });
        let moved = unless_moved(done, result)?;
        done += moved;
        if moved == 0 || !segments.wants_more(task, file, done) {
            return Ok(done);
        }
    }
}

/// Reads until a piece comes up short.
fn read_pieces(
    task: &Task,
    file: &OpenFile,
    segments: &Segments,
    request: Request,
) -> Result<usize> {
    let piece_len = file.piece_len();
    let mut buffer = task.kernel.vfs.scratch.take(segments.len.min(piece_len))?;
    let mut done = 0;
    loop {
        let piece = &mut buffer[..piece_len.min(segments.len - done)];
        let result = file
            .read(task, request.offset_after(done), piece)
            .and_then(|count| {
                segments
                    .scatter(task, done, &piece[..count])
                    .map(|()| count)
            });
        let moved = unless_moved(done, result)?;
        done += moved;
        if moved < piece.len() || done == segments.len {
            return Ok(done);
        }
    }
}

pub fn write(task: &Task, fd: i32, buffers: Buffers, request: Result<Request>) -> Result<u64> {
    let request = request?;
    let file = file_for(task, fd, Direction::Write, request)?;
    let segments = Segments::new(task, buffers, Direction::Write)?;
    if segments.is_unusable() || (segments.is_cut && file.keeps_records()) {
        return Err(BAD_BUFFER);
    }
    write_from(task, &file, request, segments.len, |done, piece| {
        segments.gather(task, done, piece).map(|()| piece.len())
    })
}

/// Writes up to `len` bytes, which `source` puts in each piece, given the count so far.
pub fn write_from(
    task: &Task,
    file: &OpenFile,
    request: Request,
    mut len: usize,
    mut source: impl FnMut(usize, &mut [u8]) -> Result<usize>,
) -> Result<u64> {
    let is_regular = matches!(file.object, Object::Regular(_));
    let _gate = lock_for_writing(task, file);
    let flags = file.flags() | request.flags;
    let limit = if is_regular && len > 0 {
        task.process.limits.soft(RLIMIT_FSIZE)
    } else {
        UNLIMITED
    };
    if limit != UNLIMITED
        && let Some(start) = file.write_start(request.offset, flags)?
    {
        check_size_limit(task, start.saturating_add(1))?;
        len = at_most(limit.saturating_sub(start), len);
    }
    let written = write_pieces(task, file, len, false, |done, piece| {
        let count = source(done, piece)?;
        if count == 0 && len > 0 {
            return Ok(0);
        }
        file.write(task, request.offset_after(done), &piece[..count], flags)
            .inspect_err(|error| {
                if error.errno == EPIPE && !file.keeps_records() {
                    task.raise(SIGPIPE);
                }
            })
    })?;
    if written > 0 {
        file.announce(IN_MODIFY);
    }
    if flags & O_DSYNC != 0 && is_regular {
        task.blocking(|| file.sync())?;
    }
    Ok(written as u64)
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
    let sent = write_from(
        task,
        &to,
        Request::default(),
        len.min(MAX_LEN),
        |done, piece| from.read(task, Some(start + done as u64), piece),
    )?;
    if sent > 0 {
        from.announce(IN_ACCESS);
    }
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

/// Where a directory entry has its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryFormat {
    TypeBeforeName,
    TypeLast,
}

pub fn getdents(
    task: &Task,
    fd: i32,
    into: UserAddr,
    room: usize,
    format: EntryFormat,
) -> Result<u64> {
    let file = task.files().descriptors.usable(fd)?;
    let usable = task
        .memory()
        .accessible(into, room.min(PIECE_LEN), Perms::WRITE);
    if usable == 0 && room > 0 {
        return Err(BAD_BUFFER);
    }
    let mut records = file.read_entries(usable)?;
    file.announce(IN_ACCESS);
    let mut rest = &mut records[..];
    while format == EntryFormat::TypeLast
        && let Some(&[low, high]) = rest.get(16..18)
    {
        let record;
        (record, rest) = rest.split_at_mut(u16::from_le_bytes([low, high]).into());
        record[18..].rotate_left(1);
    }
    task.memory().write(into, &records)?;
    Ok(records.len() as u64)
}
