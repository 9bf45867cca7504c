//! A thread of a program, as it sees itself.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::cell::Cell;

use bellows_rt::thread::{self, Handle};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ending::{SYSCALLS_PATCHED, SYSCALLS_TRAPPED, Tally};
use crate::errno::Result;
use crate::exec::Program;
use crate::fs::Files;
use crate::mm::{AddressSpace, Turn, UserAddr};
use crate::process::{Process, Thread};
use crate::wait::Observer;
use crate::{signal, system};

/// The end of the addresses that Linux gives to programs.
pub const USER_END: usize = (1 << 47) - 4096;

/// What only a thread itself touches. Its registers belong to the loop that runs it.
pub struct Task {
    pub tid: u32,
    /// A copy, so that `getpid` reads nothing that is shared.
    pid: u32,
    pub process: Arc<Process>,
    pub thread: Arc<Thread>,
    /// How many processors there are.
    pub cpus: usize,
    /// Held except within [`Self::away`].
    pub turn: Turn,
    files: Arc<Files>,
    is_away: Cell<bool>,
    waker: Arc<Handle>,
    /// The word to clear, and the futex to wake, when it leaves its address space.
    pub clear_tid: Cell<UserAddr>,
    /// What `execve` has loaded, for the loop to switch to.
    pub next_program: Cell<Option<Box<Program>>>,
    /// Makes the loop look at `next_program` and at signals before the program resumes.
    pub detour: Cell<bool>,
    pub patched_calls: Tally,
    pub trapped_calls: Tally,
}

impl Task {
    /// Becomes `thread` on the calling host thread, which holds `turn`.
    pub fn new(
        tid: u32,
        process: Arc<Process>,
        thread: Arc<Thread>,
        turn: Turn,
        files: Arc<Files>,
    ) -> Self {
        thread.attach();
        Self {
            tid,
            pid: process.pid,
            process,
            thread,
            cpus: system::cpus(),
            turn,
            files,
            is_away: Cell::new(false),
            waker: Arc::new(thread::current()),
            clear_tid: Cell::new(UserAddr(0)),
            next_program: Cell::new(None),
            detour: Cell::new(false),
            patched_calls: Tally::new(&SYSCALLS_PATCHED),
            trapped_calls: Tally::new(&SYSCALLS_TRAPPED),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn memory(&self) -> &Arc<AddressSpace> {
        self.turn.space()
    }

    pub fn files(&self) -> &Arc<Files> {
        &self.files
    }

    /// One more than the highest descriptor that may be opened.
    pub fn open_file_limit(&self) -> u64 {
        self.process.limits.open_files().0
    }

    /// Sends this thread a standard signal, which is delivered before the program resumes.
    pub fn raise(&self, signal: u32) {
        signal::raise(self, signal);
    }

    /// Runs something that may block, with the turn given up.
    pub fn away<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_away.replace(true) {
            return work();
        }
        self.turn.give_up();
        self.thread.set_blocked(true);
        let value = work();
        self.thread.set_blocked(false);
        self.turn.take();
        self.is_away.set(false);
        value
    }

    /// What unparks this thread.
    pub fn observer(&self) -> Weak<dyn Observer> {
        Arc::<Handle>::downgrade(&self.waker)
    }

    /// Reads an argument that may be left out.
    pub fn read_optional<T>(&self, from: UserAddr) -> Result<Option<T>>
    where
        T: FromBytes + IntoBytes,
    {
        (!from.is_null())
            .then(|| self.memory().read_value(from))
            .transpose()
    }

    /// Writes a result that the caller may decline.
    pub fn write_optional<T>(&self, to: UserAddr, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable,
    {
        if to.is_null() {
            Ok(())
        } else {
            self.memory().write_value(to, value)
        }
    }
}

/// The address in a register.
pub fn address_in(register: u64) -> UserAddr {
    UserAddr(usize::try_from(register).unwrap_or(usize::MAX))
}

/// The 32-bit register within a 64-bit one.
pub fn low_half(register: u64) -> u32 {
    (register & 0xffff_ffff) as u32
}
