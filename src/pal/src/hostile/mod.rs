//! A seeded test mode, in which this runtime and the emulated driver misbehave towards their own
//! enclave and watch what it gives out. `docs/security.md` says how to use it.
//!
//! The honest code calls it at loading, each entry, each host call, each thread's end and each
//! turn of the worker. A seed fixes what is done and at which chance, but not how threads
//! interleave.

mod answers;
mod crossing;
mod entries;
mod leaks;
mod loading;
mod network;
mod pages;
mod plan;
mod requests;
mod roll_call;
mod shared;
mod stores;
mod threads;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::Endpoint;
use fastrand::Rng;
use memmap2::MmapMut;
use parking_lot::{Mutex, RwLock};

use self::pages::Meddling;
use self::plan::{Misdeed, Schedule};
use self::roll_call::RollCall;
use self::stores::Overheard;
use self::threads::Fate;
use crate::driver::Machine;
use crate::error::Error;

const SEED_VARIABLE: &str = "BELLOWS_HOSTILE_SEED";
const ONLY_VARIABLE: &str = "BELLOWS_HOSTILE_ONLY";
const CALL_VARIABLE: &str = "BELLOWS_HOSTILE_CALL";

/// The state of the mode.
///
/// Lock order: `starting`, `parked`, `doors_held`, `meddling`, `fates`, `overheard`, and the rest.
pub(crate) struct Hostile {
    plan: Mutex<Vec<Schedule>>,
    rng: Mutex<Rng>,
    /// How often each kind of host call has been made.
    calls: Mutex<HashMap<String, u32>>,
    /// The TCSs whose threads are in a host call.
    parked: Mutex<Vec<usize>>,
    meddling: Mutex<Meddling>,
    /// The one kind of call that gets the lies which suit any, if one was named.
    target: Option<String>,
    /// Shared during each entry that must not be interrupted.
    doors_held: RwLock<()>,
    /// Shared while a thread starts: until it has its call block, it cannot report a fault.
    starting: RwLock<()>,
    /// By the TCSs that were made at run time.
    fates: Mutex<HashMap<usize, Fate>>,
    /// The addresses that this run's sockets are bound to.
    bound: Mutex<HashMap<Handle, Endpoint>>,
    /// The copy of the image that the enclave reads, once it has been altered.
    image: Mutex<Option<MmapMut>>,
    image_file: PathBuf,
    overheard: Mutex<Overheard>,
    /// The program of the last request, if that was forged.
    forged_program: Mutex<Option<Vec<u8>>>,
    /// The launch request with false resolver files, once it has been decided whether to forge it.
    forged_launch: OnceLock<Option<Vec<u8>>>,
    pub(crate) roll_call: RollCall,
}

impl Hostile {
    /// The mode that the environment asks for, if any.
    pub(crate) fn from_env(machine: &Machine, image_file: &Path) -> Result<Option<Self>, Error> {
        let Some(seed) = env::var_os(SEED_VARIABLE) else {
            return Ok(None);
        };
        if !matches!(machine, Machine::Emulator(_)) {
            return Err(Error::Hostile(format!(
                "{SEED_VARIABLE} needs the emulator, but this instance is built for hardware; \
                 unset it, or rebuild with `SGX_MODE=SIM occlum build`"
            )));
        }
        let seed: u32 = seed.to_string_lossy().parse().map_err(|_| {
            Error::Hostile(format!(
                "{SEED_VARIABLE} is {seed:?}; set it to a number from 0 to {}",
                u32::MAX
            ))
        })?;
        let mut rng = Rng::with_seed(seed.into());
        let mut plan = match env::var_os(ONLY_VARIABLE) {
            Some(names) => plan::of_names(&names.to_string_lossy(), &mut rng)
                .map_err(|why| Error::Hostile(format!("{ONLY_VARIABLE}: {why}")))?,
            None => plan::of_seed(seed, &mut rng),
        };
        let target = env::var_os(CALL_VARIABLE).map(|kind| kind.to_string_lossy().into_owned());
        if target.is_some() {
            plan.iter_mut().for_each(Schedule::hasten);
        }
        plan.iter()
            .for_each(|each| tell("plans", format_args!("{:?}", each.misdeed)));
        Ok(Some(Self {
            plan: Mutex::new(plan),
            rng: Mutex::new(rng),
            calls: Mutex::default(),
            parked: Mutex::default(),
            forged_program: Mutex::default(),
            forged_launch: OnceLock::new(),
            meddling: Mutex::default(),
            target,
            doors_held: RwLock::default(),
            starting: RwLock::default(),
            fates: Mutex::default(),
            bound: Mutex::default(),
            image: Mutex::default(),
            image_file: image_file.into(),
            overheard: Mutex::default(),
            roll_call: RollCall::default(),
        }))
    }

    /// Counts a chance for a misdeed. If it is to be done now, gives its source of choices.
    fn chance(&self, misdeed: Misdeed) -> Option<Rng> {
        let mut plan = self.plan.lock();
        let schedule = plan.iter_mut().find(|each| each.misdeed == misdeed)?;
        if !schedule.is_due() {
            return None;
        }
        if schedule.done == 1 {
            tell("does", format_args!("{misdeed:?}"));
        }
        Some(self.rng.lock().fork())
    }

    /// Called by the worker, with no lock held, before each look at the ring.
    pub(crate) fn delay_worker(&self) {
        if let Some(mut rng) = self.chance(Misdeed::StallWorker) {
            thread::sleep(Duration::from_micros(rng.u64(100..10_000)));
        }
        if self.chance(Misdeed::KillWorker).is_some() {
            loop {
                thread::park();
            }
        }
    }
}

fn tell(verb: &str, what: impl Display) {
    // One write, so that no other thread's line lands inside it.
    _ = io::stderr().write_all(format!("hostile: {verb} {what}\n").as_bytes());
}

/// The error for a guard of the enclave that did not hold.
fn breach(what: impl Display) -> Error {
    Error::Hostile(format!("the hostile host breached the enclave: {what}"))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A number that is often at an edge.
fn odd_number(rng: &mut Rng) -> u64 {
    let mut bytes = [0; 8];
    leaks::fill_harmlessly(rng, &mut bytes);
    let any = u64::from_le_bytes(bytes);
    let (small, power) = (rng.u64(..5000), 1 << rng.u32(..64));
    pick(rng, &[0, 1, u64::MAX, power, power - 1, small, any])
}
