//! Tells when input comes so fast, on so many sockets, that a short wait will gather more of it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bellows_abi::file_call::Handle;

/// A burst is this many chunks, on at least [`SOCKETS`] sockets, within [`SPAN`].
const CHUNKS: usize = 32;
/// With fewer, a full batch would hold nearly every client's request, and they would all lie idle.
const SOCKETS: usize = 28;
const SPAN: Duration = Duration::from_millis(2);

/// The latest chunks of input, oldest first.
#[derive(Default)]
pub struct BurstDetector(VecDeque<(Handle, Instant)>);

impl BurstDetector {
    pub fn note(&mut self, handle: Handle, now: Instant) {
        if self.0.len() == CHUNKS {
            self.0.pop_front();
        }
        self.0.push_back((handle, now));
    }

    pub fn is_burst(&self, now: Instant) -> bool {
        if self.0.len() < CHUNKS || now - self.0[0].1 > SPAN {
            return false;
        }
        let mut handles: [_; CHUNKS] = std::array::from_fn(|index| self.0[index].0);
        handles.sort_unstable();
        handles.chunk_by(Handle::eq).count() >= SOCKETS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_burst(sockets: u64, gap_micros: u64) -> bool {
        let (mut bursts, mut now) = (BurstDetector::default(), Instant::now());
        for index in 0..100 {
            now += Duration::from_micros(gap_micros);
            bursts.note(index % sockets, now);
        }
        bursts.is_burst(now)
    }

    #[test]
    fn a_burst_is_both_many_and_fast() {
        assert!(is_burst(28, 60));
        assert!(!is_burst(27, 1));
        assert!(!is_burst(1000, 70));
        assert!(!BurstDetector::default().is_burst(Instant::now()));
    }
}
