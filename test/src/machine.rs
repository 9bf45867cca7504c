//! What a test's enclaves run on.

use std::env;

use assert_cmd::Command;

use crate::artefacts::{library, occlum};
use crate::outcome::Outcome;

/// The machine beneath the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// `SGX_MODE=SIM`.
    Emulator(HostRead),
    /// `SGX_MODE=HW`, with `libsgxemu.so` in place of the processor and the driver.
    Library(HostRead),
    /// `SGX_MODE=HW`.
    Hardware,
}

/// What the host's read of an enclave page does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRead {
    /// It completes.
    Returns,
    /// It raises a signal.
    Faults,
}

impl HostRead {
    /// As the command and the library spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Returns => "returns",
            Self::Faults => "faults",
        }
    }
}

/// A variable that holds one of two values, and by default the first. A misspelling must not
/// quietly test something else.
fn choice<T: Copy>(variable: &str, choices: [(&str, T); 2]) -> T {
    let value = env::var(variable).unwrap_or_else(|_| choices[0].0.to_owned());
    let chosen = choices.iter().find(|(name, _)| *name == value);
    let [first, second] = choices.map(|(name, _)| name);
    chosen
        .unwrap_or_else(|| panic!("{variable} is {value:?}; give {first} or {second}"))
        .1
}

impl Machine {
    /// The one that the environment names.
    pub fn chosen() -> Self {
        let outcomes = [HostRead::Returns, HostRead::Faults].map(|read| (read.name(), read));
        let read = choice("BELLOWS_TEST_HOST_READ", outcomes);
        let devices = [("0", Self::Hardware), ("1", Self::Library(read))];
        let hardware = choice("BELLOWS_TEST_LIBRARY", devices);
        choice(
            "SGX_MODE",
            [("SIM", Self::Emulator(read)), ("HW", hardware)],
        )
    }

    /// The chosen machine with the other outcome of a host read. Hardware has only its own.
    pub fn with_other_host_read() -> Self {
        let other = |read| match read {
            HostRead::Returns => HostRead::Faults,
            HostRead::Faults => HostRead::Returns,
        };
        match Self::chosen() {
            Self::Emulator(read) => Self::Emulator(other(read)),
            Self::Library(read) => Self::Library(other(read)),
            Self::Hardware => Self::Hardware,
        }
    }

    /// Whether it counts events, and takes the emulator's flags.
    pub fn counts(self) -> bool {
        matches!(self, Self::Emulator(_))
    }

    /// Runs `occlum doctor`, in no instance.
    pub fn doctor(self, flags: &[&str]) -> Outcome {
        let mut command = Command::new(occlum());
        self.preload(command.current_dir("/").arg("doctor").args(flags));
        Outcome::of(&mut command)
    }

    pub(crate) fn sgx_mode(self) -> &'static str {
        if self.counts() { "SIM" } else { "HW" }
    }

    /// Makes an `occlum run` use this machine.
    pub(crate) fn select(self, run: &mut Command) {
        if let Self::Emulator(read) = self {
            run.args(["--host-read", read.name()]);
            run.args(noise().map(|seed| format!("--noise={seed}")));
        }
        self.preload(run);
    }

    pub(crate) fn preload(self, command: &mut Command) {
        if let Self::Library(read) = self {
            command.env("LD_PRELOAD", library());
            command.env("SGXEMU_HOST_READ", read.name());
            command.envs(noise().map(|seed| ("SGXEMU_NOISE", seed)));
        }
    }
}

/// Whether the chosen machine is the built-in emulator, which alone counts events.
pub fn on_emulator() -> bool {
    Machine::chosen().counts()
}

/// The seed with which every run is to be noisy, if there is one.
pub fn noise() -> Option<String> {
    env::var("BELLOWS_TEST_NOISE").ok()
}
