//! The host calls by which an enclave takes requests.
//!
//! One thread waits in [`ServeCall::Next`]: the main one, or in a run of one program, one that starts
//! at [`crate::entry::REQUEST_SIGNAL`]. Each [`Request`] is answered once, under its ticket, by
//! whichever thread has dealt with it.

use serde::{Deserialize, Serialize};

use crate::call::Ending;
use crate::entry::DATA_SIZE;
use crate::file_call::Handle;

/// The host's number for a request. It means nothing to the enclave.
pub type Ticket = u64;

/// The ticket under which an enclave refuses to serve at all.
pub const BOOT_TICKET: Ticket = 0;
/// The room for an encoded [`Request`].
pub const REQUEST_LEN: usize = 32;
/// The longest encoded [`crate::call::Program`] or [`crate::inspect::Inquiry`].
pub const MAX_PAYLOAD_LEN: usize = DATA_SIZE - REQUEST_LEN;

/// A host call about requests. Where there is text to take, `len` is its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each call's text covers its fields")]
pub enum ServeCall {
    /// Waits for a [`Request`] and gives it, in [`REQUEST_LEN`] bytes. The first says that the
    /// enclave is ready.
    Next,
    /// Gives what came with the last request, which was an [`Ask::Create`] or an [`Ask::Inspect`].
    Payload,
    /// Holds one of the three streams that came with an [`Ask::Create`] as `new`, which is then
    /// good for all that a standard stream is. It fails with EBADF if that stream is closed.
    Adopt { ticket: Ticket, fd: u8, new: Handle },
    /// Answers an [`Ask::Create`].
    Created { ticket: Ticket, pid: u32 },
    /// Answers an [`Ask::Inspect`] or an [`Ask::Commit`]. Takes the encoded answer.
    Answer { ticket: Ticket, len: usize },
    /// Answers any other request.
    Done { ticket: Ticket, value: u32 },
    /// Answers a request with a failure. Takes a line for the user.
    Refuse {
        ticket: Ticket,
        errno: u32,
        len: usize,
    },
    /// Takes a line for the standard error of a process that the host created.
    Remark { pid: u32, len: usize },
    /// Takes the [`crate::crash`] report of such a process, of the first one, or of a descendant.
    Crash { origin: u32, len: usize },
    /// Such a process has ended, and has let go of its memory and files.
    Ended { pid: u32, ending: Ending },
}

/// What the host wants. All of it is the host's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// What the answer goes under.
    pub ticket: Ticket,
    /// What to do.
    pub ask: Ask,
}

/// The kinds of [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// Loads a program without starting it. [`ServeCall::Payload`] gives it, in so many bytes.
    Create(usize),
    /// Starts a process that was created.
    Resume(u32),
    /// Sends SIGKILL, or one of [`crate::entry::FORWARDED_SIGNALS`] or `process.host_signals`.
    Kill(Target, u8),
    /// Counts the living processes.
    Count,
    /// Refuses new programs, and ends the enclave once no process is left.
    ShutDown,
    /// Commits the stores.
    Commit,
    /// Answers an [`crate::inspect::Inquiry`] of so many bytes, if the enclave is debuggable.
    Inspect(usize),
}

/// Whom a signal from the host is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// A process that the host created.
    Process(u32),
    /// The group of such a process, which may outlive it.
    Group(u32),
    /// Every process.
    All,
}
