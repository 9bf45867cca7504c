//! The page cache: lookup, eviction, prefetch and resizing.

use std::{hint, mem};

use crate::frames::{Access, Frames};
use crate::policy::{Age, Heat, Recent};
use crate::sealed::Sealed;
use crate::sys::table;
use crate::{Error, PAGE_SIZE, Policy, Stats};

/// Frames among which the coldest is evicted.
const WINDOW: usize = 8;
/// One miss prefetches into at most one frame in this many, or guesses would evict each other.
const PREFETCH_SHARE: usize = 2 * WINDOW;
const NO_FRAME: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Page {
    frame: u32,
    /// Kept while the page is out of the cache. A cached page's is in its slot.
    heat: Heat,
}

/// What a frame holds.
#[derive(Clone, Copy, Default)]
struct Slot {
    page: Option<usize>,
    heat: Heat,
    dirty: bool,
    referenced: bool,
}

pub struct Cache {
    pub frames: Frames,
    pub sealed: Sealed,
    pub stats: Stats,
    /// The frames that the program asked for. A `commit_limit` may allow fewer.
    pub wanted: usize,
    policy: Policy,
    pages: Vec<Page>,
    slots: Vec<Slot>,
    /// The frames that have memory, ascending. The hand goes round them.
    ring: Vec<usize>,
    hand: usize,
    /// The frames of the ring that hold no page.
    free: Vec<usize>,
    age: Age,
    recent: Recent,
}

impl Cache {
    /// A cache with no frames yet.
    pub fn new(sealed: Sealed, pages: usize, policy: Policy) -> Result<Self, Error> {
        Ok(Self {
            frames: Frames::default(),
            sealed,
            stats: Stats::default(),
            wanted: 0,
            policy,
            pages: table(
                pages,
                Page {
                    frame: NO_FRAME,
                    heat: Heat::default(),
                },
            )?,
            slots: Vec::new(),
            ring: Vec::new(),
            hand: 0,
            free: Vec::new(),
            age: Age::default(),
            recent: Recent::new(),
        })
    }

    pub fn size(&self) -> usize {
        self.ring.len()
    }

    pub fn frame_of(&self, page: usize) -> Option<usize> {
        let frame = self.pages[page].frame;
        (frame != NO_FRAME).then_some(frame as usize)
    }

    /// Brings a page in if need be, and notes its use. After `Replace` the caller must fill it.
    pub fn access(&mut self, page: usize, access: Access) -> Result<usize, Error> {
        let frame = if let Some(frame) = self.frame_of(page) {
            self.stats.hits += 1;
            frame
        } else {
            self.stats.misses += 1;
            // Guesses go first, so that none of them can evict the page that was asked for.
            if access != Access::Replace && matches!(self.policy, Policy::Prefetch | Policy::Both) {
                self.prefetch(page);
            }
            self.load(page, access)?
        };
        let slot = &mut self.slots[frame];
        slot.referenced = true;
        slot.dirty |= access != Access::Read;
        if self.recent.record(page) {
            self.age.record(&mut slot.heat, self.ring.len());
        }
        Ok(frame)
    }

    fn prefetch(&mut self, page: usize) {
        for next in self.recent.predict(page).take(self.size() / PREFETCH_SHARE) {
            if self.sealed.holds(next) && self.frame_of(next).is_none() {
                // A failure is left for the access that needs the page, if one comes.
                if self.load(next, Access::Read).is_err() {
                    break;
                }
                self.stats.prefetched += 1;
            }
        }
    }

    fn load(&mut self, page: usize, access: Access) -> Result<usize, Error> {
        let frame = match self.free.pop() {
            Some(frame) => frame,
            None => self.evict()?,
        };
        if access != Access::Replace {
            (self.sealed.get(page, 0, self.frames.bytes_mut(frame)))
                .inspect_err(|_| self.free.push(frame))?;
            self.stats.fetched += u64::from(self.sealed.holds(page));
        }
        let heat = self.pages[page].heat;
        self.place(
            frame,
            Slot {
                page: Some(page),
                heat,
                dirty: false,
                referenced: true,
            },
        );
        Ok(frame)
    }

    fn place(&mut self, frame: usize, slot: Slot) {
        self.slots[frame] = slot;
        if let Some(page) = slot.page {
            self.pages[page].frame = u32::try_from(frame).expect("MAX_CAPACITY bounds the frames");
        }
    }

    /// Empties the frame that the policy picks.
    fn evict(&mut self) -> Result<usize, Error> {
        let victim = match self.policy {
            Policy::Clock | Policy::Prefetch => self.unreferenced(),
            Policy::Pinning | Policy::Both => self.coldest(),
        };
        let frame = victim.ok_or(Error::AllPinned)?;
        let slot = mem::take(&mut self.slots[frame]);
        let page = slot.page.expect("the hand stops only at frames in use");
        if slot.dirty {
            self.sealed.put(page, self.frames.bytes_mut(frame));
            self.stats.written_back += 1;
        }
        self.pages[page] = Page {
            frame: NO_FRAME,
            heat: slot.heat,
        };
        Ok(frame)
    }

    /// Moves the hand one step, and gives the frame there if it can be evicted.
    fn step(&mut self) -> Option<usize> {
        self.hand = if self.hand + 1 < self.size() {
            self.hand + 1
        } else {
            0
        };
        let frame = self.ring[self.hand];
        (self.slots[frame].page.is_some() && !self.frames.is_pinned(frame)).then_some(frame)
    }

    fn unreferenced(&mut self) -> Option<usize> {
        (0..2 * self.size()).find_map(|_| {
            self.step()
                .filter(|&frame| !mem::take(&mut self.slots[frame].referenced))
        })
    }

    /// The hand passes the whole window, so the newcomer has one turn in which to earn a count.
    fn coldest(&mut self) -> Option<usize> {
        let (mut coldest, mut seen) = ((u8::MAX, 0), 0);
        for _ in 0..self.size() {
            let Some(frame) = self.step() else { continue };
            let count = self.age.count(self.slots[frame].heat);
            coldest = hint::select_unpredictable(count < coldest.0, (count, frame), coldest);
            seen += 1;
            if seen == WINDOW {
                break;
            }
        }
        (seen > 0).then_some(coldest.1)
    }

    pub fn pinned(&self) -> usize {
        self.ring
            .iter()
            .filter(|&&frame| self.frames.is_pinned(frame))
            .count()
    }

    /// Sets the number of frames. An error leaves it as it was.
    pub fn resize(&mut self, size: usize) -> Result<(), Error> {
        if size > self.size() {
            self.grow(size)?;
        } else if size < self.size() {
            self.shrink(size)?;
        }
        self.free.clear();
        self.free.extend(
            self.ring
                .iter()
                .rev()
                .filter(|&&frame| self.slots[frame].page.is_none()),
        );
        self.stats.cache_bytes = size * PAGE_SIZE;
        Ok(())
    }

    fn grow(&mut self, size: usize) -> Result<(), Error> {
        self.slots
            .resize(size.max(self.slots.len()), Slot::default());
        let absent = (0..size).filter(|frame| self.ring.binary_search(frame).is_err());
        let added: Vec<_> = absent.take(size - self.size()).collect();
        (added.iter().try_for_each(|&frame| self.frames.map(frame)))
            .inspect_err(|_| self.frames.discard(&[], &self.ring))?;
        for frame in added {
            // Commits the frame now, so that no miss faults on it.
            self.frames.bytes_mut(frame)[0] = 1;
            self.ring.push(frame);
        }
        self.ring.sort_unstable();
        Ok(())
    }

    /// Evicts by the policy and packs the survivors low, so that memory goes back in long runs.
    fn shrink(&mut self, size: usize) -> Result<(), Error> {
        let (pinned, mut kept): (Vec<_>, Vec<_>) = self
            .ring
            .iter()
            .partition(|&&frame| self.frames.is_pinned(frame));
        let gone = kept.split_off(size.checked_sub(pinned.len()).ok_or(Error::AllPinned)?);
        for _ in size..self.size() - self.free.len() {
            self.evict().expect("more pages are cached than pinned");
        }
        let in_use = |frame: &usize| self.slots[*frame].page.is_some();
        let holes = kept.iter().copied().filter(|frame| !in_use(frame));
        let moves: Vec<_> = gone.iter().copied().filter(in_use).zip(holes).collect();
        let mut buffer = [0; PAGE_SIZE];
        for (from, to) in moves {
            buffer.copy_from_slice(self.frames.bytes(from));
            self.frames.bytes_mut(to).copy_from_slice(&buffer);
            let slot = mem::take(&mut self.slots[from]);
            self.place(to, slot);
        }
        self.ring = [kept, pinned].concat();
        self.ring.sort_unstable();
        self.frames.discard(&gone, &self.ring);
        Ok(())
    }
}
