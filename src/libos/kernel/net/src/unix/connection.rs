//! Naming, connecting and disconnecting Unix sockets.

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::{Caller, WOULD_BLOCK};
use linux_raw_sys::net::{SHUT_RD, SHUT_WR};

use super::name::Name;
use super::{Core, REFUSED, State, Unix};

/// How an address of the family `AF_UNSPEC` starts.
const NO_FAMILY: [u8; 2] = [0; 2];

impl Core {
    pub fn bind(self: &Arc<Self>, caller: &dyn Caller, name: Name) -> Result<()> {
        let _setup = self.setup.lock();
        if self.state.lock().name != Name::None {
            ensure!(name == Name::None, EINVAL, "the socket has a name");
            return Ok(());
        }
        let name = name.claim(caller, self)?;
        self.state.lock().name = name;
        Ok(())
    }

    /// Gives a name to a socket that has none and asks for credentials, as Linux does.
    pub fn bind_if_needed(self: &Arc<Self>, caller: &dyn Caller) -> Result<()> {
        if self.state.lock().options.passes_credentials {
            self.bind(caller, Name::None)?;
        }
        Ok(())
    }

    pub fn listen(&self, caller: &dyn Caller, limit: usize) -> Result<()> {
        ensure!(
            self.has_connections(),
            EOPNOTSUPP,
            "a datagram socket cannot listen"
        );
        {
            let (_setup, mut state) = (self.setup.lock(), self.state.lock());
            ensure!(
                state.name != Name::None && state.peer.is_none(),
                EINVAL,
                "the socket is unnamed or connected"
            );
            state.backlog.get_or_insert_default().limit = limit;
            state.peer_credentials = Some(caller.credentials().ucred());
        }
        self.wake_stalled();
        Ok(())
    }

    pub fn accept(&self) -> Result<Unix> {
        ensure!(
            self.has_connections(),
            EOPNOTSUPP,
            "a datagram socket cannot accept"
        );
        let mut state = self.state.lock();
        let backlog = state
            .backlog
            .as_mut()
            .ok_or(error!(EINVAL, "the socket does not listen"))?;
        let Some(socket) = backlog.pending.pop_front() else {
            ensure!(!state.input_ended, EINVAL, "the socket is shut down");
            return Err(WOULD_BLOCK);
        };
        drop(state);
        self.wake_stalled();
        Ok(socket)
    }

    pub fn connect(self: &Arc<Self>, caller: &dyn Caller, address: &[u8]) -> Result<()> {
        if !self.has_connections() && address.starts_with(&NO_FAMILY) {
            self.change(|state| state.peer.take());
            return Ok(());
        }
        let name = Name::parse(address)?;
        self.bind_if_needed(caller)?;
        let target = name.find(caller, self)?;
        if self.has_connections() {
            self.join_backlog(caller, &target)?;
            target.queue.notify_all();
            self.queue.notify_all();
        } else {
            target.state.lock().check_hears(self)?;
            self.change(|state| state.peer.replace(target));
        }
        Ok(())
    }

    /// Makes the other end of a connection, which waits to be accepted from `listener`.
    fn join_backlog(self: &Arc<Self>, caller: &dyn Caller, listener: &Self) -> Result<()> {
        let _setup = self.setup.lock();
        {
            let own = self.state.lock();
            ensure!(own.peer.is_none(), EISCONN, "the socket is connected");
            ensure!(own.backlog.is_none(), EINVAL, "the socket listens");
        }
        let mut guard = listener.state.lock();
        let state = &mut *guard;
        let backlog = state
            .backlog
            .as_mut()
            .filter(|_| !state.input_ended)
            .ok_or(REFUSED)?;
        if backlog.pending.len() > backlog.limit {
            state.stall(self);
            return Err(WOULD_BLOCK);
        }
        let server = Self::new(
            self.all,
            self.kind,
            State {
                name: state.name.clone(),
                peer: Some(self.clone()),
                peer_credentials: Some(caller.credentials().ucred()),
                options: state.options,
                ..State::default()
            },
        );
        backlog.pending.push_back(Unix(server.clone()));
        let peer_credentials = state.peer_credentials;
        drop(guard);
        let mut own = self.state.lock();
        (own.peer, own.peer_credentials) = (Some(server), peer_credentials);
        Ok(())
    }

    pub fn shut_down(&self, how: u32) {
        let (input, output) = (how != SHUT_WR, how != SHUT_RD);
        let end = |socket: &Self, input: bool, output: bool| {
            socket.change(|state| {
                state.input_ended |= input;
                state.output_ended |= output;
            });
        };
        end(self, input, output);
        if let Some(peer) = self.peer().filter(|_| self.has_connections()) {
            end(&peer, output, input);
        }
    }

    /// Hears that the peer has closed, and whether that lost something.
    pub fn hang_up(&self, is_reset: bool) {
        self.change(|state| {
            (state.input_ended, state.output_ended) = (true, true);
            if is_reset {
                state.error = Some(error!(
                    ECONNRESET,
                    "the peer closed before it had read everything"
                ));
            }
        });
    }
}
