//! The EDMM manager behind the `sgx_mm` ABI, for enclaves that are built on the Intel SGX SDK.
//!
//! This crate checks arguments, keeps the host's page tables in step, and leaves the pages to
//! [`bellows_vm`]. `tools/occlum/build.rs` links it into one object in which only the names in
//! `exports.txt` are global. `docs/intel-sdk.md` has the contract.
//!
//! The host maps a region's uncommitted pages RW, and its committed ones with their permissions.
//!
//! Locks, outermost first:
//!
//! ```text
//! a thread's mark             so that a fault inside the manager takes no lock
//!   the runtime's mutex       the queue for the next, without the host library
//!     the spaces              shared by faults and commits
//!       the manager's locks
//!         the addresses for records
//! ```
//!
//! Growing a stack takes none of them, and none is held while the caller's code runs.

#![no_std]

mod args;
mod calls;
mod exports;
mod host;
mod host_stack;
mod language;
mod machine;
mod marks;
mod records;
mod runtime;
mod spaces;
mod terms;
mod turn;

/// What a call can return besides 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Errno {
    Perm = 1,
    NoMem = 12,
    Access = 13,
    Fault = 14,
    Exists = 17,
    Invalid = 22,
}

type Result<T = ()> = core::result::Result<T, Errno>;

impl From<bellows_vm::Error> for Errno {
    fn from(error: bellows_vm::Error) -> Self {
        match error {
            bellows_vm::Error::NoSpace => Self::NoMem,
            _ => Self::Fault,
        }
    }
}

fn require(condition: bool, otherwise: Errno) -> Result {
    condition.then_some(()).ok_or(otherwise)
}
