//! What each family of sockets provides.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::errno::{Error, Result};
use bellows_base::{error, unsupported};
use bellows_fs::{Caller, Channel, OpenFile};

/// The size of `struct sockaddr_storage`.
pub const MAX_ADDRESS_LEN: usize = 128;
/// The most bytes in the value of an option.
pub const MAX_OPTION_LEN: usize = 512;

pub const NO_SUCH_OPTION: Error = unsupported!(ENOPROTOOPT, "option");
pub const NOT_CONNECTED: Error = error!(ENOTCONN, "the socket is not connected");

/// The bytes of a `struct sockaddr`, at most [`MAX_ADDRESS_LEN`]. Empty if there is none.
pub type Address = Vec<u8>;

/// The values of `SO_DOMAIN`, `SO_TYPE` and `SO_PROTOCOL`.
#[derive(Clone, Copy)]
pub struct Identity {
    pub domain: u32,
    pub kind: u32,
    pub protocol: u32,
}

/// A message to send.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub bytes: &'a [u8],
    pub to: Option<&'a [u8]>,
    /// `MSG_*`, without `MSG_DONTWAIT` and `MSG_NOSIGNAL`.
    pub flags: u32,
    pub ancillary: &'a Ancillary,
}

/// What goes with a message.
#[derive(Default)]
pub struct Ancillary {
    /// `SCM_RIGHTS`, on a Unix socket.
    pub files: Vec<Arc<OpenFile>>,
    /// `SCM_CREDENTIALS`, on a Unix socket.
    pub sender: Option<[u32; 3]>,
    /// The checked control messages of an Internet socket.
    pub control: Vec<u8>,
}

/// What came with the bytes received.
#[derive(Default)]
pub struct Received {
    /// The length of the whole datagram, which may exceed the buffer's. For a stream, the bytes
    /// put in the buffer.
    pub len: usize,
    pub from: Address,
    pub files: Vec<Arc<OpenFile>>,
    /// The process that sent it, if `SO_PASSCRED` asks.
    pub sender: Option<[u32; 3]>,
    /// The checked control messages of an Internet socket.
    pub control: Vec<u8>,
}

/// A socket. No method waits: one that cannot go on gives EAGAIN, and is tried again when the
/// socket's queue is notified.
///
/// Of [`Channel`], only `poll`, `queue` and `control` are used: reads and writes arrive as
/// [`receive`](Self::receive) and [`send`](Self::send). The calls keep the two timeouts, and
/// answer `SO_DOMAIN`, `SO_TYPE`, `SO_PROTOCOL` and `SO_ERROR` from the methods here.
pub trait Socket: Channel {
    fn identity(&self) -> Identity;

    fn bind(&self, caller: &dyn Caller, address: &[u8]) -> Result<()>;

    /// `backlog` is at most 4,096.
    fn listen(&self, caller: &dyn Caller, backlog: u32) -> Result<()>;

    /// The next connection, and its peer's address.
    fn accept(&self) -> Result<(Arc<dyn Socket>, Address)>;

    /// After EINPROGRESS or EALREADY, a blocking call waits for `POLLOUT`, `POLLERR` or `POLLHUP`,
    /// and then asks [`finish_connect`](Self::finish_connect).
    fn connect(&self, caller: &dyn Caller, address: &[u8]) -> Result<()>;

    /// How the connection that was in progress turned out.
    fn finish_connect(&self) -> Result<()> {
        self.take_error().map_or(Ok(()), Err)
    }

    /// Clears the pending error and returns it.
    fn take_error(&self) -> Option<Error>;

    /// Sends a whole datagram, or as much of a stream as fits.
    fn send(&self, caller: &dyn Caller, message: Outgoing<'_>) -> Result<usize>;

    /// `flags` holds at most `MSG_PEEK`, `MSG_OOB` and `MSG_ERRQUEUE`. `into` holds stale bytes.
    fn receive(&self, into: &mut [u8], flags: u32) -> Result<Received>;

    /// `how` is `SHUT_RD`, `SHUT_WR` or `SHUT_RDWR`.
    fn shutdown(&self, how: u32) -> Result<()>;

    fn local_address(&self) -> Result<Address>;

    fn peer_address(&self) -> Result<Address>;

    /// Writes as much of the value as fits, and returns how many bytes that is.
    fn option(&self, level: u32, name: u32, into: &mut [u8]) -> Result<usize>;

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()>;
}

/// Answers [`Socket::option`] with `value`.
pub fn give_option(into: &mut [u8], value: &[u8]) -> usize {
    let len = into.len().min(value.len());
    into[..len].copy_from_slice(&value[..len]);
    len
}

/// The value of an option that is an int.
pub fn int_option(value: &[u8]) -> Result<i32> {
    let bytes = value
        .first_chunk()
        .ok_or(error!(EINVAL, "the option is too short"))?;
    Ok(i32::from_ne_bytes(*bytes))
}
