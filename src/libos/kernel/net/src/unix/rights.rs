//! Open files on their way through a socket.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_fs::OpenFile;

use super::UnixSockets;

/// The most files in all sockets.
const MAX_IN_FLIGHT: usize = 4096;

#[derive(Default)]
pub struct InFlight {
    count: usize,
    /// Each by its address, with how often it is in flight.
    files: BTreeMap<usize, (Weak<OpenFile>, usize)>,
    /// How often files have been received or peeked at.
    receipts: u64,
    unwanted: Vec<Arc<OpenFile>>,
    /// Whether some thread is closing the unwanted files.
    is_closing: bool,
}

/// It may close files when it is dropped, so no lock may be held then.
pub struct Rights {
    all: &'static UnixSockets,
    files: Vec<Arc<OpenFile>>,
}

impl Rights {
    pub fn new(all: &'static UnixSockets, files: &[Arc<OpenFile>]) -> Result<Self> {
        if !files.is_empty() {
            let mut flight = all.in_flight.lock();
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
        let files = files.to_vec();
        Ok(Self { all, files })
    }

    pub fn files(&self) -> &[Arc<OpenFile>] {
        &self.files
    }

    pub fn peek(&self) -> Vec<Arc<OpenFile>> {
        let files = self.files.clone();
        if !files.is_empty() {
            self.all.in_flight.lock().receipts += 1;
        }
        files
    }

    pub fn take(&mut self) -> Vec<Arc<OpenFile>> {
        if !self.files.is_empty() {
            let mut flight = self.all.in_flight.lock();
            flight.count -= self.files.len();
            flight.receipts += 1;
            for address in self.files.iter().map(|file| Arc::as_ptr(file).addr()) {
                let (_, times) = flight.files.get_mut(&address).expect("it is in flight");
                *times -= 1;
                if *times == 0 {
                    flight.files.remove(&address);
                }
            }
        }
        mem::take(&mut self.files)
    }
}

impl Drop for Rights {
    /// Closes in a loop, so that a long chain of sockets within sockets needs no deep stack.
    fn drop(&mut self) {
        let files = self.take();
        if files.is_empty() {
            return;
        }
        let mut flight = self.all.in_flight.lock();
        flight.unwanted.extend(files);
        if mem::replace(&mut flight.is_closing, true) {
            return;
        }
        while !flight.unwanted.is_empty() {
            let batch = mem::take(&mut flight.unwanted);
            drop(flight);
            drop(batch);
            flight = self.all.in_flight.lock();
        }
        flight.is_closing = false;
    }
}

impl UnixSockets {
    /// The files in flight, and a number that changes whenever one may have got a descriptor.
    pub fn files_in_flight(&self) -> (Vec<Weak<OpenFile>>, u64) {
        let flight = self.in_flight.lock();
        let files = flight.files.values().map(|(file, _)| file.clone());
        (files.collect(), flight.receipts)
    }

    pub fn receipts(&self) -> u64 {
        self.in_flight.lock().receipts
    }
}
