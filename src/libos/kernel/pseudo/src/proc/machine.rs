//! The files about the enclave as a whole.

use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_rt::{clock, heap};
use bellows_task::Kernel;
use bellows_task::machine::UTS_FIELDS;
use bellows_task::process::{Description, describe, pids};

use super::text::{Text, line, ticks};

fn processes(kernel: &Kernel) -> impl Iterator<Item = Description> {
    pids(kernel)
        .into_iter()
        .filter_map(|id| describe(kernel, id))
}

fn threads(kernel: &Kernel) -> impl Iterator<Item = Description> {
    processes(kernel)
        .flat_map(|process| process.threads)
        .filter_map(|id| describe(kernel, id))
}

fn running(kernel: &Kernel) -> usize {
    threads(kernel)
        .filter(|thread| thread.state == b'R')
        .count()
}

/// The ticks that the processors have spent on the processes that exist, and on none. The first
/// is kept from falling when a process goes, since programs subtract one reading from the next.
fn busy_and_idle(kernel: &Kernel) -> (u128, u128) {
    let busy: u128 = processes(kernel)
        .map(|process| ticks(process.cpu_time))
        .sum();
    let busy = u64::try_from(busy).unwrap_or(u64::MAX);
    let busy = kernel
        .counts
        .busy_ticks
        .fetch_max(busy, Ordering::Relaxed)
        .max(busy)
        .into();
    let all = ticks(clock::monotonic()) * kernel.cpus as u128;
    (busy, all.saturating_sub(busy))
}

pub fn meminfo(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let total = kernel.memory.settings.total;
    let free = total.saturating_sub(kernel.memory.manager.usage().held * PAGE_SIZE);
    let mut text = Text::default();
    for (name, bytes) in [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free),
        ("Buffers:", 0),
        ("Cached:", kernel.memory.clean_bytes()),
        ("SwapCached:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("Shmem:", heap::lasting().bytes()),
        ("Slab:", heap::in_use()),
        ("SReclaimable:", 0),
        ("CommitLimit:", total),
        ("Committed_AS:", total - free),
    ] {
        writeln!(text, "{name:<16}{:>8} kB", bytes >> 10)?;
    }
    Ok(text.0)
}

pub fn stat(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (busy, idle) = busy_and_idle(kernel);
    let mut text = Text::default();
    writeln!(text, "cpu  {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    // The host does not say where a thread ran, so each processor gets an even share.
    let count = kernel.cpus as u128;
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
        running(kernel,)
    )?;
    Ok(text.0)
}

pub fn uptime(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (up, idle) = (ticks(clock::monotonic()), busy_and_idle(kernel).1);
    line(format_args!(
        "{}.{:02} {}.{:02}",
        up / 100,
        up % 100,
        idle / 100,
        idle % 100
    ))
}

/// No averages are kept, so they are zero, as in `sysinfo`.
pub fn loadavg(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let ids: Vec<u32> = processes(kernel)
        .flat_map(|process| process.threads)
        .collect();
    let newest = ids.iter().max().unwrap_or(&0);
    line(format_args!(
        "0.00 0.00 0.00 {}/{} {newest}",
        running(kernel,),
        ids.len()
    ))
}

pub fn version(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let [system, _, release, version, ..] = UTS_FIELDS;
    line(format_args!("{system} version {release} {version}"))
}

pub fn filesystems(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    for kind in [
        "rootfs", "devtmpfs", "tmpfs", "proc", "sysfs", "hostfs", "ramfs", "devpts", "cgroup2",
    ] {
        writeln!(text, "nodev\t{kind}")?;
    }
    Ok(text.0)
}
