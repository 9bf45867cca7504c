//! Moving bytes between two files, without the program's memory. They are copied all the same.

use alloc::sync::Arc;

use bellows_abi::file_call::Seek;
use bellows_base::buffer::at_most;
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::OpenFile;
use bellows_fs::channel::{Direction, WOULD_BLOCK, block_on};
use bellows_fs::inode::{Kind, MAX_FILE_SIZE, Object, same};
use bellows_fs::pipe::End;
use bellows_fs::scratch::PIECE_LEN;
use bellows_task::Task;
use linux_raw_sys::errno::{EAGAIN, EPIPE};
use linux_raw_sys::general::{
    O_APPEND, O_NONBLOCK, POLLERR, POLLHUP, POLLIN, POLLOUT, S_IFMT, SIGPIPE, SPLICE_F_GIFT,
    SPLICE_F_MORE, SPLICE_F_MOVE, SPLICE_F_NONBLOCK,
};

use super::transfer::{Request, file_for, write_from};
use super::{check_flags, non_negative, transfer};
use crate::args::Args;
use crate::buffers::{BAD_BUFFER, Buffers, MAX_LEN, Segments};

const FLAGS: u32 = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
const CANNOT_SPLICE: Error = error!(EINVAL, "these files cannot be spliced");

/// One of a call's two files, with the offset that it may have been given.
struct Side {
    file: Arc<OpenFile>,
    offset_at: UserAddr,
    offset: Option<u64>,
}

impl Side {
    fn of(task: &Task, fd: i32, offset_at: UserAddr, direction: Direction) -> Result<Self> {
        let file = file_for(task, fd, direction, Request::default())?;
        ensure!(
            offset_at.is_null() || file.channel_as::<End>().is_none(),
            ESPIPE,
            "a pipe has no offsets"
        );
        let offset = task
            .read_optional(offset_at)?
            .map(non_negative)
            .transpose()?;
        ensure!(
            offset.is_none() || !file.may_block(),
            EINVAL,
            "a stream has no offsets"
        );
        Ok(Self {
            file,
            offset_at,
            offset,
        })
    }

    fn advance(&self, task: &Task, count: u64) -> Result<()> {
        self.offset.map_or(Ok(()), |offset| {
            task.memory().write_value(self.offset_at, &(offset + count))
        })
    }

    fn can_be_spliced(&self) -> bool {
        match &self.file.object {
            Object::Channel(channel) => {
                channel.is_terminal()
                    || !channel.may_block()
                    || self
                        .file
                        .node
                        .status()
                        .is_ok_and(|it| it.mode & S_IFMT != 0)
            }
            object => matches!(object, Object::Regular(_)),
        }
    }
}

/// Repeats `attempt` until it gives anything but EAGAIN, for as long as the file in its way may wait.
fn until_moved(
    task: &Task,
    [from, to]: [&OpenFile; 2],
    flags: u32,
    mut attempt: impl FnMut() -> Result<usize>,
) -> Result<u64> {
    let pipe_is_nonblocking = [from, to]
        .iter()
        .any(|it| it.channel_as::<End>().is_some() && it.flags() & O_NONBLOCK != 0);
    loop {
        let result = attempt();
        if !result.is_err_and(|error| error.errno == EAGAIN) {
            return conclude(task, result);
        }
        let is_ready =
            |file: &OpenFile, bits: u32| file.poll(task) & (bits | POLLHUP | POLLERR) != 0;
        let is_input_late = to
            .channel_as::<End>()
            .map_or(!is_ready(from, POLLIN), |_| is_ready(to, POLLOUT));
        let (file, direction, bits) = if is_input_late {
            (from, Direction::Read, POLLIN)
        } else {
            (to, Direction::Write, POLLOUT)
        };
        let dont_wait = file.channel_as::<End>().is_some()
            && (flags & SPLICE_F_NONBLOCK != 0 || pipe_is_nonblocking);
        if dont_wait || file.flags() & O_NONBLOCK != 0 {
            return Err(WOULD_BLOCK);
        }
        block_on(task, file, direction, false, || {
            is_ready(file, bits).then_some(()).ok_or(WOULD_BLOCK)
        })?;
    }
}

fn conclude(task: &Task, result: Result<usize>) -> Result<u64> {
    if result.is_err_and(|error| error.errno == EPIPE) {
        task.raise(SIGPIPE);
    }
    result.map(|count| count as u64)
}

pub fn splice(task: &Task, args: &Args) -> Result<u64> {
    let (len, flags) = (args.size(4).min(PIECE_LEN), args.uint(5));
    if len == 0 {
        return Ok(0);
    }
    check_flags(flags, FLAGS)?;
    let from = Side::of(task, args.int(0), args.addr(1), Direction::Read)?;
    let to = Side::of(task, args.int(2), args.addr(3), Direction::Write)?;
    let (files, buffer) = ([&*from.file, &*to.file], || {
        task.kernel.vfs.scratch.take(len)
    });
    let moved = match files.map(OpenFile::channel_as::<End>) {
        _ if !from.can_be_spliced() || !to.can_be_spliced() || to.file.flags() & O_APPEND != 0 => {
            Err(CANNOT_SPLICE)
        }
        [Some(input), Some(output)] if input.is_same_pipe(output) => Err(CANNOT_SPLICE),
        [Some(input), _] => until_moved(task, files, flags, || {
            input.lend(&mut buffer()?, |bytes| {
                put(task, &to, bytes).map(|count| (count, count))
            })
        }),
        [None, Some(output)] => until_moved(task, files, flags, || {
            output.fill(&mut buffer()?, |into| {
                from.file.read(task, from.offset, into)
            })
        }),
        [None, None] => Err(CANNOT_SPLICE),
    }?;
    from.advance(task, moved)?;
    to.advance(task, moved).map(|()| moved)
}

/// Writes what fits now.
fn put(task: &Task, to: &Side, bytes: &[u8]) -> Result<usize> {
    if to.file.may_block() {
        return to.file.write(task, None, bytes, 0);
    }
    let written = write_from(
        task,
        &to.file,
        Request {
            offset: to.offset,
            flags: 0,
        },
        bytes.len(),
        |done, piece| {
            piece.copy_from_slice(&bytes[done..][..piece.len()]);
            Ok(piece.len())
        },
    );
    written.map(|count| at_most(count, bytes.len()))
}

pub fn tee(task: &Task, args: &Args) -> Result<u64> {
    check_flags(args.uint(3), FLAGS)?;
    let from = file_for(task, args.int(0), Direction::Read, Request::default())?;
    let to = file_for(task, args.int(1), Direction::Write, Request::default())?;
    let ends = from.channel_as::<End>().zip(to.channel_as::<End>());
    let (input, _) = ends
        .filter(|(input, output)| !input.is_same_pipe(output))
        .ok_or(CANNOT_SPLICE)?;
    until_moved(task, [&from, &to], args.uint(3), || {
        let mut buffer = task.kernel.vfs.scratch.take(args.size(2).min(PIECE_LEN))?;
        input.lend(&mut buffer, |bytes| {
            Ok((0, to.write(task, None, bytes, 0)?))
        })
    })
}

pub fn vmsplice(task: &Task, args: &Args) -> Result<u64> {
    let (fd, buffers, flags) = (
        args.int(0),
        Buffers::Many(args.addr(1), args.size(2)),
        args.uint(3),
    );
    check_flags(flags, FLAGS)?;
    let file = task.files().get(fd)?;
    let end = file
        .channel_as::<End>()
        .ok_or(error!(EBADF, "not a pipe"))?;
    if !file.is_writable() {
        ensure!(
            flags & SPLICE_F_NONBLOCK == 0 || file.poll(task) != 0,
            EAGAIN,
            "the pipe is empty"
        );
        return transfer::read(task, fd, buffers, Ok(Request::default()));
    }
    let segments = Segments::new(task, buffers, Direction::Write)?;
    if segments.is_unusable() {
        return Err(BAD_BUFFER);
    }
    let attempt = || {
        let mut buffer = task.kernel.vfs.scratch.take(segments.len.min(PIECE_LEN))?;
        end.fill(&mut buffer, |into| {
            segments.gather(task, 0, into).map(|()| into.len())
        })
    };
    let result = block_on(
        task,
        &file,
        Direction::Write,
        flags & SPLICE_F_NONBLOCK != 0,
        attempt,
    );
    conclude(task, result)
}

pub fn copy_file_range(task: &Task, args: &Args) -> Result<u64> {
    let files = [
        task.files().get(args.int(0))?,
        task.files().get(args.int(2))?,
    ];
    check_flags(args.uint(5), 0)?;
    ensure!(
        files.iter().all(|it| it.node.kind() != Kind::Directory),
        EISDIR,
        "a directory"
    );
    ensure!(
        files
            .iter()
            .all(|it| matches!(it.object, Object::Regular(_))),
        EINVAL,
        "not a regular file"
    );
    let from = Side::of(task, args.int(0), args.addr(1), Direction::Read)?;
    let to = Side::of(task, args.int(2), args.addr(3), Direction::Write)?;
    ensure!(to.file.flags() & O_APPEND == 0, EBADF, "open for appending");
    let start_of = |side: &Side| {
        side.offset
            .map_or_else(|| side.file.seek(Seek::Current(0)), Ok)
    };
    let (source, target) = (start_of(&from)?, start_of(&to)?);
    ensure!(
        source.max(target).checked_add(args.0[4]).is_some(),
        EOVERFLOW,
        "the range wraps around"
    );
    ensure!(target < MAX_FILE_SIZE, EFBIG, "past the largest size");
    let len = at_most(
        from.file.remaining(Some(source))?.unwrap_or(0),
        args.size(4).min(MAX_LEN),
    );
    let overlaps = same(&from.file.node, &to.file.node) && source.abs_diff(target) < len as u64;
    ensure!(!overlaps, EINVAL, "the ranges overlap");
    let copied = write_from(
        task,
        &to.file,
        Request {
            offset: to.offset,
            flags: 0,
        },
        len,
        |done, piece| from.file.read(task, Some(source + done as u64), piece),
    )?;
    if from.offset.is_none() {
        from.file
            .seek(Seek::Start((source + copied).cast_signed()))?;
    }
    from.advance(task, copied)?;
    to.advance(task, copied).map(|()| copied)
}
