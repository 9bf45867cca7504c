//! How a host thread enters the enclave, and the host memory that the two share.
//!
//! A thread first enters with RDI = [`START`], RSI = its [`CallBlock`] and RDX = the [`Shared`]
//! block. From then on:
//!
//! | The thread comes out by | The host |
//! |---|---|
//! | EEXIT with [`EXIT_OK`] | serves the call in the block and enters with RDI = [`RETURN`] |
//! | an exception, or an interrupt that another thread asked for | enters with RDI = [`EXCEPTION`] |
//! | EEXIT with [`EXIT_HANDLED`] | does ERESUME |
//!
//! Every EEXIT restores RSP and RBP and clears the other registers, R12 to R15 included. An
//! exception in the entry that handles one is fatal.
//!
//! With AEX-Notify, any entry after an AEX in a program's code goes on with the thread, as ERESUME
//! would. So every entry must be made from one place, with one RSP and RBP, and the host can tell
//! an exception in the handler only by the #GP of the next EENTER.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::call_ring::{CALL_SLOTS, Slot};
use crate::ring::{MAX_RINGS, Ring};
use crate::untrusted::AtomicU64;

/// The first entry of a thread.
pub const START: u64 = 0;
/// The entry that ends a host call.
pub const RETURN: u64 = 1;
/// The entry that follows an exception.
pub const EXCEPTION: u64 = 2;

/// RSI at that entry if the kernel reported the exception. The processor also records those that the
/// kernel has dealt with, and does not record #SS, so the enclave cannot tell by itself.
pub const REPORTED: usize = 1;

/// RDI at an ordinary EEXIT.
pub const EXIT_OK: u64 = 0;
/// RDI at an EEXIT that refuses an entry, because the base is not 0, a block lies inside the
/// enclave or the entry does not fit the thread's state. Nothing was changed.
pub const EXIT_REFUSED: u64 = 1;
/// RDI at the EEXIT of an exception's handler.
pub const EXIT_HANDLED: u64 = 2;

/// The longest encoded [`crate::call::HostCall`].
pub const REQUEST_SIZE: usize = 120;
/// The most data that one host call carries each way.
pub const DATA_SIZE: usize = 1 << 20;
/// The futex words in [`Shared::parking`].
pub const PARKING_SLOTS: usize = 1024;
/// The one of those on which the executor sleeps.
pub const EXECUTOR_SLOT: usize = 0;
/// The signals that the host passes on: SIGHUP, SIGINT, SIGQUIT and SIGTERM.
pub const FORWARDED_SIGNALS: [u32; 4] = [1, 2, 3, 15];
/// Those that it passes on only from a terminal, for its foreground group: SIGTSTP and SIGWINCH.
pub const TERMINAL_SIGNALS: [u32; 2] = [20, 28];
/// SIGKILL, by which the host asks that every process be killed, and the run then ended as usual.
pub const ENDING_SIGNAL: u32 = 9;
/// SIGSTOP, which no process can catch and pass on. It asks a run to begin taking requests.
pub const REQUEST_SIGNAL: u32 = 19;

/// What stands for a signal from 1 to 64 in [`Shared::signals`].
#[must_use]
pub const fn signal_bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// The start of a thread's data page, written by the loader and measured.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct ThreadHeader {
    /// Reserved for the system-call entry, which the enclave fills in; see [`crate::patch`].
    pub syscall_entry: usize,
    /// The address of this header, which tells the enclave whether its base is 0.
    pub this: usize,
    /// SECS.SIZE.
    pub enclave_size: usize,
    /// The top of the LibOS stack.
    pub stack_top: usize,
    /// The top of the first-stage handler's stack.
    pub handler_stack_top: usize,
    /// The address of SSA frame 0.
    pub ssa: usize,
    /// The address of the encoded [`crate::config::Manifest`].
    pub manifest: usize,
    /// Its length, or more.
    pub manifest_len: usize,
    /// A [`crate::layout::InitialThread`], or [`crate::layout::PROGRAM_THREAD`] or the like.
    pub index: usize,
}

/// One thread's host calls, in host memory.
#[repr(C, align(64))]
pub struct CallBlock {
    /// The postcard encoding of a [`crate::call::HostCall`].
    pub request: [u8; REQUEST_SIZE],
    /// What the call returns, or a negated errno.
    pub result: i64,
    /// The call's input, then its output.
    pub data: [u8; DATA_SIZE],
}

/// Host memory that all threads share.
#[repr(C, align(64))]
pub struct Shared {
    /// Requests for the EDMM worker, which announces its sleep on the first.
    pub rings: [Ring; MAX_RINGS],
    /// How many of those the worker serves.
    pub ring_count: AtomicU64,
    /// Short host calls, for workers.
    pub calls: [Slot; CALL_SLOTS],
    /// The counters of [`crate::call::HostCall::Wait`], whose low halves are futex words. The enclave
    /// adds one before it wakes.
    pub parking: [AtomicU64; PARKING_SLOTS],
    /// Not 0 while a shell in the enclave manages the host's terminal, and so wants its SIGTSTP.
    pub has_job_control: AtomicU64,
    /// The [`signal_bit`] of each signal that waits. The host then wakes [`EXECUTOR_SLOT`].
    pub signals: AtomicU64,
    /// Nonzero if closed memory stays open to the background thread and the worker.
    pub background_reaches_closed: AtomicU64,
    /// Where the host has mapped the image file.
    pub image_address: AtomicU64,
    /// The length of the image file.
    pub image_len: AtomicU64,
    /// What the enclave's pages are doing.
    pub gauges: Gauges,
}

/// The memory manager's counts, in pages. The enclave never reads them, and writes all but
/// `held` only if [`crate::config::Config::log_allowed`]. They change one at a time, so they need not add up.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Gauges {
    /// All pages: those below, the LibOS's fixed ones and any being trimmed. 0 until published.
    pub held: AtomicU64,
    /// Accepted and mapped.
    pub in_use: AtomicU64,
    /// Accepted and free.
    pub cached: AtomicU64,
    /// Asked for or added, and not yet accepted.
    pub pending: AtomicU64,
    /// The bytes in the live allocations of the LibOS heap.
    pub heap_bytes: AtomicU64,
}
