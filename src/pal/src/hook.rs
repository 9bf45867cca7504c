//! The one way in for test modes. The product installs none; `test/hostile` is the only user.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::entry::CallBlock;

use crate::calls::{End, Host};
use crate::driver::Machine;
use crate::enclave::Enclave;
use crate::error::Error;
use crate::run::Outcome;
use crate::signed::SignedEnclave;
use crate::stores::StoreFile;
use crate::thread::Thread;

/// What a test mode can change in a run. Each method's default is what the product does.
pub trait Hook: Send + Sync {
    fn load(&self, machine: Machine, signed: &SignedEnclave) -> Result<Enclave, Error> {
        Enclave::load(machine.open(signed.manifest().layout.size)?, signed)
    }

    /// Serves a thread until it ends, or ends the run.
    fn serve_thread(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
    ) -> Result<Option<Outcome>, Error> {
        host.serve_thread(thread)
    }

    /// Answers a call that the worker of a slot has claimed.
    fn answer_posted(
        &self,
        host: &Arc<Host>,
        _slot: usize,
        call: HostCall,
        block: &mut CallBlock,
    ) -> End {
        host.answer(call, block)
    }

    /// How many processors the enclave is told of.
    fn cpus(&self) -> u16 {
        std::thread::available_parallelism()
            .map_or(1, |cpus| u16::try_from(cpus.get()).unwrap_or(u16::MAX))
    }

    /// Whether the EDMM worker and the call workers are started.
    fn has_workers(&self) -> bool {
        true
    }

    /// Called by the EDMM worker, with no lock held, before each look at the ring.
    fn before_work(&self) {}

    /// How long a call worker looks for more work before it sleeps.
    fn spin(&self) -> Duration {
        Duration::from_micros(50)
    }

    /// Whether an idle call worker should spin afresh.
    fn is_awaited(&self, _slot: usize) -> bool {
        false
    }

    fn create_store(&self, file: &StoreFile, content: &[u8]) -> io::Result<()> {
        file.create(content)
    }

    fn write_store(&self, file: &StoreFile, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write(offset, bytes)
    }

    fn sync_store(&self, file: &StoreFile) -> io::Result<()> {
        file.get()?.sync_data()
    }

    /// Called at the end of the run.
    fn finish(&self) {}
}

/// The product's behaviour.
pub struct Honest;

impl Hook for Honest {}

/// Makes the hook for a run on this machine, of this image file.
pub type Factory = fn(&Machine, &Path) -> Result<Arc<dyn Hook>, Error>;

static FACTORY: OnceLock<Factory> = OnceLock::new();

/// Sets the hook of this process's later runs. Only the first call counts.
pub fn install(factory: Factory) {
    _ = FACTORY.set(factory);
}

pub(crate) fn for_run(machine: &Machine, image_file: &Path) -> Result<Arc<dyn Hook>, Error> {
    FACTORY
        .get()
        .map_or(Ok(Arc::new(Honest)), |make| make(machine, image_file))
}
