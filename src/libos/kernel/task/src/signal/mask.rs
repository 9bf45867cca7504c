//! A thread's own view of its signals.

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use linux_raw_sys::errno::EINTR;

use super::number::SignalSet;
use super::queue::Event;
use super::state::with_state;
use crate::Task;

pub fn check_set_size(size: usize) -> Result<()> {
    ensure!(
        size == size_of::<SignalSet>(),
        EINVAL,
        "wrong size of signal set"
    );
    Ok(())
}

impl Task {
    /// Runs `wait` under another mask, unless that is null. If a signal ends the wait, the mask
    /// stays until its handler is entered.
    pub fn with_signal_mask<T>(
        &self,
        mask: UserAddr,
        size: usize,
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if mask.is_null() {
            return wait();
        }
        check_set_size(size)?;
        let mask = self.memory().read_value(mask)?;
        with_state(self, |state| {
            state.own.suspended_mask = Some(state.blocked());
            state.set_blocked(mask);
        });
        let result = wait();
        if !matches!(&result, Err(error) if error.errno == EINTR) {
            with_state(self, |state| state.restore_mask());
        }
        result
    }

    /// Takes one of the signals in `mask`, as a `signalfd_siginfo`.
    pub fn take_signal_info(&self, mask: u64) -> Option<[u8; 128]> {
        let wanted = SignalSet(mask) & !SignalSet::FIXED;
        with_state(self, |state| state.take(wanted)).map(Event::for_descriptor)
    }

    pub fn has_pending(&self, mask: u64) -> bool {
        with_state(self, |state| state.pending() & !SignalSet::FIXED).0 & mask != 0
    }
}
