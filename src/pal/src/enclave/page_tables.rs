//! What the host's mapping of programs' memory allows, range by range.
//!
//! A *closed* range is one that the enclave has cached and no program has mapped. Where the host
//! has protection keys it gets a key that only the enclave's background thread and the worker hold,
//! so that they can go on adding and zeroing its pages. Elsewhere nobody can reach it.

use std::ops::Range;
use std::{fs, io};

use bellows_abi::page::{PageRange, Perms};
use parking_lot::Mutex;
use rangemap::{RangeMap, RangeSet};

use crate::driver::{Driver, ProtectionKey};

/// The most closed runs. Each takes two of the process's mappings, and they may have a quarter.
const MAX_CLOSED_RUNS: usize = 8191;
const MAPPINGS_PER_RUN: usize = 8;

pub(crate) struct PageTables {
    pub(crate) key: Option<ProtectionKey>,
    max_closed_runs: usize,
    state: Mutex<State>,
}

/// Where these overlap, the later field wins.
#[derive(Default)]
struct State {
    /// Pages that were added before start, and have not been asked to run code.
    no_exec: RangeSet<usize>,
    closed: RangeSet<usize>,
    /// Pages that the enclave must reach in order to trim them. The EPCM keeps programs out.
    trimming: RangeSet<usize>,
    removing: RangeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mapping {
    Open(Perms),
    Closed,
}

fn addresses(range: PageRange) -> Range<usize> {
    range.start()..range.end()
}

fn parts(set: &RangeSet<usize>, range: PageRange) -> impl Iterator<Item = PageRange> {
    let overlapping = set.overlapping(addresses(range));
    overlapping.map(move |run| PageRange::new(run.start, run.end).intersect(range))
}

impl PageTables {
    /// `added` is mapped RW, and the rest of programs' memory RWX.
    pub(crate) fn new(added: PageRange, key: Option<ProtectionKey>) -> Self {
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
        let limit = limit.and_then(|text| text.trim().parse::<usize>().ok());
        let no_exec = Some(added).filter(|added| !added.is_empty());
        Self {
            key,
            max_closed_runs: MAX_CLOSED_RUNS.min(limit.unwrap_or(usize::MAX) / MAPPINGS_PER_RUN),
            state: Mutex::new(State {
                no_exec: no_exec.into_iter().map(addresses).collect(),
                ..State::default()
            }),
        }
    }

    /// Fails with ENOMEM, and changes nothing, if that would take too many mappings.
    pub(crate) fn close(&self, driver: &dyn Driver, range: PageRange) -> io::Result<()> {
        let mut state = self.state.lock();
        let around = range.start() - 1..range.end() + 1;
        self.afford(&state, !state.closed.overlaps(&around))?;
        let gaps: Vec<_> = state.closed.gaps(&addresses(range)).collect();
        state.closed.insert(addresses(range));
        let Some((first, last)) = gaps.first().zip(gaps.last()) else {
            return Ok(());
        };
        let changed = PageRange::new(first.start, last.end);
        self.apply(&state, driver, changed, Perms::all())
            .inspect_err(|_| {
                gaps.iter().for_each(|gap| state.closed.remove(gap.clone()));
                _ = self.apply(&state, driver, changed, Perms::all());
            })
    }

    /// Fails likewise, but only if closed addresses would be left on both sides.
    pub(crate) fn open(&self, driver: &dyn Driver, range: PageRange) -> io::Result<()> {
        let mut state = self.state.lock();
        let run = state.closed.get(&(range.start() - 1));
        self.afford(&state, run.is_some_and(|run| run.end > range.end()))?;
        state.closed.remove(addresses(range));
        self.apply(&state, driver, range, Perms::all())
    }

    fn afford(&self, state: &State, adds_run: bool) -> io::Result<()> {
        if adds_run && state.closed.len() >= self.max_closed_runs {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        Ok(())
    }

    pub(crate) fn allow_exec(&self, driver: &dyn Driver, range: PageRange) -> io::Result<()> {
        let mut state = self.state.lock();
        state.no_exec.remove(addresses(range));
        self.apply(&state, driver, range, Perms::all())
    }

    /// Keeps `range` open until it has been removed.
    pub(crate) fn open_for_trim(&self, driver: &dyn Driver, range: PageRange) -> io::Result<()> {
        let mut state = self.state.lock();
        state.trimming.insert(addresses(range));
        parts(&state.closed, range).try_for_each(|it| self.apply(&state, driver, it, Perms::all()))
    }

    /// Runs `remove` with `range` inaccessible. `mapped` is what its area's mapping allows.
    pub(crate) fn during_removal(
        &self,
        driver: &dyn Driver,
        (range, mapped): (PageRange, Perms),
        remove: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        state.removing.insert(addresses(range));
        let hidden = self.apply(&state, driver, range, mapped);
        drop(state);
        let removed = hidden.and_then(|()| remove());
        let state = &mut *self.state.lock();
        for set in [&mut state.no_exec, &mut state.trimming, &mut state.removing] {
            set.remove(addresses(range));
        }
        removed.and(self.apply(state, driver, range, mapped))
    }

    fn apply(
        &self,
        state: &State,
        driver: &dyn Driver,
        range: PageRange,
        mapped: Perms,
    ) -> io::Result<()> {
        let mut wanted = RangeMap::new();
        wanted.insert(addresses(range), Mapping::Open(mapped));
        for (set, mapping) in [
            (&state.no_exec, Mapping::Open(Perms::RW)),
            (&state.closed, Mapping::Closed),
            (&state.trimming, Mapping::Open(Perms::RW)),
            (&state.removing, Mapping::Open(Perms::empty())),
        ] {
            parts(set, range).for_each(|part| wanted.insert(addresses(part), mapping));
        }
        wanted.into_iter().try_for_each(|(run, mapping)| {
            let run = PageRange::new(run.start, run.end);
            match (mapping, self.key) {
                // A key does not stop instruction fetches.
                (Mapping::Closed, Some(key)) => driver.pkey_mprotect(run, Perms::RW, key),
                (Mapping::Closed, None) => driver.mprotect(run, Perms::empty()),
                (Mapping::Open(perms), Some(_)) => {
                    driver.pkey_mprotect(run, perms, ProtectionKey::DEFAULT)
                }
                (Mapping::Open(perms), None) => driver.mprotect(run, perms),
            }
        })
    }
}
