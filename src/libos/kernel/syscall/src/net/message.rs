//! Sending and receiving.

use core::mem::offset_of;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::time::{Deadline, Timespec};
use bellows_base::user::UserAddr;
use bellows_fs::{Direction, OpenFile, bits_if, block_on};
use bellows_net::endpoint::Endpoint;
use bellows_net::socket::{Ancillary, MAX_ADDRESS_LEN};
use bellows_net::{Address, Outgoing, Received};
use bellows_task::Task;
use linux_raw_sys::errno::EPIPE;
use linux_raw_sys::general::{SIGPIPE, UIO_MAXIOV};
use linux_raw_sys::net::{
    AF_UNIX, MSG_CMSG_CLOEXEC, MSG_DONTWAIT, MSG_ERRQUEUE, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK,
    MSG_TRUNC, MSG_WAITALL,
};
use zerocopy::{FromBytes, IntoBytes};

use super::{ancillary, read_address, write_address, write_len};
use crate::args::Args;
use crate::buffers::{Buffers, Segments, write_pieces};

const MSG_WAITFORONE: u32 = 0x1_0000;
/// The size of `struct mmsghdr`: a header, and then the length of its message.
const ENTRY_LEN: usize = size_of::<Header>() + 8;

/// `struct msghdr`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    name: usize,
    name_len: i32,
    gap: u32,
    parts: usize,
    part_count: usize,
    control: usize,
    control_len: usize,
    flags: u32,
    tail: u32,
}

impl Header {
    fn read(task: &Task, from: UserAddr) -> Result<Self> {
        let header: Self = task.memory().read_value(from)?;
        ensure!(
            header.name == 0 || header.name_len >= 0,
            EINVAL,
            "a negative length"
        );
        ensure!(
            header.part_count <= UIO_MAXIOV as usize,
            EMSGSIZE,
            "too many buffers"
        );
        Ok(header)
    }

    fn buffers(&self) -> Buffers {
        Buffers::Many(UserAddr(self.parts), self.part_count)
    }
}

fn destination(task: &Task, from: UserAddr, len: usize) -> Result<Option<Address>> {
    (!from.is_null() && len > 0)
        .then(|| read_address(task, from, len))
        .transpose()
}

fn send(
    task: &Task,
    file: &OpenFile,
    buffers: Buffers,
    to: Option<&[u8]>,
    ancillary: &Ancillary,
    flags: u32,
) -> Result<usize> {
    let socket = &Endpoint::of(file)?.socket;
    let segments = Segments::new(task, buffers, Direction::Write)?;
    ensure!(!segments.is_cut, EFAULT, "the buffer is not mapped");
    let rest = Ancillary {
        sender: ancillary.sender,
        ..Ancillary::default()
    };
    let result = write_pieces(
        task,
        file,
        segments.len,
        flags & MSG_DONTWAIT != 0,
        |done, piece| {
            segments.gather(task, done, piece)?;
            let ancillary = if done == 0 { ancillary } else { &rest };
            socket.send(
                task,
                Outgoing {
                    bytes: piece,
                    to,
                    flags: flags & !(MSG_DONTWAIT | MSG_NOSIGNAL),
                    ancillary,
                },
            )
        },
    );
    result.inspect_err(|error| {
        if error.errno == EPIPE && flags & MSG_NOSIGNAL == 0 && !file.keeps_records() {
            task.raise(SIGPIPE);
        }
    })
}

pub fn sendto(task: &Task, args: &Args) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    let to = destination(task, args.addr(4), args.uint(5) as usize)?;
    let buffers = Buffers::One(args.addr(1), args.size(2));
    Ok(send(
        task,
        &file,
        buffers,
        to.as_deref(),
        &Ancillary::default(),
        args.uint(3),
    )? as u64)
}

fn send_message(task: &Task, file: &OpenFile, at: UserAddr, flags: u32) -> Result<usize> {
    let (socket, header) = (&*Endpoint::of(file)?.socket, Header::read(task, at)?);
    let name_len = MAX_ADDRESS_LEN.min(header.name_len.unsigned_abs() as usize);
    let to = destination(task, UserAddr(header.name), name_len)?;
    let ancillary = ancillary::read(task, socket, UserAddr(header.control), header.control_len)?;
    send(
        task,
        file,
        header.buffers(),
        to.as_deref(),
        &ancillary,
        flags,
    )
}

pub fn sendmsg(task: &Task, args: &Args) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    Ok(send_message(task, &file, args.addr(1), args.uint(2))? as u64)
}

/// Runs `transfer` on each `struct mmsghdr` for as long as `goes_on`, and returns how many
/// succeeded. A failure is reported only if it is the first's.
fn each_message(
    task: &Task,
    args: &Args,
    mut transfer: impl FnMut(&OpenFile, UserAddr) -> Result<usize>,
    goes_on: impl Fn() -> bool,
) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    Endpoint::of(&file)?;
    let mut done = 0;
    while done < args.uint(2).min(UIO_MAXIOV) && (done == 0 || goes_on()) {
        let at = args.addr(1).offset(done as usize * ENTRY_LEN);
        match transfer(&file, at)
            .and_then(|len| write_len(task, at.offset(size_of::<Header>()), len))
        {
            Ok(()) => done += 1,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done.into())
}

pub fn sendmmsg(task: &Task, args: &Args) -> Result<u64> {
    each_message(
        task,
        args,
        |file, at| send_message(task, file, at, args.uint(3)),
        || true,
    )
}

/// Returns what came, with the call's result as its length, and `MSG_TRUNC` if bytes were lost.
fn receive(task: &Task, file: &OpenFile, buffers: Buffers, flags: u32) -> Result<(Received, u32)> {
    let socket = &Endpoint::of(file)?.socket;
    let mut segments = Segments::new(task, buffers, Direction::Read)?;
    let has = |bits| flags & bits != 0;
    let is_stream = !file.keeps_records();
    let discards = is_stream && has(MSG_TRUNC) && socket.identity().domain != AF_UNIX;
    let wanted = segments.len;
    let next = |segments: &mut Segments, done: usize, dont_wait: bool| {
        block_on(task, file, Direction::Read, dont_wait, || {
            let mut piece = segments.room(task, file, done)?;
            let received =
                socket.receive(&mut piece, flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE))?;
            if !discards {
                segments.scatter(task, done, &piece[..received.len.min(piece.len())])?;
            }
            Ok(received)
        })
    };
    let dont_wait = has(MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE);
    let mut whole = next(&mut segments, 0, dont_wait)?;
    while is_stream && !has(MSG_PEEK | MSG_OOB) && whole.files.is_empty() {
        let waits = has(MSG_WAITALL) && (1..wanted).contains(&whole.len);
        if !waits && !segments.wants_more(task, file, whole.len) {
            break;
        }
        let Ok(more @ Received { len: 1.., .. }) =
            next(&mut segments, whole.len, dont_wait || !waits)
        else {
            break;
        };
        whole.len += more.len;
        whole.files = more.files;
    }
    let lost = bits_if(whole.len > wanted, MSG_TRUNC);
    if !has(MSG_TRUNC) {
        whole.len = whole.len.min(wanted);
    }
    Ok((whole, lost))
}

pub fn recvfrom(task: &Task, args: &Args) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    let (received, _) = receive(
        task,
        &file,
        Buffers::One(args.addr(1), args.size(2)),
        args.uint(3),
    )?;
    if !args.addr(4).is_null() {
        write_address(task, &received.from, args.addr(4), args.addr(5))?;
    }
    Ok(received.len as u64)
}

fn receive_message(task: &Task, file: &OpenFile, at: UserAddr, flags: u32) -> Result<usize> {
    let header = Header::read(task, at)?;
    let (received, lost) = receive(task, file, header.buffers(), flags)?;
    if header.name != 0 {
        write_address(
            task,
            &received.from,
            UserAddr(header.name),
            at.offset(offset_of!(Header, name_len)),
        )?;
    }
    let len = received.len;
    let (control_len, cut) = ancillary::write(
        task,
        received,
        UserAddr(header.control),
        header.control_len,
        flags,
    )?;
    let outcome = lost | cut | flags & (MSG_CMSG_CLOEXEC | MSG_OOB);
    task.memory()
        .write_value(at.offset(offset_of!(Header, control_len)), &control_len)?;
    task.memory()
        .write_value(at.offset(offset_of!(Header, flags)), &outcome)?;
    Ok(len)
}

pub fn recvmsg(task: &Task, args: &Args) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    Ok(receive_message(task, &file, args.addr(1), args.uint(2))? as u64)
}

/// As on Linux, the timeout is looked at only between messages.
pub fn recvmmsg(task: &Task, args: &Args) -> Result<u64> {
    let timeout = task.read_optional::<Timespec>(args.addr(4))?;
    let deadline = timeout
        .map(Timespec::duration)
        .transpose()?
        .map(Deadline::after);
    let mut flags = args.uint(3);
    let transfer = |file: &OpenFile, at| {
        let len = receive_message(task, file, at, flags)?;
        flags |= bits_if(flags & MSG_WAITFORONE != 0, MSG_DONTWAIT);
        Ok(len)
    };
    let count = each_message(task, args, transfer, || {
        deadline.is_none_or(|end| !end.remaining().is_zero())
    })?;
    if let Some(deadline) = deadline {
        task.memory()
            .write_value(args.addr(4), &Timespec::from(deadline.remaining()))?;
    }
    Ok(count)
}
