//! What can go wrong. Each message holds its cause, and its remedy where there is one.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use bellows_abi::call::AbortCause;
use bellows_abi::layout::LayoutError;

use crate::doctor::Diagnosis;
use crate::files::FilesError;
use crate::server::Refusal;
use crate::stores::StoreError;

/// Why an enclave could not be signed, loaded or run to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The key is not one that SGX accepts.
    #[error(
        "the signing key {0}; SGX needs an RSA key of 3072 bits with exponent 3: make one with \
         `openssl genrsa -3 3072`"
    )]
    Key(String),
    /// The LibOS is not an ELF file that can be loaded.
    #[error("cannot load the LibOS: {0}")]
    Elf(String),
    /// A size in the configuration is impossible.
    #[error("{0} must be a multiple of 4KB, and no more than its maximum")]
    Size(&'static str),
    /// The configuration fits no enclave.
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// A worker cannot join its resctrl group.
    #[error(transparent)]
    Resctrl(#[from] crate::resctrl::ResctrlError),
    /// The commit limit leaves no room for a program.
    #[error(
        "resource_limits.edmm.commit_limit is {limit} bytes, but the least allowed is {}KB \
         ({least} bytes): what is added before start, and 2MB to grow in",
        least / 1024
    )]
    CommitLimit {
        /// The limit, in bytes.
        limit: usize,
        /// The least limit allowed, in bytes.
        least: usize,
    },
    /// The signed enclave's file is not as it was written.
    #[error("the signed enclave is damaged; run `occlum build`")]
    Damaged,
    /// The signed enclave's file has another version.
    #[error(
        "the signed enclave has version {0}, and this runtime reads version {ours}; run \
         `occlum build`",
        ours = bellows_abi::VERSION
    )]
    Version(u32),
    /// CONFIGID or CONFIGSVN is given for an enclave that can have neither.
    #[error(
        "--config-id and --config-svn need key separation and sharing; set metadata.enable_kss to \
         true in Occlum.json and run `occlum build`"
    )]
    NoKss,
    /// CONFIGID or CONFIGSVN is malformed.
    #[error("{name} is {text:?}; it must be {allowed}")]
    Configuration {
        /// The flag or the variable.
        name: &'static str,
        /// Its value.
        text: String,
        /// What it may be.
        allowed: &'static str,
    },
    /// The processor lacks KSS.
    #[error(
        "this processor has no key separation and sharing; set metadata.enable_kss to false in \
         Occlum.json and run `occlum build`"
    )]
    KssMissing,
    /// The image file cannot be mapped.
    #[error("cannot read the image {}: {error}; run `occlum build`", path.display())]
    Image {
        /// The file.
        path: PathBuf,
        /// The failure.
        error: io::Error,
    },
    /// A mount cannot be served.
    #[error(transparent)]
    Files(#[from] FilesError),
    /// A store cannot be served.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The arguments do not fit a host call.
    #[error("the program's arguments and environment exceed the limit of 1MB; shorten them")]
    LaunchTooLarge,
    /// This machine fails some of the checks of `occlum doctor`.
    #[error("SGX2 is not available:\n{0}")]
    NoSgx(Diagnosis),
    /// The enclave's addresses are not free.
    #[error("cannot reserve the lowest {}GB of addresses for the enclave: {reason}", size >> 30)]
    Reserve {
        /// The enclave's size, in bytes.
        size: usize,
        /// The cause and its remedy.
        reason: String,
    },
    /// ECREATE failed. It gives no reason, and a hypervisor may hide the limit on size from CPUID.
    #[error(
        "cannot create an enclave that spans {}GB: {error}; if this machine allows less, lower \
         resource_limits.address_space_size in Occlum.json",
        size >> 30
    )]
    Create {
        /// The enclave's size, in bytes.
        size: usize,
        /// The failure.
        error: io::Error,
    },
    /// EINIT failed.
    #[error("the enclave does not match its signature; run `occlum build`")]
    Signature,
    /// The driver or the host's kernel refused a step.
    #[error("cannot {step}: {error}")]
    Host {
        /// What was tried.
        step: &'static str,
        /// The failure.
        error: io::Error,
    },
    /// A leaf failed in the enclave that measures costs.
    #[error("ENCLU leaf {leaf} with SECINFO flags {flags:#x} failed with code {code}")]
    Leaf {
        /// Its number.
        leaf: u32,
        /// The flags that it was given.
        flags: usize,
        /// What it left in RAX.
        code: i64,
    },
    /// EENTER itself faulted.
    #[error("cannot enter the enclave: {0}{cause}", cause = if .0.is_from_epcm() { LOST } else { "" })]
    Enter(Fault),
    /// A thread cannot get past an exception.
    #[error(
        "a thread keeps taking {0}, which SGX does not let the enclave see; look for a damaged stack or frame pointer in the program"
    )]
    Unrecorded(Fault),
    /// The enclave's exception handler took an exception.
    #[error("the enclave's exception handler failed with {second}, while it handled {first}")]
    DoubleFault {
        /// The exception being handled.
        first: Fault,
        /// The exception in the handler.
        second: Fault,
    },
    /// The enclave refused an entry.
    #[error("the enclave refused the entry {0}")]
    Refused(String),
    /// The enclave asked for something that no correct LibOS asks for.
    #[error("the enclave made an invalid request: {0}")]
    BadRequest(String),
    /// The enclave stopped itself.
    #[error("the enclave stopped on {}: {reason}", blame(*cause))]
    Aborted {
        /// Who is to blame.
        cause: AbortCause,
        /// The enclave's own words.
        reason: String,
    },
    /// The enclave will not take requests.
    #[error("cannot start the enclave: {0}")]
    NotServing(Refusal),
    /// A serving enclave has failed, as each of its callers hears.
    #[error(transparent)]
    Failed(Arc<Error>),
    /// A serving enclave has ended for want of memory for the LibOS.
    #[error(
        "the enclave ended because the LibOS ran out of memory; raise \
         resource_limits.edmm.commit_limit in Occlum.json and run `occlum build`"
    )]
    Exhausted,
    /// A serving enclave has been shut down.
    #[error("the enclave has stopped")]
    Stopped,
    /// A test mode cannot run, or has found a guard that does not hold.
    #[error("{0}")]
    Hook(String),
    /// A thread of the runtime panicked.
    #[error("the runtime's {0} thread panicked")]
    Panicked(&'static str),
}

impl Error {
    /// For `map_err`: the failure of a step on the host.
    pub fn during(step: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Self::Host { step, error }
    }
}

const LOST: &str =
    "; its memory is gone, as happens when the machine is suspended or hibernated; start it again";

fn blame(cause: AbortCause) -> &'static str {
    match cause {
        AbortCause::Violation => "a violation by the host",
        AbortCause::Bug => "a bug in the LibOS",
    }
}

/// An exception, as the host sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Its vector.
    pub vector: u16,
    /// Its error code.
    pub code: u16,
    /// The page of a page fault.
    pub address: u64,
}

impl Fault {
    /// Whether it is #GP, which is how EENTER says that no SSA frame is free.
    pub fn is_general_protection(self) -> bool {
        self.vector == 13
    }

    /// Whether the processor tells the enclave of it, in EXITINFO.
    pub(crate) fn is_recorded(self) -> bool {
        matches!(self.vector, 0 | 1 | 3 | 5 | 6 | 13 | 14 | 16 | 17 | 19)
    }

    /// Whether it is a page fault that the EPCM raised.
    fn is_from_epcm(self) -> bool {
        self.vector == 14 && self.code & 0x8000 != 0
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exception {} (code {:#x}, address {:#x})",
            self.vector, self.code, self.address
        )
    }
}
