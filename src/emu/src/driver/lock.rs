//! The driver's one mutex per enclave.

use std::time::{Duration, Instant};

use parking_lot::{FairMutex, FairMutexGuard};
use rangemap::RangeMap;

use crate::meter::Meter;

/// Like a kernel mutex, this one spins for about as long as it is usually held, and is handed to a
/// waiter that has gone to sleep.
const SPIN: Duration = Duration::from_micros(10);

/// The protection of each range that the device is mapped at.
pub type Mappings = RangeMap<usize, u16>;

#[derive(Default)]
pub struct DriverLock(FairMutex<Mappings>);

impl DriverLock {
    /// Takes the mutex once the events charged so far, which do not need it, have had their time.
    pub fn lock(&self, meter: &mut Meter) -> FairMutexGuard<'_, Mappings> {
        meter.pad();
        self.0
            .try_lock()
            .unwrap_or_else(|| meter.wait(|| self.contend()))
    }

    fn contend(&self) -> FairMutexGuard<'_, Mappings> {
        let start = Instant::now();
        while start.elapsed() < SPIN {
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
            std::hint::spin_loop();
        }
        self.0.lock()
    }
}
