//! Addresses on their way to and from the host.

use alloc::vec::Vec;

use bellows_abi::socket_call::{ADDRESS_SIZE, Endpoint, Family};
use bellows_base::rt::violation;
use linux_raw_sys::net::{
    AF_INET, AF_INET6, MCAST_JOIN_GROUP, MCAST_LEAVE_SOURCE_GROUP, SOL_SOCKET,
};

use crate::Address;
use crate::socket::MAX_ADDRESS_LEN;

const V4_SIZE: usize = 16;
/// The family, the port and the address. Padding follows.
const V4_USED: usize = 8;

pub fn domain(family: Family) -> u32 {
    match family {
        Family::V4 => AF_INET,
        Family::V6 => AF_INET6,
    }
}

fn domain_of(address: &[u8]) -> Option<u32> {
    Some(u16::from_ne_bytes(*address.first_chunk()?).into())
}

/// Keeps the length, for the host to judge, and only the bytes that mean something.
pub fn outward(address: &[u8]) -> Endpoint {
    let len = address.len().min(ADDRESS_SIZE);
    let used = if domain_of(address) == Some(AF_INET6) {
        len
    } else {
        len.min(V4_USED)
    };
    let mut bytes = [0; ADDRESS_SIZE];
    bytes[..used].copy_from_slice(&address[..used]);
    Endpoint {
        len: len.try_into().expect("an address is short"),
        bytes,
    }
}

pub fn inward(Endpoint { len, mut bytes }: Endpoint, family: Family) -> Address {
    let (size, used) = match family {
        Family::V4 => (V4_SIZE, V4_USED),
        Family::V6 => (ADDRESS_SIZE, ADDRESS_SIZE),
    };
    if len as usize != size || domain_of(&bytes) != Some(domain(family)) {
        violation(format_args!(
            "the host gave a {len}-byte address that is not {family:?}"
        ));
    }
    bytes[used..].fill(0);
    bytes[..size].to_vec()
}

/// An option's value, with zeros for the padding of `struct group_req` and `group_source_req`.
pub fn without_padding(level: u32, name: u32, value: &[u8]) -> Vec<u8> {
    const INTERFACE_SIZE: usize = 4;
    const FIRST_ADDRESS: usize = 8;
    let mut value = value.to_vec();
    let is_group =
        level != SOL_SOCKET && (MCAST_JOIN_GROUP..=MCAST_LEAVE_SOURCE_GROUP).contains(&name);
    if is_group && value.len() >= FIRST_ADDRESS {
        value[INTERFACE_SIZE..FIRST_ADDRESS].fill(0);
        for address in value[FIRST_ADDRESS..].chunks_mut(MAX_ADDRESS_LEN) {
            let Endpoint { len, bytes } = outward(address);
            address.fill(0);
            address[..len as usize].copy_from_slice(&bytes[..len as usize]);
        }
    }
    value
}
