//! The host's side of socket calls: non-blocking sockets in one edge-triggered epoll.
//!
//! Lock order: `batches` or `bursts`, then a listener's state, then another socket's, then `sockets`.

mod bursts;
mod network;
mod socket;
mod streams;
mod system;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{
    Answer, Batch, CHUNK_SIZE, EVENT_BITS, Event, Family, MAX_EVENTS, Operation, Order, SocketCall,
    Transport,
};
use parking_lot::{Condvar, Mutex};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};
use zerocopy::{FromBytes, IntoBytes};

use self::bursts::BurstDetector;
use self::socket::Socket;
use self::streams::Streams;
pub(crate) use self::streams::write as write_stream;

const WAKE: Handle = Handle::MAX;
const EVERY_EDGE: EventFlags = EventFlags::from_bits_retain(EVENT_BITS).union(EventFlags::ET);
/// How long the end of the run waits for peers that do not read.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// During a burst, an exchange naps until it has this many chunks, or has napped so often.
/// The kernel's timer slack adds 50 µs to each nap.
const FULL_BATCH: usize = 16;
const MAX_NAPS: u32 = 3;
const NAP: Duration = Duration::from_micros(30);
/// About what sleeping and being woken takes, there and back.
const BUSY_POLL: Duration = Duration::from_micros(50);

/// The answer to an exchange, so far.
#[derive(Default)]
struct Harvest {
    len: usize,
    room: usize,
    events: usize,
    chunks: usize,
    /// Whether another thread has asked for the exchange to end.
    is_woken: bool,
}

/// What to do when a socket has begun to listen.
pub type OnListen = Box<dyn Fn() + Send + Sync>;

/// The sockets that the host holds for an enclave.
pub struct Sockets {
    epoll: Arc<OwnedFd>,
    wake: OwnedFd,
    sockets: Mutex<HashMap<Handle, Arc<Socket>>>,
    streams: Streams,
    /// How many have been carried out.
    batches: Watched,
    backlogs: Arc<Backlogs>,
    bursts: Mutex<BurstDetector>,
    has_spare_cpu: bool,
    /// Whether input came so soon in the last wait that polling might have found it.
    is_brisk: AtomicBool,
    on_listen: Option<OnListen>,
}

#[derive(Default)]
struct Watched {
    count: Mutex<u64>,
    changed: Condvar,
}

/// The sockets that have a backlog, closed or not, each under a number of its own.
#[derive(Default)]
struct Backlogs {
    sockets: Mutex<HashMap<u64, Arc<Socket>>>,
    next_number: AtomicU64,
    changed: Condvar,
}

impl Sockets {
    /// Also lets the process open as many descriptors as its hard limit allows.
    pub(crate) fn new() -> io::Result<Self> {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        // With the old limit, programs only meet EMFILE sooner.
        let _ = setrlimit(Resource::Nofile, limit);
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        // Each write is an edge, so the counter is never read.
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(
            &epoll,
            &wake,
            EventData::new_u64(WAKE),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self {
            epoll: epoll.into(),
            wake,
            sockets: Mutex::default(),
            streams: Streams::default(),
            batches: Watched::default(),
            backlogs: Arc::default(),
            bursts: Mutex::default(),
            has_spare_cpu: thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1),
            is_brisk: AtomicBool::new(false),
            on_listen: None,
        })
    }

    pub(crate) fn telling(self, on_listen: Option<OnListen>) -> Self {
        Self { on_listen, ..self }
    }

    /// Lets `handle` name a stream that came with a request.
    pub(crate) fn adopt_stream(&self, handle: Handle, stream: Arc<OwnedFd>) {
        self.streams.insert(handle, stream);
    }

    /// Undoes that, if `handle` is such a stream.
    pub(crate) fn forget_stream(&self, handle: Handle) {
        if let Some(stream) = self.streams.remove(handle) {
            // Closing would leave it watched while the sender has it open. It may never have been.
            _ = epoll::delete(&self.epoll, stream);
        }
    }

    /// The bytes that programs were told are sent, and that the host's kernel has yet to take.
    pub(crate) fn backlog_len(&self) -> usize {
        let sockets = self.backlogs.sockets.lock().clone();
        sockets.values().map(|socket| socket.backlog_len()).sum()
    }

    /// Serves a call, whose input and output are at the start of `data`.
    pub fn serve(&self, call: SocketCall, data: &mut [u8]) -> io::Result<u64> {
        Ok(self.attempt(call, data)? as u64)
    }

    fn attempt(&self, call: SocketCall, data: &mut [u8]) -> Result<usize> {
        match call {
            SocketCall::Open {
                new,
                family,
                transport,
            } => {
                self.hold(new, open(family, transport)?, transport)?;
            }
            SocketCall::Close(handle) => self.close(handle)?,
            SocketCall::On(handle, operation) => {
                let adopt = |new, fd| self.hold(new, fd, Transport::Tcp);
                let answer = self.get(handle)?.operate(operation, data, adopt);
                if let (Operation::Listen(_), Some(tell)) = (operation, &self.on_listen)
                    && answer.readiness.errno == 0
                {
                    tell();
                }
                part(data, size_of::<Answer>())?.copy_from_slice(answer.as_bytes());
            }
            SocketCall::Submit(batch) => self.submit(batch, data)?,
            SocketCall::Exchange {
                batch,
                room,
                timeout_ns,
            } => {
                self.submit(batch, data)?;
                return self.collect(room, timeout_ns, data);
            }
            SocketCall::Wake => _ = rustix::io::write(&self.wake, 1_u64.as_bytes())?,
            SocketCall::Network => {
                let room = part(data, bellows_abi::network::MAX_NETWORK_LEN)?;
                return postcard::to_slice(&network::read()?, room)
                    .map(|it| it.len())
                    .map_err(|_| Errno::NOBUFS);
            }
            SocketCall::Drain => {
                let Backlogs {
                    sockets, changed, ..
                } = &*self.backlogs;
                changed.wait_while_for(&mut sockets.lock(), |all| !all.is_empty(), DRAIN_LIMIT);
            }
            SocketCall::Probe(handle) => {
                let fd = self.streams.get(handle)?;
                return match self.watch(handle, &fd) {
                    // What epoll refuses is always ready.
                    Ok(()) | Err(Errno::EXIST | Errno::PERM) => Ok(streams::bits(fd) as usize),
                    Err(errno) => Err(errno),
                };
            }
            SocketCall::ReadStream(handle, len) => {
                return streams::read(self.streams.get(handle)?.as_fd(), part(data, len)?);
            }
            SocketCall::WriteStream(handle, len) => {
                return streams::write(self.streams.get(handle)?.as_fd(), part(data, len)?);
            }
        }
        Ok(0)
    }

    fn get(&self, handle: Handle) -> Result<Arc<Socket>> {
        self.sockets.lock().get(&handle).cloned().ok_or(Errno::BADF)
    }

    fn watch(&self, handle: Handle, fd: impl AsFd) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(handle), EVERY_EDGE)
    }

    fn hold(&self, handle: Handle, fd: OwnedFd, transport: Transport) -> Result<Arc<Socket>> {
        // Locked first, so that the socket's first event finds it.
        let mut sockets = self.sockets.lock();
        self.watch(handle, &fd)?;
        let socket = Arc::new(Socket::new(fd, transport));
        sockets.insert(handle, socket.clone());
        Ok(socket)
    }

    fn close(&self, handle: Handle) -> Result<()> {
        let socket = self.sockets.lock().remove(&handle).ok_or(Errno::BADF)?;
        if sockopt::socket_linger(&socket.fd)?.is_some_and(|time| !time.is_zero()) {
            // Such a close blocks. With no thread to be had, it happens here.
            let _ = thread::Builder::new().spawn(move || drop(socket));
        }
        Ok(())
    }

    fn submit(&self, batch: Batch, data: &mut [u8]) -> Result<()> {
        let mut done = self.batches.count.lock();
        self.batches
            .changed
            .wait_while(&mut done, |done| *done + 1 < batch.number);
        *done += 1;
        self.batches.changed.notify_all();
        let mut rest = &*part(data, batch.len)?;
        while let Ok((order, after)) = Order::read_from_prefix(rest) {
            if order.len == Order::CLOSE {
                rest = after;
                _ = self.close(order.handle);
                continue;
            }
            let bytes;
            (bytes, rest) = after.split_at_checked(order.len).ok_or(Errno::INVAL)?;
            match self.get(order.handle) {
                Ok(socket) if bytes.is_empty() => socket.allow_reading_ahead(),
                Ok(socket) if socket.send_queued(bytes) => self.drain_later(order.handle, socket),
                _ => {}
            }
        }
        Ok(())
    }

    /// Sends a socket's backlog from a thread of its own, whatever the enclave does meanwhile.
    fn drain_later(&self, handle: Handle, socket: Arc<Socket>) {
        let (epoll, backlogs) = (self.epoll.clone(), self.backlogs.clone());
        let number = backlogs.next_number.fetch_add(1, Ordering::Relaxed);
        backlogs.sockets.lock().insert(number, socket.clone());
        let drain = move || {
            socket.drain();
            // This makes a new edge, to say that the socket is writable. The socket is registered.
            let _ = epoll::modify(&epoll, &socket.fd, EventData::new_u64(handle), EVERY_EDGE);
            backlogs.sockets.lock().remove(&number);
            backlogs.changed.notify_all();
        };
        if thread::Builder::new().spawn(drain.clone()).is_err() {
            drain();
        }
    }

    fn collect(&self, room: usize, timeout_ns: Option<u64>, data: &mut [u8]) -> Result<usize> {
        // Older kernels take the time as an int of milliseconds.
        let longest = Duration::from_secs(3600);
        let timeout = timeout_ns.map(|nanos| Duration::from_nanos(nanos).min(longest));
        let mut harvest = Harvest {
            room,
            ..Harvest::default()
        };
        self.await_news(&mut harvest, timeout, data)?;
        // A nap saves exits, and saves the senders from waking this thread for each chunk.
        let may_nap = timeout.is_none_or(|time| time > NAP * MAX_NAPS);
        let mut chunks_before = 0;
        for _ in 0..MAX_NAPS {
            let is_filling = (chunks_before + 1..FULL_BATCH).contains(&harvest.chunks);
            let has_room = harvest.room >= CHUNK_SIZE && harvest.events < MAX_EVENTS;
            let is_worthwhile = may_nap && is_filling && has_room && !harvest.is_woken;
            if !is_worthwhile || !self.bursts.lock().is_burst(Instant::now()) {
                break;
            }
            chunks_before = harvest.chunks;
            thread::sleep(NAP);
            self.gather(&mut harvest, Some(Duration::ZERO), data)?;
        }
        Ok(harvest.len)
    }

    /// Polls for a moment before it sleeps, if the last wait was short. Waking takes longer than
    /// the exit does, so this wins that back for a client that sends one request after another.
    fn await_news(
        &self,
        harvest: &mut Harvest,
        timeout: Option<Duration>,
        data: &mut [u8],
    ) -> Result<()> {
        let began = Instant::now();
        let is_empty = |harvest: &Harvest| harvest.events == 0 && !harvest.is_woken;
        let may_poll = self.has_spare_cpu && timeout.is_none_or(|time| time > BUSY_POLL);
        while may_poll
            && self.is_brisk.load(Ordering::Relaxed)
            && is_empty(harvest)
            && began.elapsed() < BUSY_POLL
        {
            self.gather(harvest, Some(Duration::ZERO), data)?;
        }
        if is_empty(harvest) {
            let left = timeout.map(|time| time.saturating_sub(began.elapsed()));
            self.gather(harvest, left, data)?;
        }
        if may_poll {
            self.is_brisk.store(
                harvest.chunks > 0 && began.elapsed() < 2 * BUSY_POLL,
                Ordering::Relaxed,
            );
        }
        Ok(())
    }

    /// Waits once, and adds what has happened to the answer in `data`.
    fn gather(
        &self,
        harvest: &mut Harvest,
        timeout: Option<Duration>,
        data: &mut [u8],
    ) -> Result<()> {
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        let mut events = [MaybeUninit::uninit(); MAX_EVENTS];
        let events = match epoll::wait(&self.epoll, &mut events[harvest.events..], timeout.as_ref())
        {
            Err(Errno::INTR) => return Ok(()),
            events => events?.0,
        };
        let (now, mut bursts) = (Instant::now(), self.bursts.lock());
        for &mut epoll::Event {
            flags, data: key, ..
        } in events
        {
            let mut event = Event {
                handle: key.u64(),
                ..Event::default()
            };
            let space = data.get_mut(harvest.len..).ok_or(Errno::INVAL)?;
            let (header, chunk) = space
                .split_at_mut_checked(size_of::<Event>())
                .ok_or(Errno::INVAL)?;
            if let Ok(socket) = self.get(event.handle) {
                let chunk = part(chunk, harvest.room.min(CHUNK_SIZE))?;
                (event.readiness, event.len) = socket.report(flags.bits() & EVENT_BITS, chunk);
            } else if self.streams.get(event.handle).is_err() {
                harvest.is_woken |= event.handle == WAKE;
                continue;
            }
            header.copy_from_slice(event.as_bytes());
            if event.len > 0 {
                bursts.note(event.handle, now);
                harvest.chunks += 1;
            }
            harvest.events += 1;
            harvest.room -= event.len;
            harvest.len += size_of::<Event>() + event.len;
        }
        Ok(())
    }
}

fn open(family: Family, transport: Transport) -> Result<OwnedFd> {
    let family = match family {
        Family::V4 => AddressFamily::INET,
        Family::V6 => AddressFamily::INET6,
    };
    let kind = match transport {
        Transport::Tcp => SocketType::STREAM,
        Transport::Udp => SocketType::DGRAM,
    };
    net::socket_with(
        family,
        kind,
        SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        None,
    )
}

fn part(data: &mut [u8], len: usize) -> Result<&mut [u8]> {
    data.get_mut(..len).ok_or(Errno::INVAL)
}

/// A call's name in the statistics.
pub(crate) fn name(call: &SocketCall) -> &'static str {
    match call {
        SocketCall::Open { .. }
        | SocketCall::Close(_)
        | SocketCall::On(..)
        | SocketCall::Network => "socket",
        SocketCall::Submit(_) | SocketCall::Drain => "submit",
        SocketCall::Exchange { .. } => "exchange",
        SocketCall::Wake => "wake_poller",
        SocketCall::Probe(_) | SocketCall::ReadStream(..) | SocketCall::WriteStream(..) => "stream",
    }
}
