//! Sets up a thread to run enclaves: its control block, stacks and traps.
//!
//! A block is reached only by its own thread. The `Cpu` in it is borrowed by `dispatch`, and by a
//! signal handler only when that has interrupted something other than `dispatch`.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell, UnsafeCell};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64};
use std::sync::{Arc, LazyLock};

use super::interrupts::Mailbox;
use super::state::Cpu;
use super::step::{self, Stop};
use super::{actions, stubs, xsave};
use crate::sys::{self, Region};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const ARCH_GET_CPUID: i32 = 0x1011;
const ARCH_SET_CPUID: i32 = 0x1012;
const HWCAP2_FSGSBASE: u64 = 2;
const PID_MAX_LIMIT: usize = 1 << 22;

const STACK_BYTES: usize = 256 << 10;
const SIGNAL_STACK_BYTES: usize = 1 << 20;
/// What is left alone below a signal handler that enters an enclave, which may use its stack.
const HANDLER_RESERVE_BYTES: usize = 64 << 10;

/// Each thread's block by thread id, for the stubs, which cannot use thread-local storage. Only the
/// pages in use take memory.
pub static BLOCKS: [AtomicPtr<Block>; PID_MAX_LIMIT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; PID_MAX_LIMIT];

#[repr(C)]
pub struct Block {
    pub cpu: UnsafeCell<Cpu>,
    /// The selector of syscall user dispatch. It is 1, which blocks system calls, whenever FS may
    /// be the enclave's.
    pub selector: AtomicU8,
    /// Whether the host's signals wait: from a trapped ENCLU or `dispatch` until host code runs again.
    pub defers_signals: AtomicBool,
    pub deferred_count: *const AtomicUsize,
    pub host_fs: usize,
    pub stack_top: usize,
    pub xsave_features: usize,
    pub mailbox_word: *const AtomicU64,
    pub mailbox: Arc<Mailbox>,
    /// Why a signal handler has sent the thread to `dispatch`.
    pub stop: Cell<Stop>,
    armed: Cell<bool>,
    /// The signal stack, and above it the emulator's own.
    stacks: Region,
}

/// Takes the block down when the thread ends.
struct Owner(NonNull<Block>);

thread_local! {
    static OWNER: RefCell<Option<Owner>> = const { RefCell::new(None) };
}

fn slot() -> &'static AtomicPtr<Block> {
    &BLOCKS[sys::thread_id().unsigned_abs() as usize]
}

/// The calling thread's block, made on first use.
pub extern "C" fn current() -> *const Block {
    let block = OWNER.with_borrow(|owner| owner.as_ref().map(|it| it.0));
    let make = || {
        let owner = Owner::new();
        OWNER.with_borrow_mut(|slot| slot.insert(owner).0)
    };
    block.unwrap_or_else(make).as_ptr()
}

impl Owner {
    fn new() -> Self {
        let stacks = Region::new(SIGNAL_STACK_BYTES + STACK_BYTES, None)
            .unwrap_or_else(|error| panic!("cannot map the emulator's stacks: {error}"));
        let mailbox = Mailbox::open();
        let host_fs;
        // SAFETY: `check_host` found FSGSBASE enabled, and the instruction only reads.
        unsafe { std::arch::asm!("rdfsbase {}", out(reg) host_fs, options(nomem, nostack)) };
        let block = NonNull::from(Box::leak(Box::new(Block {
            cpu: UnsafeCell::new(Cpu::new(mailbox.clone())),
            selector: AtomicU8::new(0),
            defers_signals: AtomicBool::new(false),
            deferred_count: &raw const mailbox.deferred.count,
            host_fs,
            stack_top: stacks.0.end,
            xsave_features: xsave::supported(),
            mailbox_word: &raw const mailbox.word,
            mailbox,
            stop: Cell::new(Stop::Interrupt),
            armed: Cell::new(false),
            stacks,
        })));
        slot().store(block.as_ptr(), SeqCst);
        Self(block)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let off = libc::stack_t {
            ss_sp: ptr::null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: 0,
        };
        // SAFETY: the thread is outside any enclave. The kernel and the stubs lose their pointers
        // into the block, which `new` leaked, before it is freed.
        unsafe {
            libc::prctl(
                PR_SET_SYSCALL_USER_DISPATCH,
                0_usize,
                0_usize,
                0_usize,
                0_usize,
            );
            libc::sigaltstack(&off, ptr::null_mut());
            slot().store(ptr::null_mut(), SeqCst);
            Box::from_raw(self.0.as_ptr()).mailbox.close();
        }
    }
}

impl Block {
    /// Turns on the traps. This cannot be done in a signal handler, whose stack it replaces.
    fn arm(&self) -> io::Result<()> {
        actions::install()?;
        sys::unblock(&actions::OWN);
        self.set_signal_stack(SIGNAL_STACK_BYTES)?;
        let allowed = stubs::system_call_range();
        let (start, len, selector) = (allowed.start, allowed.len(), self.selector.as_ptr());
        // SAFETY: the selector lives until `Owner::drop` turns dispatch off.
        sys::check(unsafe {
            libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 1_usize, start, len, selector)
        })?;
        if cpuid_traps() {
            set_cpuid(Cpuid::Faults)
        } else {
            Ok(())
        }
    }

    fn signal_stack(&self, ss_size: usize) -> libc::stack_t {
        libc::stack_t {
            ss_sp: sys::pointer(self.stacks.0.start),
            ss_flags: 0,
            ss_size,
        }
    }

    fn set_signal_stack(&self, size: usize) -> io::Result<()> {
        // SAFETY: the stack lives until `Owner::drop` disables it.
        sys::check(unsafe { libc::sigaltstack(&self.signal_stack(size), ptr::null_mut()) })
    }

    /// Readies the thread for an ENCLU by host code whose stack pointer is `rsp`.
    fn prepare_entry(&self, rsp: usize) -> io::Result<()> {
        if !self.armed.replace(true) {
            self.arm()?;
        }
        // A signal in the enclave must not overwrite the frames of a handler that has entered it.
        // That handler's return restores the whole stack.
        match rsp.checked_sub(self.stacks.0.start) {
            Some(free) if free < SIGNAL_STACK_BYTES => {
                self.set_signal_stack(free.saturating_sub(HANDLER_RESERVE_BYTES))
            }
            _ => Ok(()),
        }
    }
}

/// What the restored thread runs. The lowest bit is the selector.
#[repr(u8)]
pub enum Destination {
    Host = 0,
    Enclave = 1,
    /// The stub that raises signals.
    Signals = 2,
}

/// Advances the stored state. The stubs call this on the emulator's stack, with the host's FS.
pub extern "C" fn dispatch(block: &Block, from_thunk: bool) -> Destination {
    block.defers_signals.store(true, SeqCst);
    // SAFETY: no signal handler borrows the `Cpu` while this runs; see the module's comment.
    let cpu = unsafe { &mut *block.cpu.get() };
    let stop = block.stop.replace(Stop::Interrupt);
    if cpu.visit.is_none()
        && let Err(error) = block.prepare_entry(cpu.registers.rsp)
    {
        panic!("cannot set up a thread for the SGX emulator: {error}");
    }
    step::run(cpu, if from_thunk { Stop::Enclu } else { stop });
    match (&cpu.visit, cpu.signal_due) {
        (Some(_), _) => Destination::Enclave,
        (None, Some(_)) => Destination::Signals,
        (None, None) => Destination::Host,
    }
}

/// Gives the calling thread the emulator's signal stack now, and not at its first entry.
pub fn arm_thread() -> io::Result<()> {
    // SAFETY: the block lives as long as the thread.
    unsafe { &*current() }.prepare_entry(0)
}

/// Undoes all that entering has done to the calling thread, which must be outside and have signals blocked.
pub fn release_thread() {
    if OWNER.take().is_some() && cpuid_traps() {
        _ = set_cpuid(Cpuid::Runs);
    }
}

/// The signal stack that the emulator has for the calling thread.
pub fn signal_stack() -> libc::stack_t {
    // SAFETY: the block lives as long as the thread.
    unsafe { &*current() }.signal_stack(SIGNAL_STACK_BYTES)
}

pub fn check_host() -> io::Result<()> {
    let lacks = |what| {
        let message = format!("the SGX emulator needs {what}, which this host lacks or forbids");
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    };
    // SAFETY: the call only reads the auxiliary vector.
    let has_fsgsbase = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
    if !has_fsgsbase || !is_x86_feature_detected!("xsave") {
        return lacks("a processor with FSGSBASE and XSAVE");
    }
    // SAFETY: a selector outside user space changes nothing: a kernel that has the feature refuses
    // it with EFAULT, and one that does not with EINVAL.
    unsafe {
        libc::prctl(
            PR_SET_SYSCALL_USER_DISPATCH,
            1_usize,
            0_usize,
            0_usize,
            usize::MAX,
        )
    };
    if io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
        return lacks("syscall user dispatch (Linux 5.11 or later)");
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Cpuid {
    Faults = 0,
    Runs = 1,
}

/// Sets what `cpuid` does on this thread, and on those that it starts.
pub fn set_cpuid(mode: Cpuid) -> io::Result<()> {
    // SAFETY: the call touches no memory, and the SIGSEGV handler runs `cpuid` for host code.
    sys::check(unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, mode as usize) })
}

/// Whether the processor has CPUID faulting.
pub fn cpuid_traps() -> bool {
    // SAFETY: setting the mode that the thread already has changes nothing, and fails only if the
    // processor lacks the feature.
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| unsafe {
        let mode = libc::syscall(libc::SYS_arch_prctl, ARCH_GET_CPUID, 0_usize);
        libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, mode) == 0
    });
    *AVAILABLE
}
