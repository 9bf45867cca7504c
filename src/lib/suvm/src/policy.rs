//! What the cache knows of the past: how much each page is used, and which came lately.

/// Where a count saturates. A low ceiling lets a page that has gone cold leave after four ageings.
const MAX_COUNT: u8 = 15;
/// Accesses between two halvings of all counts, for each frame of the cache. In tests/policies.rs
/// a longer period wins on a steady load, and loses to CLOCK on a shifting one.
const AGEING_PERIOD: usize = 8;
/// Accesses that the queue remembers.
const QUEUE: usize = 32;
/// The longest stride that is followed, in pages.
const MAX_STRIDE: usize = 64;
/// Earlier accesses that must lie on a stride before it is believed.
const MIN_RUN: usize = 3;
/// The most pages fetched ahead at one miss.
const MAX_AHEAD: usize = 8;

/// A page's count of uses. It is halved when read, so ageing never walks the table.
#[derive(Clone, Copy, Default)]
pub struct Heat {
    count: u8,
    epoch: u16,
}

/// The time by which counts age.
#[derive(Default)]
pub struct Age {
    epoch: u16,
    accesses: usize,
}

impl Age {
    pub fn count(&self, heat: Heat) -> u8 {
        // Seven halvings leave nothing of any count.
        heat.count >> self.epoch.wrapping_sub(heat.epoch).min(7)
    }

    pub fn record(&mut self, heat: &mut Heat, frames: usize) {
        *heat = Heat {
            count: MAX_COUNT.min(self.count(*heat) + 1),
            epoch: self.epoch,
        };
        self.accesses += 1;
        if self.accesses >= frames * AGEING_PERIOD {
            *self = Self {
                epoch: self.epoch.wrapping_add(1),
                accesses: 0,
            };
        }
    }
}

/// The pages last accessed.
pub struct Recent {
    pages: [usize; QUEUE],
    newest: usize,
}

impl Recent {
    pub fn new() -> Self {
        // Far from every page, in either direction.
        Self {
            pages: [usize::MAX / 2; QUEUE],
            newest: 0,
        }
    }

    /// Notes an access, unless it repeats the last: many small reads of one page are one use.
    pub fn record(&mut self, page: usize) -> bool {
        let moved = self.pages[self.newest] != page;
        if moved {
            self.newest = (self.newest + 1) % QUEUE;
            self.pages[self.newest] = page;
        }
        moved
    }

    /// The pages likely to follow `page`: as many as led up to it, along the longest run.
    /// They may lie outside the store.
    pub fn predict(&self, page: usize) -> impl Iterator<Item = usize> + use<> {
        let run_along = |stride: usize| {
            (1..=MAX_AHEAD)
                .take_while(|&n| {
                    self.pages
                        .contains(&page.wrapping_sub(stride.wrapping_mul(n)))
                })
                .count()
        };
        // Most misses have too few neighbours for any run, and counting them takes no branch.
        let reach = MIN_RUN * MAX_STRIDE;
        let is_near =
            |earlier: &&usize| earlier.wrapping_sub(page).wrapping_add(reach) <= 2 * reach;
        let may_run = self.pages.iter().filter(is_near).count() >= MIN_RUN;
        let candidates = if may_run { &self.pages[..] } else { &[] };
        // A stride downwards is a wrapped difference.
        let (run, stride) = (candidates.iter())
            .filter(|earlier| (1..=MAX_STRIDE).contains(&earlier.abs_diff(page)))
            .map(|&earlier| page.wrapping_sub(earlier))
            .map(|stride| (run_along(stride), stride))
            .filter(|&(run, _)| run >= MIN_RUN)
            .max_by_key(|&(run, stride)| (run, MAX_STRIDE - stride.cast_signed().unsigned_abs()))
            .unwrap_or((0, 0));
        (1..=run).map(move |n| page.wrapping_add(stride.wrapping_mul(n)))
    }
}
