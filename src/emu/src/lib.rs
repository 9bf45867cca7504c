//! An emulator of the SGX2 processor and its Linux driver.
//!
//! [`Device`] stands for `/dev/sgx_enclave` and [`enter_enclave`] for the vDSO. Enclave code runs
//! natively, under page protections that mirror the EPCM. `docs/emulator.md` says what is modelled
//! and where the model departs from hardware.
//!
//! Lock order:
//!
//! ```text
//! Device::ioctl_state        one ioctl at a time; never waited for
//!   DriverLock               the driver's mutex; held across padded ENCLS leaves
//!     Reclaimer              the resident pages; held while taking the next
//!     Protections            the host's page protections
//!       Device::unmapped     second pages
//!     Backing::removed       memory that waits to be given back
//!     the list of mailboxes
//! ```

mod arch;
mod costs;
mod cpu;
mod driver;
mod enclave;
mod meter;
mod protection_keys;
mod stats;
mod sys;

pub use costs::{Costs, CostsError};
pub use cpu::{enter_enclave, interpose, is_report_for};
pub use driver::Device;
pub use stats::{NoiseCounts, Stats};

/// How an emulated machine behaves.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Pad every event to its cost by spinning.
    pub timed: bool,
    /// What each event costs.
    pub costs: Costs,
    /// What the host's read of an EPC page does; processors differ.
    pub host_read: HostRead,
    /// Make enclave memory inaccessible whenever no thread is inside, so that host code which
    /// follows an enclave pointer crashes. It is slow, and meant for single-threaded tests.
    pub revoke_host_access: bool,
    /// Be a processor that has neither AEX-Notify nor EDECCSSA.
    pub lacks_aex_notify: bool,
    /// Be a processor that has no protection keys, whether or not the real one has.
    pub lacks_protection_keys: bool,
    /// The bytes of EPC that each enclave has, beyond which the driver evicts. `None` is no limit.
    pub epc_size: Option<usize>,
    /// Which processor it is. Each has keys of its own.
    pub processor: u8,
    /// The seed of the exits that a real machine adds: timer interrupts, repaired faults on host
    /// memory, forgiven split locks and faults on stale TLB entries. `None` is a quiet machine.
    pub noise: Option<u64>,
    /// Be a processor whose EADD refuses a TCS that has the AEX-Notify flag.
    pub refuses_notifying_tcs: bool,
    /// Look through each page before it is first run, for an XSAVE whose mask exceeds XFRM.
    pub narrows_xsave_masks: bool,
}

/// The outcome of a read of enclave memory by host code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostRead {
    /// The read completes, with all ones.
    #[default]
    Returns,
    /// The read raises SIGSEGV or SIGBUS.
    Faults,
}

/// Whose account a thread's exits and stall go to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A thread of the program in the enclave.
    #[default]
    App,
    /// An enclave thread of the library OS itself.
    Background,
    /// A host thread that reads pages to have them added.
    Worker,
}
