//! A seeded test mode, in which the power fails during a store's writes. `docs/security.md` says
//! how to use it.
//!
//! Each creation, write and sync is a *step*. The mode remembers the writes since each file's last
//! sync. At the chosen step it takes them all back, lets some of each reach the disk again, and
//! kills the process. So it needs no real sync.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{env, fmt, process};

use bellows_abi::store_call::BLOCK_LEN;
use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};

use bellows_pal::Error;
use bellows_pal::driver::Machine;
use bellows_pal::hook::{Honest, Hook};
use bellows_pal::stores::StoreFile;

const SEED_VARIABLE: &str = "BELLOWS_CRASH_SEED";
const STEPS_VARIABLE: &str = "BELLOWS_CRASH_STEPS";
const DEFAULT_STEPS: u32 = 100;
const SECTOR_LEN: usize = 512;

/// The state of the mode.
pub(crate) struct PowerFailure(Mutex<State>);

struct State {
    rng: Rng,
    steps: u32,
    last_step: u32,
    unsynced: Vec<Unsynced>,
}

/// A write that a power failure may undo.
struct Unsynced {
    file: Arc<File>,
    offset: u64,
    /// As long as `new`, with zeros for what lay past the end.
    old: Vec<u8>,
    new: Vec<u8>,
}

impl PowerFailure {
    /// The mode that the environment asks for, if any.
    pub(crate) fn from_env(machine: &Machine) -> Result<Option<Self>, Error> {
        let Some(seed) = number(SEED_VARIABLE, 0)? else {
            return Ok(None);
        };
        crate::require_emulator(machine, SEED_VARIABLE)?;
        let steps = number(STEPS_VARIABLE, 1)?.unwrap_or(DEFAULT_STEPS);
        Ok(Some(Self(Mutex::new(State {
            rng: Rng::with_seed(seed.into()),
            steps: 0,
            last_step: seed % steps + 1,
            unsynced: Vec::new(),
        }))))
    }
}

/// Temporary stores do not outlast the run, and are left alone.
impl Hook for PowerFailure {
    fn create_store(&self, store: &StoreFile, content: &[u8]) -> io::Result<()> {
        if store.is_kept() {
            self.0.lock().step();
        }
        store.create(content)
    }

    fn write_store(&self, store: &StoreFile, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if !store.is_kept() {
            return store.write(offset, bytes);
        }
        let mut state = self.0.lock();
        let mut old = vec![0; bytes.len()];
        _ = store.get()?.read_at(&mut old, offset)?;
        store.write(offset, bytes)?;
        state.unsynced.push(Unsynced {
            file: store.get()?,
            offset,
            old,
            new: bytes.into(),
        });
        state.step();
        Ok(())
    }

    fn sync_store(&self, store: &StoreFile) -> io::Result<()> {
        if !store.is_kept() {
            return Honest.sync_store(store);
        }
        let (mut state, file) = (self.0.lock(), store.get()?);
        state.step();
        state
            .unsynced
            .retain(|write| !Arc::ptr_eq(&write.file, &file));
        Ok(())
    }

    /// Tells how many steps a run that was not cut short has taken.
    fn finish(&self) {
        tell(format_args!("none in {} steps", self.0.lock().steps));
    }
}

impl State {
    fn step(&mut self) {
        self.steps = self.steps.saturating_add(1);
        if self.steps != self.last_step {
            return;
        }
        let (step, writes) = (self.steps, self.unsynced.len());
        match lose_power(&self.unsynced, &mut self.rng) {
            Ok(()) => tell(format_args!(
                "at step {step}, with {writes} writes unsynced"
            )),
            Err(error) => tell(format_args!("cannot undo the writes: {error}")),
        }
        _ = kill_process(getpid(), Signal::KILL);
        process::abort();
    }
}

/// Leaves the files as they may be after a power failure: each write whole, lost or torn.
fn lose_power(unsynced: &[Unsynced], rng: &mut Rng) -> io::Result<()> {
    for write in unsynced.iter().rev() {
        write.file.write_all_at(&write.old, write.offset)?;
    }
    for Unsynced {
        file, offset, new, ..
    } in unsynced
    {
        let (piece_len, kept_percent, end) = match rng.u8(..5) {
            0 => continue,
            1 => (BLOCK_LEN, 100, new.len()),
            2 => (BLOCK_LEN, 100, rng.usize(..=new.len())),
            3 => (BLOCK_LEN, 50, new.len()),
            _ => (SECTOR_LEN, 50, new.len()),
        };
        for (piece, at) in new[..end]
            .chunks(piece_len)
            .zip((*offset..).step_by(piece_len))
        {
            if rng.u8(..100) < kept_percent {
                file.write_all_at(piece, at)?;
            }
        }
    }
    Ok(())
}

fn number(variable: &str, least: u32) -> Result<Option<u32>, Error> {
    let Some(text) = env::var_os(variable) else {
        return Ok(None);
    };
    match text.to_string_lossy().parse() {
        Ok(number) if number >= least => Ok(Some(number)),
        _ => Err(Error::Hook(format!(
            "{variable} is {text:?}; set it to a number from {least} to {}",
            u32::MAX
        ))),
    }
}

fn tell(what: fmt::Arguments) {
    // One write, so that no other thread's line lands inside it.
    _ = io::stderr().write_all(format!("crash: {what}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs;

    use tempfile::tempdir;

    use super::*;

    #[test]
    fn a_power_failure_keeps_loses_and_tears_writes() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("file");
        let mut outcomes = HashSet::new();
        for seed in 0..40 {
            fs::write(&path, [2; 8192]).unwrap();
            let write = Unsynced {
                file: Arc::new(File::options().write(true).open(&path).unwrap()),
                offset: 0,
                old: vec![1; 8192],
                new: vec![2; 8192],
            };
            lose_power(&[write], &mut Rng::with_seed(seed)).unwrap();
            let left = fs::read(&path).unwrap();
            outcomes.insert([1, 2].map(|byte| left.contains(&byte)));
        }
        assert_eq!(
            outcomes,
            [[true, false], [false, true], [true, true]].into()
        );
    }
}
