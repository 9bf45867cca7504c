//! The operations of the ABI, on checked arguments.

mod alloc;
mod commit;
mod fault;
mod free;
mod init;
mod modify;

pub use self::alloc::alloc;
pub use self::commit::{commit, commit_data};
pub use self::fault::{Verdict, fault};
pub use self::free::{dealloc, uncommit};
pub use self::init::{commit_records, init, record_loaded};
pub use self::modify::{make_tcs, protect};
