//! Processes and their threads.

pub mod affinity;
pub mod clone;
pub mod describe;
pub mod execve;
mod exit;
pub mod groups;
mod holders;
mod hosted;
pub mod ids;
pub mod limits;
mod privileges;
pub mod table;
pub mod thread;
pub mod wait;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};
use core::time::Duration;

use bellows_abi::inspect::Registers;
use bellows_base::wait::WaitQueue;
use bellows_fs::Files;
use bellows_mm::{AddressSpace, Turn};
use bellows_rt::heap::Account;
use bellows_rt::{Mutex, clock, heap};

pub use self::describe::{Description, describe, exit_watch, pids};
pub use self::execve::switch_program;
pub use self::exit::{exit_thread, finish, tell_parent};
pub use self::groups::{Recipients, is_orphaned, recipients};
pub use self::holders::{Holder, holders};
pub use self::hosted::{living, start_hosted, targets};
pub use self::ids::Credentials;
use self::limits::Limits;
pub use self::table::{children_usage, credentials, find, owner, process_usage, thread_usage};
pub use self::thread::{Thread, Usage};
use crate::debug::Tracee;
use crate::exec::{Layout, Program};
use crate::signal::ProcessSignals;
use crate::timer::process::Timers;
use crate::{Kernel, Task};

/// The LibOS stands as `init`: the first process's parent, and the leader of its session. A
/// program that had this id itself would expect the duties and immunities of `init`.
pub const INIT_PID: u32 = 1;
/// The process of `Job::Run`. No other gets its id.
pub const FIRST_PID: u32 = 2;

/// What the threads of a program share. Its place among other processes is in the table.
pub struct Process {
    pub pid: u32,
    /// The process that the host started, of which this one descends or which it is.
    pub origin: u32,
    pub kernel: &'static Kernel,
    pub limits: Limits,
    pub signals: ProcessSignals,
    pub timers: Mutex<Timers>,
    /// The monotonic time of its birth.
    started: Duration,
    /// `None` once its last thread has ended.
    image: Mutex<Option<Image>>,
    pub is_dumpable: AtomicBool,
    pub(crate) has_dumped_core: AtomicBool,
    /// The registers of its threads, while they wait for a core file to be written.
    pub(crate) last_registers: Mutex<Vec<(u32, Registers)>>,
    pub(crate) tracee: Mutex<Option<Arc<Tracee>>>,
    /// Whether it has registered for `membarrier`.
    pub uses_barriers: AtomicBool,
    pub personality: AtomicU32,
    /// Its `oom_score_adj`.
    pub oom_adjustment: AtomicI32,
    /// The flags of `mlockall`, if they hold for mappings to come.
    pub locks_future: AtomicU32,
    /// Its contexts for asynchronous I/O.
    pub aio: Mutex<crate::aio::Contexts>,
    /// What it has written to `/dev/attestation`, by the file's length.
    pub attestation: Mutex<BTreeMap<usize, Vec<u8>>>,
    /// Notified when a child changes state or a thread ends.
    pub changes: WaitQueue,
    /// When it leaves the address space that it was born in, which ends its parent's `vfork`.
    departure: ExitWatch,
    pub exit: Arc<ExitWatch>,
}

/// What a process runs in.
#[derive(Clone)]
struct Image {
    memory: Arc<AddressSpace>,
    files: Arc<Files>,
    layout: Arc<Layout>,
    /// It pays for what the process's threads allocate.
    account: Arc<Account>,
}

/// An exit that can be waited for.
#[derive(Default)]
pub struct ExitWatch {
    pub queue: WaitQueue,
    has_exited: AtomicBool,
}

impl ExitWatch {
    pub fn has_exited(&self) -> bool {
        self.has_exited.load(Ordering::Acquire)
    }

    fn announce(&self) {
        self.has_exited.store(true, Ordering::Release);
        self.queue.notify_all();
    }
}

impl Process {
    /// Whether it came in by `occlum exec`, or in any other way than from the first process.
    pub fn is_guest(&self) -> bool {
        self.origin != FIRST_PID
    }

    /// `None` once its last thread has ended.
    pub fn memory(&self) -> Option<Arc<AddressSpace>> {
        self.image.lock().as_ref().map(|image| image.memory.clone())
    }

    fn new(
        [pid, origin]: [u32; 2],
        kernel: &'static Kernel,
        limits: Limits,
        signals: ProcessSignals,
        image: Option<Image>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pid,
            origin,
            has_dumped_core: AtomicBool::new(false),
            last_registers: Mutex::default(),
            tracee: Mutex::default(),
            kernel,
            limits,
            signals,
            timers: Mutex::new(Timers::default()),
            started: clock::monotonic(),
            image: Mutex::new(image),
            aio: Mutex::default(),
            attestation: Mutex::default(),
            locks_future: AtomicU32::new(0),
            personality: AtomicU32::new(0),
            oom_adjustment: AtomicI32::new(0),
            uses_barriers: AtomicBool::new(false),
            is_dumpable: AtomicBool::new(true),
            changes: WaitQueue::new(),
            departure: ExitWatch::default(),
            exit: Arc::default(),
        })
    }
}

fn own_account() -> Arc<Account> {
    heap::payer().expect("a thread has a payer before it loads a program")
}

/// A process that inherits nothing but the calling thread's account, and its thread.
fn assemble(
    pid: u32,
    kernel: &'static Kernel,
    files: &Arc<Files>,
    program: &Program,
) -> (Arc<Process>, Arc<Thread>) {
    let image = Image {
        memory: program.memory.clone(),
        files: files.clone(),
        layout: program.layout.clone(),
        account: own_account(),
    };
    let (limits, signals) = (Limits::new(kernel), ProcessSignals::default());
    let process = Process::new([pid; 2], kernel, limits, signals, Some(image));
    let thread = Thread::new(thread::Attributes::first(&program.name, kernel));
    process.signals.add_thread(pid, &thread, Default::default());
    (process, thread)
}

/// Makes the calling thread the first process.
pub fn start_first(kernel: &'static Kernel, files: Arc<Files>, program: &Program) -> Task {
    let (process, thread) = assemble(FIRST_PID, kernel, &files, program);
    kernel.processes.lock().add_first(&process, &thread);
    crate::terminal::adopt_from_host(kernel, INIT_PID, FIRST_PID, &files);
    let turn = Turn::new(program.memory.clone());
    turn.take();
    Task::new(FIRST_PID, process, thread, turn, files)
}
pub use self::hosted::tell_owner;

/// The entry that stands for the LibOS. It has no thread, so it takes no signal.
pub(crate) fn add_init(kernel: &'static Kernel) {
    let process = Process::new(
        [INIT_PID; 2],
        kernel,
        Limits::new(kernel),
        ProcessSignals::default(),
        None,
    );
    let mut attributes = thread::Attributes::first(b"init", kernel);
    attributes.credentials = Credentials::default();
    let entry = table::Entry {
        parent: 0,
        ..table::Entry::new(&process, &Thread::new(attributes))
    };
    kernel.processes.lock().init = Some(entry);
}
