//! Drives the built `occlum` command as a user does, with Linux as the oracle.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OCCLUM` | The command under test; by default `occlum` in cargo's release folder |
//! | `SGX_MODE` | `SIM` by default. With `HW`, the emulator's counts and flags are left out |
//! | `BELLOWS_TEST_TIMEOUT` | The seconds after which a command counts as hung |
//! | `BELLOWS_TEST_LIBRARY` | With `1`, `HW` enclaves run under `libsgxemu.so` |
//! | `BELLOWS_TEST_HOST_READ` | `returns`, the default, or `faults`: an emulated host read's outcome |
//!
//! The C programs in `programs/` check themselves; `programs/check.h` says how to run one case.
//! Every function here panics on failure, which fails the test.

mod artefacts;
mod docker;
mod instance;
mod machine;
mod outcome;
mod run;
mod running;

pub use self::artefacts::{Linking, Program, cached, occlum, signing_key, source, work_folder};
pub use self::docker::Docker;
pub use self::instance::Instance;
pub use self::machine::{HostRead, Machine, on_emulator};
pub use self::outcome::{Outcome, Stats, native};
pub use self::run::Run;
pub use self::running::Running;

/// The policies that add pages at run time.
pub const DYNAMIC_POLICIES: [&str; 5] = ["adaptive", "eager", "demand", "retain", "batched"];
