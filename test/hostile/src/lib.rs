//! Test modes for the untrusted runtime: a hostile host, power failures and dead workers. The
//! environment chooses one for each run, as `docs/security.md` describes. None is in the product.

mod hostile;
mod power;

use std::env;
use std::path::Path;
use std::sync::Arc;

use bellows_pal::enclave::Enclave;
use bellows_pal::hook::{self, Honest, Hook};
use bellows_pal::{Error, Machine, SignedEnclave};

use crate::hostile::Hostile;
use crate::power::PowerFailure;

/// Has this process's runs obey the modes' variables.
pub fn install() {
    hook::install(from_env);
}

fn from_env(machine: &Machine, image_file: &Path) -> Result<Arc<dyn Hook>, Error> {
    let mut modes: Vec<Arc<dyn Hook>> = Vec::new();
    if let Some(hostile) = Hostile::from_env(machine, image_file)? {
        modes.push(Arc::new(hostile));
    }
    if let Some(failure) = PowerFailure::from_env(machine)? {
        modes.push(Arc::new(failure));
    }
    if env::var_os("BELLOWS_WORKER").is_some_and(|value| value == "dead") {
        modes.push(Arc::new(DeadWorkers));
    }
    if env::var_os("BELLOWS_SUSPEND").is_some() {
        require_emulator(machine, "BELLOWS_SUSPEND")?;
        modes.push(Arc::new(Suspend));
    }
    if let Some(cpus) = env::var_os("BELLOWS_CPUS") {
        let cpus = cpus.to_str().and_then(|text| text.parse().ok());
        let cpus = cpus.ok_or(Error::Hook(
            "BELLOWS_CPUS must be a number below 65536".into(),
        ))?;
        modes.push(Arc::new(ManyCpus(cpus)));
    }
    match modes.as_slice() {
        [] => Ok(Arc::new(Honest)),
        [mode] => Ok(mode.clone()),
        _ => Err(Error::Hook(
            "a run has one test mode; set only one of BELLOWS_HOSTILE_SEED, BELLOWS_CRASH_SEED, \
             BELLOWS_WORKER, BELLOWS_CPUS and BELLOWS_SUSPEND"
                .into(),
        )),
    }
}

fn require_emulator(machine: &Machine, variable: &str) -> Result<(), Error> {
    if matches!(machine, Machine::Emulator(_)) {
        return Ok(());
    }
    Err(Error::Hook(format!(
        "{variable} needs the emulator, but this instance is built for hardware; unset it, or \
         rebuild with `SGX_MODE=SIM occlum build`"
    )))
}

/// Shows that the enclave needs no worker to finish.
struct DeadWorkers;

impl Hook for DeadWorkers {
    fn has_workers(&self) -> bool {
        false
    }
}

/// Suspends the machine as the first thread is about to enter.
struct Suspend;

impl Hook for Suspend {
    fn load(&self, machine: Machine, signed: &SignedEnclave) -> Result<Enclave, Error> {
        let enclave = Honest.load(machine, signed)?;
        enclave.driver.emulator().inspect(|device| device.suspend());
        Ok(enclave)
    }
}

/// Has the enclave size itself for another machine.
struct ManyCpus(u16);

impl Hook for ManyCpus {
    fn cpus(&self) -> u16 {
        self.0
    }
}
