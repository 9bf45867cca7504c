//! What a program can learn of the machine.

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::call::HostCall;
use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::wait::WaiterExt;
use bellows_base::{ensure, unsupported};
use bellows_rt::{clock, cpu, host};
use bellows_task::machine::UTS_FIELDS;
use bellows_task::{Task, process};
use linux_raw_sys::general::{CAP_SYS_ADMIN, GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};
use zerocopy::{FromZeros, Immutable, IntoBytes};

const NODE_NAME_FIELD: usize = 1;
const DOMAIN_NAME_FIELD: usize = 5;
const UTS_FIELD_SIZE: usize = 65;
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
    let node_name = task.kernel.vfs.host_name();
    let mut texts = UTS_FIELDS.map(str::as_bytes);
    let domain_name = task.kernel.domain_name.lock().clone();
    (texts[NODE_NAME_FIELD], texts[DOMAIN_NAME_FIELD]) = (&node_name, &domain_name);
    let fields = texts.map(|text| {
        let mut field = [0; UTS_FIELD_SIZE];
        let len = text.len().min(UTS_FIELD_SIZE - 1);
        field[..len].copy_from_slice(&text[..len]);
        field
    });
    task.memory().write_value(to, &fields)
}

pub fn sysinfo(task: &Task, to: UserAddr) -> Result<()> {
    let held = task.kernel.memory.manager.usage().held * PAGE_SIZE;
    let info = SystemInfo {
        uptime: clock::monotonic().as_secs(),
        total_memory: task.kernel.memory.settings.total,
        free_memory: task.kernel.memory.settings.total.saturating_sub(held),
        processes: process::pids(task.kernel)
            .len()
            .try_into()
            .unwrap_or(u16::MAX),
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
        task.memory().write(to.offset(done), piece)?;
    }
    Ok(room as u64)
}

/// The thread that the caller waits for may need its addresses.
pub fn sched_yield(task: &Task) -> Result<()> {
    task.blocking(|| host::call(HostCall::Yield, &[]))?;
    Ok(())
}

/// Only the barrier among a process's own threads is served.
pub fn membarrier(task: &Task, command: u32, flags: u32) -> Result<u64> {
    const QUERY: u32 = 0;
    const PRIVATE: u32 = 1 << 3;
    const REGISTER_PRIVATE: u32 = 1 << 4;
    ensure!(flags == 0, EINVAL, "unknown flags");
    match command {
        QUERY => return Ok((PRIVATE | REGISTER_PRIVATE).into()),
        REGISTER_PRIVATE => task.process.uses_barriers.store(true, Relaxed),
        PRIVATE => {
            ensure!(
                task.process.uses_barriers.load(Relaxed),
                EPERM,
                "the process has not registered"
            );
            task.turn.barrier()?;
        }
        _ => return Err(unsupported!(EINVAL, "command")),
    }
    Ok(0)
}

/// The argument of `sethostname` or `setdomainname`.
pub fn read_name(task: &Task, from: UserAddr, len: u32) -> Result<Vec<u8>> {
    ensure!(task.has(CAP_SYS_ADMIN), EPERM, "it takes CAP_SYS_ADMIN");
    ensure!(
        (len as usize) < UTS_FIELD_SIZE,
        EINVAL,
        "a name has at most 64 bytes"
    );
    let mut name = vec![0; len as usize];
    task.memory().read(from, &mut name).map(|()| name)
}
