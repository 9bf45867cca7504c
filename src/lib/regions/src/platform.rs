//! What regions need of the LibOS. Tests put a hostile stand-in in its place.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use bellows_untrusted::AtomicU64;

use crate::types::Result;

/// A REPORT, and the TARGETINFO that says who can check one.
pub type Report = [u8; 432];
pub type Target = [u8; 512];

pub trait Platform: Send + Sync {
    /// Maps `len` bytes of a host file.
    fn map(&self, file: &File, len: usize) -> Result<Arc<dyn Area>>;
    /// A report on this enclave, which vouches for `data`.
    fn report(&self, target: &Target, data: &[u8; 64]) -> Result<Report>;
    /// Whether this processor has made a report for this enclave.
    fn verify(&self, report: &Report) -> bool;
}

/// A mapping of a region's file. All that it gives is the host's word.
pub trait Area: Send + Sync {
    fn len(&self) -> usize;
    fn read(&self, offset: usize, into: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
    fn word(&self, offset: usize) -> &AtomicU64;
    /// Takes a seat until this is dropped, unless another has it.
    fn take_seat(&self, seat: usize) -> bool;
    /// Those of `seats`, which has a bit for each, that others have.
    fn taken(&self, seats: u32) -> u32;
    /// Sleeps while a word holds `seen`, for at most `timeout`. It may return early.
    fn wait(&self, offset: usize, seen: u64, timeout: Duration);
    fn wake(&self, offset: usize);
}
