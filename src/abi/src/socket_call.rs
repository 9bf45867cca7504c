//! Host calls on Internet sockets, and on the readiness of sockets and the standard streams.
//!
//! The enclave numbers sockets and files in one series, from [`crate::file_call::STREAMS`], and
//! never reuses a number.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::file_call::Handle;

/// The size of `struct sockaddr_in6`.
pub const ADDRESS_SIZE: usize = 28;
/// The most bytes that the host reads from a socket ahead of the program.
pub const CHUNK_SIZE: usize = 16 << 10;
/// The most bytes in the control messages of one datagram.
pub const CONTROL_LEN: usize = 512;
/// The most [`Event`]s in one answer.
pub const MAX_EVENTS: usize = 256;
/// The `POLL*` bits that the host may report.
pub const EVENT_BITS: u32 = 0x23df;

/// A request about sockets or readiness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketCall {
    /// Makes a socket.
    Open {
        /// Its number.
        new: Handle,
        /// Its address family.
        family: Family,
        /// Its protocol.
        transport: Transport,
    },
    /// Closes a socket, once what was queued for it has gone.
    Close(Handle),
    /// Gives an [`Answer`], followed by the operation's bytes.
    On(Handle, Operation),
    /// Takes a batch and carries it out.
    Submit(Batch),
    /// Does the same, and waits. Gives [`Event`]s and returns their length. It may return early.
    Exchange {
        /// What to do first.
        batch: Batch,
        /// The most bytes to read ahead, over all sockets.
        room: usize,
        /// The longest wait.
        timeout_ns: Option<u64>,
    },
    /// Ends the present or next wait of an exchange.
    Wake,
    /// Waits for queued bytes that a socket could not take at once.
    Drain,
    /// Returns the `POLL*` bits of a standard stream. Exchanges report its changes from then on.
    Probe(Handle),
    /// Gives at most so many bytes of a standard stream and returns their count, or EAGAIN.
    ReadStream(Handle, usize),
    /// Takes so many bytes for a standard stream and returns how many fitted, or EAGAIN.
    WriteStream(Handle, usize),
    /// Gives an encoded [`crate::network::Network`], and returns its length.
    Network,
}

/// An address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// `AF_INET`.
    V4,
    /// `AF_INET6`.
    V6,
}

/// A protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// A stream.
    Tcp,
    /// Datagrams.
    Udp,
}

/// A `struct sockaddr`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    Immutable,
    IntoBytes,
)]
#[repr(C)]
pub struct Endpoint {
    /// The bytes in use; 0 for no address.
    pub len: u32,
    /// The address.
    pub bytes: [u8; ADDRESS_SIZE],
}

/// The system call of the same name, on a socket that never blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// `bind`.
    Bind(Endpoint),
    /// `listen`.
    Listen(u32),
    /// `accept`, with the number of the new socket and the most bytes to read ahead. Gives that
    /// one's own [`Endpoint`] and an [`Event`] with any input that has come.
    Accept(Handle, usize),
    /// `connect`.
    Connect(Endpoint),
    /// `sendto`. Takes the bytes.
    Send {
        /// Their count.
        len: usize,
        /// `MSG_*`.
        flags: u32,
        /// Where they go.
        to: Endpoint,
        /// The length of the control messages, which follow the bytes.
        control_len: usize,
    },
    /// `recvfrom`. Gives the bytes, and counts the whole of a datagram.
    Receive {
        /// The most to give.
        len: usize,
        /// `MSG_*`.
        flags: u32,
        /// The chunks that the enclave has had. While another is on its way, the answer is EAGAIN.
        chunks: u64,
    },
    /// `recvmsg`, for a datagram. Gives [`CONTROL_LEN`] bytes, which are control messages and then
    /// zeros, before the datagram. It counts those too.
    ReceiveWithControl {
        /// The most to give of the datagram.
        len: usize,
        /// `MSG_*`.
        flags: u32,
    },
    /// `shutdown`.
    Shutdown(u32),
    /// `getsockname`.
    LocalAddress,
    /// `getpeername`.
    PeerAddress,
    /// `getsockopt`, with a level, a name and a length. Gives the value.
    Option(u32, u32, usize),
    /// `setsockopt`, with the same. Takes the value.
    SetOption(u32, u32, usize),
    /// Fails with the pending error, and clears it.
    TakeError,
    /// `FIONREAD`.
    Unread,
    /// `TIOCOUTQ`.
    Unsent,
}

/// A socket's `POLL*` bits at one moment.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Readiness {
    /// Orders the reports on one socket, which can overtake each other. 0 for no report.
    pub stamp: u64,
    /// The bits.
    pub bits: u32,
    /// The error of the operation or of reading ahead, or 0.
    pub errno: u32,
}

/// How an [`Operation`] went.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Answer {
    /// The socket afterwards.
    pub readiness: Readiness,
    /// What the system call returned.
    pub count: usize,
    /// The address that it gave.
    pub address: Endpoint,
}

/// Says that a descriptor has changed. A chunk of its input follows.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Event {
    /// Which one.
    pub handle: Handle,
    /// Its state after the chunk was read.
    pub readiness: Readiness,
    /// The chunk's length.
    pub len: usize,
}

/// A run of [`Order`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// Counts from 1. Batches are carried out in this order, whichever threads bring them.
    pub number: u64,
    /// The length of the data.
    pub len: usize,
}

/// Bytes to send, which follow. With none, it lets the host read one more chunk ahead; a new TCP
/// socket has leave for one.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Order {
    /// The socket.
    pub handle: Handle,
    /// The count of the bytes, or [`Order::CLOSE`].
    pub len: usize,
}

impl Order {
    /// In place of a count: it closes the socket, as [`SocketCall::Close`] does. No bytes follow.
    pub const CLOSE: usize = usize::MAX;
}

/// The most bytes in an option's value, or `None` if the option is not allowed.
#[must_use]
pub fn option_size(level: u32, name: u32) -> Option<usize> {
    const IP: u32 = 0;
    const SOCKET: u32 = 1;
    const TCP: u32 = 6;
    const IPV6: u32 = 41;
    Some(match (level, name) {
        // DEBUG, REUSEADDR; DONTROUTE to PRIORITY; REUSEPORT; RCVLOWAT, SNDLOWAT; ACCEPTCONN.
        (SOCKET, 1 | 2 | 5..=12 | 15 | 18 | 19 | 30) => 4,
        // UDP_CORK, UDP_SEGMENT.
        (17, 1 | 103) => 4,
        _ if asks_for_control(level, name) => 4,
        // LINGER.
        (SOCKET, 13) => 8,
        // BINDTODEVICE; CONGESTION.
        (SOCKET, 25) | (TCP, 13) => 16,
        // NODELAY to WINDOW_CLAMP; QUICKACK; USER_TIMEOUT; FASTOPEN; NOTSENT_LOWAT.
        (TCP, 1..=10 | 12 | 18 | 23 | 25) => 4,
        // INFO.
        (TCP, 11) => 232,
        // TOS, TTL; MTU_DISCOVER, RECVERR; MTU, FREEBIND; BIND_ADDRESS_NO_PORT; MULTICAST_TTL,
        // MULTICAST_LOOP; MULTICAST_ALL.
        (IP, 1 | 2 | 10 | 11 | 14 | 15 | 24 | 33 | 34 | 49) => 4,
        // MULTICAST_IF; ADD_MEMBERSHIP to DROP_SOURCE_MEMBERSHIP.
        (IP, 32 | 35..=40) => 12,
        // UNICAST_HOPS to MULTICAST_LOOP; MTU_DISCOVER to V6ONLY; MULTICAST_ALL; FLOWINFO_SEND;
        // DONTFRAG; TCLASS.
        (IPV6, 16..=19 | 23..=26 | 29 | 33 | 62 | 67) => 4,
        // ADD_MEMBERSHIP, DROP_MEMBERSHIP.
        (IPV6, 20 | 21) => 20,
        // MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP.
        (IP | IPV6, 42 | 45) => 136,
        // The same for one source, and blocking one.
        (IP | IPV6, 43 | 44 | 46 | 47) => 264,
        _ => return None,
    })
}

/// Whether an option has control messages come with each datagram.
#[must_use]
pub fn asks_for_control(level: u32, name: u32) -> bool {
    // IP_PKTINFO, RECVTTL, RECVTOS, RECVORIGDSTADDR; SO_TIMESTAMP, TIMESTAMPNS, RXQ_OVFL; UDP_GRO;
    // IPV6_RECVPKTINFO, RECVHOPLIMIT, RECVTCLASS, RECVORIGDSTADDR.
    matches!(
        (level, name),
        (0, 8 | 12 | 13 | 20) | (1, 29 | 35 | 40) | (17, 104) | (41, 49 | 51 | 66 | 74)
    )
}

/// Whether a control message of an Internet socket may have `len` bytes of data. None that is allowed
/// holds a descriptor, a pointer or padding that a program fills.
#[must_use]
pub fn is_control_allowed(level: u32, kind: u32, len: usize) -> bool {
    match (level, kind) {
        // IP_TOS.
        (0, 1) => matches!(len, 1 | 4),
        // IP_TTL; SO_RXQ_OVFL; UDP_GRO; IPV6_HOPLIMIT, TCLASS.
        (0, 2) | (1, 40) | (17, 104) | (41, 52 | 67) => len == 4,
        // IP_PKTINFO.
        (0, 8) => len == 12,
        // IP_ORIGDSTADDR; SO_TIMESTAMP, TIMESTAMPNS.
        (0, 20) | (1, 29 | 35) => len == 16,
        // UDP_SEGMENT.
        (17, 103) => len == 2,
        // IPV6_PKTINFO.
        (41, 50) => len == 20,
        // IPV6_ORIGDSTADDR.
        (41, 74) => len == 28,
        _ => false,
    }
}

/// The level, the type and the data of each control message in `bytes`, which may end in zeros.
/// A malformed one is `None`, and the last.
pub fn control_messages(mut bytes: &[u8]) -> impl Iterator<Item = Option<(u32, u32, &[u8])>> {
    core::iter::from_fn(move || {
        let (len, rest) = usize::read_from_prefix(bytes).ok()?;
        let ([level, kind], _) = <[u32; 2]>::read_from_prefix(rest).ok()?;
        if len == 0 && bytes.iter().all(|&byte| byte == 0) {
            return None;
        }
        let data = bytes.get(16..len);
        bytes = data
            .and_then(|_| bytes.get(len.next_multiple_of(8)..))
            .unwrap_or_default();
        Some(data.map(|data| (level, kind, data)))
    })
}
