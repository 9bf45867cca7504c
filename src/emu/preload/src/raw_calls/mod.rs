//! The system calls that a program makes without the C library, as Gramine's loader does.
//!
//! Each is served by the function of this library that has its name. The `unsafe` here relies on
//! the program's keeping that call's contract.
#![allow(unsafe_code)]

mod filter;
mod threads;

use std::arch::asm;
use std::{io, mem, ptr};

use bellows_emu::interpose;
use libc::{
    REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, SYS_access,
    SYS_clone, SYS_close, SYS_exit, SYS_exit_group, SYS_ioctl, SYS_mmap, SYS_mprotect, SYS_munmap,
    SYS_open, SYS_openat, SYS_pkey_mprotect, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack,
    SYS_stat, siginfo_t, sigset_t, ucontext_t,
};

use crate::{exports, sites};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const SYS_SECCOMP: i32 = 1;
const LEAST_STACK_BYTES: usize = 256 << 10;
const TRAPPED: [i64; 15] = [
    SYS_open,
    SYS_openat,
    SYS_stat,
    SYS_access,
    SYS_close,
    SYS_ioctl,
    SYS_mmap,
    SYS_mprotect,
    SYS_pkey_mprotect,
    SYS_munmap,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_sigaltstack,
    SYS_exit,
    SYS_exit_group,
];

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: i64,
    restorer: Option<extern "C" fn()>,
    mask: u64,
}

/// Covers the program and the libraries that are loaded by now, but not the C library or its loader.
pub fn trap() -> io::Result<()> {
    let excluded = [
        (libc::gnu_get_libc_version as *const ()).addr(),
        exports::real_getauxval(libc::AT_BASE),
    ];
    let sites = sites::find(SYSCALL, &excluded);
    let ends: Vec<_> = sites.iter().map(|site| site + SYSCALL.len()).collect();
    if ends.is_empty() {
        return Ok(());
    }
    filter::install(&TRAPPED, &ends)
}

fn register(context: &mut ucontext_t, name: i32) -> &mut i64 {
    &mut context.uc_mcontext.gregs[name.unsigned_abs() as usize]
}

fn at<T>(address: i64) -> *mut T {
    ptr::with_exposed_provenance_mut(size(address))
}

fn size(word: i64) -> usize {
    usize::from_ne_bytes(word.to_ne_bytes())
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the kernel reads 32 bits of an int"
)]
fn int(word: i64) -> i32 {
    word as i32
}

fn error(number: i32) -> io::Error {
    io::Error::from_raw_os_error(number)
}

/// The part of a set that the kernel uses.
fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of 64-bit words.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

/// Serves the call behind a SIGSYS, unless that is not from our filter.
pub fn serve(info: &siginfo_t, context: &mut ucontext_t) -> bool {
    if (info.si_code, info.si_errno) != (SYS_SECCOMP, filter::MARK.into()) {
        return false;
    }
    // The driver needs more room than a usual signal stack has, so the call is made again.
    let libc::stack_t { ss_sp, ss_size, .. } = context.uc_stack;
    let is_in_handler = size(*register(context, REG_RSP)).wrapping_sub(ss_sp.addr()) <= ss_size;
    if (1..LEAST_STACK_BYTES).contains(&ss_size)
        && !is_in_handler
        && ss_sp != interpose::signal_stack().ss_sp
    {
        take_signal_stack(context);
        *register(context, REG_RIP) -= SYSCALL.len() as i64;
        return true;
    }
    let [number, arguments @ ..] = [REG_RAX, REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
        .map(|name| *register(context, name));
    // SAFETY: see the module's note.
    let result = unsafe { call(number, arguments, context) };
    *register(context, REG_RAX) =
        result.unwrap_or_else(|error| -i64::from(error.raw_os_error().unwrap_or(libc::EAGAIN)));
    true
}

#[expect(non_upper_case_globals, reason = "they are the C library's names")]
unsafe fn call(
    number: i64,
    [a, b, c, d, e, f]: [i64; 6],
    context: &mut ucontext_t,
) -> io::Result<i64> {
    // SAFETY: see the module's note.
    let result = unsafe {
        match number {
            SYS_open => libc::open(at(a), int(b), int(c)).into(),
            SYS_openat => libc::openat(int(a), at(b), int(c), int(d)).into(),
            SYS_stat => libc::stat(at(a), at(b)).into(),
            SYS_access => libc::access(at(a), int(b)).into(),
            SYS_close => libc::close(int(a)).into(),
            SYS_ioctl => libc::ioctl(int(a), b.cast_unsigned(), c).into(),
            SYS_mmap => {
                libc::mmap(at(a), size(b), int(c), int(d), int(e), f).expose_provenance() as i64
            }
            SYS_mprotect => libc::mprotect(at(a), size(b), int(c)).into(),
            SYS_pkey_mprotect => exports::pkey_mprotect(size(a), size(b), int(c), int(d)).into(),
            SYS_munmap => libc::munmap(at(a), size(b)).into(),
            SYS_rt_sigaction | SYS_rt_sigprocmask if size(d) != size_of::<u64>() => {
                return Err(error(libc::EINVAL));
            }
            SYS_rt_sigaction => sigaction(int(a), at(b), at(c)).map(|()| 0)?,
            SYS_rt_sigprocmask => sigprocmask(int(a), at(b), at(c), context).map(|()| 0)?,
            SYS_sigaltstack => sigaltstack(at(a), at(b), context).map(|()| 0)?,
            SYS_clone => threads::start(int(a), b, [at(c), at(d)], context)?.into(),
            SYS_exit if threads::end(context) => 0,
            SYS_exit => libc::syscall(SYS_exit, a),
            SYS_exit_group => {
                exports::on_exit();
                libc::_exit(int(a))
            }
            _ => return Err(error(libc::ENOSYS)),
        }
    };
    if result == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

unsafe fn sigaction(signal: i32, new: *const Action, old: *mut Action) -> io::Result<()> {
    // SAFETY: each pointer is null or valid, and zero bytes are an action.
    unsafe {
        let new = new.as_ref().map(|new| {
            let mut action = libc::sigaction {
                sa_sigaction: new.handler,
                sa_flags: int(new.flags),
                sa_restorer: new.restorer,
                ..mem::zeroed()
            };
            *bits(&mut action.sa_mask) = new.mask;
            action
        });
        let mut action = interpose::sigaction(signal, new)?;
        if !old.is_null() {
            old.write(Action {
                handler: action.sa_sigaction,
                flags: action.sa_flags.cast_unsigned().into(),
                restorer: action.sa_restorer,
                mask: *bits(&mut action.sa_mask),
            });
        }
    }
    Ok(())
}

/// The mask takes effect as the handler returns.
unsafe fn sigprocmask(
    how: i32,
    set: *const u64,
    old: *mut u64,
    context: &mut ucontext_t,
) -> io::Result<()> {
    let mut mask = context.uc_sigmask;
    let before = *bits(&mut mask);
    // SAFETY: each pointer is null or valid.
    unsafe {
        *bits(&mut mask) = match (set.as_ref(), how) {
            (None, _) => before,
            (Some(set), libc::SIG_BLOCK) => before | set,
            (Some(set), libc::SIG_UNBLOCK) => before & !set,
            (Some(set), libc::SIG_SETMASK) => *set,
            _ => return Err(error(libc::EINVAL)),
        };
        if !old.is_null() {
            old.write(before);
        }
    }
    *bits(&mut context.uc_sigmask) = *bits(&mut interpose::blockable(mask));
    Ok(())
}

/// A thread that asks for a signal stack gets the emulator's, and keeps it.
unsafe fn sigaltstack(
    new: *const libc::stack_t,
    old: *mut libc::stack_t,
    context: &mut ucontext_t,
) -> io::Result<()> {
    // SAFETY: each pointer is null or valid.
    let new = unsafe { new.as_ref() }.copied();
    if new
        .is_some_and(|new| new.ss_flags & libc::SS_DISABLE == 0 && new.ss_size < libc::MINSIGSTKSZ)
    {
        return Err(error(libc::ENOMEM));
    }
    if !old.is_null() {
        // SAFETY: as above.
        unsafe { old.write(context.uc_stack) };
    }
    if new.is_some_and(|new| new.ss_flags & libc::SS_DISABLE == 0) && context.uc_stack.ss_size == 0
    {
        take_signal_stack(context);
    }
    Ok(())
}

/// Gives the thread the emulator's signal stack, from a handler. Linux refuses that to a thread
/// which is on its present one, even in `rt_sigreturn`, so the call is made with no stack pointer.
fn take_signal_stack(context: &mut ucontext_t) {
    context.uc_stack = interpose::signal_stack();
    let mut mask = u64::MAX;
    // SAFETY: no signal can come while RSP is 0, and the stack lives as long as the thread.
    unsafe {
        let mut swap_mask = || {
            libc::syscall(
                SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const mask,
                &raw mut mask,
                size_of::<u64>(),
            )
        };
        swap_mask();
        asm!(
            "xchg rsp, rdx",
            "syscall",
            "mov rsp, rdx",
            inout("rax") SYS_sigaltstack => _,
            in("rdi") &raw const context.uc_stack,
            in("rsi") 0_usize,
            inout("rdx") 0_usize => _,
            out("rcx") _,
            out("r11") _,
        );
        swap_mask();
    }
}
