//! The untrusted runtime: it signs and loads an enclave, serves its host calls and runs the EDMM
//! worker.
//!
//! [`SignedEnclave::sign`] makes an enclave at build time and [`run`] runs it, or a [`Server`]
//! keeps it for many programs. Only the `driver` module knows which [`Machine`] lies beneath.
//!
//! The hidden modules are public only for the test modes, which come in through `hook`.

mod areas;
mod attest;
#[doc(hidden)]
pub mod blueprint;
mod call_workers;
#[doc(hidden)]
pub mod calls;
mod clock;
mod counts;
#[doc(hidden)]
pub mod cpu;
mod doctor;
#[doc(hidden)]
pub mod driver;
mod elf;
#[doc(hidden)]
pub mod enclave;
mod error;
mod fatal_signals;
mod files;
#[doc(hidden)]
pub mod hook;
mod host_memory;
mod key;
mod kss;
mod loss;
mod measure;
mod resctrl;
mod run;
mod server;
mod signals;
mod signed;
mod sigstruct;
mod sockets;
mod stats;
#[doc(hidden)]
pub mod stores;
mod tcs_threads;
#[cfg(test)]
mod testing;
#[doc(hidden)]
pub mod thread;
mod timeline;

pub use bellows_abi::serve_call::Target;
pub use bellows_emu::{Costs, HostRead, Options as EmulatorOptions};

pub use crate::counts::Counts;
pub use crate::doctor::Diagnosis;
pub use crate::driver::{Machine, diagnose};
pub use crate::enclave::{BareBlueprint, BareEnclave};
pub use crate::error::{Error, Fault};
pub use crate::fatal_signals::FatalSignals;
pub use crate::files::{FilesError, MARKER_PREFIX, ORIGIN_LINK};
pub use crate::key::SigningKey;
pub use crate::kss::KssIds;
pub use crate::loss::Loss;
pub use crate::measure::{CostReport, measure_costs};
pub use crate::resctrl::{ResctrlError, confine_workers};
pub use crate::run::{Outcome, Watch, run, run_watched};
pub use crate::server::{CrashReporter, Inspect, Refusal, Server, Session};
pub use crate::signed::{InitialPages, SignedEnclave};
pub use crate::sigstruct::Identity;
pub use crate::stats::{MachineCounts, Stats};
pub use crate::stores::{StoreCopy, StoreError, StoreFolder};
pub use crate::timeline::{MemoryUse, PageUse, Sample};
