//! Open files on their way through a socket.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;

use bellows_rt::Mutex;

use crate::errno::{Result, ensure};
use crate::fs::OpenFile;

/// The most files in all sockets.
const MAX_IN_FLIGHT: usize = 4096;

static FLIGHT: Mutex<Flight> = Mutex::new(Flight {
    count: 0,
    files: BTreeMap::new(),
    receipts: 0,
    unwanted: Vec::new(),
    is_closing: false,
});

struct Flight {
    count: usize,
    /// Each by its address, with how often it is in flight.
    files: BTreeMap<usize, (Weak<OpenFile>, usize)>,
    /// How often files have been received or peeked at.
    receipts: u64,
    unwanted: Vec<Arc<OpenFile>>,
    /// Whether some thread is closing the unwanted files.
    is_closing: bool,
}

/// The files in flight, and a number that changes whenever one may have got a descriptor.
pub fn in_flight() -> (Vec<Weak<OpenFile>>, u64) {
    let flight = FLIGHT.lock();
    let files = flight.files.values().map(|(file, _)| file.clone());
    (files.collect(), flight.receipts)
}

pub fn receipts() -> u64 {
    FLIGHT.lock().receipts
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
            for file in files {
                let entry = flight.files.entry(Arc::as_ptr(file).addr());
                entry.or_insert_with(|| (Arc::downgrade(file), 0)).1 += 1;
            }
        }
        Ok(Self(files.to_vec()))
    }

    pub fn files(&self) -> &[Arc<OpenFile>] {
        &self.0
    }

    pub fn peek(&self) -> Vec<Arc<OpenFile>> {
        let files = self.0.clone();
        if !files.is_empty() {
            FLIGHT.lock().receipts += 1;
        }
        files
    }

    pub fn take(&mut self) -> Vec<Arc<OpenFile>> {
        if !self.0.is_empty() {
            let mut flight = FLIGHT.lock();
            flight.count -= self.0.len();
            flight.receipts += 1;
            for address in self.0.iter().map(|file| Arc::as_ptr(file).addr()) {
                let (_, times) = flight.files.get_mut(&address).expect("it is in flight");
                *times -= 1;
                if *times == 0 {
                    flight.files.remove(&address);
                }
            }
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
