//! TCP and UDP, on the host's non-blocking sockets.
//!
//! A socket's lock is held across its host calls, none of which blocks.

mod endpoint;
mod state;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::call::HostCall;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{
    Answer, CHUNK_SIZE, CONTROL_LEN, Endpoint, Event, Family, Operation, Readiness, SocketCall,
    Transport, asks_for_control, control_messages, is_control_allowed, option_size,
};
use bellows_abi::untrusted;
use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::host_io::{Chunk, HostIo, Source, Traffic};
use bellows_base::rt::host::Output;
use bellows_base::rt::{Mutex, host, violation};
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error, host_io, unsupported};
use bellows_fs::{Caller, Channel, READABLE, WOULD_BLOCK, WRITABLE, bits_if, give_count};
use linux_raw_sys::errno::EISCONN;
use linux_raw_sys::general::POLLHUP;
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net::{
    AF_INET, MSG_CONFIRM, MSG_DONTROUTE, MSG_EOR, MSG_ERRQUEUE, MSG_MORE, MSG_OOB, MSG_PEEK,
    SHUT_RD, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM, SOL_IP, SOL_SOCKET,
};
use zerocopy::{FromBytes, FromZeros};

use self::state::{State, host_error};
use crate::socket::NO_SUCH_OPTION;
use crate::{Address, Identity, Outgoing, Received, Socket};

const TCP: u32 = 6;
const UDP: u32 = 17;
/// The most input that comes with `accept`: enough for a usual request.
const FIRST_CHUNK_SIZE: usize = 2 << 10;
const MAX_DATAGRAM: usize = 65_535;
const MAX_TRANSFER: usize = DATA_SIZE - size_of::<Answer>() - CONTROL_LEN;
const SEND_FLAGS: u32 = MSG_OOB | MSG_DONTROUTE | MSG_EOR | MSG_CONFIRM | MSG_MORE;

struct Inet {
    io: &'static HostIo,
    handle: Handle,
    family: Family,
    transport: Transport,
    /// Whether the host has made it.
    is_open: AtomicBool,
    state: Mutex<State>,
    queue: WaitQueue,
}

/// Makes a socket. `domain` is `AF_INET` or `AF_INET6`.
pub fn create(
    io: &'static HostIo,
    domain: u32,
    kind: u32,
    protocol: u32,
) -> Result<Arc<dyn Socket>> {
    let family = if domain == AF_INET {
        Family::V4
    } else {
        Family::V6
    };
    let transport = match (kind, protocol) {
        (SOCK_STREAM, 0 | TCP) => Transport::Tcp,
        (SOCK_DGRAM, 0 | UDP) => Transport::Udp,
        (SOCK_STREAM | SOCK_DGRAM, _) => return Err(error!(EPROTONOSUPPORT, "not TCP or UDP")),
        (SOCK_RAW, 0) => return Err(error!(EPROTONOSUPPORT, "a raw socket needs a protocol")),
        (SOCK_RAW, _) => return Err(unsupported!(EPERM, "raw socket")),
        _ => return Err(error!(ESOCKTNOSUPPORT, "not a stream or datagrams")),
    };
    let socket = Inet::new(
        io,
        family,
        transport,
        bits_if(transport == Transport::Tcp, POLLHUP),
    );
    let new = socket.handle;
    host::call_short(
        HostCall::Socket(SocketCall::Open {
            new,
            family,
            transport,
        }),
        &[],
        Output::Nothing,
    )?;
    socket.is_open.store(true, Ordering::Relaxed);
    Ok(socket)
}

impl Inet {
    fn new(io: &'static HostIo, family: Family, transport: Transport, bits: u32) -> Arc<Self> {
        let socket = Arc::new(Self {
            io,
            handle: io.new_handle(),
            family,
            transport,
            is_open: AtomicBool::new(false),
            state: Mutex::new(State::new(WRITABLE | bits)),
            queue: WaitQueue::for_host(),
        });
        io.watch(socket.handle, Arc::<Self>::downgrade(&socket));
        socket
    }

    /// Runs `work` under the lock, and then tells of any bit that it set.
    fn locked<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.poll();
        let result = work(&mut state);
        let gained = state.poll() & !before;
        drop(state);
        if gained != 0 {
            self.queue.notify_all();
        }
        result
    }

    /// Makes a host call that gives no bytes. The count is at most `most`.
    fn ask(
        &self,
        state: &mut State,
        operation: Operation,
        input: &[u8],
        most: usize,
    ) -> Result<Answer> {
        self.ask_into(state, operation, input, &mut [], most)
    }

    /// Makes a host call, after the socket's queued bytes, and puts the bytes it gives in `into`.
    fn ask_into(
        &self,
        state: &mut State,
        operation: Operation,
        input: &[u8],
        into: &mut [u8],
        most: usize,
    ) -> Result<Answer> {
        if !matches!(operation, Operation::Receive { .. }) {
            self.io.settle(state.batch);
        }
        let mut answer = Answer::new_zeroed();
        host::call_short(
            HostCall::Socket(SocketCall::On(self.handle, operation)),
            input,
            Output::Socket(&mut answer, into),
        )?;
        host_io::check(answer.readiness);
        if answer.count > most {
            violation(format_args!(
                "a socket call counted {} of at most {most}",
                answer.count
            ));
        }
        untrusted::fence();
        state.update(answer.readiness);
        host_error(answer.readiness.errno).map_or(Ok(answer), Err)
    }

    fn operate(&self, operation: Operation) -> Result<Answer> {
        self.locked(|state| self.ask(state, operation, &[], 0))
    }

    fn address(&self, operation: Operation) -> Result<Address> {
        Ok(endpoint::inward(
            self.operate(operation)?.address,
            self.family,
        ))
    }

    fn fetch(&self, state: &mut State, into: &mut [u8], flags: u32) -> Result<Answer> {
        let len = into.len().min(MAX_TRANSFER);
        let most = if self.transport == Transport::Tcp {
            len
        } else {
            MAX_DATAGRAM
        };
        let chunks = state.chunks;
        let operation = Operation::Receive { len, flags, chunks };
        self.ask_into(state, operation, &[], &mut into[..len], most)
    }

    fn fetch_with_control(
        &self,
        state: &mut State,
        into: &mut [u8],
        flags: u32,
        control: &mut Vec<u8>,
    ) -> Result<Answer> {
        let len = into.len().min(MAX_DATAGRAM);
        let mut both = zeroed(CONTROL_LEN + len)?;
        let operation = Operation::ReceiveWithControl { len, flags };
        let mut answer =
            self.ask_into(state, operation, &[], &mut both, CONTROL_LEN + MAX_DATAGRAM)?;
        let (messages, bytes) = both.split_at(CONTROL_LEN);
        let is_allowed = |it: Option<(u32, u32, &[u8])>| {
            it.is_some_and(|(level, kind, data)| is_control_allowed(level, kind, data.len()))
        };
        if answer.count < CONTROL_LEN || !control_messages(messages).all(is_allowed) {
            violation(format_args!(
                "the host gave a control message that no datagram has"
            ));
        }
        untrusted::fence();
        answer.count -= CONTROL_LEN;
        into[..len].copy_from_slice(bytes);
        control.extend(messages);
        Ok(answer)
    }

    fn receive_stream(&self, state: &mut State, into: &mut [u8], flags: u32) -> Result<usize> {
        if flags & !MSG_PEEK == 0 {
            if let Some(len) = state.read(self.io, self.handle, into, flags) {
                // A short read tells an edge-triggered program that there is no more.
                if len == into.len() || !state.has_more() {
                    return Ok(len);
                }
                return match self.fetch(state, &mut into[len..], flags) {
                    Ok(answer) => Ok(len + answer.count),
                    Err(error) => {
                        state.error = state
                            .error
                            .or((error.errno != WOULD_BLOCK.errno).then_some(error));
                        Ok(len)
                    }
                };
            }
            state.error.take().map_or(Ok(()), Err)?;
            if state.take_emptiness() {
                return Err(WOULD_BLOCK);
            }
        }
        Ok(self.fetch(state, into, flags)?.count)
    }
}

impl Drop for Inet {
    fn drop(&mut self) {
        self.io.unwatch(self.handle);
        let batch = self.state.get_mut().batch;
        if *self.is_open.get_mut() && !self.io.queue_close(self.handle, batch) {
            self.io.settle(batch);
            // The number is never used again, so a refusal costs only the host.
            _ = host::call_short(
                HostCall::Socket(SocketCall::Close(self.handle)),
                &[],
                Output::Nothing,
            );
        }
    }
}

impl Source for Inet {
    fn hear(&self, readiness: Readiness, chunk: Option<Chunk>, traffic: Traffic) {
        let mut state = self.state.lock();
        state.update(readiness);
        state.error = state.error.or(host_error(readiness.errno));
        if let Some(chunk) = chunk {
            if self.transport == Transport::Udp {
                violation(format_args!("the host read datagrams ahead"));
            }
            state.accept_chunk(chunk, traffic);
        }
        drop(state);
        self.queue.notify_all();
    }
}

impl Channel for Inet {
    fn poll(&self) -> u32 {
        self.state.lock().poll()
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        const MOST: usize = i32::MAX as usize;
        let count = self.locked(|state| match request {
            FIONREAD => Ok(self.ask(state, Operation::Unread, &[], MOST)?.count + state.unread()),
            TIOCOUTQ => Ok(self.ask(state, Operation::Unsent, &[], MOST)?.count),
            _ => Err(error!(ENOTTY, "a socket has no such control")),
        })?;
        give_count(data, count)
    }
}

impl Socket for Inet {
    fn identity(&self) -> Identity {
        let (kind, protocol) = match self.transport {
            Transport::Tcp => (SOCK_STREAM, TCP),
            Transport::Udp => (SOCK_DGRAM, UDP),
        };
        Identity {
            domain: endpoint::domain(self.family),
            kind,
            protocol,
        }
    }

    fn bind(&self, _caller: &dyn Caller, address: &[u8]) -> Result<()> {
        self.operate(Operation::Bind(endpoint::outward(address)))
            .map(drop)
    }

    fn listen(&self, _caller: &dyn Caller, backlog: u32) -> Result<()> {
        self.locked(|state| {
            self.ask(state, Operation::Listen(backlog), &[], 0)?;
            let answer = self.ask(state, Operation::LocalAddress, &[], 0);
            state.own_address = answer.ok().map(|it| it.address);
            Ok(())
        })
    }

    fn accept(&self) -> Result<(Arc<dyn Socket>, Address)> {
        let socket = Self::new(self.io, self.family, self.transport, 0);
        let room = self.io.room().min(FIRST_CHUNK_SIZE);
        let mut given = [0; size_of::<Endpoint>() + size_of::<Event>() + FIRST_CHUNK_SIZE];
        let (operation, most) = (Operation::Accept(socket.handle, room), given.len());
        let answer = self.locked(|state| self.ask_into(state, operation, &[], &mut given, most))?;
        let Ok((own, news)) = Endpoint::read_from_prefix(&given[..answer.count]) else {
            violation(format_args!("an accepted socket has no address"));
        };
        self.io.deliver(news, room);
        let mut state = socket.state.lock();
        state.own_address = Some(own);
        // With more clients waiting, its answer can leave together with theirs.
        if answer.readiness.bits & READABLE != 0 && host::is_exitless() {
            (state.allowance, state.is_alone) = (CHUNK_SIZE, false);
        }
        drop(state);
        socket.is_open.store(true, Ordering::Relaxed);
        Ok((socket, endpoint::inward(answer.address, self.family)))
    }

    fn connect(&self, _caller: &dyn Caller, address: &[u8]) -> Result<()> {
        self.state.lock().own_address = None;
        self.operate(Operation::Connect(endpoint::outward(address)))
            .map(drop)
    }

    /// The host's socket counts as connecting until `connect` is called again. It ignores the
    /// address then, as long as it has a family.
    fn finish_connect(&self) -> Result<()> {
        let family = endpoint::outward(&endpoint::domain(self.family).to_ne_bytes());
        match self.operate(Operation::Connect(family)) {
            Err(error) if error.errno != EISCONN => Err(error),
            _ => Ok(()),
        }
    }

    fn take_error(&self) -> Option<Error> {
        self.locked(|state| {
            state
                .error
                .take()
                .or_else(|| self.ask(state, Operation::TakeError, &[], 0).err())
        })
    }

    fn send(&self, _caller: &dyn Caller, message: Outgoing<'_>) -> Result<usize> {
        let is_stream = self.transport == Transport::Tcp;
        ensure!(
            is_stream || message.bytes.len() <= MAX_DATAGRAM,
            EMSGSIZE,
            "the datagram is too long"
        );
        let len = message.bytes.len().min(MAX_TRANSFER);
        let (bytes, flags) = (&message.bytes[..len], message.flags & SEND_FLAGS);
        self.locked(|state| {
            state.error.take().map_or(Ok(()), Err)?;
            let control = &message.ancillary.control;
            if flags == 0 && control.is_empty() && state.queue(self.io, self.handle, bytes) {
                return Ok(len);
            }
            state.allowance = 0;
            let to = endpoint::outward(message.to.unwrap_or_default());
            let operation = Operation::Send {
                len,
                flags,
                to,
                control_len: control.len(),
            };
            let joined = (!control.is_empty()).then(|| [bytes, control].concat());
            Ok(self
                .ask(state, operation, joined.as_deref().unwrap_or(bytes), len)?
                .count)
        })
    }

    fn receive(&self, into: &mut [u8], flags: u32) -> Result<Received> {
        if flags & MSG_ERRQUEUE != 0 {
            return Err(unsupported!(
                EAGAIN,
                "MSG_ERRQUEUE: the queue is always empty"
            ));
        }
        let mut received = Received::default();
        if self.transport == Transport::Tcp {
            received.len = self.locked(|state| self.receive_stream(state, into, flags))?;
        } else {
            let answer = self.locked(|state| match state.wants_control {
                true => self.fetch_with_control(state, into, flags, &mut received.control),
                false => self.fetch(state, into, flags),
            })?;
            received.len = answer.count;
            // A socket that is shut down gives nothing, from nobody.
            if answer.count > 0 || answer.address.bytes[0] != 0 {
                received.from = endpoint::inward(answer.address, self.family);
            }
        }
        Ok(received)
    }

    fn shutdown(&self, how: u32) -> Result<()> {
        self.locked(|state| {
            self.ask(state, Operation::Shutdown(how), &[], 0)?;
            state.own_address = None;
            state.is_shut |= how != SHUT_RD;
            Ok(())
        })
    }

    fn local_address(&self) -> Result<Address> {
        let known = self.state.lock().own_address;
        match known {
            Some(address) => Ok(endpoint::inward(address, self.family)),
            None => self.address(Operation::LocalAddress),
        }
    }

    fn peer_address(&self) -> Result<Address> {
        self.address(Operation::PeerAddress)
    }

    fn option(&self, level: u32, name: u32, into: &mut [u8]) -> Result<usize> {
        let levels = [SOL_IP, SOL_SOCKET, self.identity().protocol];
        ensure!(
            self.family == Family::V6 || levels.contains(&level),
            EOPNOTSUPP,
            "the socket has no such level"
        );
        let len = into
            .len()
            .min(option_size(level, name).ok_or(NO_SUCH_OPTION)?);
        let operation = Operation::Option(level, name, len);
        let answer =
            self.locked(|state| self.ask_into(state, operation, &[], &mut into[..len], len))?;
        Ok(answer.count)
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let len = value
            .len()
            .min(option_size(level, name).ok_or(NO_SUCH_OPTION)?);
        let (operation, value) = (
            Operation::SetOption(level, name, len),
            endpoint::without_padding(level, name, &value[..len]),
        );
        self.locked(|state| {
            state.wants_control |= asks_for_control(level, name);
            self.ask(state, operation, &value, 0)
        })
        .map(drop)
    }
}
