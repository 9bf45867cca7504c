//! Tells when input comes so fast, on so many sockets, that a short wait will gather more of it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bellows_abi::file_call::Handle;

/// A crowd sends this many chunks, on at least half as many sockets, within [`SPAN`].
const CHUNKS: usize = 32;
const SPAN: Duration = Duration::from_millis(2);

/// The latest chunks of input, oldest first.
#[derive(Default)]
pub struct Crowd(VecDeque<(Handle, Instant)>);

impl Crowd {
    pub fn note(&mut self, handle: Handle, now: Instant) {
        if self.0.len() == CHUNKS {
            self.0.pop_front();
        }
        self.0.push_back((handle, now));
    }

    pub fn is_present(&self, now: Instant) -> bool {
        if self.0.len() < CHUNKS || now - self.0[0].1 > SPAN {
            return false;
        }
        let mut handles: [_; CHUNKS] = std::array::from_fn(|index| self.0[index].0);
        handles.sort_unstable();
        handles.chunk_by(Handle::eq).count() >= CHUNKS / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_crowd(sockets: u64, gap_micros: u64) -> bool {
        let (mut crowd, mut now) = (Crowd::default(), Instant::now());
        for index in 0..100 {
            now += Duration::from_micros(gap_micros);
            crowd.note(index % sockets, now);
        }
        crowd.is_present(now)
    }

    #[test]
    fn a_crowd_is_both_many_and_fast() {
        assert!(is_crowd(16, 60));
        assert!(!is_crowd(15, 1));
        assert!(!is_crowd(1000, 70));
        assert!(!Crowd::default().is_present(Instant::now()));
    }
}
