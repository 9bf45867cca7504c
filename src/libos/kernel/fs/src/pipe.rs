//! Pipes and FIFOs.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::file_call::Access;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::{RESTART, Result};
use bellows_base::rt::{Mutex, heap};
use bellows_base::wait::{WaitQueue, WaiterExt};
use bellows_base::{ensure, error};
use linux_raw_sys::general::{
    O_DIRECT, O_NONBLOCK, O_RDONLY, O_WRONLY, PIPE_BUF, POLLERR, POLLHUP,
};
use linux_raw_sys::ioctl::FIONREAD;

use crate::anonymous::Anonymous;
use crate::channel::{Channel, READABLE, WOULD_BLOCK, WRITABLE, bits_if, give_count};
use crate::inode::{NO_SUCH_CONTROL, Object};
use crate::open_file::OpenFile;
use crate::{Caller, Vfs};

const FIRST_CAPACITY: usize = 64 << 10;
/// Linux's `pipe-max-size`.
pub const MAX_CAPACITY: usize = 1 << 20;
/// A write of up to this many bytes is never split.
const ATOMIC_LEN: usize = PIPE_BUF as usize;

/// What the inode of a pipe holds.
#[derive(Clone, Default)]
pub struct Fifo(Arc<Pipe>);

/// Each kind of end has its own queue, so that reading makes no edge for a reader.
#[derive(Default)]
struct Pipe {
    state: Mutex<State>,
    for_readers: WaitQueue,
    for_writers: WaitQueue,
    for_both: WaitQueue,
}

pub struct State {
    /// It has no allocation while it is empty.
    bytes: VecDeque<u8>,
    /// How many bytes have ever been taken, and in that count, where the packets lie.
    taken: usize,
    packets: VecDeque<Range<usize>>,
    capacity: usize,
    /// Whether its first bytes are on their way to another file, so that nobody else may read.
    is_lent: bool,
    readers: Side,
    writers: Side,
}

#[derive(Clone, Copy, Default)]
struct Side {
    open: u64,
    closed: u64,
}

impl Side {
    fn ever_opened(self) -> u64 {
        self.open + self.closed
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            bytes: VecDeque::new(),
            taken: 0,
            packets: VecDeque::new(),
            capacity: FIRST_CAPACITY,
            is_lent: false,
            readers: Side::default(),
            writers: Side::default(),
        }
    }
}

impl State {
    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.bytes.len())
    }

    fn reserve(&mut self, len: usize) -> Result<()> {
        heap::refusable(|| self.bytes.try_reserve(len))
            .map_err(|_| error!(ENOMEM, "no memory for the pipe's data"))
    }

    fn peek(&self, into: &mut [u8]) -> usize {
        let len = into.len().min(self.bytes.len());
        let (front, back) = self.bytes.as_slices();
        let (first, second) = into[..len].split_at_mut(front.len().min(len));
        first.copy_from_slice(&front[..first.len()]);
        second.copy_from_slice(&back[..second.len()]);
        len
    }

    fn consume(&mut self, len: usize) {
        self.taken += len;
        while self
            .packets
            .pop_front_if(|packet| packet.end <= self.taken)
            .is_some()
        {}
        if len == self.bytes.len() {
            self.bytes = VecDeque::new();
        } else {
            self.bytes.drain(..len);
        }
    }

    fn sides(&mut self, access: Access) -> impl Iterator<Item = &mut Side> {
        let readers = (access != Access::Write).then_some(&mut self.readers);
        let writers = (access != Access::Read).then_some(&mut self.writers);
        readers.into_iter().chain(writers)
    }

    fn opposite(&self, access: Access) -> Side {
        if access == Access::Write {
            self.readers
        } else {
            self.writers
        }
    }
}

impl Pipe {
    /// Tells the ends that care about what an end with this access did.
    fn announce(&self, by: Access) {
        if by != Access::Read {
            self.for_readers.notify_all();
        }
        if by != Access::Write {
            self.for_writers.notify_all();
        }
        self.for_both.notify_all();
    }
}

impl Fifo {
    /// Opens an end at once. The `open` call then waits for the other.
    pub fn open(&self, access: Access) -> Object {
        let mut state = self.0.state.lock();
        state.sides(access).for_each(|side| side.open += 1);
        let gone_before = state.opposite(access).closed;
        drop(state);
        self.0.announce(access);
        Object::Channel(Arc::new(End {
            pipe: self.0.clone(),
            access,
            gone_before,
            writes_packets: AtomicBool::new(false),
        }))
    }
}

/// The reading and the writing end of a new pipe.
pub fn pair(vfs: &Vfs, flags: u32) -> [Arc<OpenFile>; 2] {
    let fifo = Fifo::default();
    let node = Anonymous::of_pipe(vfs, fifo.clone());
    [(Access::Read, O_RDONLY), (Access::Write, O_WRONLY)]
        .map(|(access, mode)| OpenFile::new(node.clone(), fifo.open(access), mode | flags))
}

pub struct End {
    pipe: Arc<Pipe>,
    access: Access,
    /// How many opposite ends had been closed when this one was opened.
    gone_before: u64,
    /// `O_DIRECT`.
    writes_packets: AtomicBool,
}

impl End {
    fn has_met_partner(&self, state: &State) -> bool {
        state.opposite(self.access).ever_opened() > self.gone_before
    }

    fn own_queue(&self) -> &WaitQueue {
        match self.access {
            Access::Read => &self.pipe.for_readers,
            Access::Write => &self.pipe.for_writers,
            Access::Both => &self.pipe.for_both,
        }
    }

    /// Finishes opening a FIFO with these flags.
    pub fn await_partner(&self, caller: &dyn Caller, flags: u32) -> Result<()> {
        let met = || self.has_met_partner(&self.pipe.state.lock()).then_some(());
        if flags & O_NONBLOCK != 0 {
            ensure!(
                self.access != Access::Write || met().is_some(),
                ENXIO,
                "the FIFO has no reader"
            );
            return Ok(());
        }
        caller
            .wait_for(&[self.own_queue()], None, met)
            .map_err(|_| RESTART)
    }

    pub fn is_same_pipe(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipe, &other.pipe)
    }

    /// Copies its first bytes to `buffer`, and has `sink` take them. `sink` returns how many to drop
    /// from the pipe, and a value. At the end of the input it is not called.
    pub fn lend<T: Default>(
        &self,
        buffer: &mut [u8],
        sink: impl FnOnce(&[u8]) -> Result<(usize, T)>,
    ) -> Result<T> {
        let mut state = self.pipe.state.lock();
        if state.is_lent || (state.bytes.is_empty() && state.writers.open > 0) {
            return Err(WOULD_BLOCK);
        }
        let len = state.peek(buffer);
        if len == 0 {
            return Ok(T::default());
        }
        state.is_lent = true;
        drop(state);
        let result = sink(&buffer[..len]);
        let mut state = self.pipe.state.lock();
        state.is_lent = false;
        state.consume(result.as_ref().map_or(0, |(count, _)| *count));
        drop(state);
        self.pipe.announce(Access::Both);
        result.map(|(_, value)| value)
    }

    /// Has `source` fill as much of `buffer` as the pipe has room for, and adds that. What `source`
    /// has given cannot be put back, so it is added even if another writer has taken the room.
    pub fn fill(
        &self,
        buffer: &mut [u8],
        source: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let mut state = self.pipe.state.lock();
        ensure!(state.readers.open > 0, EPIPE, "the pipe has no reader");
        if state.room() < ATOMIC_LEN {
            return Err(WOULD_BLOCK);
        }
        let room = state.room().min(buffer.len());
        state.reserve(room)?;
        drop(state);
        let len = source(&mut buffer[..room])?;
        self.pipe.state.lock().bytes.extend(&buffer[..len]);
        self.pipe.announce(Access::Write);
        Ok(len)
    }

    pub fn capacity(&self) -> usize {
        self.pipe.state.lock().capacity
    }

    /// Returns the capacity that the request is rounded up to.
    pub fn set_capacity(&self, wanted: u32) -> Result<usize> {
        ensure!(wanted <= 1 << 31, EINVAL, "the size is out of range");
        let capacity = (wanted as usize).max(PAGE_SIZE).next_power_of_two();
        ensure!(
            capacity <= MAX_CAPACITY,
            EPERM,
            "a pipe holds at most 1 MiB"
        );
        let mut state = self.pipe.state.lock();
        ensure!(
            state.bytes.len() <= capacity,
            EBUSY,
            "the pipe holds more than that"
        );
        state.capacity = capacity;
        drop(state);
        self.pipe.announce(Access::Read);
        Ok(capacity)
    }
}

impl Channel for End {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let mut state = self.pipe.state.lock();
        if state.is_lent || (state.bytes.is_empty() && state.writers.open > 0) {
            return Err(WOULD_BLOCK);
        }
        let was_full = state.room() < ATOMIC_LEN;
        // A read ends with the first packet, and drops what of that does not fit.
        let packet = state
            .packets
            .front()
            .map(|it| [it.start, it.end].map(|at| at.saturating_sub(state.taken)));
        let most = packet.map_or(into.len(), |[_, end]| end.min(into.len()));
        let len = state.peek(&mut into[..most]);
        state.consume(
            packet
                .filter(|&[start, _]| len > start)
                .map_or(len, |[_, end]| end),
        );
        drop(state);
        if was_full {
            self.pipe.announce(Access::Read);
        }
        Ok(len)
    }

    fn write(&self, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let mut state = self.pipe.state.lock();
        ensure!(state.readers.open > 0, EPIPE, "the pipe has no reader");
        let len = bytes.len().min(state.room());
        if len < bytes.len().min(ATOMIC_LEN) {
            return Err(WOULD_BLOCK);
        }
        state.reserve(len)?;
        if self.writes_packets.load(Relaxed) {
            let (start, end) = (
                state.taken + state.bytes.len(),
                state.taken + state.bytes.len() + len,
            );
            state.packets.extend(
                (start..end)
                    .step_by(ATOMIC_LEN)
                    .map(|at| at..end.min(at + ATOMIC_LEN)),
            );
        }
        state.bytes.extend(&bytes[..len]);
        drop(state);
        self.pipe.announce(Access::Write);
        Ok(len)
    }

    fn poll(&self) -> u32 {
        let state = self.pipe.state.lock();
        let input = bits_if(!state.bytes.is_empty() && !state.is_lent, READABLE)
            | bits_if(
                state.writers.open == 0 && self.has_met_partner(&state),
                POLLHUP,
            );
        let output = bits_if(state.room() >= ATOMIC_LEN, WRITABLE)
            | bits_if(state.readers.open == 0, POLLERR);
        bits_if(self.access != Access::Write, input) | bits_if(self.access != Access::Read, output)
    }

    fn set_flags(&self, flags: u32) -> Result<()> {
        self.writes_packets.store(flags & O_DIRECT != 0, Relaxed);
        Ok(())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.own_queue())
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        match request {
            FIONREAD => give_count(data, self.pipe.state.lock().bytes.len()),
            _ => Err(NO_SUCH_CONTROL),
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut state = self.pipe.state.lock();
        for side in state.sides(self.access) {
            side.open -= 1;
            side.closed += 1;
        }
        if state.readers.open + state.writers.open == 0 {
            let unread = state.bytes.len();
            state.consume(unread);
            state.capacity = FIRST_CAPACITY;
        }
        drop(state);
        self.pipe.announce(self.access);
    }
}
