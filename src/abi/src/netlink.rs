//! The framing of netlink messages, which the host reads from Linux and the LibOS writes for programs.

use core::iter;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "netlink(7) describes the fields")]
pub struct Header {
    pub len: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
}

/// `struct ifinfomsg`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "rtnetlink(7) describes the fields")]
pub struct LinkHeader {
    pub family: u16,
    pub kind: u16,
    pub index: u32,
    pub flags: u32,
    pub change: u32,
}

macro_rules! numbers {
    ($($name:ident = $value:literal),*) => {
        $(#[doc = "As in Linux's headers."] pub const $name: u16 = $value;)*
    };
}

numbers!(
    NLMSG_ERROR = 2,
    NLMSG_DONE = 3,
    NLM_F_REQUEST = 1,
    NLM_F_MULTI = 2,
    NLM_F_ACK = 4,
    NLM_F_DUMP = 0x300
);
numbers!(
    RTM_NEWLINK = 16,
    RTM_GETLINK = 18,
    RTM_NEWADDR = 20,
    RTM_GETADDR = 22,
    RTM_NEWROUTE = 24,
    RTM_GETROUTE = 26
);
numbers!(
    IFLA_ADDRESS = 1,
    IFLA_BROADCAST = 2,
    IFLA_IFNAME = 3,
    IFLA_MTU = 4,
    IFLA_TXQLEN = 13,
    IFLA_OPERSTATE = 16
);
numbers!(
    IFA_ADDRESS = 1,
    IFA_LOCAL = 2,
    IFA_LABEL = 3,
    IFA_BROADCAST = 4
);
numbers!(
    RTA_DST = 1,
    RTA_OIF = 4,
    RTA_GATEWAY = 5,
    RTA_PRIORITY = 6,
    RTA_PREFSRC = 7,
    RTA_TABLE = 15
);

/// The header and the body of each whole message in `bytes`.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let body = bytes.get(size_of::<Header>()..header.len as usize)?;
        bytes = bytes
            .get((header.len as usize).next_multiple_of(4)..)
            .unwrap_or_default();
        Some((header, body))
    })
}

/// The value of the first attribute of a type in `bytes`.
pub fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(bytes).ok()?;
        let value = bytes.get(4..len.into())?;
        if kind == wanted {
            return Some(value);
        }
        bytes = bytes.get(usize::from(len).next_multiple_of(4)..)?;
    }
}
