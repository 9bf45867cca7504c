//! What all processes share.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use bellows_abi::call::{Debugging, Ending};
use bellows_abi::config::Config;
use bellows_base::host_io::HostIo;
use bellows_base::wait::WaitQueue;
use bellows_fs::Vfs;
use bellows_mm::Memory;
use bellows_net::UnixSockets;
use bellows_rt::Mutex;
use bellows_rt::user::Context;

use crate::debug::{CodeChanges, Crash};
use crate::ending::Counts;
use crate::ipc::Ipc;
use crate::machine::MAX_CPUS;
use crate::{Task, futex, process, timer};

/// What the layer that starts the kernel does for it.
pub trait Supervisor: Sync {
    /// Called at the end of the run, once the stores are committed.
    fn note_last_commit(&self, kernel: &Kernel);

    /// Runs a new thread until it ends.
    fn run(&self, task: Task, context: Context);

    /// Hears that a process has become a zombie, with its ending if the host created it.
    fn note_end(&self, kernel: &Kernel, pid: u32, hosted: Option<Ending>);
    /// Hears that the host has requests for a run of one program.
    fn take_requests(&self, kernel: &'static Kernel);
    /// Hears of a crash while the process is whole, and says whether it has written a core file.
    fn note_crash(&self, task: &Task, crash: &Crash) -> bool;
}

pub struct Kernel {
    pub config: Config,
    /// How many processors there are.
    pub cpus: usize,
    /// As much of what the host asked for as the build allows.
    pub debugging: Debugging,
    /// Whether any system call may have to be printed.
    pub logs_calls: bool,
    pub(crate) code_changes: CodeChanges,
    pub memory: &'static Memory,
    pub vfs: &'static Vfs,
    pub io: &'static HostIo,
    pub unix_sockets: UnixSockets,
    pub processes: Mutex<process::table::Table>,
    pub futexes: futex::buckets::Buckets,
    pub ipc: Ipc,
    /// What has been logged as unsupported.
    pub logged: Mutex<BTreeSet<String>>,
    /// That of `uname`.
    pub domain_name: Mutex<Vec<u8>>,
    pub boot_id: [u8; 16],
    pub(crate) aio_slots: AtomicUsize,
    /// Notified whenever a signal becomes pending anywhere.
    pub signal_arrivals: WaitQueue,
    pub counts: Counts,
    /// When a wait last slept or asked the host, in microseconds on the monotonic clock.
    pub last_host_poll: AtomicU64,
    pub(crate) timers: Mutex<timer::Schedule>,
    /// Held while a victim is chosen, so that one shortage kills one process.
    pub(crate) oom_killer: Mutex<()>,
    pub(crate) supervisor: &'static dyn Supervisor,
}

impl Kernel {
    /// It lasts as long as the enclave. `cpus` is the host's word.
    pub fn new(
        config: Config,
        cpus: u16,
        debugging: Debugging,
        vfs: &'static Vfs,
        supervisor: &'static dyn Supervisor,
    ) -> &'static Self {
        let mut boot_id = [0; _];
        bellows_rt::cpu::fill_random(&mut boot_id);
        let kernel = Box::leak(Box::new(Self {
            config,
            cpus: usize::from(cpus).clamp(1, MAX_CPUS),
            logs_calls: debugging.trace.is_some() || log::max_level() >= log::Level::Warn,
            debugging,
            code_changes: CodeChanges::default(),
            memory: vfs.memory,
            vfs,
            io: vfs.io,
            unix_sockets: UnixSockets::default(),
            processes: Mutex::default(),
            futexes: futex::buckets::Buckets::default(),
            ipc: Ipc::default(),
            logged: Mutex::default(),
            domain_name: Mutex::new(b"(none)".into()),
            boot_id,
            aio_slots: AtomicUsize::new(0),
            signal_arrivals: WaitQueue::new(),
            counts: Counts::default(),
            last_host_poll: AtomicU64::new(0),
            timers: Mutex::default(),
            oom_killer: Mutex::new(()),
            supervisor,
        }));
        vfs.memory.set_reclaim(kernel);
        process::add_init(kernel);
        kernel
    }

    /// Whether the enclave outlives its processes.
    pub fn is_serving(&self) -> bool {
        self.memory.settings.is_long_lived
    }
}
