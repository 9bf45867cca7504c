//! The host's interfaces, addresses and routes. Numbers are those of Linux's rtnetlink.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The most bytes that an encoded [`Network`] takes.
pub const MAX_NETWORK_LEN: usize = 256 << 10;

/// All of them, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the types describe the fields")]
pub struct Network {
    /// In the order of their indices.
    pub interfaces: Vec<Interface>,
    pub addresses: Vec<InterfaceAddress>,
    pub routes: Vec<Route>,
}

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "rtnetlink(7) describes the fields")]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub kind: u16,
    pub flags: u32,
    pub mtu: u32,
    pub queue_len: u32,
    pub state: u8,
    pub hardware_address: Vec<u8>,
    pub hardware_broadcast: Vec<u8>,
}

/// An address of an interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "rtnetlink(7) describes the fields")]
pub struct InterfaceAddress {
    pub index: u32,
    pub local: IpAddr,
    /// The other end of a point-to-point link.
    pub peer: Option<IpAddr>,
    pub broadcast: Option<IpAddr>,
    pub prefix_len: u8,
    pub flags: u8,
    pub scope: u8,
}

/// A route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "rtnetlink(7) describes the fields")]
pub struct Route {
    pub destination: IpAddr,
    pub prefix_len: u8,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    /// That of its interface, or 0.
    pub index: u32,
    pub metric: u32,
    pub table: u8,
    pub protocol: u8,
    pub scope: u8,
    pub kind: u8,
}

/// Whether a prefix fits its address, and the other addresses are of the same family.
fn fits(address: IpAddr, prefix_len: u8, others: [Option<IpAddr>; 2]) -> bool {
    prefix_len <= if address.is_ipv4() { 32 } else { 128 }
        && others
            .iter()
            .flatten()
            .all(|other| other.is_ipv4() == address.is_ipv4())
}

impl Interface {
    /// Whether its name is plain text that Linux allows, and its addresses are short enough.
    pub fn is_possible(&self) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"/:".contains(&byte);
        (1..16).contains(&self.name.len())
            && self.name.bytes().all(is_plain)
            && self.index.cast_signed() > 0
            && self
                .hardware_address
                .len()
                .max(self.hardware_broadcast.len())
                <= 32
    }
}

impl Network {
    /// The interface with an index.
    pub fn interface(&self, index: u32) -> Option<&Interface> {
        let found = self.interfaces.binary_search_by_key(&index, |it| it.index);
        found.ok().map(|at| &self.interfaces[at])
    }

    /// Whether an honest host could give it.
    pub fn is_possible(&self) -> bool {
        let exists = |index| self.interface(index).is_some();
        self.interfaces
            .is_sorted_by(|one, next| one.index < next.index)
            && self.interfaces.iter().all(Interface::is_possible)
            && self.addresses.iter().all(|it| {
                exists(it.index) && fits(it.local, it.prefix_len, [it.peer, it.broadcast])
            })
            && self.routes.iter().all(|it| {
                (it.index == 0 || exists(it.index))
                    && fits(it.destination, it.prefix_len, [it.gateway, it.source])
            })
    }
}
