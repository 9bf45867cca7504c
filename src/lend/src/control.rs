//! The memory that the supervisor and the runtime share. Zeros are its first state.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use memmap2::MmapOptions;
use rustix::thread::futex::{self, Flags, Timespec};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::restart::Registers;

/// The most threads that can move in at once.
pub const MAX_ARRIVALS: usize = 4096;
/// The last argument of the runtime's command line.
pub const MARKER: &std::ffi::CStr = c"--bellows-lend-runtime";

/// A plain value. Its writer and its readers take turns.
#[repr(C)]
pub struct Slot<T, const WORDS: usize>([AtomicUsize; WORDS], std::marker::PhantomData<T>);

impl<T: FromBytes + IntoBytes + Immutable, const WORDS: usize> Slot<T, WORDS> {
    pub fn get(&self) -> T {
        const { assert!(size_of::<T>() == size_of::<Self>()) };
        T::read_from_bytes(self.0.each_ref().map(|word| word.load(SeqCst)).as_bytes())
            .expect("the sizes agree")
    }

    pub fn set(&self, value: &T) {
        for (word, bytes) in self.0.iter().zip(value.as_bytes().as_chunks().0) {
            word.store(usize::from_ne_bytes(*bytes), SeqCst);
        }
    }
}

macro_rules! slot {
    ($type:ty) => { Slot<$type, { size_of::<$type>() / 8 }> };
}

/// Where the program is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It cannot move, or not yet.
    Fixed,
    Outside,
    /// Its threads are stopped, and the runtime makes the enclave.
    Arriving,
    Inside,
}

/// Why it has moved out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Request,
    Relief,
    Call,
    Exception,
    Signal,
    NoEpc,
}

impl Cause {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Request, "request"),
        (Self::Relief, "relief"),
        (Self::Call, "call"),
        (Self::Exception, "exception"),
        (Self::Signal, "signal"),
        (Self::NoEpc, "no_epc"),
    ];
}

/// What the runtime is told at an `exec`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Launch {
    pub rip: usize,
    pub rsp: usize,
    pub blocked: u64,
    /// The descriptor of the runtime's executable.
    pub executable: usize,
    /// The top of a stack for its work before a thread has its own.
    pub stack: usize,
}

/// Where a stopped thread is sent: to `rip` on this stack and thread-local storage, with its index in RDI.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Start {
    pub rip: usize,
    pub rsp: usize,
    pub fs: usize,
}

/// A thread as it was stopped.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stopped {
    pub registers: Registers,
    /// The system call that it was coming back from, or a negative number.
    pub call: isize,
    pub blocked: u64,
    /// The address, length and signature of its `rseq` area, if it has one.
    pub rseq: [usize; 3],
}

#[repr(C)]
pub struct Arrival {
    pub stopped: slot!(Stopped),
    pub start: slot!(Start),
}

/// What the runtime has counted, over all stays.
#[repr(C)]
pub struct Counts {
    pub returns: [AtomicUsize; Cause::ALL.len()],
    pub last_unforwarded_call: AtomicUsize,
    pub return_ns: AtomicUsize,
    pub forwarded_calls: AtomicUsize,
    pub epc_bytes: AtomicUsize,
    pub epc_peak_bytes: AtomicUsize,
    /// Of the last move in, and only on the emulator.
    pub modelled_pause_ns: AtomicUsize,
}

#[repr(C)]
pub struct Control {
    place: AtomicU32,
    pub is_emulated: AtomicUsize,
    pub is_timed: AtomicUsize,
    /// The most EPC, or 0 for no limit.
    pub limit: AtomicUsize,
    /// The ordinary memory that the program may still take. New mappings count it down.
    pub room: AtomicUsize,
    /// 1 more than the [`Cause`] for which the supervisor wants the program out.
    pub recall: AtomicUsize,
    /// Whether the supervisor has seen the last move out, and watches for an `exec` again.
    pub is_followed: AtomicUsize,
    /// The threads that have yet to leave the runtime after it.
    pub departing: AtomicUsize,
    /// Whether anything but `malloc` may move the break.
    pub needs_break: AtomicUsize,
    pub counts: Counts,
    pub launch: slot!(Launch),
    pub sigstruct: slot!([u8; 1808]),
    /// Why the program cannot move, padded with zeros.
    obstacle: slot!([u8; 256]),
    /// Where the first thread makes the enclave.
    pub prepare: slot!(Start),
    pub arrival_count: AtomicUsize,
    pub arrivals: [Arrival; MAX_ARRIVALS],
}

impl Control {
    /// Maps a file of this type's size, for as long as the process lives.
    pub fn map(file: &impl AsRawFd) -> io::Result<&'static Self> {
        let mapping =
            std::mem::ManuallyDrop::new(MmapOptions::new().len(size_of::<Self>()).map_raw(file)?);
        // SAFETY: it is aligned, long enough and never unmapped, and the type is all atomics.
        Ok(unsafe { &*mapping.as_ptr().cast() })
    }

    pub fn place(&self) -> Place {
        let all = [Place::Fixed, Place::Outside, Place::Arriving, Place::Inside];
        all.into_iter()
            .find(|&it| it as u32 == self.place.load(SeqCst))
            .unwrap_or(Place::Fixed)
    }

    pub fn set_place(&self, place: Place) {
        self.place.store(place as u32, SeqCst);
        _ = futex::wake(&self.place, Flags::empty(), 1);
    }

    /// It may return early.
    pub fn wait_while(&self, place: Place, timeout: Duration) {
        _ = futex::wait(
            &self.place,
            Flags::empty(),
            place as u32,
            Timespec::try_from(timeout).ok().as_ref(),
        );
    }

    pub fn set_obstacle(&self, text: &str) {
        self.obstacle.set(&std::array::from_fn(|at| {
            text.as_bytes().get(at).copied().unwrap_or(0)
        }));
    }

    pub fn obstacle(&self) -> String {
        String::from_utf8_lossy(&self.obstacle.get())
            .trim_end_matches('\0')
            .to_owned()
    }
}
