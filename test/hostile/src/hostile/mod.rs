//! A seeded mode, in which the runtime and the emulated driver misbehave towards their own enclave
//! and watch what it gives out.
//!
//! It acts at loading, each entry, each host call, each thread's end and each turn of the worker. A
//! seed fixes what is done and at which chance, but not how threads interleave.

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

use bellows_abi::call::HostCall;
use bellows_abi::entry::CallBlock;
use bellows_pal::calls::{End, Host, decode};
use bellows_pal::enclave::Enclave;
use bellows_pal::hook::Hook;
use bellows_pal::thread::Thread;
use bellows_pal::{Outcome, SignedEnclave};
use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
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
use bellows_pal::Error;
use bellows_pal::driver::Machine;

const SEED_VARIABLE: &str = "BELLOWS_HOSTILE_SEED";
const ONLY_VARIABLE: &str = "BELLOWS_HOSTILE_ONLY";
const CALL_VARIABLE: &str = "BELLOWS_HOSTILE_CALL";

/// The state of the mode.
///
/// Lock order: `starting`, `parked`, `interrupts_held`, `meddling`, `fates`, `overheard`, and the rest.
pub(super) struct Hostile {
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
    interrupts_held: Arc<RwLock<()>>,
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
    /// The payload of the last request, if that was forged.
    forged_payload: Mutex<Option<Vec<u8>>>,
    /// The launch request with false resolver files, once it has been decided whether to forge it.
    forged_launch: OnceLock<Option<Vec<u8>>>,
    roll_call: RollCall,
}

impl Hostile {
    /// The mode that the environment asks for, if any.
    pub(super) fn from_env(machine: &Machine, image_file: &Path) -> Result<Option<Self>, Error> {
        let Some(seed) = env::var_os(SEED_VARIABLE) else {
            return Ok(None);
        };
        crate::require_emulator(machine, SEED_VARIABLE)?;
        let seed: u32 = seed.to_string_lossy().parse().map_err(|_| {
            Error::Hook(format!(
                "{SEED_VARIABLE} is {seed:?}; set it to a number from 0 to {}",
                u32::MAX
            ))
        })?;
        let mut rng = Rng::with_seed(seed.into());
        let mut plan = match env::var_os(ONLY_VARIABLE) {
            Some(names) => plan::of_names(&names.to_string_lossy(), &mut rng)
                .map_err(|why| Error::Hook(format!("{ONLY_VARIABLE}: {why}")))?,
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
            forged_payload: Mutex::default(),
            forged_launch: OnceLock::new(),
            meddling: Mutex::default(),
            target,
            interrupts_held: Arc::default(),
            starting: RwLock::default(),
            fates: Mutex::default(),
            bound: Mutex::default(),
            image: Mutex::default(),
            image_file: image_file.into(),
            overheard: Mutex::default(),
            roll_call: RollCall::default(),
        }))
    }

    fn serve_calls(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
    ) -> Result<Option<Outcome>, Error> {
        let tcs = thread.tcs();
        loop {
            let block = thread.next_call_by(|thread, entry| self.enter(host, thread, entry))?;
            let call = decode(block)?;
            if call == HostCall::EndThread {
                return self.end_thread(host, thread, tcs).map(|()| None);
            }
            if let Some(end) = self.answer(host, call, block) {
                return self.end(host, thread, end).map(Some);
            }
        }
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
}

impl Hook for Hostile {
    fn load(&self, machine: Machine, signed: &SignedEnclave) -> Result<Enclave, Error> {
        self.load_altered(machine, signed)
    }

    fn serve_thread(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
    ) -> Result<Option<Outcome>, Error> {
        let end = self.serve_calls(host, thread);
        self.depart(thread.tcs(), end)
    }

    fn answer_posted(
        &self,
        host: &Arc<Host>,
        slot: usize,
        call: HostCall,
        block: &mut CallBlock,
    ) -> End {
        self.answer_on_ring(host, slot, call, block)
    }

    fn before_work(&self) {
        if let Some(mut rng) = self.chance(Misdeed::StallWorker) {
            thread::sleep(Duration::from_micros(rng.u64(100..10_000)));
        }
        if self.chance(Misdeed::KillWorker).is_some() {
            loop {
                thread::park();
            }
        }
    }

    /// This mode's exits outlast the usual time.
    fn spin(&self) -> Duration {
        Duration::from_millis(5)
    }

    fn is_awaited(&self, slot: usize) -> bool {
        self.roll_call.answer(slot)
    }
}

fn tell(verb: &str, what: impl Display) {
    // One write, so that no other thread's line lands inside it.
    _ = io::stderr().write_all(format!("hostile: {verb} {what}\n").as_bytes());
}

/// The error for a guard of the enclave that did not hold.
fn breach(what: impl Display) -> Error {
    Error::Hook(format!("the hostile host breached the enclave: {what}"))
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
