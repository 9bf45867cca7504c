//! The answers to rtnetlink's requests for interfaces, addresses and routes.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use bellows_abi::netlink as nl;
use bellows_abi::netlink::{Header, LinkHeader};
use bellows_abi::network::{Interface, InterfaceAddress, Network, Route};
use bellows_base::errno::{Error, Result};
use bellows_base::{error, unsupported};
use bellows_fs::attributes::saturated;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use zerocopy::{FromBytes, IntoBytes};

use crate::interfaces::network;

/// The type of a message, and what follows its header.
type Reply = (u16, Vec<u8>);

struct Body(Vec<u8>);

impl Body {
    fn with(mut self, kind: u16, value: &[u8]) -> Self {
        if let Ok(len @ 5..) = u16::try_from(4 + value.len()) {
            self.0.extend([len, kind].as_bytes());
            self.0.extend(value);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
        self
    }

    fn with_ip(self, kind: u16, address: Option<IpAddr>) -> Self {
        match address {
            Some(IpAddr::V4(address)) => self.with(kind, &address.octets()),
            Some(IpAddr::V6(address)) => self.with(kind, &address.octets()),
            None => self,
        }
    }

    fn with_number(self, kind: u16, number: u32) -> Self {
        if number == 0 {
            self
        } else {
            self.with(kind, number.as_bytes())
        }
    }
}

fn family_of(address: IpAddr) -> u8 {
    (if address.is_ipv4() { AF_INET } else { AF_INET6 }).to_le_bytes()[0]
}

fn name_of(interface: &Interface) -> Vec<u8> {
    [interface.name.as_bytes(), &[0]].concat()
}

fn link(it: &Interface) -> Reply {
    let header = LinkHeader {
        kind: it.kind,
        index: it.index,
        flags: it.flags,
        ..LinkHeader::default()
    };
    let body = Body(header.as_bytes().into())
        .with(nl::IFLA_IFNAME, &name_of(it))
        .with(nl::IFLA_TXQLEN, it.queue_len.as_bytes())
        .with(nl::IFLA_OPERSTATE, &[it.state])
        .with(nl::IFLA_MTU, it.mtu.as_bytes())
        .with(nl::IFLA_ADDRESS, &it.hardware_address)
        .with(nl::IFLA_BROADCAST, &it.hardware_broadcast);
    (nl::RTM_NEWLINK, body.0)
}

fn address(network: &Network, it: &InterfaceAddress) -> Reply {
    let label = network
        .interface(it.index)
        .filter(|_| it.local.is_ipv4())
        .map(name_of);
    let body = Body(
        [
            &[family_of(it.local), it.prefix_len, it.flags, it.scope],
            it.index.as_bytes(),
        ]
        .concat(),
    )
    .with_ip(nl::IFA_ADDRESS, it.peer.or(Some(it.local)))
    .with_ip(
        nl::IFA_LOCAL,
        (it.local.is_ipv4() || it.peer.is_some()).then_some(it.local),
    )
    .with_ip(nl::IFA_BROADCAST, it.broadcast)
    .with(nl::IFA_LABEL, &label.unwrap_or_default());
    (nl::RTM_NEWADDR, body.0)
}

fn route(it: &Route) -> Reply {
    let body = Body(vec![
        family_of(it.destination),
        it.prefix_len,
        0,
        0,
        it.table,
        it.protocol,
        it.scope,
        it.kind,
        0,
        0,
        0,
        0,
    ])
    .with_number(nl::RTA_TABLE, it.table.into())
    .with_ip(nl::RTA_DST, (it.prefix_len > 0).then_some(it.destination))
    .with_number(nl::RTA_PRIORITY, it.metric)
    .with_ip(nl::RTA_PREFSRC, it.source)
    .with_ip(nl::RTA_GATEWAY, it.gateway)
    .with_number(nl::RTA_OIF, it.index);
    (nl::RTM_NEWROUTE, body.0)
}

fn find(request: Header, body: &[u8], is_dump: bool) -> Result<Vec<Reply>> {
    let is_wanted = |address| [0, family_of(address)].contains(body.first().unwrap_or(&0));
    Ok(match (request.kind, is_dump) {
        (nl::RTM_GETLINK, true) => network()?.interfaces.iter().map(link).collect(),
        (nl::RTM_GETLINK, false) => {
            let (LinkHeader { index, .. }, rest) = LinkHeader::read_from_prefix(body)
                .map_err(|_| error!(EINVAL, "the request is too short"))?;
            let (network, name) = (network()?, nl::attribute(rest, nl::IFLA_IFNAME));
            let found = network
                .interfaces
                .iter()
                .find(|it| it.index == index || name == Some(&name_of(it)));
            vec![link(found.ok_or(error!(ENODEV, "no such interface"))?)]
        }
        (nl::RTM_GETADDR, true) => {
            let network = network()?;
            network
                .addresses
                .iter()
                .filter(|it| is_wanted(it.local))
                .map(|it| address(&network, it))
                .collect()
        }
        (nl::RTM_GETROUTE, true) => network()?
            .routes
            .iter()
            .filter(|it| is_wanted(it.destination))
            .map(route)
            .collect(),
        // Of each four types, the third only reads.
        (kind, _) if kind % 4 != 2 => return Err(error!(EPERM, "the network is the host's")),
        _ => return Err(unsupported!(EOPNOTSUPP, "netlink request")),
    })
}

/// The messages that answer a request from `port`, and the error that one of them holds.
pub fn answer(request: Header, body: &[u8], port: u32) -> (Vec<Vec<u8>>, Option<Error>) {
    let is_dump = request.flags & nl::NLM_F_DUMP != 0 && request.kind % 4 == 2;
    let status = |errno: u32| {
        (
            nl::NLMSG_ERROR,
            [errno.wrapping_neg().as_bytes(), request.as_bytes()].concat(),
        )
    };
    let found = find(request, body, is_dump);
    let error = found.as_ref().err().copied();
    let (mut replies, flags) = (
        found.unwrap_or_default(),
        if is_dump && error.is_none() {
            nl::NLM_F_MULTI
        } else {
            0
        },
    );
    replies.extend(match error {
        Some(error) => Some(status(error.errno)),
        None if is_dump => Some((nl::NLMSG_DONE, vec![0; 4])),
        None => (request.flags & nl::NLM_F_ACK != 0).then(|| status(0)),
    });
    let frame = |(kind, body): Reply| {
        let header = Header {
            len: saturated((size_of::<Header>() + body.len()) as u64),
            kind,
            flags,
            port,
            ..request
        };
        [header.as_bytes(), &body].concat()
    };
    (replies.into_iter().map(frame).collect(), error)
}
