//! One host socket.

use bellows_abi::socket_call::CONTROL_LEN;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bellows_abi::socket_call::{
    Answer, Endpoint, Event, Operation, Readiness, Transport, option_size,
};
use parking_lot::Mutex;
use rustix::event::{self, PollFd, PollFlags};
use rustix::io::{self, Errno, Result};
use rustix::net::{self, Shutdown, sockopt};
use zerocopy::IntoBytes;

use super::{part, streams, system};

const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM).cast_unsigned();
const WRITABLE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM | libc::EPOLLWRBAND).cast_unsigned();
const FAILED: u32 = libc::EPOLLERR.cast_unsigned();
const ENDED: u32 = libc::EPOLLRDHUP.cast_unsigned();
/// What the program must meet in its own calls, in order.
const UNUSUAL: u32 = FAILED | (libc::EPOLLHUP | libc::EPOLLPRI).cast_unsigned();

pub struct Socket {
    pub fd: OwnedFd,
    transport: Transport,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stamp: u64,
    /// Whether an operation may have outdated the bits that epoll has given.
    is_touched: bool,
    is_listening: bool,
    may_read_ahead: bool,
    chunks: u64,
    /// Queued bytes that did not fit. While there are any, a thread is in [`Socket::drain`].
    backlog: Vec<u8>,
    shuts_after_backlog: bool,
    /// The failure of a queued send, for the next call.
    error: Option<Errno>,
}

impl State {
    fn report(&mut self, mut bits: u32, errno: Option<Errno>) -> Readiness {
        if !self.backlog.is_empty() {
            bits &= !WRITABLE;
        }
        if self.error.is_some() {
            bits |= FAILED;
        }
        self.stamp += 1;
        let errno = errno.map_or(0, |errno| errno.raw_os_error().cast_unsigned());
        Readiness {
            stamp: self.stamp,
            bits,
            errno,
        }
    }

    fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Socket {
    pub fn new(fd: OwnedFd, transport: Transport) -> Self {
        let state = State {
            may_read_ahead: transport == Transport::Tcp,
            ..State::default()
        };
        Self {
            fd,
            transport,
            state: Mutex::new(state),
        }
    }

    /// Input is at the start of `data`, and output goes after the room for the answer.
    pub fn operate(
        &self,
        operation: Operation,
        data: &mut [u8],
        adopt: impl FnOnce(u64, OwnedFd) -> Result<Arc<Self>>,
    ) -> Answer {
        let (mut state, mut address) = (self.state.lock(), Endpoint::default());
        let result = self.attempt(&mut state, operation, data, &mut address, adopt);
        let readiness = match operation {
            Operation::Send { len, .. } if result == Ok(len) => Readiness::default(),
            _ => {
                state.is_touched = true;
                state.report(streams::bits(&self.fd), result.err())
            }
        };
        Answer {
            readiness,
            count: result.unwrap_or(0),
            address,
        }
    }

    fn attempt(
        &self,
        state: &mut State,
        operation: Operation,
        data: &mut [u8],
        address: &mut Endpoint,
        adopt: impl FnOnce(u64, OwnedFd) -> Result<Arc<Self>>,
    ) -> Result<usize> {
        let fd = &self.fd;
        let allowed = |level, name| option_size(level, name).ok_or(Errno::NOPROTOOPT);
        match operation {
            Operation::Bind(to) => system::bind(fd, &to),
            Operation::Connect(to) => system::connect(fd, &to),
            Operation::Listen(backlog) => {
                net::listen(fd, backlog.cast_signed())?;
                state.is_listening = true;
                Ok(0)
            }
            Operation::Accept(handle, room) => {
                let (accepted, mut own) = (system::accept(fd, address)?, Endpoint::default());
                system::local_address(&accepted, &mut own)?;
                let (own_len, event_len) = (size_of::<Endpoint>(), size_of::<Event>());
                let (start, rest) =
                    output(data, room.saturating_add(own_len + event_len))?.split_at_mut(own_len);
                start.copy_from_slice(own.as_bytes());
                let (header, chunk) = rest.split_at_mut(event_len);
                let socket = adopt(handle, accepted)?;
                let (readiness, len) = socket.report_now(chunk);
                header.copy_from_slice(
                    Event {
                        handle,
                        readiness,
                        len,
                    }
                    .as_bytes(),
                );
                Ok(own_len + event_len + len)
            }
            Operation::Send {
                len,
                flags,
                to,
                control_len,
            } => {
                state.take_error()?;
                match (state.backlog.is_empty(), state.shuts_after_backlog) {
                    (true, _) if control_len > 0 => {
                        let (bytes, rest) = data.split_at_mut_checked(len).ok_or(Errno::INVAL)?;
                        system::send_with_control(fd, bytes, part(rest, control_len)?, flags, &to)
                    }
                    (true, _) => system::send(fd, part(data, len)?, flags, &to),
                    (false, true) => Err(Errno::PIPE),
                    (false, false) => Err(Errno::AGAIN),
                }
            }
            Operation::Receive { chunks, .. } if chunks != state.chunks => Err(Errno::AGAIN),
            Operation::Receive { len, mut flags, .. } => {
                if self.transport == Transport::Udp {
                    flags |= libc::MSG_TRUNC.cast_unsigned();
                }
                match system::receive(fd, output(data, len)?, flags, address) {
                    end @ (Ok(0) | Err(_)) => state.take_error().and(end),
                    received => received,
                }
            }
            Operation::ReceiveWithControl { len, flags } => {
                let (control, into) =
                    output(data, len.saturating_add(CONTROL_LEN))?.split_at_mut(CONTROL_LEN);
                let flags = flags | libc::MSG_TRUNC.cast_unsigned();
                Ok(CONTROL_LEN + system::receive_with_control(fd, into, control, flags, address)?)
            }
            Operation::Shutdown(how) => {
                let ways = [Shutdown::Read, Shutdown::Write, Shutdown::Both];
                let how = *ways.get(how as usize).ok_or(Errno::INVAL)?;
                if state.backlog.is_empty() || how == Shutdown::Read {
                    net::shutdown(fd, how)?;
                } else {
                    state.shuts_after_backlog = true;
                    if how == Shutdown::Both {
                        net::shutdown(fd, Shutdown::Read)?;
                    }
                }
                Ok(0)
            }
            Operation::LocalAddress => system::local_address(fd, address),
            Operation::PeerAddress => system::peer_address(fd, address),
            Operation::Option(level, name, len) => system::option(
                fd,
                level,
                name,
                output(data, len.min(allowed(level, name)?))?,
            ),
            Operation::SetOption(level, name, len) => {
                system::set_option(fd, level, name, part(data, len.min(allowed(level, name)?))?)
            }
            Operation::TakeError => {
                state.take_error()?;
                sockopt::socket_error(fd)?.map(|()| 0)
            }
            Operation::Unread => io::ioctl_fionread(fd)?
                .try_into()
                .map_err(|_| Errno::OVERFLOW),
            Operation::Unsent => Ok(system::unsent(fd)? + state.backlog.len()),
        }
    }

    pub fn allow_reading_ahead(&self) {
        self.state.lock().may_read_ahead = self.transport == Transport::Tcp;
    }

    /// Turns the bits that epoll gave into a report, reading a chunk into `into` if it may.
    pub fn report(&self, mut bits: u32, into: &mut [u8]) -> (Readiness, usize) {
        let state = &mut *self.state.lock();
        if std::mem::take(&mut state.is_touched) {
            bits = streams::bits(&self.fd);
        }
        self.read_ahead(state, bits, into)
    }

    /// The same with no word from epoll.
    fn report_now(&self, into: &mut [u8]) -> (Readiness, usize) {
        let state = &mut *self.state.lock();
        state.is_touched = true;
        self.read_ahead(state, streams::bits(&self.fd), into)
    }

    fn read_ahead(&self, state: &mut State, mut bits: u32, into: &mut [u8]) -> (Readiness, usize) {
        let is_plain_input = bits & READABLE != 0 && bits & UNUSUAL == 0 && !state.is_listening;
        if !is_plain_input || !state.may_read_ahead || into.is_empty() {
            return (state.report(bits, None), 0);
        }
        let (len, errno) = match system::receive(&self.fd, into, 0, &mut Endpoint::default()) {
            Ok(len) => (len, None),
            Err(Errno::AGAIN) => (0, None),
            Err(errno) => (0, Some(errno)),
        };
        if len == into.len() {
            bits = streams::bits(&self.fd);
        } else if bits & ENDED == 0 {
            // Whatever comes after a short read makes a new edge.
            bits &= !READABLE;
        }
        if len > 0 {
            state.may_read_ahead = false;
            state.chunks += 1;
        }
        (state.report(bits, errno), len)
    }

    /// Sends bytes that the program was told are sent. Says whether [`Self::drain`] must be run.
    pub fn send_queued(&self, bytes: &[u8]) -> bool {
        let mut state = self.state.lock();
        let is_first = state.backlog.is_empty();
        let sent = if is_first {
            self.push(&mut state.error, bytes)
        } else {
            0
        };
        state.backlog.extend_from_slice(&bytes[sent..]);
        is_first && sent < bytes.len()
    }

    /// Returns how many of the bytes need no more sending, which after a failure is all.
    fn push(&self, error: &mut Option<Errno>, bytes: &[u8]) -> usize {
        match system::send(&self.fd, bytes, 0, &Endpoint::default()) {
            Ok(sent) => sent,
            Err(Errno::AGAIN) => 0,
            Err(errno) => {
                error.get_or_insert(errno);
                bytes.len()
            }
        }
    }

    pub fn backlog_len(&self) -> usize {
        self.state.lock().backlog.len()
    }

    /// Blocks until the backlog has gone.
    pub fn drain(&self) {
        loop {
            // After a failure to wait, sending is merely tried early.
            let _ = event::poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None);
            let state = &mut *self.state.lock();
            let sent = self.push(&mut state.error, &state.backlog);
            state.backlog.drain(..sent);
            if state.backlog.is_empty() {
                if state.shuts_after_backlog {
                    // It fails only if the connection has gone.
                    let _ = net::shutdown(&self.fd, Shutdown::Write);
                }
                return;
            }
        }
    }
}

fn output(data: &mut [u8], len: usize) -> Result<&mut [u8]> {
    part(
        data.get_mut(size_of::<Answer>()..).ok_or(Errno::INVAL)?,
        len,
    )
}
