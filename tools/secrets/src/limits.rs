//! How many connections are taken.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);
const MAX_OPEN: usize = 128;
const MAX_OPEN_OF_ONE: usize = 16;
/// The most addresses in one window.
const MAX_ADDRESSES: usize = 4096;

pub struct Limits {
    rate: u32,
    counts: Mutex<Counts>,
}

struct Counts {
    since: Instant,
    made: HashMap<IpAddr, u32>,
    open: Vec<IpAddr>,
    /// How many were refused in this window.
    refused: u64,
}

/// A connection that counts as open, until this is dropped.
pub struct Admitted<'a>(&'a Limits, IpAddr);

/// A connection that is refused.
pub struct Refused {
    /// Only the first few in a window are worth a line in the log.
    pub is_news: bool,
}

impl Limits {
    pub fn new(rate: u32) -> Self {
        let counts = Counts {
            since: Instant::now(),
            made: HashMap::new(),
            open: Vec::new(),
            refused: 0,
        };
        Self {
            rate,
            counts: Mutex::new(counts),
        }
    }

    pub fn admit(&self, peer: IpAddr) -> Result<Admitted<'_>, Refused> {
        let counts = &mut *self.counts.lock();
        if counts.since.elapsed() >= WINDOW {
            (counts.since, counts.refused) = (Instant::now(), 0);
            counts.made.clear();
        }
        let made = counts.made.get(&peer).copied();
        let is_over = made.map_or(counts.made.len() >= MAX_ADDRESSES, |made| made >= self.rate)
            || counts.open.len() >= MAX_OPEN
            || counts.open.iter().filter(|&&it| it == peer).count() >= MAX_OPEN_OF_ONE;
        if is_over {
            counts.refused += 1;
            return Err(Refused {
                is_news: counts.refused.is_power_of_two(),
            });
        }
        counts.made.insert(peer, made.unwrap_or(0) + 1);
        counts.open.push(peer);
        Ok(Admitted(self, peer))
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        let open = &mut self.0.counts.lock().open;
        if let Some(index) = open.iter().position(|&it| it == self.1) {
            open.swap_remove(index);
        }
    }
}
