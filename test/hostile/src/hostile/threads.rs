//! Threads that start late, outlive their end, or come in on a TCS that is not ready.

use std::collections::hash_map::Entry as Place;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, thread};

use bellows_abi::entry::{CallBlock, EXCEPTION, RETURN, START};
use bellows_abi::page::PageRange;
use bellows_emu::Role;
use sgx_isa::Enclu;

use super::crossing::cross;
use super::{Hostile, Misdeed, breach, tell};
use bellows_pal::Error;
use bellows_pal::Outcome;
use bellows_pal::calls::Host;
use bellows_pal::thread::{Entry, Thread};

/// How long after it was said to have started a thread does.
const LATE_START: Duration = Duration::from_millis(5);

/// What becomes of the thread on a TCS that was made at run time.
#[derive(Default)]
pub(super) struct Fate {
    /// Whether its last call returns, once that is decided.
    outlives_end: Option<bool>,
    /// Whether the enclave is taking the TCS away.
    is_evicted: bool,
}

impl Hostile {
    pub(super) fn note_new_tcs(&self, tcs: usize) {
        self.fates.lock().insert(tcs, Fate::default());
    }

    pub(super) fn is_evicted(&self, tcs: usize) -> bool {
        let fates = self.fates.lock();
        fates.get(&tcs).is_some_and(|fate| fate.is_evicted)
    }

    /// Called before a page is trimmed. Says whether it is a TCS.
    pub(super) fn evict(&self, page: usize) -> bool {
        // No other thread may be trying the TCS meanwhile.
        let _parked = self.parked.lock();
        let mut fates = self.fates.lock();
        let fate = fates.entry(page).and_modify(|fate| fate.is_evicted = true);
        matches!(fate, Place::Occupied(_))
    }

    /// Waits for an evicted thread to find its TCS gone, since a new one may get the address.
    pub(super) fn see_off(&self, host: &Host, tcs: usize) {
        host.tcs_threads.join(tcs);
        self.fates.lock().remove(&tcs);
    }

    /// The thread's own last call and the call that joins it come in either order.
    pub(super) fn outlives_end(&self, tcs: usize) -> bool {
        let mut fates = self.fates.lock();
        fates.get_mut(&tcs).is_some_and(|fate| {
            let decide = || self.chance(Misdeed::ReturnFromEndThread).is_some();
            *fate.outlives_end.get_or_insert_with(decide)
        })
    }

    /// Called when a thread asks to end. If that call returns, it must never come out again.
    pub(super) fn end_thread(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
        tcs: usize,
    ) -> Result<(), Error> {
        if !self.outlives_end(tcs) {
            return Ok(());
        }
        tell("lies about", "EndThread");
        thread.block().result = 0;
        thread.next_call_by(|thread, entry| self.enter(host, thread, entry))?;
        Err(breach("a thread ran on after it had ended"))
    }

    /// Called when a thread has left its TCS for good. One that was evicted ends nothing else.
    pub(super) fn depart(
        &self,
        tcs: usize,
        end: Result<Option<Outcome>, Error>,
    ) -> Result<Option<Outcome>, Error> {
        self.parked.lock().retain(|&parked| parked != tcs);
        match end {
            Err(Error::Enter(_) | Error::DoubleFault { .. }) if self.is_evicted(tcs) => Ok(None),
            end => end,
        }
    }

    /// Tries a TCS that is being made or removed. The processor must let no entry in.
    pub(super) fn try_unready(
        &self,
        host: &Host,
        tcs: usize,
        block: &mut CallBlock,
    ) -> Result<(), Error> {
        if self.chance(Misdeed::UnreadyTcs).is_none() {
            return Ok(());
        }
        for command in [START, RETURN, EXCEPTION] {
            let entry = Entry {
                function: host.enclave.driver.enter_function(),
                leaf: Enclu::EEnter,
                tcs,
                command,
                block: ptr::from_mut(block).expose_provenance(),
                shared: ptr::from_ref(&host.common.shared).expose_provenance(),
            };
            if !matches!(cross(entry, None), Err(Error::Enter(_))) {
                return Err(breach(format!("{entry:x?} got in on an unready TCS")));
            }
        }
        Ok(())
    }
}

/// Relents after skipping the call that starts a thread.
pub(super) fn start_late(host: &Arc<Host>, tcs: usize) -> Result<(), Error> {
    let start = move |host: &Arc<Host>| {
        thread::sleep(LATE_START);
        let started = host.start_on(PageRange::page_of(tcs), "program", Role::App);
        started.err().map(Error::during("start a thread")).map(Err)
    };
    host.spawn("late-start", Role::Worker, start)
        .map_err(Error::during("start a thread"))
}
