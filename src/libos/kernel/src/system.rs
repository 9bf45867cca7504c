//! What a program can learn of the machine.

use alloc::vec;

use bellows_abi::call::HostCall;
use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_rt::{clock, cpu, host, memory};
use linux_raw_sys::general::{GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::errno::{Result, ensure};
use crate::mm::UserAddr;
use crate::task::Task;

const UTS_FIELD_SIZE: usize = 65;
/// C libraries and language runtimes refuse to start on a system or release they do not know.
const UTS_FIELDS: [&str; 6] = [
    "Linux",
    "bellows",
    "6.1.0",
    concat!("Bellows ", env!("CARGO_PKG_VERSION")),
    "x86_64",
    "(none)",
];
/// The most that one call transfers on Linux.
const MAX_RANDOM_LEN: usize = 0x7fff_f000;
const RANDOM_PIECE: usize = 1024;

/// `struct sysinfo`.
#[derive(FromZeros, Immutable, IntoBytes)]
#[repr(C)]
struct SystemInfo {
    uptime: u64,
    loads: [u64; 3],
    total_memory: usize,
    free_memory: usize,
    shared_buffers_and_swap: [u64; 4],
    processes: u16,
    padding: [u16; 3],
    high_memory: [u64; 2],
    memory_unit: u32,
    end_padding: u32,
}

pub fn uname(task: &Task, to: UserAddr) -> Result<()> {
    let fields = UTS_FIELDS.map(|text| {
        let mut field = [0; UTS_FIELD_SIZE];
        field[..text.len()].copy_from_slice(text.as_bytes());
        field
    });
    task.memory().write_value(to, &fields)
}

pub fn sysinfo(task: &Task, to: UserAddr) -> Result<()> {
    let usage = memory::manager().usage();
    let total = usage.limit.unwrap_or(memory::user_span().page_count());
    let info = SystemInfo {
        uptime: clock::monotonic().as_secs(),
        total_memory: total * PAGE_SIZE,
        free_memory: total.saturating_sub(usage.held) * PAGE_SIZE,
        processes: 1,
        memory_unit: 1,
        ..SystemInfo::new_zeroed()
    };
    task.memory().write_value(to, &info)
}

pub fn getrandom(task: &Task, to: UserAddr, len: usize, flags: u32) -> Result<u64> {
    let pools = GRND_RANDOM | GRND_INSECURE;
    ensure!(
        flags & !(pools | GRND_NONBLOCK) == 0 && flags & pools != pools,
        EINVAL,
        "bad flags"
    );
    let room = task
        .memory()
        .accessible(to, len.min(MAX_RANDOM_LEN), Perms::WRITE);
    ensure!(room > 0 || len == 0, EFAULT, "the buffer is not writable");
    let mut buffer = [0; RANDOM_PIECE];
    for done in (0..room).step_by(RANDOM_PIECE) {
        let piece = &mut buffer[..RANDOM_PIECE.min(room - done)];
        cpu::fill_random(piece);
        task.memory().write(to.add(done), piece)?;
    }
    Ok(room as u64)
}

pub fn sched_getaffinity(task: &Task, tid: i32, room: u32, to: UserAddr) -> Result<u64> {
    let mut mask = vec![0_u64; task.cpus.div_ceil(64)];
    let len = mask.as_bytes().len();
    ensure!(
        room as usize >= len && room.is_multiple_of(8),
        EINVAL,
        "bad size of mask"
    );
    task.find(tid)?;
    for index in 0..task.cpus {
        mask[index / 64] |= 1 << (index % 64);
    }
    task.memory().write(to, mask.as_bytes())?;
    Ok(len as u64)
}

pub fn sched_yield() -> Result<()> {
    host::call(HostCall::Yield, &[])?;
    Ok(())
}

/// The enclave numbers its own processors, and its one thread has the first.
pub fn getcpu(task: &Task, processor: UserAddr, node: UserAddr) -> Result<()> {
    task.write_optional(processor, &0_u32)?;
    task.write_optional(node, &0_u32)
}
