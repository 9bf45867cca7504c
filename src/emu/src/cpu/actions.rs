//! The host's signal actions, which the emulator's handler stands in front of.
//!
//! The table takes no lock, since `sigaction` may be called from a handler. The only functions
//! called through it are those that the host has installed as handlers.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::{io, mem, ptr};

use libc::{
    SIG_DFL, SIG_IGN, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, sigset_t,
    ucontext_t,
};
use parking_lot::Mutex;

use super::interrupts::SIGNAL as INTERRUPT;
use super::stubs;
use crate::sys;

/// The signals that the emulator needs, whether or not the host handles them.
pub const OWN: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, INTERRUPT];

unsafe extern "C" {
    /// The C library's `sigaction`, by a name that `libsgxemu.so` does not take.
    fn __sigaction(signal: i32, new: *const libc::sigaction, old: *mut libc::sigaction) -> i32;
}

struct HostAction {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
    /// Whether this is one of [`OWN`], and the emulator has taken it. The kernel's action then stays
    /// as it is, so that a second copy of the emulator can stand in front of this one.
    taken: AtomicBool,
}

static ACTIONS: [HostAction; 65] = [const {
    HostAction {
        handler: AtomicUsize::new(SIG_DFL),
        flags: AtomicI32::new(0),
        mask: AtomicU64::new(0),
        taken: AtomicBool::new(false),
    }
}; 65];

thread_local! {
    static HANDLED: AtomicU64 = const { AtomicU64::new(0) };
}

impl HostAction {
    fn of(signal: i32) -> &'static Self {
        &ACTIONS[signal.unsigned_abs() as usize]
    }

    fn load(&self) -> libc::sigaction {
        let mut action = default_action();
        action.sa_sigaction = self.handler.load(SeqCst);
        action.sa_flags = self.flags.load(SeqCst);
        *bits(&mut action.sa_mask) = self.mask.load(SeqCst);
        action
    }

    fn store(&self, mut action: libc::sigaction) {
        self.mask.store(*bits(&mut action.sa_mask), SeqCst);
        self.flags.store(action.sa_flags, SeqCst);
        self.handler.store(action.sa_sigaction, SeqCst);
    }
}

fn default_action() -> libc::sigaction {
    // SAFETY: zero bytes are SIG_DFL, with no flags and an empty mask.
    unsafe { mem::zeroed() }
}

/// The part of a set that the kernel uses.
fn bits(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of 64-bit words.
    unsafe { &mut *ptr::from_mut(set).cast() }
}

/// `set`, less the signals that the emulator needs and that therefore must not be blocked.
pub fn blockable(mut set: sigset_t) -> sigset_t {
    for signal in OWN {
        *bits(&mut set) &= !(1 << (signal - 1));
    }
    set
}

/// It fails for a number that is no signal, or that the C library keeps.
fn kernel_action(signal: i32) -> io::Result<libc::sigaction> {
    let mut action = default_action();
    // SAFETY: the call only writes to `action`.
    sys::check(unsafe { __sigaction(signal, ptr::null(), &mut action) })?;
    Ok(action)
}

fn has_handler(action: &libc::sigaction) -> bool {
    !matches!(action.sa_sigaction, SIG_DFL | SIG_IGN)
}

/// Records the host's action, and gives the kernel the emulator's handler in place of the host's,
/// which could not run with the enclave's FS and stack.
///
/// # Safety
/// As for `sigaction`.
unsafe fn stand_in_front(signal: i32, mut action: libc::sigaction) -> io::Result<()> {
    let is_own = OWN.contains(&signal);
    if is_own || has_handler(&action) {
        HostAction::of(signal).store(action);
        if is_own {
            action = default_action();
            // The mask must not change, because the handler often leaves without sigreturn.
            action.sa_flags = libc::SA_NODEFER | libc::SA_RESTART;
        }
        action.sa_sigaction = stubs::signal_entry();
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        action.sa_mask = blockable(action.sa_mask);
    }
    // SAFETY: the stub is a handler of three arguments, and the host's is on record.
    sys::check(unsafe { __sigaction(signal, &action, ptr::null_mut()) })?;
    HostAction::of(signal).taken.store(is_own, SeqCst);
    Ok(())
}

/// Takes over the emulator's own signals, and every other that has a handler by now.
pub fn install() -> io::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = INSTALLING.lock();
    // The handler needs it, and cannot run `cpuid` where that traps.
    crate::protection_keys::image_offset();
    for signal in 1..=libc::SIGRTMAX() {
        if let Ok(action) = kernel_action(signal)
            && action.sa_sigaction != stubs::signal_entry()
            && (has_handler(&action) || OWN.contains(&signal))
        {
            // SAFETY: the host has installed this action already.
            unsafe { stand_in_front(signal, action) }?;
        }
    }
    Ok(())
}

/// `sigaction`, with the emulator's handler kept in front and out of sight. Returns the old action.
///
/// # Safety
/// As for `sigaction`.
pub unsafe fn sigaction(signal: i32, new: Option<libc::sigaction>) -> io::Result<libc::sigaction> {
    let mut old = kernel_action(signal)?;
    let host = HostAction::of(signal);
    let taken = host.taken.load(SeqCst);
    if taken || old.sa_sigaction == stubs::signal_entry() {
        old = host.load();
    }
    match new {
        Some(action) if taken => host.store(action),
        // SAFETY: the caller vouches for the action.
        Some(action) => unsafe { stand_in_front(signal, action) }?,
        None => {}
    }
    Ok(old)
}

/// How many times one of the host's handlers has run on this thread.
pub fn signals_handled() -> u64 {
    HANDLED.with(|count| count.load(SeqCst))
}

/// Whether the host ignores `signal`, which only one that no instruction caused can be.
pub fn is_ignored(signal: i32) -> bool {
    HostAction::of(signal).handler.load(SeqCst) == SIG_IGN
}

/// Runs the host's handler for a signal that came earlier, with the mask that it would have had.
pub fn deliver_deferred(info: &mut siginfo_t, context: &mut ucontext_t) {
    let signal = info.si_signo;
    if is_ignored(signal) {
        return;
    }
    let mut action = HostAction::of(signal).load();
    *bits(&mut action.sa_mask) |= *bits(&mut context.uc_sigmask)
        | u64::from(action.sa_flags & libc::SA_NODEFER == 0) << (signal - 1);
    // SAFETY: the call only reads the set. The way out of the handler restores the mask.
    unsafe {
        libc::pthread_sigmask(
            libc::SIG_SETMASK,
            &blockable(action.sa_mask),
            ptr::null_mut(),
        )
    };
    deliver(signal, info, context);
}

/// Runs the host's handler for a signal, or ends the process if there is none.
pub fn deliver(signal: i32, info: &mut siginfo_t, context: &mut ucontext_t) {
    type Handler = extern "C" fn(i32, *mut siginfo_t, *mut ucontext_t);
    HANDLED.with(|count| count.fetch_add(1, SeqCst));
    let host = HostAction::of(signal);
    let mut action = host.load();
    if !has_handler(&action) {
        // SAFETY: the default action of each signal that can get here ends the process.
        unsafe {
            __sigaction(signal, &default_action(), ptr::null_mut());
            libc::raise(signal);
        }
        return;
    }
    // For any other signal the kernel has the host's flags and mask, and has applied them.
    if OWN.contains(&signal) {
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            host.handler.store(SIG_DFL, SeqCst);
        }
        if *bits(&mut action.sa_mask) != 0 {
            let mask = blockable(action.sa_mask);
            // SAFETY: the call only reads the set. The way out of the handler restores the mask.
            unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &mask, ptr::null_mut()) };
        }
    }
    // SAFETY: the host installed this handler. One that takes a single argument ignores the
    // others, as it does when the kernel calls it.
    let handler = unsafe { mem::transmute::<usize, Handler>(action.sa_sigaction) };
    handler(signal, info, context);
}
