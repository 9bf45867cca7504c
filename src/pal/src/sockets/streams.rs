//! The standard streams, used without waiting. Other processes share their flags, so they are
//! polled first and never made non-blocking.

use std::os::fd::{AsFd, BorrowedFd};

use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::EVENT_BITS;
use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::io::{self, Errno, Result, retry_on_intr};
use rustix::stdio;

pub fn get(handle: Handle) -> Result<BorrowedFd<'static>> {
    match handle {
        0 => Ok(stdio::stdin()),
        1 => Ok(stdio::stdout()),
        2 => Ok(stdio::stderr()),
        _ => Err(Errno::BADF),
    }
}

fn poll_now(fd: impl AsFd, wanted: PollFlags) -> PollFlags {
    let mut polled = [PollFd::new(&fd, wanted)];
    match retry_on_intr(|| event::poll(&mut polled, Some(&Timespec::default()))) {
        Ok(_) => polled[0].revents(),
        Err(_) => PollFlags::ERR,
    }
}

/// The `POLL*` bits that hold now.
pub fn bits(fd: impl AsFd) -> u32 {
    u32::from(poll_now(fd, PollFlags::all()).bits()) & EVENT_BITS
}

pub fn read(fd: BorrowedFd<'_>, into: &mut [u8]) -> Result<usize> {
    if !into.is_empty() && poll_now(fd, PollFlags::IN).is_empty() {
        return Err(Errno::AGAIN);
    }
    retry_on_intr(|| io::read(fd, &mut *into))
}

/// A writable pipe is sure to take only `PIPE_BUF` bytes.
pub fn write(fd: BorrowedFd<'_>, bytes: &[u8]) -> Result<usize> {
    let mut done = 0;
    while done < bytes.len() {
        let piece = &bytes[done..bytes.len().min(done + libc::PIPE_BUF)];
        let written = if poll_now(fd, PollFlags::OUT).is_empty() {
            Err(Errno::AGAIN)
        } else {
            retry_on_intr(|| io::write(fd, piece))
        };
        match written {
            Err(errno) if done == 0 => return Err(errno),
            Ok(0) | Err(_) => break,
            Ok(len) => done += len,
        }
    }
    Ok(done)
}
