//! The host's interfaces, as the socket ioctls show them. They are the host's word, as the network is.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use bellows_abi::call::HostCall;
use bellows_abi::network::{Interface, InterfaceAddress, MAX_NETWORK_LEN, Network};
use bellows_abi::socket_call::SocketCall;
use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::rt::{heap, host, violation};
use bellows_base::{ensure, error};
use linux_raw_sys::ioctl::{
    SIOCGIFADDR, SIOCGIFBRDADDR, SIOCGIFDSTADDR, SIOCGIFFLAGS, SIOCGIFHWADDR, SIOCGIFINDEX,
    SIOCGIFMAP, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFNAME, SIOCGIFNETMASK, SIOCGIFTXQLEN,
};
use linux_raw_sys::net::AF_INET;
use zerocopy::{FromBytes, IntoBytes};

/// The size of `struct ifreq`, which starts with a name of 16 bytes.
pub const REQUEST_LEN: usize = 40;
const NAME_LEN: usize = 16;
/// More heap than a decoded network takes for each byte of its encoding.
const EXPANSION: usize = 32;
const NO_DEVICE: Error = error!(ENODEV, "no such interface");

/// Asks the host.
pub fn network() -> Result<Network> {
    let mut encoded = zeroed(MAX_NETWORK_LEN)?;
    let len = host::call_for_bytes(HostCall::Socket(SocketCall::Network), &[], &mut encoded)?;
    ensure!(
        heap::check_room(len * EXPANSION),
        ENOMEM,
        "the LibOS heap is full"
    );
    let network = postcard::from_bytes(&encoded[..len])
        .ok()
        .filter(Network::is_possible);
    Ok(network
        .unwrap_or_else(|| violation(format_args!("the host gave interfaces that no machine has"))))
}

/// The mask of an IPv4 prefix.
pub fn mask_of(prefix_len: u8) -> Ipv4Addr {
    u32::MAX.unbounded_shl(32 - u32::from(prefix_len)).into()
}

fn put_name(request: &mut [u8], interface: &Interface) {
    request[..NAME_LEN].fill(0);
    request[..interface.name.len()].copy_from_slice(interface.name.as_bytes());
}

fn put_address(request: &mut [u8], address: IpAddr) {
    request[NAME_LEN..][..16].fill(0);
    if let IpAddr::V4(address) = address {
        request[NAME_LEN..][..4].copy_from_slice(AF_INET.as_bytes());
        request[NAME_LEN + 4..][..4].copy_from_slice(&address.octets());
    }
}

/// A `struct ifreq` for each IPv4 address, as `SIOCGIFCONF` gives them.
pub fn configuration() -> Result<Vec<[u8; REQUEST_LEN]>> {
    let network = network()?;
    let describe = |address: &InterfaceAddress| {
        let mut request = [0; REQUEST_LEN];
        put_name(&mut request, network.interface(address.index)?);
        put_address(&mut request, address.local);
        Some(request)
    };
    Ok(network
        .addresses
        .iter()
        .filter(|it| it.local.is_ipv4())
        .filter_map(describe)
        .collect())
}

/// Whether [`query`] serves an ioctl.
pub fn is_query(number: u32) -> bool {
    matches!(
        number,
        SIOCGIFNAME
            | SIOCGIFINDEX
            | SIOCGIFFLAGS
            | SIOCGIFMTU
            | SIOCGIFMETRIC
            | SIOCGIFTXQLEN
            | SIOCGIFMAP
            | SIOCGIFHWADDR
            | SIOCGIFADDR
            | SIOCGIFDSTADDR
            | SIOCGIFBRDADDR
            | SIOCGIFNETMASK
    )
}

/// Answers in `request`.
pub fn query(number: u32, request: &mut [u8; REQUEST_LEN]) -> Result<()> {
    let network = network()?;
    if number == SIOCGIFNAME {
        let (index, _) = u32::read_from_prefix(&request[NAME_LEN..]).map_err(|_| NO_DEVICE)?;
        put_name(request, network.interface(index).ok_or(NO_DEVICE)?);
        return Ok(());
    }
    let name = request[..NAME_LEN - 1].split(|&byte| byte == 0).next();
    let interface = network
        .interfaces
        .iter()
        .find(|it| Some(it.name.as_bytes()) == name)
        .ok_or(NO_DEVICE)?;
    let mut put = |bytes: &[u8]| request[NAME_LEN..][..bytes.len()].copy_from_slice(bytes);
    match number {
        SIOCGIFINDEX => put(interface.index.as_bytes()),
        SIOCGIFFLAGS => put(&interface.flags.as_bytes()[..2]),
        SIOCGIFMTU => put(interface.mtu.as_bytes()),
        SIOCGIFTXQLEN => put(interface.queue_len.as_bytes()),
        SIOCGIFMETRIC => put(&[0; 4]),
        SIOCGIFMAP => put(&[0; REQUEST_LEN - NAME_LEN]),
        SIOCGIFHWADDR => put(&[
            interface.kind.as_bytes(),
            &interface.hardware_address,
            &[0; 14],
        ]
        .concat()[..16]),
        _ => {
            let found = network
                .addresses
                .iter()
                .find(|it| it.index == interface.index && it.local.is_ipv4());
            let address =
                found.ok_or(error!(EADDRNOTAVAIL, "the interface has no IPv4 address"))?;
            put_address(
                request,
                match number {
                    SIOCGIFADDR => address.local,
                    SIOCGIFDSTADDR => address.peer.unwrap_or(address.local),
                    SIOCGIFBRDADDR => address.broadcast.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
                    _ => mask_of(address.prefix_len).into(),
                },
            );
        }
    }
    Ok(())
}
