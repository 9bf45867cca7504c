//! The processor.
//!
//! Enclave code runs natively. A thread comes to the emulator through a thunk or a signal, both of
//! which store its state in a [`state::Cpu`]. [`step`] then advances that state in safe code, and
//! one stub loads it back into the real registers.

mod accepts;
mod actions;
mod deferred;
pub mod interpose;
mod interrupts;
mod keys;
mod latency;
mod leaves;
mod noise;
mod signals;
mod state;
mod step;
mod stubs;
mod thread;
pub mod thunk;
mod transitions;
pub mod xsave;

use std::io;

pub use actions::signals_handled;
pub use interrupts::interrupt_threads;
pub use keys::is_report_for;
pub use noise::start_timer;
pub use stubs::enter_enclave;
pub use thread::cpuid_traps;

/// Checks that the host can run the emulator, and installs its signal handlers.
pub fn prepare_process() -> io::Result<()> {
    thread::check_host()?;
    actions::install()?;
    latency::measure()
}
