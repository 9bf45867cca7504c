//! Open files on their way through a socket.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use bellows_rt::Mutex;

use crate::errno::{Result, ensure};
use crate::fs::OpenFile;

/// The most files in all sockets. Sockets that hold only each other are never closed, and count
/// against this for good.
const MAX_IN_FLIGHT: usize = 4096;

static FLIGHT: Mutex<Flight> = Mutex::new(Flight {
    count: 0,
    unwanted: Vec::new(),
    is_closing: false,
});

struct Flight {
    count: usize,
    unwanted: Vec<Arc<OpenFile>>,
    /// Whether some thread is closing the unwanted files.
    is_closing: bool,
}

/// It may close files when it is dropped, so no lock may be held then.
#[derive(Default)]
pub struct Rights(Vec<Arc<OpenFile>>);

impl Rights {
    pub fn new(files: &[Arc<OpenFile>]) -> Result<Self> {
        if !files.is_empty() {
            let mut flight = FLIGHT.lock();
            ensure!(
                flight.count + files.len() <= MAX_IN_FLIGHT,
                ETOOMANYREFS,
                "too many descriptors in flight"
            );
            flight.count += files.len();
        }
        Ok(Self(files.to_vec()))
    }

    pub fn files(&self) -> &[Arc<OpenFile>] {
        &self.0
    }

    pub fn take(&mut self) -> Vec<Arc<OpenFile>> {
        if !self.0.is_empty() {
            FLIGHT.lock().count -= self.0.len();
        }
        mem::take(&mut self.0)
    }
}

impl Drop for Rights {
    /// Closes in a loop, so that a long chain of sockets within sockets needs no deep stack.
    fn drop(&mut self) {
        let files = self.take();
        if files.is_empty() {
            return;
        }
        let mut flight = FLIGHT.lock();
        flight.unwanted.extend(files);
        if mem::replace(&mut flight.is_closing, true) {
            return;
        }
        while !flight.unwanted.is_empty() {
            let batch = mem::take(&mut flight.unwanted);
            drop(flight);
            drop(batch);
            flight = FLIGHT.lock();
        }
        flight.is_closing = false;
    }
}
