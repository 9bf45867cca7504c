//! The process's signal actions during a stay.
//!
//! Where the program has a handler, the kernel has ours, which only notes the signal and brings the thread out.
//! The *reserved* signals are the machine's and the runtime's, and are never blocked.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{mem, ptr};

use libc::{
    REG_RAX, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
    SIGSYS, SIGTRAP,
};
use parking_lot::Mutex;
use sgx_isa::Enclu;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::gate::{DOOR, Order};
use super::start::control;
use super::sys::{self, flag};

/// Brings a thread out of the enclave or of a system call. A fault's signal is lost if a kick is pending, so
/// it must be one whose instruction then runs again.
const KICK: i32 = SIGFPE;
/// The emulator's interrupt.
pub const INTERRUPT: i32 = 62;
pub const RESERVED: u64 = set(&[SIGSEGV, SIGBUS, SIGILL, SIGSYS, SIGTRAP, KICK, INTERRUPT]);
/// glibc's own, which stay blocked. It sends them with `tgkill`, which moves the program out first.
pub const WITHHELD: u64 = set(&[32, 33]);
pub const UNBLOCKABLE: u64 = set(&[libc::SIGKILL, libc::SIGSTOP]);
/// More than the emulator can hold back while a thread is inside.
const CAPACITY: usize = 64;

pub const fn set(signals: &[i32]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set(rest),
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    pub fn has_handler(&self) -> bool {
        self.handler > libc::SIG_IGN
    }

    pub fn has(&self, constant: i32) -> bool {
        self.flags & flag(constant) != 0
    }

    fn of(signal: i32) -> Self {
        let mut action = Self::new_zeroed();
        sys::call(
            libc::SYS_rt_sigaction,
            &[flag(signal), 0, sys::address_mut(&mut action), 8],
        );
        action
    }

    fn install(&self, signal: i32) {
        sys::call(
            libc::SYS_rt_sigaction,
            &[flag(signal), sys::address(self), 0, 8],
        );
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Info {
    pub signal: i32,
    rest: [i32; 31],
}

impl Info {
    /// Gives it back to the kernel, for this thread.
    pub fn requeue(&self) {
        sys::call(
            libc::SYS_rt_tgsigqueueinfo,
            &[
                sys::process_id(),
                sys::thread_id(),
                flag(self.signal),
                sys::address(self),
            ],
        );
    }
}

/// What a thread shares with its handler.
pub struct Mailbox {
    /// Whether the handler has run since the thread last looked.
    pub attention: AtomicUsize,
    /// The context, from just before the thread runs it until it is back.
    pub running: AtomicUsize,
    written: AtomicUsize,
    read: Cell<usize>,
    infos: [Cell<Info>; CAPACITY],
}

thread_local! {
    pub static MAILBOX: Mailbox = const {
        Mailbox {
            attention: AtomicUsize::new(0),
            running: AtomicUsize::new(0),
            written: AtomicUsize::new(0),
            read: Cell::new(0),
            infos: [const { Cell::new(Info { signal: 0, rest: [0; _] }) }; _],
        }
    };
}

/// Reserved signals that another process has sent. They are sent again once the program is out.
pub static STRAYS: AtomicU64 = AtomicU64::new(0);

/// Adds the signals that have come to `queue`, and says whether the handler has run.
pub fn collect(queue: &mut Vec<Info>) -> bool {
    MAILBOX.with(|it| {
        let has_run = it.attention.swap(0, SeqCst) != 0;
        let written = it.written.load(SeqCst);
        queue.extend((it.read.replace(written)..written).map(|at| it.infos[at % CAPACITY].get()));
        has_run
    })
}

pub fn has_mail() -> bool {
    MAILBOX.with(|it| it.read.get() != it.written.load(SeqCst))
}

/// Makes a call of the program's, unless a signal comes first.
pub fn call(number: i64, arguments: &[usize]) -> isize {
    MAILBOX.with(|it| sys::interruptible(&it.attention, number, arguments))
}

pub fn kick(thread: usize) {
    sys::call(libc::SYS_tgkill, &[sys::process_id(), thread, flag(KICK)]);
}

/// Ends the process, for a failure of the machine's.
pub fn die(reason: &str) -> ! {
    eprintln!("occlum lend: {reason}");
    std::process::abort()
}

extern "C" fn handle(signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    let is_reserved = set(&[signal]) & RESERVED != 0;
    if is_reserved && info.si_code > 0 {
        let rip = &mut context.uc_mcontext.gregs[flag(REG_RIP)];
        return match sys::after_fault(usize::from_ne_bytes(rip.to_ne_bytes())) {
            Some(next) => *rip = next.cast_signed() as i64,
            // A fault of the runtime's own, which now comes again.
            None => Action::new_zeroed().install(signal),
        };
    }
    // SAFETY: a signal that a process has sent has its id.
    let is_kick = signal == KICK
        && info.si_code == libc::SI_TKILL
        && flag(unsafe { info.si_pid() }) == sys::process_id();
    MAILBOX.with(|mailbox| {
        if !is_reserved {
            // SAFETY: the types have one size and take any bytes, and a mask starts with a word.
            let (info, mask) = unsafe {
                (
                    ptr::from_ref(info).cast::<Info>().read(),
                    &mut *ptr::from_mut(&mut context.uc_sigmask).cast::<u64>(),
                )
            };
            mailbox.infos[mailbox.written.fetch_add(1, SeqCst) % CAPACITY].set(info);
            *mask = !RESERVED;
        } else if !is_kick {
            STRAYS.fetch_or(set(&[signal]), SeqCst);
        }
        mailbox.attention.store(1, SeqCst);

        let registers = &mut context.uc_mcontext.gregs;
        let [rip, rax, rbx, rcx] = [REG_RIP, REG_RAX, REG_RBX, REG_RCX]
            .map(|it| usize::from_ne_bytes(registers[flag(it)].to_ne_bytes()));
        let mut put = |name, value: usize| registers[flag(name)] = value.cast_signed() as i64;
        let (window, abort) = sys::window();
        if window.contains(&rip) {
            put(REG_RIP, abort);
        } else if rax == Enclu::EResume as usize && rbx == DOOR.get().tcs && rcx == rip {
            // It is about to resume. If that is the program, it is to save its state instead.
            let running = mailbox.running.swap(0, SeqCst);
            if running != 0 {
                put(REG_RAX, Enclu::EEnter as usize);
                put(REG_RDI, Order::Save as usize);
                put(REG_RSI, running);
                put(REG_RDX, 0);
            }
        }
    });
}

fn each() -> impl Iterator<Item = i32> {
    (1..=64).filter(|&it| set(&[it]) & UNBLOCKABLE == 0)
}

/// Our handler, with those of the program's flags by which the kernel acts.
fn stand_in(flags: usize) -> libc::sigaction {
    // SAFETY: zeros are an action, and a mask starts with a word.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: as above.
    unsafe { *ptr::from_mut(&mut action.sa_mask).cast() = !RESERVED };
    action.sa_sigaction = handle as *const () as usize;
    let kept = flags & flag(libc::SA_RESTART | libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT);
    action.sa_flags = libc::SA_SIGINFO | i32::try_from(kept).unwrap_or(0);
    action
}

/// The machine installs some of its handlers only once, so they are kept between stays.
static MACHINES: Mutex<Vec<(i32, Action)>> = Mutex::new(Vec::new());

/// The program's actions.
pub struct Actions {
    each: [Action; 65],
    /// Whether the kernel has them again.
    are_restored: bool,
}

impl Actions {
    /// Before the machine is opened, which may stand in front in its turn.
    pub fn replace() -> Self {
        let mut actions = Self {
            each: FromZeros::new_zeroed(),
            are_restored: false,
        };
        for signal in each() {
            let action = Action::of(signal);
            actions.each[flag(signal)] = action;
            let is_reserved = set(&[signal]) & RESERVED != 0;
            if is_reserved || action.has_handler() && set(&[signal]) & WITHHELD == 0 {
                let flags = if is_reserved {
                    flag(libc::SA_RESTART)
                } else {
                    action.flags
                };
                // SAFETY: the handler is of the kind that SA_SIGINFO asks for.
                unsafe { libc::sigaction(signal, &stand_in(flags), ptr::null_mut()) };
            }
        }
        MACHINES
            .lock()
            .iter()
            .for_each(|(signal, action)| action.install(*signal));
        actions
    }

    /// The emulator would swallow it.
    pub fn handle_the_interrupt(&self) -> bool {
        self.each[flag(INTERRUPT)].has_handler() && control().is_emulated.load(SeqCst) != 0
    }

    /// Every thread must have every signal blocked.
    pub fn restore(&mut self) {
        *MACHINES.lock() = each()
            .filter(|&it| set(&[it]) & RESERVED != 0)
            .map(|it| (it, Action::of(it)))
            .collect();
        for (signal, action) in each().map(|it| (it, self.each[flag(it)])) {
            // Setting an action anew would drop a pending signal that it ignores.
            if action.has_handler() || set(&[signal]) & (RESERVED | WITHHELD) != 0 {
                action.install(signal);
            }
        }
        self.are_restored = true;
    }

    pub fn get(&self, signal: i32) -> Action {
        if self.are_restored {
            Action::of(signal)
        } else {
            self.each[flag(signal)]
        }
    }

    pub fn handled(&self) -> u64 {
        each()
            .filter(|&it| self.get(it).has_handler())
            .map(|it| set(&[it]))
            .sum()
    }

    pub fn set(&mut self, signal: i32, action: Action) {
        self.each[flag(signal)] = Action {
            mask: action.mask & !UNBLOCKABLE,
            ..action
        };
        if self.are_restored {
            action.install(signal);
        } else if set(&[signal]) & (RESERVED | WITHHELD) != 0 {
        } else if !action.has_handler() {
            action.install(signal);
        } else if control().is_emulated.load(SeqCst) != 0 {
            // SAFETY: as in `replace`.
            _ = unsafe { bellows_emu::interpose::sigaction(signal, Some(stand_in(action.flags))) };
        } else {
            // SAFETY: as in `replace`.
            unsafe { libc::sigaction(signal, &stand_in(action.flags), ptr::null_mut()) };
        }
    }
}
