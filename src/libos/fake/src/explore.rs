//! Running a scenario under many seeded schedules.

use std::collections::HashMap;

use bellows_vm::sync::{self, Parker};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::{AtomicU32, Ordering};
use shuttle::sync::{Condvar, Mutex};
use shuttle::{Config, FailurePersistence, Runner};

const SCHEDULES: usize = 400;

shuttle::lazy_static! {
    /// The wake-ups of each word, so that one meant for another lock cannot hide a lost one.
    static ref WAKES: (Mutex<HashMap<usize, u32>>, Condvar) = Default::default();
}

fn wait(word: &AtomicU32, value: u32) {
    let key = std::ptr::from_ref(word).addr();
    let mut wakes = WAKES.0.lock().unwrap();
    let seen = wakes.get(&key).copied();
    if word.load(Ordering::SeqCst) == value {
        while wakes.get(&key).copied() == seen {
            wakes = WAKES.1.wait(wakes).unwrap();
        }
    }
}

fn wake(word: &AtomicU32) {
    let key = std::ptr::from_ref(word).addr();
    *WAKES.0.lock().unwrap().entry(key).or_default() += 1;
    WAKES.1.notify_all();
}

/// Runs `scenario` under random schedules, and under those with a few chosen preemptions.
pub fn explore(scenario: fn()) {
    sync::set_parker(&Parker {
        spinning_helps: || false,
        wait,
        wake,
    });
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = FailurePersistence::None;
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(2, 3, SCHEDULES), config).run(scenario);
}
