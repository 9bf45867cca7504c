//! Sending and receiving on Unix sockets.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::buffer::reserve;
use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error, unsupported};
use bellows_fs::{Caller, WOULD_BLOCK};
use linux_raw_sys::net::{MSG_OOB, MSG_PEEK, SOCK_DGRAM, SOCK_STREAM};

use super::inbox::{Message, Taking};
use super::name::Name;
use super::rights::Rights;
use super::{Core, REFUSED, State};
use crate::socket::NOT_CONNECTED;
use crate::{Outgoing, Received};

/// How much smaller than the send buffer a datagram must be, as on Linux.
const DATAGRAM_MARGIN: usize = 32;
const SHUT_DOWN: Error = error!(EPIPE, "the connection is shut down");
const NO_URGENT_DATA: Error = unsupported!(EOPNOTSUPP, "urgent data on a Unix socket");

impl State {
    /// A datagram socket that has a peer hears no other.
    pub fn check_hears(&self, sender: &Arc<Core>) -> Result<()> {
        ensure!(
            self.peer
                .as_ref()
                .is_none_or(|peer| Arc::ptr_eq(peer, sender)),
            EPERM,
            "the socket has another peer"
        );
        Ok(())
    }

    /// Whether `sender`, whose buffer holds `limit`, counts as writable. If not, it is notified
    /// when that may have changed.
    pub fn invites(&mut self, sender: &Arc<Core>, limit: usize) -> bool {
        let has_room = self.inbox.load() <= limit / 4;
        if !has_room {
            self.stall(sender);
        }
        has_room
    }
}

impl Core {
    fn destination(&self, caller: &dyn Caller, to: Option<&[u8]>) -> Result<Arc<Self>> {
        match (self.kind, to) {
            (SOCK_DGRAM, Some(address)) => Name::parse(address)?.find(caller, self),
            (SOCK_STREAM, Some(_)) if self.peer().is_some() => {
                Err(error!(EISCONN, "the socket is connected"))
            }
            (SOCK_STREAM, Some(_)) => Err(error!(EOPNOTSUPP, "a stream takes no address")),
            _ => self.peer().ok_or(NOT_CONNECTED),
        }
    }

    pub fn send(self: &Arc<Self>, caller: &dyn Caller, message: Outgoing<'_>) -> Result<usize> {
        if message.flags & MSG_OOB != 0 {
            return Err(NO_URGENT_DATA);
        }
        let target = self.destination(caller, message.to)?;
        let is_stream = self.kind == SOCK_STREAM;
        if !is_stream {
            self.bind_if_needed(caller)?;
        }
        let (from, limit) = match &*self.state.lock() {
            State {
                output_ended: true, ..
            } => return Err(SHUT_DOWN),
            own => (own.name.clone(), own.options.send_buffer),
        };
        ensure!(
            is_stream || message.bytes.len() <= limit - DATAGRAM_MARGIN,
            EMSGSIZE,
            "the message is larger than the send buffer"
        );
        if is_stream && message.bytes.is_empty() {
            return Ok(0);
        }

        // Made before the lock is taken, so that a failure drops it after the lock.
        let rights = Rights::new(self.all, &message.ancillary.files)?;
        let mut state = target.state.lock();
        if state.is_closed && !self.has_connections() {
            drop(state);
            self.state
                .lock()
                .peer
                .take_if(|peer| Arc::ptr_eq(peer, &target));
            return Err(REFUSED);
        }
        state.check_hears(self)?;
        if state.is_closed || state.input_ended {
            return Err(SHUT_DOWN);
        }
        let room = limit.saturating_sub(state.inbox.load());
        if room == 0 {
            state.stall(self);
            return Err(WOULD_BLOCK);
        }
        let len = if is_stream {
            message.bytes.len().min(room.max(limit / 2))
        } else {
            message.bytes.len()
        };
        let mut bytes = Vec::new();
        reserve(&mut bytes, len)?;
        bytes.extend_from_slice(&message.bytes[..len]);
        state.inbox.push(Message {
            bytes,
            from,
            sender: message
                .ancillary
                .sender
                .unwrap_or_else(|| caller.credentials().ucred()),
            rights,
        });
        // A program that waits for an edge after a short write never sees EAGAIN.
        state.invites(self, limit);
        drop(state);
        target.queue.notify_all();
        Ok(len)
    }

    pub fn receive(&self, into: &mut [u8], flags: u32) -> Result<Received> {
        if flags & MSG_OOB != 0 {
            return Err(NO_URGENT_DATA);
        }
        let taking = if flags & MSG_PEEK == 0 {
            Taking::Consume
        } else {
            Taking::Peek
        };
        let mut state = self.state.lock();
        let wants_sender = state.options.passes_credentials;
        let found = match self.kind {
            SOCK_STREAM => state.inbox.read_stream(into, taking, wants_sender),
            _ => state.inbox.read_record(into, taking),
        };
        let Some(mut received) = found else {
            return match state.error.take() {
                Some(error) => Err(error),
                None if state.input_ended => Ok(Received::default()),
                None if state.peer.is_some() || !self.has_connections() => Err(WOULD_BLOCK),
                None if self.kind == SOCK_STREAM => {
                    Err(error!(EINVAL, "the socket is not connected"))
                }
                None => Err(NOT_CONNECTED),
            };
        };
        drop(state);
        self.wake_stalled();
        received.sender.take_if(|_| !wants_sender);
        Ok(received)
    }
}
