//! Host calls. Each returns a number or an errno, and some carry data each way.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::area_call::AreaCall;
use crate::attest_call::AttestCall;
use crate::command::Signature;
use crate::file_call::FileCall;
use crate::image::ImageKey;
use crate::page::{PageRange, Perms};
use crate::serve_call::ServeCall;
use crate::socket_call::SocketCall;
use crate::store_call::StoreCall;

/// A request to the host. Unless it says otherwise, a call has no data and returns 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostCall {
    /// Gives an encoded [`Launch`] and returns its length.
    Launch,
    /// Starts a host thread on the background TCS, and the EDMM worker.
    StartBackground,
    /// The program's first instruction is next.
    Started,
    /// Ends the run and does not return. Takes an encoded [`Report`].
    Exit {
        /// The length of the data.
        len: usize,
    },
    /// Ends the run and does not return. Takes the reason, in UTF-8.
    Abort {
        /// Who is to blame.
        cause: AbortCause,
        /// The length of the data.
        len: usize,
    },
    /// Writes a line to standard error. Takes its text, without the newline.
    Log {
        /// The length of the data.
        len: usize,
    },
    /// Gives a [`ClockSample`].
    Clock,
    /// Starts a host thread on a TCS that was made at run time.
    StartThread {
        /// Its address.
        tcs: usize,
        /// Whether it helps the background thread, and so runs no program.
        is_helper: bool,
    },
    /// Ends the calling host thread, and does not return.
    EndThread,
    /// Waits until the host thread on a TCS has ended.
    JoinThread {
        /// Its address.
        tcs: usize,
    },
    /// Has the thread on a TCS come out and take an exception entry, if it is inside.
    Interrupt {
        /// Its address.
        tcs: usize,
    },
    /// Returns the nanoseconds of processor time that the host thread on a TCS has used.
    CpuTime {
        /// Its address.
        tcs: usize,
    },
    /// Gives EAX, EBX, ECX and EDX, as four little-endian words.
    Cpuid {
        /// EAX.
        leaf: u32,
        /// ECX.
        subleaf: u32,
    },
    /// Lets other host threads run.
    Yield,
    /// Sleeps while a parking word holds a value. It may return early.
    Wait {
        /// The index in [`crate::entry::Shared::parking`].
        slot: usize,
        /// The value.
        seen: u32,
        /// The longest sleep.
        timeout_ns: Option<u64>,
    },
    /// Wakes every thread that waits on a parking word.
    Wake {
        /// The index in [`crate::entry::Shared::parking`].
        slot: usize,
    },
    /// Wakes the EDMM worker.
    WakeWorker,
    /// Retires every request on the ring, by serving it if the worker has not.
    DrainRing,
    /// Reads each page, so that the driver adds those that are absent.
    Populate(PageRange),
    /// EMODPR.
    Restrict(PageRange, Perms),
    /// EMODT to TCS.
    MakeTcs(PageRange),
    /// EMODT to TRIM, and then [`Self::OpenForTrim`].
    Trim(PageRange),
    /// EREMOVE of pages whose trim was accepted. Program threads may touch them meanwhile.
    Remove(PageRange),
    /// Makes the host's mapping of pre-added user pages executable, for good.
    AllowExec(PageRange),
    /// Makes user memory fault for program threads, through the host's page tables. It fails, and
    /// changes nothing, if the host has too many mappings.
    Close(PageRange),
    /// Undoes that. It fails likewise, but only if closed addresses would be left on both sides.
    Open(PageRange),
    /// Opens pages until they are removed, whatever is closed before then.
    OpenForTrim(PageRange),
    /// A call on a host file or a standard stream.
    File(FileCall),
    /// A call on a socket, or about readiness.
    Socket(SocketCall),
    /// Wakes a worker of the ring of host calls.
    WakeCallWorker {
        /// The index in [`crate::entry::Shared::calls`].
        slot: usize,
    },
    /// A call on the file of an encrypted store.
    Store(StoreCall),
    /// A call about requests.
    Serve(ServeCall),
    /// Maps zeroed, writable host memory for a program, and returns its page-aligned address.
    MapArea {
        /// Its length, in bytes.
        len: usize,
    },
    /// Unmaps all that one [`Self::MapArea`] or [`AreaCall::MapFile`] gave.
    UnmapArea {
        /// What that call returned.
        address: usize,
    },
    /// A call for a quote, or to the key server.
    Attest(AttestCall),
    /// A call on an area that shows a file.
    Area(AreaCall),
}

/// Why the enclave stopped itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AbortCause {
    /// The host gave an answer that no honest host could give.
    Violation,
    /// The LibOS has a fault of its own.
    Bug,
}

/// What the enclave is started for. All of it is the host's word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// What to do.
    pub job: Job,
    /// The key to an encrypted image that has none built in.
    pub image_key: Option<ImageKey>,
    /// How much to log.
    pub log_level: LogLevel,
    /// The processors that the host lets this process use.
    pub cpus: u16,
    /// The bytes of EPC that the machine has, if that is known.
    pub epc_size: Option<usize>,
    /// The host's files that take the place of the image's.
    pub resolver: ResolverFiles,
    /// What only a debuggable enclave heeds.
    pub debugging: Debugging,
}

/// How the host would like to watch programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Debugging {
    /// The system calls to print.
    pub trace: Option<TraceFilter>,
    /// Whether it takes [`ServeCall::Crash`].
    pub reports_crashes: bool,
    /// The soft `RLIMIT_CORE` of the programs that it starts.
    pub core_limit: u64,
}

/// Which system calls a trace shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceFilter {
    /// The numbers of the only ones, unless this is empty.
    pub calls: Vec<u32>,
    /// The numbers of those that are left out.
    pub except: Vec<u32>,
    /// The ids or names of the only processes, unless this is empty.
    pub processes: Vec<Vec<u8>>,
}

/// What an enclave does once its file systems are mounted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Job {
    /// Runs a program, and ends with it.
    Run(Program),
    /// Copies files to the host, if the enclave is debuggable. It exits 1 if any copy failed.
    Export(Export),
    /// Starts programs on request, until it is asked to shut down. It then exits 0.
    Serve,
}

impl Default for Job {
    fn default() -> Self {
        Self::Run(Program::default())
    }
}

/// A program to start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Its path in the image.
    pub path: Vec<u8>,
    /// Its arguments, after `argv[0]`.
    pub args: Vec<Vec<u8>>,
    /// `NAME=value` entries, of which the enclave takes those named in `env.untrusted`.
    pub env: Vec<Vec<u8>>,
    /// What lets it run if it is not measured, and the enclave is not debuggable.
    pub signature: Option<Signature>,
}

/// A file or a tree to copy to the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    /// Its path in the enclave.
    pub path: Vec<u8>,
    /// The host directory that gets the copy. The host serves it as the [`FileCall::Root`] of one
    /// more mount, after those in the manifest.
    pub folder: Vec<u8>,
    /// The copy's name there, unless it keeps its own.
    pub name: Option<Vec<u8>>,
    /// Whether that name is fit only for a directory.
    pub must_be_directory: bool,
}

/// The host's files for looking up names. Each is absent if it is unreadable or too long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolverFiles {
    /// `/etc/hosts`.
    pub hosts: Option<Vec<u8>>,
    /// `/etc/hostname`.
    pub hostname: Option<Vec<u8>>,
    /// `/etc/resolv.conf`.
    pub resolv_conf: Option<Vec<u8>>,
}

impl ResolverFiles {
    /// The most bytes in each.
    pub const MAX_LEN: usize = 64 << 10;
}

/// The values of `OCCLUM_LOG_LEVEL`, from quiet to loud.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogLevel {
    /// Nothing.
    #[default]
    Off,
    /// Failures of the LibOS.
    Error,
    /// Unsupported calls.
    Warn,
    /// Programs starting and ending.
    Info,
    /// Calls that fail, with the reason.
    Debug,
    /// Every call.
    Trace,
}

/// The host's clocks and the TSC at one moment.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct ClockSample {
    /// The TSC.
    pub ticks: u64,
    /// Its frequency.
    pub ticks_per_second: u64,
    /// `CLOCK_MONOTONIC`.
    pub monotonic_ns: u64,
    /// `CLOCK_REALTIME`.
    pub realtime_ns: u64,
}

/// How the program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited with this code.
    Exited(u8),
    /// This signal killed it.
    Killed(u8),
    /// It could not be started; a log line has said why.
    NotStarted,
}

/// The enclave's last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// How the program ended.
    pub ending: Ending,
    /// Whether changes to files could not be kept. A log line has said which.
    pub has_lost_files: bool,
    /// What the LibOS counted.
    pub counters: Counters,
}

/// What the LibOS counted. Times run from the program's first instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Time of program threads in memory calls and faults, apart from `machine_stall_ns`.
    pub libos_stall_ns: u64,
    /// Time of program threads in EDMM leaves and EDMM host calls.
    pub machine_stall_ns: u64,
    /// System calls that came through a patched site.
    pub syscalls_patched: u64,
    /// System calls that came through the trap.
    pub syscalls_trapped: u64,
    /// Page faults that reached the manager.
    pub page_faults: u64,
    /// The most EPC held, by the manager's record.
    pub held_peak_bytes: u64,
    /// The EPC held at the end, by the manager's record.
    pub held_final_bytes: u64,
    /// The LibOS heap in use at the end.
    pub heap_final_bytes: u64,
    /// How often the locks that all processes share were taken.
    pub locks: LockCounts,
}

/// Acquisitions, each summed over the shards of its structure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockCounts {
    /// The tree of programs' mappings.
    pub regions: u64,
    /// The ring to the worker.
    pub lanes: u64,
    /// The manager's lists of chunks.
    pub lists: u64,
    /// The LibOS heap.
    pub heap: u64,
    /// The pool of buffers for transfers.
    pub buffers: u64,
}
