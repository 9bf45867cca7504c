//! The files about the enclave as a whole.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering};

use bellows_abi::page::PAGE_SIZE;
use bellows_rt::{clock, heap, memory};

use super::text::{Text, line, ticks};
use crate::errno::Result;
use crate::process::{Description, describe, pids};
use crate::system::{UTS_FIELDS, cpus, total_memory};

fn processes() -> impl Iterator<Item = Description> {
    pids().into_iter().filter_map(describe)
}

fn threads() -> impl Iterator<Item = Description> {
    processes()
        .flat_map(|process| process.threads)
        .filter_map(describe)
}

fn running() -> usize {
    threads().filter(|thread| thread.state == b'R').count()
}

/// The ticks that the processors have spent on the processes that exist, and on none. The first
/// is kept from falling when a process goes, since programs subtract one reading from the next.
fn busy_and_idle() -> (u128, u128) {
    static MOST: AtomicU64 = AtomicU64::new(0);
    let busy: u128 = processes().map(|process| ticks(process.cpu_time)).sum();
    let busy = u64::try_from(busy).unwrap_or(u64::MAX);
    let busy = MOST.fetch_max(busy, Ordering::Relaxed).max(busy).into();
    let all = ticks(clock::monotonic()) * cpus() as u128;
    (busy, all.saturating_sub(busy))
}

pub fn meminfo(_: u32) -> Result<Vec<u8>> {
    let total = total_memory();
    let free = total.saturating_sub(memory::manager().usage().held * PAGE_SIZE);
    let mut text = Text::default();
    for (name, bytes) in [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free),
        ("Buffers:", 0),
        ("Cached:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Slab:", heap::in_use()),
    ] {
        writeln!(text, "{name:<16}{:>8} kB", bytes >> 10)?;
    }
    Ok(text.0)
}

pub fn stat(_: u32) -> Result<Vec<u8>> {
    let (busy, idle) = busy_and_idle();
    let mut text = Text::default();
    writeln!(text, "cpu  {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    // The host does not say where a thread ran, so each processor gets an even share.
    let count = cpus() as u128;
    for index in 0..count {
        writeln!(
            text,
            "cpu{index} {} 0 0 {} 0 0 0 0 0 0",
            busy / count,
            idle / count
        )?;
    }
    let booted = clock::realtime().saturating_sub(clock::monotonic());
    writeln!(
        text,
        "btime {}\nprocs_running {}",
        booted.as_secs(),
        running()
    )?;
    Ok(text.0)
}

pub fn uptime(_: u32) -> Result<Vec<u8>> {
    let (up, idle) = (ticks(clock::monotonic()), busy_and_idle().1);
    line(format_args!(
        "{}.{:02} {}.{:02}",
        up / 100,
        up % 100,
        idle / 100,
        idle % 100
    ))
}

/// No averages are kept, so they are zero, as in `sysinfo`.
pub fn loadavg(_: u32) -> Result<Vec<u8>> {
    let ids: Vec<u32> = processes().flat_map(|process| process.threads).collect();
    let newest = ids.iter().max().unwrap_or(&0);
    line(format_args!(
        "0.00 0.00 0.00 {}/{} {newest}",
        running(),
        ids.len()
    ))
}

pub fn version(_: u32) -> Result<Vec<u8>> {
    let [system, _, release, version, ..] = UTS_FIELDS;
    line(format_args!("{system} version {release} {version}"))
}

pub fn filesystems(_: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    for kind in ["rootfs", "devtmpfs", "tmpfs", "proc", "sysfs", "hostfs"] {
        writeln!(text, "nodev\t{kind}")?;
    }
    Ok(text.0)
}
