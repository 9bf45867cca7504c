//! `/proc/net`. The host's counters are not asked for, and read as zero.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use bellows_base::errno::Result;
use bellows_fs::channel::bits_if;
use bellows_net::interfaces::{mask_of, network};
use bellows_task::Kernel;

use super::{Entries, Shape};
use crate::proc::text::Text;

const MAIN_TABLE: u8 = 254;

pub(super) const NET: Entries = &[
    ("dev", Shape::File(dev)),
    ("if_inet6", Shape::File(if_inet6)),
    ("route", Shape::File(route)),
];

fn dev(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    writeln!(
        text,
        "Inter-|   Receive                                                |  Transmit\n \
         face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo \
         colls carrier compressed"
    )?;
    for interface in network()?.interfaces {
        writeln!(text, "{:>6}:{}", interface.name, "       0".repeat(16))?;
    }
    Ok(text.0)
}

fn if_inet6(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (mut text, network) = (Text::default(), network()?);
    for it in &network.addresses {
        if let (IpAddr::V6(address), Some(interface)) = (it.local, network.interface(it.index)) {
            // Host, link and site, as this file numbers them.
            let scope = match it.scope {
                254 => 0x10,
                253 => 0x20,
                200 => 0x40,
                _ => 0,
            };
            writeln!(
                text,
                "{:032x} {:02x} {:02x} {scope:02x} {:02x} {:>8}",
                address.to_bits(),
                it.index,
                it.prefix_len,
                it.flags,
                interface.name
            )?;
        }
    }
    Ok(text.0)
}

fn route(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (mut text, network) = (Text::default(), network()?);
    writeln!(
        text,
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"
    )?;
    for it in network
        .routes
        .iter()
        .filter(|it| it.table == MAIN_TABLE && it.destination.is_ipv4())
    {
        let word = |address| match address {
            IpAddr::V4(address) => u32::from_ne_bytes(address.octets()),
            IpAddr::V6(_) => 0,
        };
        let [destination, gateway, mask] = [
            it.destination,
            it.gateway.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            mask_of(it.prefix_len).into(),
        ]
        .map(word);
        let flags = 1 | bits_if(it.gateway.is_some(), 2) | bits_if(it.prefix_len == 32, 4);
        let name = network.interface(it.index).map_or("*", |it| &it.name);
        writeln!(
            text,
            "{name}\t{destination:08X}\t{gateway:08X}\t{flags:04X}\t0\t0\t{}\t{mask:08X}\t0\t0\t0",
            it.metric
        )?;
    }
    Ok(text.0)
}
