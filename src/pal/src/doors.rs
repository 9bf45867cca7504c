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

/// The way into one TCS.
pub(crate) struct Door {
    tcs: PageRange,
    state: Mutex<State>,
    left: Condvar,
}

#[derive(Default)]
struct State {
    is_shut: bool,
    has_left: bool,
    /// The processor-time clock of its thread, while that runs.
    clock: Option<libc::clockid_t>,
}

impl Door {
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

    pub(crate) fn shut(&self, driver: &dyn Driver) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.is_shut && !state.has_left {
            driver.mprotect(self.tcs, Perms::empty())?;
            state.is_shut = true;
        }
        Ok(())
    }

    /// Opens the door if it is shut, and says whether it was.
    pub(crate) fn open(&self, driver: &dyn Driver) -> bool {
        let mut state = self.state.lock();
        std::mem::take(&mut state.is_shut) && driver.mprotect(self.tcs, Perms::RW).is_ok()
    }

    /// Whether `fault` came of the door's being shut, in which case it is open again.
    pub(crate) fn explains(&self, fault: Fault, driver: &dyn Driver) -> bool {
        fault.address == self.tcs() as u64 && self.open(driver)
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

/// The doors that have a thread, by TCS.
#[derive(Default)]
pub(crate) struct Doors(Mutex<HashMap<usize, Arc<Door>>>);

impl Doors {
    pub(crate) fn add(&self, tcs: PageRange) -> Arc<Door> {
        let door = Arc::new(Door {
            tcs,
            state: Mutex::default(),
            left: Condvar::new(),
        });
        self.0.lock().insert(tcs.start(), door.clone());
        door
    }

    pub(crate) fn get(&self, tcs: usize) -> io::Result<Arc<Door>> {
        self.0.lock().get(&tcs).cloned().ok_or_else(no_thread)
    }

    /// Called when a thread has left its TCS for good, or could not be started.
    pub(crate) fn remove(&self, door: &Door, driver: &dyn Driver) {
        {
            let mut state = door.state.lock();
            (state.has_left, state.clock) = (true, None);
        }
        door.open(driver);
        self.0.lock().remove(&door.tcs());
        let _state = door.state.lock();
        door.left.notify_all();
    }

    /// Waits until the thread on `tcs`, if any, has left.
    pub(crate) fn join(&self, tcs: usize) {
        if let Ok(door) = self.get(tcs) {
            door.left
                .wait_while(&mut door.state.lock(), |_| self.0.lock().contains_key(&tcs));
        }
    }
}
