//! One run of an enclave, from loading to its last word.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use std::time::Instant;

use bellows_abi::call::{Ending, Job, Launch};
use bellows_abi::config::Manifest;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::layout::InitialThread;
use bellows_abi::ring::MAX_RINGS;
use bellows_emu::Role;
use bellows_worker::Worker;

use crate::areas::Areas;
use crate::attest::Attestation;
use crate::blueprint::encode;
use crate::call_workers::CallWorkers;
use crate::calls::Host;
use crate::clock::Clock;
use crate::driver::Machine;
use crate::error::Error;
use crate::fatal_signals::FatalSignals;
use crate::files::Files;
use crate::hook;
use crate::host_memory::Common;
use crate::loss::Loss;
use crate::server::{RequestQueue, Server};
use crate::signals::{Forwarded, end_at_fatal, ignore_write_signals};
use crate::signed::SignedEnclave;
use crate::sockets::{OnListen, Sockets};
use crate::stats::{Recorder, Stats};
use crate::stores::Stores;
use crate::tcs_threads::TcsThreads;

/// With fewer processors, one ring's lock is seldom contended, and it keeps requests in order.
const CPUS_PER_RING: usize = 8;

/// The end of a run that the enclave completed.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How the program ended.
    pub ending: Ending,
    /// What was lost, which makes the run a failure however the program ended.
    pub loss: Option<Loss>,
    /// What the run cost.
    pub stats: Stats,
}

/// What a caller wants to see of a run, beyond its [`Outcome`].
#[derive(Default)]
pub struct Watch {
    /// Whether to fill [`Stats::timeline`].
    pub timeline: bool,
    /// Called whenever the enclave has begun to listen on a TCP socket.
    pub on_listen: Option<OnListen>,
    /// If given, one of them kills the programs and ends the run. The caller then delivers it.
    pub fatal_signals: Option<FatalSignals>,
    /// Given the enclave before it is entered. The threads that it starts take no forwarded signal.
    pub on_start: Option<Box<dyn FnOnce(Server) + Send>>,
}

/// Loads an enclave and does one job in it. `launch.cpus` and `launch.epc_size` are filled in here.
///
/// It returns as soon as any thread of the enclave exits or fails. The enclave and its other
/// threads stay until the process ends, so a process calls this once.
pub fn run(
    enclave: &SignedEnclave,
    machine: Machine,
    instance: &Path,
    image_file: &Path,
    launch: Launch,
) -> Result<Outcome, Error> {
    let watch = Watch::default();
    run_watched(enclave, machine, instance, image_file, launch, watch)
}

/// The same as [`run`], under a [`Watch`].
pub fn run_watched(
    enclave: &SignedEnclave,
    machine: Machine,
    instance: &Path,
    image_file: &Path,
    launch: Launch,
    watch: Watch,
) -> Result<Outcome, Error> {
    let origin = Instant::now();
    let runs_program = matches!(launch.job, Job::Run(_));
    let (host, ended) = Host::load(
        enclave,
        machine,
        instance,
        image_file,
        launch,
        watch.on_listen,
    )?;
    // With no program to take them, signals end this process as they would any other.
    let signals =
        runs_program.then(|| Forwarded::block(&enclave.manifest().config.host_rights.signals));
    watch
        .fatal_signals
        .into_iter()
        .for_each(FatalSignals::hold_back);
    if let Some(on_start) = watch.on_start {
        on_start(Server::of(&host));
    }
    host.start_thread(InitialThread::Main)?;
    if let Some(signals) = watch.fatal_signals {
        host.spawn("fatal-signals", Role::Worker, move |host| {
            end_at_fatal(signals, &host.common.shared);
            None
        })
        .map_err(Error::during("start a thread"))?;
    }
    if let Some(signals) = signals {
        host.spawn("signals", Role::Worker, move |host| {
            signals.forward(&host.common.shared)
        })
        .map_err(Error::during("start a thread"))?;
    }
    let outcome = if watch.timeline {
        let (mut outcome, samples) = host.sample_until(&ended, origin);
        if let Ok(outcome) = &mut outcome {
            outcome.stats.timeline = Some(samples);
        }
        outcome
    } else {
        ended.recv().expect("`host` holds a sender")
    };
    host.hook.finish();
    host.requests.close(Err(Error::Stopped));
    // Ending the process frees the enclave sooner than dropping it would.
    std::mem::forget(host);
    outcome
}

/// Where the end of the run arrives.
type Ended = mpsc::Receiver<Result<Outcome, Error>>;

impl Host {
    /// Loads an enclave, which no thread has entered yet.
    pub(crate) fn load(
        enclave: &SignedEnclave,
        machine: Machine,
        instance: &Path,
        image_file: &Path,
        launch: Launch,
        on_listen: Option<OnListen>,
    ) -> Result<(Arc<Self>, Ended), Error> {
        let Manifest { config, .. } = enclave.manifest();
        let clock = Clock::start();
        let recorder = Recorder::new(config.policy, &machine);
        let hook = hook::for_run(&machine, image_file)?;
        let cpus = hook.cpus();
        let mut files = Files::new(instance, &config.mounts)?;
        if let Job::Export(export) = &launch.job {
            files
                .add_root(&instance.join(OsStr::from_bytes(&export.folder)))
                .map_err(Error::during("open the destination"))?;
        }
        let epc_size = match &machine {
            Machine::Emulator(options) => options.epc_size,
            _ => crate::cpu::SgxLeaves::read().and_then(|sgx| sgx.epc_bytes.try_into().ok()),
        };
        let launch = encode(&Launch {
            cpus,
            epc_size,
            ..launch
        });
        if launch.len() > DATA_SIZE {
            return Err(Error::LaunchTooLarge);
        }
        ignore_write_signals();

        let stores = Stores::new(instance, &config.stores, hook.clone())?;
        let attestation = Attestation::new(&machine, config);
        let loaded = hook.load(machine, enclave)?;
        let common = Common::new(image_file).map_err(|error| Error::Image {
            path: image_file.into(),
            error,
        })?;
        let is_keyed = loaded.background_reaches_closed();
        (common.shared.background_reaches_closed).store(is_keyed.into(), Ordering::Relaxed);
        let ring_count = usize::from(cpus).div_ceil(CPUS_PER_RING).min(MAX_RINGS);
        common
            .shared
            .ring_count
            .store(ring_count as u64, Ordering::Relaxed);
        let (end, ended) = mpsc::channel();
        let host = Arc::new(Self {
            stores,
            areas: Areas::default(),
            attestation,
            files,
            common,
            enclave: loaded,
            tcs_threads: TcsThreads::default(),
            worker: Worker::new(cpus),
            ring_count,
            sockets: Sockets::new()
                .map_err(Error::during("make an epoll"))?
                .telling(on_listen),
            call_workers: CallWorkers::default(),
            requests: RequestQueue::default(),
            clock,
            recorder,
            launch,
            add_pages: config.tuning.add_pages,
            commit_limit: config.tuning.commit_limit,
            added_pages: AtomicU64::new(0),
            background_started: AtomicBool::new(false),
            hook,
            end,
        });
        Ok((host, ended))
    }
}

#[cfg(test)]
mod tests;
