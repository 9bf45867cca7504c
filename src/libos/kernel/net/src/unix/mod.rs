//! Unix sockets, which never leave the enclave.
//!
//! A sender puts messages straight in its peer's inbox. Lock order: a socket's `setup`; the file
//! system's locks or one socket's `state`, never two; the count of files in flight.

mod connection;
mod cycles;
mod inbox;
mod name;
mod options;
mod rights;
mod transfer;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicU32;

use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_fs::{Caller, Channel, READABLE, WRITABLE, bits_if, give_count};
use linux_raw_sys::general::{POLLERR, POLLHUP, POLLRDHUP, POLLWRBAND};
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net::{AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};

use self::inbox::Inbox;
use self::name::Name;
use self::options::Options;
use crate::socket::NOT_CONNECTED;
use crate::{Address, Identity, Outgoing, Received, Socket};

const REFUSED: Error = error!(ECONNREFUSED, "no socket listens at the address");

/// What all Unix sockets share.
#[derive(Default)]
pub struct UnixSockets {
    abstract_names: Mutex<BTreeMap<name::Key, Weak<Core>>>,
    next_automatic_name: AtomicU32,
    in_flight: Mutex<rights::InFlight>,
    /// One search for cycles would take the references of another for a program's.
    searching: Mutex<()>,
}

/// An open socket. Dropping it closes the socket, whose core its peer may keep.
pub struct Unix(Arc<Core>);

pub struct Core {
    all: &'static UnixSockets,
    kind: u32,
    /// Held through a change of name, peer or role.
    setup: Mutex<()>,
    state: Mutex<State>,
    queue: WaitQueue,
}

#[derive(Default)]
pub struct State {
    name: Name,
    peer: Option<Arc<Core>>,
    /// The process that `SO_PEERCRED` names. A listener has its own.
    peer_credentials: Option<[u32; 3]>,
    backlog: Option<Backlog>,
    inbox: Inbox,
    /// The sockets that wait for room in the inbox or the backlog.
    stalled: Vec<Weak<Core>>,
    input_ended: bool,
    output_ended: bool,
    is_closed: bool,
    error: Option<Error>,
    options: Options,
}

#[derive(Default)]
struct Backlog {
    limit: usize,
    pending: VecDeque<Unix>,
}

impl State {
    /// Has `sender` notified when there may be room.
    fn stall(&mut self, sender: &Arc<Core>) {
        self.stalled
            .retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(sender));
        self.stalled.push(Arc::downgrade(sender));
    }
}

impl Core {
    fn new(all: &'static UnixSockets, kind: u32, state: State) -> Arc<Self> {
        Arc::new(Self {
            all,
            kind,
            setup: Mutex::new(()),
            state: Mutex::new(state),
            queue: WaitQueue::new(),
        })
    }

    fn peer(&self) -> Option<Arc<Self>> {
        self.state.lock().peer.clone()
    }

    fn has_connections(&self) -> bool {
        self.kind != SOCK_DGRAM
    }

    /// Changes the state, and tells all who wait on this socket or for room in it.
    fn change<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let result = action(&mut self.state.lock());
        self.queue.notify_all();
        self.wake_stalled();
        result
    }

    fn wake_stalled(&self) {
        let stalled = mem::take(&mut self.state.lock().stalled);
        for sender in stalled.iter().filter_map(Weak::upgrade) {
            sender.queue.notify_all();
        }
    }
}

impl Unix {
    pub fn new(all: &'static UnixSockets, kind: u32, protocol: u32) -> Result<Self> {
        ensure!(
            matches!(protocol, 0 | AF_UNIX),
            EPROTONOSUPPORT,
            "Unix sockets have one protocol"
        );
        let kind = match kind {
            SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET => kind,
            SOCK_RAW => SOCK_DGRAM,
            _ => return Err(error!(ESOCKTNOSUPPORT, "an unsupported type of socket")),
        };
        Ok(Self(Core::new(all, kind, State::default())))
    }

    pub fn pair(
        all: &'static UnixSockets,
        caller: &dyn Caller,
        kind: u32,
        protocol: u32,
    ) -> Result<[Self; 2]> {
        let pair = [
            Self::new(all, kind, protocol)?,
            Self::new(all, kind, protocol)?,
        ];
        for (one, other) in pair.iter().zip(pair.iter().rev()) {
            let mut state = one.0.state.lock();
            state.peer = Some(other.0.clone());
            state.peer_credentials = Some(caller.credentials().ucred());
        }
        Ok(pair)
    }
}

impl Drop for Unix {
    fn drop(&mut self) {
        let (name, peer, inbox, backlog) = self.0.change(|state| {
            state.is_closed = true;
            (
                state.name.clone(),
                state.peer.take(),
                mem::take(&mut state.inbox),
                state.backlog.take(),
            )
        });
        name.release(&self.0);
        if let Some(peer) = peer.filter(|_| self.0.has_connections()) {
            peer.hang_up(!inbox.is_empty());
        }
        for unaccepted in backlog.into_iter().flat_map(|backlog| backlog.pending) {
            if let Some(client) = unaccepted.0.peer() {
                client.hang_up(true);
            }
        }
    }
}

impl Channel for Unix {
    fn poll(&self) -> u32 {
        let state = self.0.state.lock();
        let has_pending = state
            .backlog
            .as_ref()
            .map(|backlog| !backlog.pending.is_empty());
        let is_idle = self.0.has_connections() && state.peer.is_none() && has_pending.is_none();
        let bits = bits_if(has_pending.unwrap_or(!state.inbox.is_empty()), READABLE)
            | bits_if(state.input_ended, READABLE | POLLRDHUP)
            | bits_if(
                is_idle || (state.input_ended && state.output_ended),
                POLLHUP,
            )
            | bits_if(state.error.is_some(), POLLERR);
        let (peer, limit) = (state.peer.clone(), state.options.send_buffer);
        drop(state);
        let has_room = has_pending.is_none()
            && peer.is_none_or(|peer| peer.state.lock().invites(&self.0, limit));
        bits | bits_if(has_room, WRITABLE | POLLWRBAND)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        let count = match request {
            FIONREAD => {
                let state = self.0.state.lock();
                ensure!(state.backlog.is_none(), EINVAL, "the socket listens");
                if self.0.has_connections() {
                    state.inbox.unread()
                } else {
                    state.inbox.first_len()
                }
            }
            TIOCOUTQ => self
                .0
                .peer()
                .map_or(0, |peer| peer.state.lock().inbox.load()),
            _ => return Err(error!(ENOTTY, "a socket has no such ioctl")),
        };
        give_count(data, count)
    }
}

impl Socket for Unix {
    fn identity(&self) -> Identity {
        Identity {
            domain: AF_UNIX,
            kind: self.0.kind,
            protocol: 0,
        }
    }

    fn bind(&self, caller: &dyn Caller, address: &[u8]) -> Result<()> {
        self.0.bind(caller, Name::parse(address)?)
    }

    fn listen(&self, caller: &dyn Caller, backlog: u32) -> Result<()> {
        self.0.listen(caller, backlog as usize)
    }

    fn accept(&self) -> Result<(Arc<dyn Socket>, Address)> {
        let socket = self.0.accept()?;
        let address = socket.peer_address()?;
        Ok((Arc::new(socket), address))
    }

    fn connect(&self, caller: &dyn Caller, address: &[u8]) -> Result<()> {
        self.0.connect(caller, address)
    }

    fn take_error(&self) -> Option<Error> {
        self.0.state.lock().error.take()
    }

    fn send(&self, caller: &dyn Caller, message: Outgoing<'_>) -> Result<usize> {
        self.0.send(caller, message)
    }

    fn receive(&self, into: &mut [u8], flags: u32) -> Result<Received> {
        self.0.receive(into, flags)
    }

    fn shutdown(&self, how: u32) -> Result<()> {
        self.0.shut_down(how);
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(self.0.state.lock().name.address())
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(self
            .0
            .peer()
            .ok_or(NOT_CONNECTED)?
            .state
            .lock()
            .name
            .address())
    }

    fn option(&self, level: u32, name: u32, into: &mut [u8]) -> Result<usize> {
        options::get(&self.0.state.lock(), level, name, into)
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        options::set(&mut self.0.state.lock().options, level, name, value)?;
        self.0.queue.notify_all();
        Ok(())
    }
}
