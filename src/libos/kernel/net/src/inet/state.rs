//! What the enclave knows of a host socket, and so can answer with no exit.

use bellows_base::rt::thread::{self, Moment};
use core::time::Duration;

use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{CHUNK_SIZE, Endpoint, Readiness};
use bellows_base::errno::Error;
use bellows_base::host_io::{Chunk, HostIo, Traffic};
use bellows_base::rt::{clock, violation};
use bellows_fs::{READABLE, bits_if};
use linux_raw_sys::general::{POLLERR, POLLHUP, POLLOUT, POLLRDHUP};
use linux_raw_sys::net::MSG_PEEK;

/// How long after input a read may still be told, once, that there is no more.
const FRESH_FOR: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct State {
    /// The host's latest report.
    bits: u32,
    stamp: u64,
    inbox: Option<Chunk>,
    pub chunks: u64,
    /// Whether the host has used its leave to read ahead, and has not been given another.
    is_leave_used: bool,
    /// When input last came, until a read has relied on that.
    heard_at: Option<Duration>,
    /// What reading ahead met.
    pub error: Option<Error>,
    /// The bytes that may be queued. Only input renews it, which bounds the host's backlog.
    pub allowance: usize,
    /// Whether no other socket had input together with its last.
    pub is_alone: bool,
    pub is_shut: bool,
    /// Known if it listens or was accepted. Some servers ask for it at each request.
    pub own_address: Option<Endpoint>,
    /// Whether an option has ever asked for control messages.
    pub wants_control: bool,
    /// The last batch that holds bytes of this socket.
    pub batch: u64,
}

pub fn host_error(errno: u32) -> Option<Error> {
    (errno != 0).then_some(Error {
        errno,
        reason: "the host's socket refused",
    })
}

impl State {
    pub fn new(bits: u32) -> Self {
        Self {
            bits,
            ..Self::default()
        }
    }

    pub fn poll(&self) -> u32 {
        self.bits | bits_if(self.inbox.is_some(), READABLE) | bits_if(self.error.is_some(), POLLERR)
    }

    pub fn unread(&self) -> usize {
        self.inbox.as_ref().map_or(0, |chunk| chunk.unread().len())
    }

    /// Takes a report unless a later one has come, and says whether it set any bit.
    pub fn update(&mut self, Readiness { stamp, bits, .. }: Readiness) -> bool {
        if stamp <= self.stamp {
            return false;
        }
        let gained = bits & !self.bits;
        (self.stamp, self.bits) = (stamp, bits);
        gained != 0
    }

    pub fn accept_chunk(&mut self, chunk: Chunk, traffic: Traffic) {
        if self.is_leave_used {
            violation(format_args!("the host read ahead without leave"));
        }
        self.is_leave_used = true;
        self.inbox = Some(chunk);
        self.chunks += 1;
        self.heard_at = Some(clock::uptime());
        self.allowance = CHUNK_SIZE;
        self.is_alone = traffic == Traffic::Single;
    }

    /// Reads what was read ahead, if anything was.
    pub fn read(
        &mut self,
        io: &'static HostIo,
        handle: Handle,
        into: &mut [u8],
        flags: u32,
    ) -> Option<usize> {
        let len = self.inbox.as_mut().map(|chunk| {
            let len = into.len().min(chunk.unread().len());
            into[..len].copy_from_slice(&chunk.unread()[..len]);
            if flags & MSG_PEEK == 0 {
                chunk.consume(len);
            }
            len
        });
        self.inbox.take_if(|chunk| chunk.unread().is_empty());
        if self.inbox.is_none() && self.is_leave_used {
            self.is_leave_used = !io.allow_reading_ahead(handle);
        }
        len
    }

    /// Whether the host is known to hold more input.
    pub fn has_more(&self) -> bool {
        self.bits & READABLE != 0
    }

    /// Whether a read may get EAGAIN unasked. The next one asks, so that spinning makes progress.
    pub fn take_emptiness(&mut self) -> bool {
        let is_fresh = |time| clock::uptime().abs_diff(time) < FRESH_FOR;
        self.heard_at.take().is_some_and(is_fresh)
            && self.bits & (READABLE | POLLERR | POLLHUP) == 0
    }

    /// Queues a write if that can win, and says whether it did.
    pub fn queue(&mut self, io: &'static HostIo, handle: Handle, bytes: &[u8]) -> bool {
        let is_sound = self.poll() & (POLLOUT | POLLERR | POLLHUP | POLLRDHUP) == POLLOUT;
        if !is_sound || self.is_shut || !(1..=self.allowance).contains(&bytes.len()) {
            return false;
        }
        // With no other answer to leave with, it can only join the thread's next wait.
        if self.is_alone && !(thread::parks_soon_after(Moment::Wrote) && io.is_busy()) {
            return false;
        }
        let Some(batch) = io.queue_write(handle, bytes) else {
            return false;
        };
        self.batch = batch;
        self.allowance -= bytes.len();
        true
    }
}
