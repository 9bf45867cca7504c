//! `NETLINK_ROUTE` sockets, which the LibOS answers itself. They read, and hear of no changes.

mod replies;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::netlink as nl;
use bellows_base::errno::{Error, Result};
use bellows_base::rt::Mutex;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::attributes::saturated;
use bellows_fs::channel::{READABLE, WOULD_BLOCK, WRITABLE, bits_if};
use bellows_fs::{Caller, Channel};
use linux_raw_sys::net::{
    AF_NETLINK, MSG_PEEK, SO_RCVBUF, SO_SNDBUF, SOCK_DGRAM, SOCK_RAW, SOL_SOCKET,
};
use spin::Once;
use zerocopy::{FromBytes, IntoBytes};

use crate::Socket;
use crate::socket::{
    Address, Identity, NO_SUCH_OPTION, Outgoing, Received, give_option, int_option,
};

/// Programs read a dump into buffers of a page.
const DATAGRAM_LEN: usize = 3776;
const BUFFER_LEN: usize = 208 << 10;
const NO_CONNECTIONS: Error = error!(EOPNOTSUPP, "netlink has no connections");
const SOL_NETLINK: u32 = 270;
/// `NETLINK_CAP_ACK` and `NETLINK_EXT_ACK`, which allow answers that are shorter or say more.
const ACK_OPTIONS: [u32; 2] = [10, 11];

pub struct Netlink {
    kind: u32,
    port: Once<u32>,
    has_warned: AtomicBool,
    inbox: Mutex<VecDeque<Vec<u8>>>,
    queue: WaitQueue,
}

/// `struct sockaddr_nl`.
fn address_of(port: u32) -> Address {
    [AF_NETLINK, port, 0].as_bytes().into()
}

/// The port in an address.
fn parse(address: &[u8]) -> Result<u32> {
    match <[u32; 3]>::read_from_prefix(address) {
        Ok(([family, port, 0], _)) if family & 0xffff == AF_NETLINK => Ok(port),
        Ok(([family, ..], _)) if family & 0xffff == AF_NETLINK => {
            Err(unsupported!(EOPNOTSUPP, "netlink groups"))
        }
        _ => Err(error!(EINVAL, "not a netlink address")),
    }
}

fn check_kernel(address: &[u8]) -> Result<()> {
    ensure!(
        parse(address)? == 0,
        ECONNREFUSED,
        "only the kernel listens"
    );
    Ok(())
}

impl Netlink {
    pub fn new(kind: u32, protocol: u32) -> Result<Self> {
        ensure!(
            matches!(kind, SOCK_RAW | SOCK_DGRAM),
            ESOCKTNOSUPPORT,
            "netlink has only datagrams"
        );
        if protocol != 0 {
            return Err(unsupported!(EPROTONOSUPPORT, "netlink protocol"));
        }
        Ok(Self {
            kind,
            port: Once::new(),
            has_warned: AtomicBool::new(false),
            inbox: Mutex::default(),
            queue: WaitQueue::new(),
        })
    }

    /// Adds a datagram from the kernel.
    pub fn deliver(&self, datagram: Vec<u8>) {
        self.inbox.lock().push_back(datagram);
        self.queue.notify_all();
    }
}

impl Channel for Netlink {
    fn poll(&self) -> u32 {
        WRITABLE | bits_if(!self.inbox.lock().is_empty(), READABLE)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}

impl Socket for Netlink {
    fn identity(&self) -> Identity {
        Identity {
            domain: AF_NETLINK,
            kind: self.kind,
            protocol: 0,
        }
    }

    fn bind(&self, caller: &dyn Caller, address: &[u8]) -> Result<()> {
        let asked = parse(address)?;
        let port = *self.port.call_once(|| {
            if asked == 0 {
                caller.credentials().pid
            } else {
                asked
            }
        });
        ensure!(
            asked == 0 || asked == port,
            EINVAL,
            "the socket has another port"
        );
        Ok(())
    }

    fn listen(&self, _caller: &dyn Caller, _backlog: u32) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn accept(&self) -> Result<(Arc<dyn Socket>, Address)> {
        Err(NO_CONNECTIONS)
    }

    fn connect(&self, _caller: &dyn Caller, address: &[u8]) -> Result<()> {
        check_kernel(address)
    }

    fn take_error(&self) -> Option<Error> {
        None
    }

    fn send(&self, caller: &dyn Caller, message: Outgoing<'_>) -> Result<usize> {
        message.to.map_or(Ok(()), check_kernel)?;
        let port = *self.port.call_once(|| caller.credentials().pid);
        for (request, body) in
            nl::messages(message.bytes).filter(|(it, _)| it.flags & nl::NLM_F_REQUEST != 0)
        {
            let unread: usize = self.inbox.lock().iter().map(Vec::len).sum();
            ensure!(unread < BUFFER_LEN, ENOBUFS, "earlier answers are unread");
            let (replies, error) = replies::answer(request, body, port);
            if error.is_some_and(Error::is_unsupported) && !self.has_warned.swap(true, Relaxed) {
                log::warn!("netlink: unsupported request of type {}", request.kind);
            }
            let mut datagram = Vec::new();
            for reply in replies {
                if datagram.len() + reply.len() > DATAGRAM_LEN {
                    self.deliver(mem::take(&mut datagram));
                }
                datagram.extend(reply);
            }
            self.deliver(datagram);
        }
        Ok(message.bytes.len())
    }

    fn receive(&self, into: &mut [u8], flags: u32) -> Result<Received> {
        let mut inbox = self.inbox.lock();
        let datagram = inbox.front().ok_or(WOULD_BLOCK)?;
        let len = datagram.len();
        give_option(into, datagram);
        inbox.pop_front_if(|_| flags & MSG_PEEK == 0);
        Ok(Received {
            len,
            from: address_of(0),
            ..Received::default()
        })
    }

    fn shutdown(&self, _how: u32) -> Result<()> {
        Err(NO_CONNECTIONS)
    }

    fn local_address(&self) -> Result<Address> {
        Ok(address_of(self.port.get().copied().unwrap_or(0)))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(address_of(0))
    }

    fn option(&self, level: u32, name: u32, into: &mut [u8]) -> Result<usize> {
        match (level, name) {
            (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => {
                Ok(give_option(into, saturated(BUFFER_LEN as u64).as_bytes()))
            }
            _ => Err(NO_SUCH_OPTION),
        }
    }

    /// Sizes are only a wish, on Linux too: a whole dump always fits.
    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        match (level, name) {
            (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => int_option(value).map(drop),
            (SOL_NETLINK, _) if ACK_OPTIONS.contains(&name) => int_option(value).map(drop),
            _ => Err(NO_SUCH_OPTION),
        }
    }
}
