//! Asking Linux for its interfaces, addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bellows_abi::netlink::{self as nl, Header, LinkHeader, attribute, messages};
use bellows_abi::network::{Interface, InterfaceAddress, Network, Route};
use rustix::io::{self, Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use zerocopy::{FromBytes, IntoBytes};

/// Linux puts no more in one datagram of a dump.
const DATAGRAM_LEN: usize = 32 << 10;

pub fn read() -> Result<Network> {
    let mut network = Network {
        interfaces: dump(nl::RTM_GETLINK, interface)?,
        ..Network::default()
    };
    network.interfaces.retain(Interface::is_possible);
    network.interfaces.sort_by_key(|it| it.index);
    network.interfaces.dedup_by_key(|it| it.index);
    // An interface may come or go between the dumps.
    let exists = |index| network.interface(index).is_some();
    let addresses = dump(nl::RTM_GETADDR, |body| {
        address(body).filter(|it| exists(it.index))
    })?;
    let routes = dump(nl::RTM_GETROUTE, |body| {
        route(body).filter(|it| it.index == 0 || exists(it.index))
    })?;
    Ok(Network {
        addresses,
        routes,
        ..network
    })
}

fn dump<T>(kind: u16, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Vec<T>> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let header = Header {
        len: 32,
        kind,
        flags: nl::NLM_F_REQUEST | nl::NLM_F_DUMP,
        sequence: 1,
        port: 0,
    };
    io::write(&socket, &[header.as_bytes(), &[0; 16]].concat())?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; DATAGRAM_LEN]);
    loop {
        let len = io::retry_on_intr(|| io::read(&socket, &mut buffer))?;
        for (header, body) in messages(&buffer[..len]) {
            match header.kind {
                nl::NLMSG_DONE => return Ok(found),
                nl::NLMSG_ERROR => return Err(Errno::IO),
                _ => found.extend(parse(body)),
            }
        }
    }
}

fn number<T: FromBytes + Default>(attributes: &[u8], kind: u16) -> T {
    attribute(attributes, kind)
        .and_then(|value| T::read_from_bytes(value).ok())
        .unwrap_or_default()
}

fn ip(attributes: &[u8], kind: u16) -> Option<IpAddr> {
    let value = attribute(attributes, kind)?;
    <[u8; 4]>::try_from(value)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from))
        .ok()
}

fn unspecified(family: u8) -> Option<IpAddr> {
    match family.into() {
        libc::AF_INET => Some(Ipv4Addr::UNSPECIFIED.into()),
        libc::AF_INET6 => Some(Ipv6Addr::UNSPECIFIED.into()),
        _ => None,
    }
}

fn interface(body: &[u8]) -> Option<Interface> {
    let (
        LinkHeader {
            kind, index, flags, ..
        },
        rest,
    ) = LinkHeader::read_from_prefix(body).ok()?;
    let name = attribute(rest, nl::IFLA_IFNAME)?.strip_suffix(&[0])?;
    let bytes = |kind| attribute(rest, kind).unwrap_or_default().to_vec();
    Some(Interface {
        index,
        name: str::from_utf8(name).ok()?.into(),
        kind,
        flags,
        mtu: number(rest, nl::IFLA_MTU),
        queue_len: number(rest, nl::IFLA_TXQLEN),
        state: number(rest, nl::IFLA_OPERSTATE),
        hardware_address: bytes(nl::IFLA_ADDRESS),
        hardware_broadcast: bytes(nl::IFLA_BROADCAST),
    })
}

fn address(body: &[u8]) -> Option<InterfaceAddress> {
    let (&[family, prefix_len, flags, scope], rest) = body.split_first_chunk()?;
    let (index, rest) = u32::read_from_prefix(rest).ok()?;
    let peer = unspecified(family).and(ip(rest, nl::IFA_ADDRESS))?;
    let local = ip(rest, nl::IFA_LOCAL).unwrap_or(peer);
    Some(InterfaceAddress {
        index,
        local,
        peer: (peer != local).then_some(peer),
        broadcast: ip(rest, nl::IFA_BROADCAST),
        prefix_len,
        flags,
        scope,
    })
}

fn route(body: &[u8]) -> Option<Route> {
    let (&[family, prefix_len, _, _, table, protocol, scope, kind, ..], rest) =
        body.split_first_chunk::<12>()?;
    Some(Route {
        destination: unspecified(family).map(|any| ip(rest, nl::RTA_DST).unwrap_or(any))?,
        prefix_len,
        gateway: ip(rest, nl::RTA_GATEWAY),
        source: ip(rest, nl::RTA_PREFSRC),
        index: number(rest, nl::RTA_OIF),
        metric: number(rest, nl::RTA_PRIORITY),
        table,
        protocol,
        scope,
        kind,
    })
}
