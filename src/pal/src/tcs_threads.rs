//! The host threads on the enclave's TCSs, and interrupting them.
//!
//! The vDSO resumes an enclave after any interrupt or signal without returning. To get a thread
//! out, its TCS is made inaccessible: the TLB shootdown causes an AEX, and ERESUME then faults.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bellows_abi::page::{PageRange, Perms};
use parking_lot::{Condvar, Mutex};

use crate::driver::Driver;
use crate::error::Fault;

/// The host thread that runs on one TCS.
pub struct TcsThread {
    tcs: PageRange,
    state: Mutex<State>,
    left: Condvar,
}

#[derive(Default)]
struct State {
    is_blocked: bool,
    has_left: bool,
    /// The processor-time clock of its thread, while that runs.
    clock: Option<libc::clockid_t>,
}

impl TcsThread {
    pub(crate) fn tcs(&self) -> usize {
        self.tcs.start()
    }

    /// Called by the thread before its first entry.
    pub(crate) fn arrive(&self) {
        let mut clock = 0;
        // SAFETY: the thread is the caller, and the call only writes to `clock`.
        let is_known =
            unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0;
        self.state.lock().clock = is_known.then_some(clock);
    }

    pub fn block(&self, driver: &dyn Driver) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.is_blocked && !state.has_left {
            driver.mprotect(self.tcs, Perms::empty())?;
            state.is_blocked = true;
        }
        Ok(())
    }

    /// Makes the TCS accessible again, and says whether it was blocked.
    pub fn unblock(&self, driver: &dyn Driver) -> bool {
        let mut state = self.state.lock();
        std::mem::take(&mut state.is_blocked) && driver.mprotect(self.tcs, Perms::RW).is_ok()
    }

    /// Whether `fault` came of the TCS's being blocked, in which case it is unblocked.
    pub(crate) fn explains(&self, fault: Fault, driver: &dyn Driver) -> bool {
        fault.address == self.tcs() as u64 && self.unblock(driver)
    }

    /// The nanoseconds of processor time that its thread has used.
    pub(crate) fn cpu_time(&self) -> io::Result<u64> {
        let state = self.state.lock();
        let clock = state.clock.ok_or_else(no_thread)?;
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the call only writes to `time`.
        if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((time.tv_sec * 1_000_000_000 + time.tv_nsec).unsigned_abs())
    }
}

fn no_thread() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

/// The running threads, by TCS.
#[derive(Default)]
pub struct TcsThreads(Mutex<HashMap<usize, Arc<TcsThread>>>);

impl TcsThreads {
    pub(crate) fn add(&self, tcs: PageRange) -> Arc<TcsThread> {
        let tcs_thread = Arc::new(TcsThread {
            tcs,
            state: Mutex::default(),
            left: Condvar::new(),
        });
        self.0.lock().insert(tcs.start(), tcs_thread.clone());
        tcs_thread
    }

    pub fn get(&self, tcs: usize) -> io::Result<Arc<TcsThread>> {
        self.0.lock().get(&tcs).cloned().ok_or_else(no_thread)
    }

    /// Called when a thread has left its TCS for good, or could not be started.
    pub(crate) fn remove(&self, tcs_thread: &TcsThread, driver: &dyn Driver) {
        {
            let mut state = tcs_thread.state.lock();
            (state.has_left, state.clock) = (true, None);
        }
        tcs_thread.unblock(driver);
        self.0.lock().remove(&tcs_thread.tcs());
        let _state = tcs_thread.state.lock();
        tcs_thread.left.notify_all();
    }

    /// Waits until the thread on `tcs`, if any, has left.
    pub fn join(&self, tcs: usize) {
        if let Ok(tcs_thread) = self.get(tcs) {
            tcs_thread
                .left
                .wait_while(&mut tcs_thread.state.lock(), |_| {
                    self.0.lock().contains_key(&tcs)
                });
        }
    }
}
