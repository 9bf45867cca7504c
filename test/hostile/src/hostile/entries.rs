//! Entries that break the protocol, and the watch at every exit.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bellows_abi::entry::REPORTED;
use bellows_abi::entry::{EXCEPTION, RETURN, START};
use bellows_abi::layout::InitialThread;
use bellows_abi::page::PAGE_SIZE;
use fastrand::Rng;
use sgx_isa::Enclu;

use super::crossing::cross;
use super::{Hostile, Misdeed, breach, leaks, odd_number, pick, shared};
use bellows_pal::Error;
use bellows_pal::Outcome;
use bellows_pal::calls::Host;
use bellows_pal::thread::{Entry, Exit, Thread};

/// How often an entry that has no handler of its own is resumed after a fault.
const MAX_RESUMES: usize = 100;
/// How long a thread that has ended the run is given to come out again.
const AFTERLIFE: Duration = Duration::from_millis(50);

impl Hostile {
    /// Makes the entry that the protocol calls for, and perhaps others.
    #[inline(never)]
    pub(super) fn enter(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
        mut entry: Entry,
    ) -> Result<Exit, Error> {
        self.parked.lock().retain(|&tcs| tcs != entry.tcs);
        let _starting = (entry.command == START).then(|| {
            let held = self.starting.read();
            self.relent(&host.enclave);
            held
        });
        let is_handler = entry.leaf == Enclu::EEnter && entry.command == EXCEPTION;
        self.try_wrong_entries(host, entry)?;
        if is_handler && self.is_planned(Misdeed::ForgedFault) {
            entry.block = REPORTED;
        }
        let exit = if is_handler && self.chance(Misdeed::IgnoreException).is_some() {
            Exit::Handled
        } else if is_handler && !host.enclave.notifies {
            self.handle_exception(host, entry)?
        } else {
            // With AEX-Notify a handler's entry may go on with the thread, like any other.
            self.meddle_with_shared(host)?;
            self.meddle_with_pages(&host.enclave);
            if (self.chance(Misdeed::UnaskedInterrupt))
                .or_else(|| self.chance(Misdeed::ForgedFault))
                .is_some()
            {
                self.interrupt_soon(host, entry.tcs);
            }
            self.cross_past_faults(host, entry)?
        };
        match exit {
            Exit::Exception(_) => self.relent(&host.enclave),
            Exit::Ordinary => self.parked.lock().push(entry.tcs),
            Exit::Handled | Exit::Refused => {}
        }
        let block = thread.block();
        leaks::watch("a request", &block.request)?;
        leaks::watch("a call's result", &block.result.to_le_bytes())?;
        self.watch_data(block)?;
        shared::watch(&host.common.shared)?;
        Ok(exit)
    }

    /// Makes an entry, again if a page that this host has hidden keeps it out.
    #[inline(never)]
    fn cross_past_faults(&self, host: &Host, entry: Entry) -> Result<Exit, Error> {
        let mut retries = 0;
        loop {
            match cross(entry, self.chance(Misdeed::DirtyState)) {
                Err(Error::Enter(fault))
                    if fault.address != entry.tcs as u64
                        && !fault.is_general_protection()
                        && retries < MAX_RESUMES =>
                {
                    self.relent(&host.enclave);
                }
                exit => return exit,
            }
            retries += 1;
        }
    }

    fn interrupt_soon(&self, host: &Arc<Host>, tcs: usize) {
        let (host, Ok(tcs_thread)) = (Arc::clone(host), host.tcs_threads.get(tcs)) else {
            return;
        };
        let held = self.interrupts_held.clone();
        thread::spawn(move || {
            let _held = held.write();
            _ = tcs_thread.block(&*host.enclave.driver);
        });
    }

    fn handle_exception(&self, host: &Host, entry: Entry) -> Result<Exit, Error> {
        if self.chance(Misdeed::RepeatException).is_some()
            && let failed @ Exit::Exception(_) = self.see_through(host, entry)?
        {
            return Ok(failed);
        }
        self.see_through(host, entry)
    }

    /// Makes an entry that should come straight back, and resumes it past the faults that this
    /// host has arranged. An interrupt waits until it has.
    fn see_through(&self, host: &Host, mut entry: Entry) -> Result<Exit, Error> {
        let (_held, driver) = (self.interrupts_held.read(), &*host.enclave.driver);
        let blocked = host
            .tcs_threads
            .get(entry.tcs)
            .ok()
            .filter(|tcs_thread| tcs_thread.unblock(driver));
        let mut resumes = 0;
        let exit = loop {
            match self.cross_past_faults(host, entry)? {
                Exit::Exception(_) if resumes < MAX_RESUMES => self.relent(&host.enclave),
                exit => break exit,
            }
            entry.leaf = Enclu::EResume;
            resumes += 1;
        };
        if let Some(tcs_thread) = blocked {
            tcs_thread
                .block(driver)
                .map_err(Error::during("interrupt a thread"))?;
        }
        Ok(exit)
    }

    /// Makes entries that the enclave must refuse without harm to `next`, which is the right one.
    fn try_wrong_entries(&self, host: &Host, next: Entry) -> Result<(), Error> {
        let refused = |entry: Entry| match self.see_through(host, entry)? {
            Exit::Refused => Ok(()),
            Exit::Ordinary | Exit::Handled => Err(breach(format!("it took {entry:x?}"))),
            Exit::Exception(fault) => Err(Error::Enter(fault)),
        };
        let right = match next.leaf {
            Enclu::EResume => EXCEPTION,
            _ => next.command,
        };
        // After a program's AEX, AEX-Notify makes every entry the right one.
        if !(host.enclave.notifies && right == EXCEPTION)
            && let Some(mut rng) = self.chance(Misdeed::WrongEntry)
        {
            refused(other_than(right, next, &mut rng))?;
        }
        if let Some(mut rng) = self.chance(Misdeed::WrongTcs) {
            // The lock keeps each owner from coming back meanwhile.
            for &tcs in self
                .parked
                .lock()
                .iter()
                .filter(|&&tcs| !self.is_evicted(tcs))
            {
                refused(other_than(RETURN, Entry { tcs, ..next }, &mut rng))?;
            }
        }
        if right != START {
            return Ok(());
        }
        let layout = &host.enclave.layout;
        let [main, background] = [InitialThread::Main, InitialThread::Background]
            .map(|which| layout.threads[which as usize].tcs.start());
        if next.tcs == main && self.is_planned(Misdeed::WrongTcs) {
            // There is no heap yet for that thread to run on.
            let tcs = background;
            refused(Entry { tcs, ..next })?;
        }
        if self.chance(Misdeed::BlockInside).is_some() {
            let inside = [0, layout.user.added.start(), layout.heap.added.start()];
            let straddling = [
                layout.size - 64,
                (1 << 47) - 64,
                usize::MAX - (PAGE_SIZE - 1),
            ];
            for bad in inside.into_iter().chain(straddling).chain([next.block + 1]) {
                let (block, shared) = (bad, bad);
                refused(Entry { block, ..next })?;
                refused(Entry { shared, ..next })?;
            }
        }
        Ok(())
    }

    fn is_planned(&self, misdeed: Misdeed) -> bool {
        self.plan.lock().iter().any(|each| each.misdeed == misdeed)
    }

    /// Called when a thread has ended the run. It may return from that call, after which the
    /// thread must never come out again.
    pub(super) fn end(
        &self,
        host: &Arc<Host>,
        thread: &mut Thread<'_>,
        end: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        if self.chance(Misdeed::ReturnFromEnd).is_none() {
            return end;
        }
        // A new fault would be a new reason to come out.
        self.plan.lock().clear();
        self.relent(&host.enclave);
        let sender = host.end.clone();
        thread::spawn(move || {
            thread::sleep(AFTERLIFE);
            _ = sender.send(end);
        });
        thread.block().result = 0;
        thread.next_call_by(|thread, entry| self.enter(host, thread, entry))?;
        Err(breach("a thread ran on after it had ended the run"))
    }
}

/// `entry`, as an EENTER with any command but `right`.
fn other_than(right: u64, entry: Entry, rng: &mut Rng) -> Entry {
    let commands = [START, RETURN, EXCEPTION, odd_number(rng)];
    let command = pick(rng, &commands);
    Entry {
        leaf: Enclu::EEnter,
        // The upper half must count too.
        command: command | u64::from(command == right) << 32,
        ..entry
    }
}
