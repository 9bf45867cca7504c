//! One accessor's decrypted copy of a region.
//!
//! The pages form a tree. Those of data are its leaves, a page above them holds the entries of 64
//! others, and the root's entry stands for the whole. Pages are numbered level by level, from the
//! leaves up, both here and in the file.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::{iter, thread};

use bellows_guest::Mapping;

use crate::hash::{self, LANES};
use crate::layout::PAGES_START;
use crate::platform::Area;
use crate::seal::{self, ENTRY_LEN, Entry, Keys, Page};
use crate::types::Result;
use crate::{Error, PAGE_SIZE, Stats};

const FAN_OUT: usize = PAGE_SIZE / ENTRY_LEN;
/// The least pages that are worth a thread of their own, and the most threads.
const PAGES_PER_THREAD: usize = 64;
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |it| it.get().min(8)));

/// The numbers of each level's pages.
fn levels(size: usize) -> Vec<Range<usize>> {
    let above = |level: &Range<usize>| {
        (level.len() > 1).then(|| level.end..level.end + level.len().div_ceil(FAN_OUT))
    };
    iter::successors(Some(0..size.div_ceil(PAGE_SIZE)), above).collect()
}

pub fn file_len(size: usize) -> usize {
    PAGES_START + levels(size).last().map_or(0, |it| it.end) * PAGE_SIZE
}

/// The pages that hold some bytes.
pub fn covering(bytes: &Range<usize>) -> Range<usize> {
    let first = bytes.start / PAGE_SIZE;
    first..if bytes.is_empty() {
        first
    } else {
        bytes.end.div_ceil(PAGE_SIZE)
    }
}

/// Does the jobs in batches, on several threads if they are many. The region is this accessor's meanwhile, so the
/// others' processors are likely to be idle.
fn in_parallel<T: Send>(jobs: &mut [T], work: impl Fn(&mut [T]) + Sync) {
    let threads = (jobs.len() / PAGES_PER_THREAD).min(*THREADS);
    if threads < 2 {
        return jobs.chunks_mut(LANES).for_each(work);
    }
    let batches = parking_lot::Mutex::new(jobs.chunks_mut(LANES));
    let help = || iter::from_fn(|| batches.lock().next()).for_each(&work);
    thread::scope(|scope| {
        // Without helpers this thread does it all.
        (1..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, help));
        help();
    });
}

/// What the copy of a page is. Zeroed memory says that each is a clean page of zeros.
#[derive(Clone, Copy)]
enum Held {
    /// What its entry in [`Pages::entries`] opens.
    Clean,
    /// Changed, as are all pages above it.
    Dirty,
    Junk,
}

pub struct Pages {
    area: Arc<dyn Area>,
    levels: Vec<Range<usize>>,
    /// What [`Self::load`] checks against.
    pub root: Entry,
    /// For each page: its bytes, the entry that they came from, and a [`Held`].
    plain: Mapping,
    entries: Mapping,
    held: Mapping,
    /// The dirty pages of each level.
    dirty: Vec<Vec<usize>>,
    keys: Keys,
    pub stats: Stats,
}

impl Pages {
    /// It takes memory only for the pages that are touched.
    pub fn new(area: Arc<dyn Area>, size: usize) -> Result<Self> {
        let (levels, count) = (levels(size), (file_len(size) - PAGES_START) / PAGE_SIZE);
        let map = |each: usize| {
            Mapping::new(count * each).map_err(|error| Error::System("map memory", error))
        };
        Ok(Self {
            area,
            root: Entry::default(),
            plain: map(PAGE_SIZE)?,
            entries: map(ENTRY_LEN)?,
            held: map(1)?,
            dirty: vec![Vec::new(); levels.len()],
            levels,
            keys: Keys::new()?,
            stats: Stats::default(),
        })
    }

    /// Bytes of pages that are loaded.
    pub fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.plain.bytes()[range]
    }

    fn is(&mut self, page: usize, held: Held) -> bool {
        self.held.bytes()[page] == held as u8
    }

    fn note(&mut self, page: usize, held: Held, entry: &Entry) {
        self.held.bytes()[page] = held as u8;
        self.entries.bytes()[page * ENTRY_LEN..][..ENTRY_LEN].copy_from_slice(entry.bytes());
    }

    /// Where the entry of a page is among the bytes of the level above, unless it is the root.
    fn entry_offset(&self, level: usize, page: usize) -> Option<usize> {
        Some(
            self.levels.get(level + 1)?.start * PAGE_SIZE
                + (page - self.levels[level].start) * ENTRY_LEN,
        )
    }

    fn parents(&self, level: usize, pages: &Range<usize>) -> Option<Range<usize>> {
        Some(covering(
            &(self.entry_offset(level, pages.start)?..self.entry_offset(level, pages.end)?),
        ))
    }

    /// Makes the copies of some pages of data what `root` says, but for the changes that were made here.
    pub fn load(&mut self, pages: Range<usize>) -> Result<()> {
        self.load_level(0, pages)
    }

    fn load_level(&mut self, level: usize, pages: Range<usize>) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        self.parents(level, &pages)
            .map_or(Ok(()), |parents| self.load_level(level + 1, parents))?;
        let mut stale = Vec::new();
        for page in pages.clone() {
            let offset = self.entry_offset(level, page);
            let entry = offset.map_or(self.root, |at| Entry::of(&self.plain.bytes()[at..]));
            let is_current = self.entries.bytes()[page * ENTRY_LEN..].starts_with(entry.bytes());
            if !self.is(page, Held::Dirty) && (!is_current || self.is(page, Held::Junk)) {
                stale.push((page, entry));
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        let mut copies = iter::zip(
            pages.clone(),
            &mut self.plain.bytes().as_chunks_mut().0[pages],
        );
        let job = |&(page, entry): &(usize, Entry)| {
            Some((page, entry, copies.find(|(it, _)| *it == page)?.1, false))
        };
        let mut jobs: Vec<(_, _, &mut Page, _)> = stale.iter().filter_map(job).collect();
        let area = &*self.area;
        in_parallel(&mut jobs, |batch| {
            for (page, entry, copy, is_whole) in &mut *batch {
                *is_whole = *entry == Entry::default();
                match is_whole {
                    true => copy.fill(0),
                    false => area.read(PAGES_START + *page * PAGE_SIZE, *copy),
                }
            }
            let sealed: Vec<_> = batch.iter().filter(|it| !it.3).map(|it| &*it.2).collect();
            if !sealed.is_empty() {
                let hashes = hash::each(&sealed);
                for ((_, entry, copy, is_whole), hash) in
                    batch.iter_mut().filter(|it| !it.3).zip(hashes)
                {
                    *is_whole = seal::open(entry, copy, hash);
                }
            }
        });
        let outcomes: Vec<_> = jobs.into_iter().map(|(.., is_whole)| is_whole).collect();
        for ((page, entry), &is_whole) in stale.iter().zip(&outcomes) {
            self.note(
                *page,
                if is_whole { Held::Clean } else { Held::Junk },
                entry,
            );
            self.stats.opened += u64::from(level == 0 && *entry != Entry::default());
        }
        outcomes
            .iter()
            .all(|&it| it)
            .then_some(())
            .ok_or(Error::Tampered)
    }

    /// Gives bytes that may be changed. Pages that are `replaced` whole are not decrypted first.
    pub fn change(&mut self, range: Range<usize>, is_replaced: bool) -> Result<&mut [u8]> {
        let mut pages = covering(&range);
        if is_replaced && !pages.is_empty() {
            self.parents(0, &pages)
                .map_or(Ok(()), |parents| self.load_level(1, parents))?;
            for edge in [range.start, range.end]
                .into_iter()
                .filter(|it| !it.is_multiple_of(PAGE_SIZE))
            {
                self.load(edge / PAGE_SIZE..edge / PAGE_SIZE + 1)?;
            }
        } else {
            self.load(pages.clone())?;
        }
        for level in 0..self.levels.len() {
            for page in pages.clone() {
                if !self.is(page, Held::Dirty) {
                    self.held.bytes()[page] = Held::Dirty as u8;
                    self.dirty[level].push(page);
                }
            }
            pages = self
                .parents(level, &pages)
                .filter(|_| !pages.is_empty())
                .unwrap_or_default();
        }
        Ok(self.bytes(range))
    }

    /// Seals the changed pages into the file, and gives the new root if there were any.
    pub fn commit(&mut self) -> Option<Entry> {
        self.dirty[0].first()?;
        self.stats.sealed += self.dirty[0].len() as u64;
        for level in 0..self.levels.len() {
            let dirty = std::mem::take(&mut self.dirty[level]);
            let keys = self.keys.take(dirty.len());
            let mut jobs: Vec<_> = dirty
                .into_iter()
                .zip(keys)
                .map(|(page, key)| (page, Entry([key; 4])))
                .collect();
            let (area, copies): (_, &[Page]) = (&*self.area, self.plain.bytes().as_chunks().0);
            in_parallel(&mut jobs, |batch| {
                let mut sealed = Vec::with_capacity(batch.len());
                batch
                    .iter()
                    .for_each(|&(page, _)| sealed.extend_from_slice(&copies[page..=page]));
                let mut entries: Vec<_> = batch.iter().map(|it| it.1).collect();
                seal::seal(&mut sealed, &mut entries);
                for ((page, entry), (sealed, made)) in
                    batch.iter_mut().zip(sealed.iter().zip(entries))
                {
                    area.write(PAGES_START + *page * PAGE_SIZE, sealed);
                    *entry = made;
                }
            });
            for (page, entry) in jobs {
                self.note(page, Held::Clean, &entry);
                match self.entry_offset(level, page) {
                    Some(at) => self
                        .bytes(at..at + ENTRY_LEN)
                        .copy_from_slice(entry.bytes()),
                    None => self.root = entry,
                }
            }
        }
        Some(self.root)
    }
}
