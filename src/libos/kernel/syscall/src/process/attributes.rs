//! `prctl` and its kin.

use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_base::errno::Result;
use bellows_base::user::{USER_END, UserAddr};
use bellows_base::{ensure, error, unsupported};
use bellows_rt::cpu;
use bellows_task::Task;
use bellows_task::futex::ROBUST_HEAD_SIZE;
use bellows_task::process::table;
use bellows_task::process::thread::NAME_SIZE;
use bellows_task::signal::Signal;
use linux_raw_sys::general::{ARCH_SET_FS, CAP_SYS_PTRACE};
use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_DUMPABLE, PR_GET_NAME, PR_GET_NO_NEW_PRIVS, PR_GET_PDEATHSIG,
    PR_GET_SECCOMP, PR_GET_THP_DISABLE, PR_GET_TID_ADDRESS, PR_GET_TIMERSLACK,
    PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG,
    PR_SET_THP_DISABLE, PR_SET_TIMERSLACK,
};

use crate::args::Args;

const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_CPUID: u32 = 0x1011;
const ARCH_SET_CPUID: u32 = 0x1012;

pub fn prctl(task: &Task, args: &Args) -> Result<u64> {
    let (attributes, is_dumpable) = (&task.thread.attributes, &task.process.is_dumpable);
    let (address, memory) = (args.addr(1), task.memory());
    let [_, value, rest @ .., _] = args.0;
    match (args.uint(0), value, rest) {
        (PR_SET_NAME, ..) => {
            let name = read_name(task, address)?;
            attributes.lock().name = name;
        }
        (PR_GET_NAME, ..) => {
            let name = attributes.lock().name;
            memory.write(address, &name)?;
        }
        (PR_SET_PDEATHSIG, 0..=64, _) => {
            task.kernel.processes.lock().entry(task.pid()).death_signal =
                Signal::new(args.uint(1)).ok();
        }
        (PR_GET_PDEATHSIG, ..) => {
            let signal = task.kernel.processes.lock().entry(task.pid()).death_signal;
            memory.write_value(address, &signal.map_or(0, Signal::number))?;
        }
        (PR_SET_CHILD_SUBREAPER, ..) => {
            task.kernel.processes.lock().entry(task.pid()).is_subreaper = value != 0
        }
        (PR_GET_CHILD_SUBREAPER, ..) => {
            let is_subreaper = task.kernel.processes.lock().entry(task.pid()).is_subreaper;
            memory.write_value(address, &u32::from(is_subreaper))?;
        }
        (PR_SET_DUMPABLE, 0 | 1, _) => is_dumpable.store(value == 1, Ordering::Relaxed),
        (PR_GET_DUMPABLE, ..) => return Ok(is_dumpable.load(Ordering::Relaxed).into()),
        (PR_SET_NO_NEW_PRIVS, 1, [0, 0, 0]) => attributes.lock().no_new_privileges = true,
        (PR_GET_NO_NEW_PRIVS, 0, [0, 0, 0]) => {
            return Ok(attributes.lock().no_new_privileges.into());
        }
        (PR_SET_TIMERSLACK, 0, _) => {
            let attributes = &mut *attributes.lock();
            attributes.timer_slack_ns = attributes.default_timer_slack_ns;
        }
        (PR_GET_SECCOMP, ..) => {}
        (PR_GET_TID_ADDRESS, ..) => memory.write_value(address, &task.clear_tid.get().0)?,
        // The EPC has no huge pages.
        (PR_SET_THP_DISABLE, 1, [0, 0, 0]) => {}
        (PR_GET_THP_DISABLE, 0, [0, 0, 0]) => return Ok(1),
        (PR_SET_TIMERSLACK, ..) => attributes.lock().timer_slack_ns = value,
        (PR_GET_TIMERSLACK, ..) => return Ok(attributes.lock().timer_slack_ns),
        (option, ..) => {
            let privileges = &mut attributes.lock().credentials.privileges;
            return privileges.control(option, value, rest);
        }
    }
    Ok(0)
}

fn read_name(task: &Task, from: UserAddr) -> Result<[u8; NAME_SIZE]> {
    let mut name = [0; NAME_SIZE];
    for (index, byte) in name[..NAME_SIZE - 1].iter_mut().enumerate() {
        *byte = task.memory().read_value(from.offset(index))?;
        if *byte == 0 {
            break;
        }
    }
    Ok(name)
}

pub fn arch_prctl(task: &Task, option: u32, address: UserAddr) -> Result<u64> {
    match option {
        ARCH_SET_FS => {
            ensure!(
                address.0 < USER_END,
                EPERM,
                "the FS base is not a user address"
            );
            cpu::set_fs_base(address.0);
        }
        ARCH_GET_FS => task.memory().write_value(address, &cpu::fs_base())?,
        ARCH_GET_CPUID => return Ok(1),
        ARCH_SET_CPUID => return Err(error!(ENODEV, "cpuid cannot be made to fault")),
        _ => return Err(unsupported!(EINVAL, "option")),
    }
    Ok(0)
}

pub fn set_robust_list(task: &Task, head: UserAddr, len: usize) -> Result<()> {
    ensure!(
        len == ROBUST_HEAD_SIZE,
        EINVAL,
        "wrong size of robust list head"
    );
    task.memory().note_robust_list(head);
    task.thread.robust_list.store(head.0, Ordering::Relaxed);
    Ok(())
}

pub fn get_robust_list(task: &Task, args: &Args) -> Result<()> {
    let thread = table::named_thread(task, args.uint(0))?;
    ensure!(
        Arc::ptr_eq(&thread, &task.thread)
            || task
                .thread
                .credentials()
                .may_inspect(&thread.credentials(), CAP_SYS_PTRACE),
        EPERM,
        "the thread is another user's"
    );
    let head = thread.robust_list.load(Ordering::Relaxed);
    task.memory().write_value(args.addr(2), &ROBUST_HEAD_SIZE)?;
    task.memory().write_value(args.addr(1), &head)
}

/// Only Linux's own domain, with flags that change nothing here: addresses are not random.
pub fn personality(task: &Task, new: u32) -> Result<u64> {
    const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;
    if new == u32::MAX {
        return Ok(task.process.personality.load(Ordering::Relaxed).into());
    }
    crate::fs::check_flags(new, ADDR_NO_RANDOMIZE)?;
    Ok(task.process.personality.swap(new, Ordering::Relaxed).into())
}
