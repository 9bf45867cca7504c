//! Batches the mprotect calls for a thread that accepts consecutive pages.
//!
//! A page that waits here is accessible in the model; touching it early costs one silent refault.

use std::ops::Range;

use crate::arch::PAGE;
use crate::enclave::Enclave;
use crate::enclave::protections::Fill;

/// The start of a run is granted page by page: a short run is usually touched at once.
const UNBATCHED_PAGES: usize = 4;
const BATCH_BYTES: usize = 16 * PAGE;

#[derive(Default)]
pub struct Accepts {
    waiting: Range<usize>,
    /// How many consecutive pages end at `waiting.end`.
    run: usize,
}

impl Accepts {
    /// Notes that a page has become more accessible.
    pub fn push(&mut self, enclave: &Enclave, page: usize) {
        if page != self.waiting.end {
            self.end_run(enclave);
            self.waiting.start = page;
        }
        self.waiting.end = page + PAGE;
        self.run += 1;
        // Runs tend to end at these points, which then leaves nothing waiting.
        let likely_end = self.run.is_power_of_two() || self.waiting.end.is_multiple_of(BATCH_BYTES);
        if self.run <= UNBATCHED_PAGES || likely_end {
            self.flush(enclave);
        }
    }

    pub fn end_run(&mut self, enclave: &Enclave) {
        self.flush(enclave);
        self.run = 0;
    }

    fn flush(&mut self, enclave: &Enclave) {
        if !self.waiting.is_empty() {
            enclave.grant(self.waiting.clone(), Fill::Now);
            self.waiting.start = self.waiting.end;
        }
    }
}
