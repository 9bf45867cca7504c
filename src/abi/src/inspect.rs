//! What the host may ask of a debuggable enclave, for `occlum gdb`, `mount` and `top`.
//!
//! An answer is the postcard encoding of what its query's text names, or of `()`.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::call::Ending;
use crate::file_call::{Change, NewKind, Removal, RenameMode};

/// The most bytes that one query reads or writes.
pub const MAX_TRANSFER: usize = 512 << 10;
/// The length of an FXSAVE image.
pub const FXSAVE_LEN: usize = 512;

/// A query, and who makes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inquiry {
    /// The host's number for one client. Each has its own files and its own traced process.
    pub session: u64,
    /// What is asked.
    pub query: Query,
}

/// The kinds of [`Inquiry`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// Gives a [`ProcessInfo`] for each living process.
    Processes,
    /// A query about files.
    File(FileQuery),
    /// A debugger's query.
    Debug(DebugQuery),
    /// Forgets the session's files, and lets its process run on.
    Close,
}

/// A process at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// Its id.
    pub pid: u32,
    /// Its parent's.
    pub parent: u32,
    /// `R`, `S`, `T` or `Z`.
    pub state: u8,
    /// How many threads it has.
    pub threads: usize,
    /// Its memory, of which pages that it shares count in part.
    pub memory_bytes: usize,
    /// The start of its arguments, with spaces between them.
    pub command: Vec<u8>,
}

/// A file's device and inode. The session holds each file whose status it was given.
pub type FileId = (u64, u64);

/// A name in a directory.
pub type Name = (FileId, Vec<u8>);

/// What root could do to a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each query's text covers its fields")]
pub enum FileQuery {
    /// Follows an absolute path, and gives the file's [`crate::file_call::Status`].
    Resolve(Vec<u8>),
    /// Gives the status of what has a name. It enters only the mounts that the enclave keeps.
    Lookup(Name),
    /// Stops holding a file.
    Forget(FileId),
    /// Gives the status.
    Status(FileId),
    /// Gives the [`crate::file_call::Usage`] of its file system.
    Usage(FileId),
    /// Gives the bytes of a link's target.
    ReadLink(FileId),
    /// Gives up to [`MAX_TRANSFER`] bytes of `getdents64` records, after `skipped` entries.
    List { directory: FileId, skipped: u64 },
    /// Gives bytes, which are fewer than `len` only at the end.
    Read {
        file: FileId,
        offset: u64,
        len: usize,
    },
    /// Writes at `offset`, or else at the end. Gives the count, as a `usize`.
    Write {
        file: FileId,
        offset: Option<u64>,
        bytes: Vec<u8>,
    },
    /// Sets the size.
    Resize(FileId, u64),
    /// Changes an attribute.
    Change(FileId, Change),
    /// Makes a file that has its directory's owner, and gives its status.
    Create {
        name: Name,
        kind: NewKind,
        mode: u32,
        target: Vec<u8>,
    },
    /// Gives a file one more name.
    Link(FileId, Name),
    /// Removes a name.
    Remove(Name, Removal),
    /// Moves a file from the first name to the second.
    Rename(Name, Name, RenameMode),
    /// Commits its file system.
    Sync(FileId),
}

/// What a debugger does. All threads stop together, and patched `syscall` sites are hidden.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each query's text covers its fields")]
pub enum DebugQuery {
    /// Traces a process and interrupts it. One that waits to be started stops before its first
    /// instruction.
    Attach(u32),
    /// Removes the breakpoints, and lets the process run on.
    Detach,
    /// Sends it SIGKILL.
    Kill,
    /// Has it stop.
    Interrupt,
    /// Gives the next [`Stop`], or `None` after a tenth of a second.
    Wait,
    /// Gives a [`Traced`].
    Describe,
    /// Gives the [`Registers`] of a stopped thread.
    Registers(u32),
    /// Replaces them.
    SetRegisters(u32, Registers),
    /// Gives bytes of memory, up to the first that cannot be read.
    Read { address: usize, len: usize },
    /// Writes memory, even where the program cannot.
    Write { address: usize, bytes: Vec<u8> },
    /// Has threads stop at an address.
    SetBreakpoint(usize),
    /// Undoes that.
    ClearBreakpoint(usize),
    /// Whether a new child is traced in place of its parent.
    FollowChild(bool),
    /// Ends a stop.
    Resume(Resume),
}

/// Which threads go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resume {
    /// Some threads, each with the signal that it is to take.
    pub threads: Vec<(u32, Option<u8>)>,
    /// Whether the others go on too, with no signal.
    pub others: bool,
    /// A thread that stops again at any of some addresses. An enclave has no trap flag.
    pub step: Option<(u32, Vec<usize>)>,
}

/// A traced process has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The thread that came upon the cause.
    pub tid: u32,
    /// Why.
    pub cause: Cause,
}

/// The reason for a [`Stop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The thread is at a breakpoint.
    Breakpoint,
    /// It has come to where a step ends.
    Step,
    /// It is about to take this signal.
    Signal(u8),
    /// It is at the first instruction of another program, which has no breakpoints.
    Exec,
    /// The debugger asked.
    Interrupted,
    /// The process is gone.
    Ended(Ending),
}

/// A traced process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traced {
    /// Its id.
    pub pid: u32,
    /// The path of its program.
    pub path: Vec<u8>,
    /// Its auxiliary vector, as `/proc` gives it.
    pub auxiliary: Vec<u8>,
    /// The id and the name of each stopped thread.
    pub threads: Vec<(u32, Vec<u8>)>,
    /// Where the vDSO is, which takes no breakpoints.
    pub vdso: Range<usize>,
}

/// The registers of a thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// In the order of an SSA frame: RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8 to R15, RFLAGS, RIP.
    pub general: [usize; 18],
    /// Its thread pointer.
    pub fs_base: usize,
    /// Its x87 and SSE state, in [`FXSAVE_LEN`] bytes.
    pub fxsave: Vec<u8>,
}

impl Registers {
    /// An index in `general`.
    pub const RSP: usize = 4;
    /// Likewise.
    pub const RIP: usize = 17;
    /// CS and SS, as Linux sets them.
    pub const SELECTORS: [u8; 2] = [0x33, 0x2b];
}
