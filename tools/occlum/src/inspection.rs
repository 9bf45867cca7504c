//! The enclave that `gdb` and `mount` work on: the one that runs, or else one of their own.

use anyhow::{Result, ensure};
use bellows_exec::{Client, DEFAULT_GRACE, Inspection, Lifetime};
use bellows_instance::{Built, Emulation};
use clap::Args;

use crate::image_key::KeyArg;
use crate::instance::Instance;
use crate::server::EnclaveArg;
use crate::watching::WatchingArgs;

const NOT_DEBUGGABLE: &str = "the enclave is not debuggable, so nothing in it can be seen; use a build by `occlum build --debug`, which opens none of this one's stores";

#[derive(Args)]
pub struct InspectionArgs {
    #[command(flatten)]
    enclave: EnclaveArg,
    #[command(flatten)]
    key: KeyArg,
}

impl InspectionArgs {
    pub fn connect(&self, instance: &Instance) -> Result<Client> {
        let client = Client::connect(instance, self.enclave.host_pid)?;
        ensure!(client.is_debuggable(), NOT_DEBUGGABLE);
        Ok(client)
    }

    /// Runs `work` with a session. If no enclave runs, a server is started for that long, for which
    /// this process must have one thread.
    pub fn with_session<T>(
        &self,
        instance: &Instance,
        work: impl FnOnce(Inspection) -> Result<T>,
    ) -> Result<T> {
        let work = || work(self.connect(instance)?.inspect()?);
        if self.enclave.host_pid.is_some() || Client::is_running(instance)? {
            return work();
        }
        let watching = WatchingArgs::default();
        bellows_exec::start(instance, &watching.options(), Lifetime::Callers, || {
            let mut built = Built::open(instance, &Emulation::default(), self.key.file())?;
            ensure!(built.enclave.identity().debuggable, NOT_DEBUGGABLE);
            watching.apply(&mut built).map(|()| built)
        })?;
        let result = work();
        let stopped = bellows_exec::stop(instance, DEFAULT_GRACE);
        result.and_then(|value| stopped.map(|()| value))
    }
}
