//! Charges events to the calling thread: counts, stall, padding and overhead.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::costs::{CostsError, EVENTS, Event};
use crate::stats::{Cause, Counters};
use crate::{Options, Role};

/// How far a thread may fall behind the model and still catch up by padding less. Batched work,
/// such as one mprotect for 16 accepts, is thereby spread over the events that it serves.
const MAX_LAG: Duration = Duration::from_micros(50);

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::App) };
    static LAG: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static EXCURSION: Cell<Option<Excursion>> = const { Cell::new(None) };
}

pub fn set_role(role: Role) {
    ROLE.set(role);
}

pub fn role() -> Role {
    ROLE.get()
}

/// Only events that serve memory management count as stall.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Memory,
    Other,
}

/// A thread's time outside the enclave, between an exit and the next entry.
#[derive(Clone, Copy)]
struct Excursion {
    /// The id of the machine, which tells one enclave's excursion from another's.
    machine: usize,
    /// The cost of the exit, if it is not in the stall yet.
    uncharged_exit: Duration,
    purpose: Purpose,
}

/// One open device's settings and counters.
pub struct Machine {
    id: usize,
    pub options: Options,
    costs: [Duration; EVENTS.len()],
    pub counters: Counters,
}

impl Machine {
    pub fn new(options: Options) -> Result<Self, CostsError> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            costs: options.costs.durations()?,
            options,
            counters: Counters::default(),
        })
    }

    fn excursion(&self) -> Option<Excursion> {
        EXCURSION
            .get()
            .filter(|excursion| excursion.machine == self.id)
    }
}

/// Accounts for one stay in the emulator, from its creation to its drop.
pub struct Meter<'a> {
    machine: &'a Machine,
    /// The time that the events so far would have ended at on hardware.
    due: Instant,
    /// Whether the program waits for this stay.
    holds_up_app: bool,
    /// Whether it builds the enclave, which is no stall but has overhead all the same.
    pub is_loading: bool,
    /// What the coming events are for.
    pub purpose: Purpose,
}

impl<'a> Meter<'a> {
    /// For the processor's work on an enclave thread, of which `unseen` has passed already.
    pub fn for_processor(machine: &'a Machine, unseen: Duration) -> Self {
        Self {
            machine,
            due: Instant::now() - (LAG.get() + unseen),
            holds_up_app: role() == Role::App,
            is_loading: false,
            purpose: Purpose::Other,
        }
    }

    /// For a call into the driver, which makes the thread's excursion, if any, a memory event.
    pub fn for_driver(machine: &'a Machine) -> Self {
        let mut meter = Self::for_processor(machine, Duration::ZERO);
        meter.purpose = Purpose::Memory;
        match machine.excursion() {
            Some(excursion) => {
                EXCURSION.set(Some(Excursion {
                    purpose: Purpose::Memory,
                    ..excursion
                }));
            }
            None => meter.holds_up_app = false,
        }
        meter
    }

    pub fn spend(&mut self, event: Event) {
        self.spend_many(event, 1);
    }

    pub fn spend_many(&mut self, event: Event, times: u32) {
        let cost = self.machine.costs[event as usize] * times;
        self.machine.counters.event(event, times);
        self.due += cost;
        self.stall(cost);
    }

    /// Charges for an event without counting it, since it did not run.
    pub fn charge(&mut self, event: Event) {
        let cost = self.machine.costs[event as usize];
        self.due += cost;
        self.stall(cost);
    }

    fn stall(&self, cost: Duration) {
        if self.is_loading {
            self.machine.counters.load.add(cost);
        }
        if self.holds_up_app && self.purpose == Purpose::Memory {
            self.machine.counters.stall.add(cost);
        }
    }

    pub fn count_exit(&self, cause: Cause) {
        self.machine.counters.exit(role(), cause);
    }

    /// Charges an EEXIT or an AEX, and starts an excursion.
    pub fn leave(&mut self, exit: Event) {
        self.spend(exit);
        let uncharged_exit = match self.purpose {
            Purpose::Memory => Duration::ZERO,
            Purpose::Other => self.machine.costs[exit as usize],
        };
        let machine = self.machine.id;
        EXCURSION.set(Some(Excursion {
            machine,
            uncharged_exit,
            purpose: Purpose::Other,
        }));
    }

    /// Charges an EENTER or an ERESUME, and ends the excursion.
    pub fn enter(&mut self, entry: Event) {
        if let Some(excursion) = self.machine.excursion()
            && excursion.purpose == Purpose::Memory
        {
            self.purpose = Purpose::Memory;
            self.stall(excursion.uncharged_exit);
        }
        EXCURSION.set(None);
        self.spend(entry);
    }

    /// Runs a wait for the driver's mutex, which hardware has too and so is not overhead.
    pub fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = wait();
        let waited = start.elapsed();
        self.due += waited;
        if self.holds_up_app {
            self.machine.counters.driver_wait.add(waited);
        }
        result
    }

    /// In timed mode, spins until the events so far have taken their cost.
    pub fn pad(&self) {
        while self.machine.options.timed && Instant::now() < self.due {
            std::hint::spin_loop();
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.pad();
        let lag = self.due.elapsed();
        LAG.set(lag.min(MAX_LAG));
        if (self.holds_up_app || self.is_loading) && lag > MAX_LAG {
            self.machine.counters.overhead.add(lag - MAX_LAG);
        }
    }
}
