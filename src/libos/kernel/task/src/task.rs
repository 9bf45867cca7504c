//! A thread of a program, as it sees itself.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::cell::Cell;

use bellows_base::FsCredentials;
use bellows_base::errno::{Error, Result};
use bellows_base::time::Deadline;
use bellows_base::user::UserAddr;
use bellows_fs::{Caller, Files};
use bellows_mm::{AddressSpace, Turn};
use linux_raw_sys::general::RLIMIT_NOFILE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ending::LocalCount;
use crate::exec::Program;
use crate::process::{Process, Thread};
use crate::{Kernel, signal};

/// A loaded program, and the descriptors that it starts with.
type NextProgram = (Program, Arc<Files>);

/// What only a thread itself touches. Its registers belong to the loop that runs it.
pub struct Task {
    pub tid: u32,
    /// A copy, so that `getpid` reads nothing that is shared.
    pid: u32,
    pub process: Arc<Process>,
    pub thread: Arc<Thread>,
    pub kernel: &'static Kernel,
    /// Held except within a wait.
    pub turn: Turn,
    pub(crate) files: Arc<Files>,
    pub(crate) is_blocking: Cell<bool>,
    /// The word to clear, and the futex to wake, when it leaves its address space.
    pub clear_tid: Cell<UserAddr>,
    /// What `execve` has loaded, for the loop to switch to.
    pub next_program: Cell<Option<Box<NextProgram>>>,
    /// Makes the loop look at `next_program` and at signals before the program resumes.
    pub has_pending_work: Cell<bool>,
    /// A call that a debugger has interrupted: its error, and where it would have returned.
    pub(crate) rewound: Cell<Option<(Error, u64)>>,
    /// The deadline of that call, which holds when it is made again.
    pub cut_deadline: Cell<Option<Deadline>>,
    /// How many changes debuggers had made to code when it last looked.
    pub(crate) code_changes: Cell<u64>,
    pub patched_calls: LocalCount,
    pub trapped_calls: LocalCount,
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
        thread.set_turn(&turn);
        let kernel = process.kernel;
        Self {
            tid,
            pid: process.pid,
            process,
            thread,
            kernel,
            turn,
            files,
            is_blocking: Cell::new(false),

            clear_tid: Cell::new(UserAddr(0)),
            next_program: Cell::new(None),
            has_pending_work: Cell::new(false),
            rewound: Cell::new(None),
            cut_deadline: Cell::new(None),
            code_changes: Cell::new(0),
            patched_calls: LocalCount::new(&kernel.counts.syscalls_patched),
            trapped_calls: LocalCount::new(&kernel.counts.syscalls_trapped),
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

    /// Sends this thread a standard signal, which is delivered before the program resumes.
    pub fn raise(&self, signal: u32) {
        signal::raise(self, signal);
    }

    /// Those by which System V objects know it.
    pub fn effective_credentials(&self) -> FsCredentials {
        self.thread
            .credentials()
            .as_effective()
            .for_files(self.pid, self.tid)
    }

    pub fn has(&self, capability: u32) -> bool {
        self.thread.attributes.lock().credentials.has(capability)
    }

    /// The task that a file was called by.
    pub fn of(caller: &dyn Caller) -> &Self {
        let caller: &dyn Any = caller;
        caller.downcast_ref().expect("only a task uses files")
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

impl Caller for Task {
    fn credentials(&self) -> FsCredentials {
        self.thread
            .attributes
            .lock()
            .credentials
            .for_files(self.pid, self.tid)
    }

    fn files(&self) -> &Files {
        &self.files
    }

    fn open_file_limit(&self) -> u64 {
        self.process.limits.soft(RLIMIT_NOFILE)
    }
}
