//! Verified pages of the image, kept so that they need not be copied in and hashed again.
//!
//! They are known by the hash of their file, so they outlive its last `close` and never go stale.
//! A page is kept at its second read: a program that reads each once pays no memory for the cache.
//!
//! The list of files is locked before a file's pages. It is not touched while a file is being read.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::errno::Result;
use bellows_base::rt::executor::Channel;
use bellows_base::rt::{Mutex, RwLock, executor, heap};
use rangemap::RangeSet;

use super::{FilePages, PAGE};
use crate::Memory;

/// A file that nobody has read for one whole period is forgotten.
const PERIOD: Duration = Duration::from_secs(1);
/// The most files of which anything is remembered.
const MAX_FILES: usize = 1024;
/// The most runs of pages that are remembered as read once, for one file.
const MAX_RUNS: usize = 64;

pub struct CleanPages {
    files: Mutex<BTreeMap<[u8; 32], Arc<FileCopies>>>,
    bytes: AtomicUsize,
    /// Says that there are files or kept extents again.
    doorbell: Channel<()>,
}

impl Default for CleanPages {
    fn default() -> Self {
        Self {
            files: Mutex::default(),
            bytes: AtomicUsize::new(0),
            doorbell: Channel::new(1),
        }
    }
}

impl CleanPages {
    pub fn ring(&self) {
        _ = self.doorbell.try_send(());
    }
}

/// What is kept of one file.
pub struct FileCopies {
    memory: &'static Memory,
    is_referenced: AtomicBool,
    pages: RwLock<Pages>,
}

#[derive(Default)]
struct Pages {
    /// By index. Only whole pages are kept.
    kept: BTreeMap<u64, Box<[u8]>>,
    read_once: RangeSet<u64>,
}

impl Drop for FileCopies {
    fn drop(&mut self) {
        let bytes = self.pages.get_mut().kept.len() * PAGE_SIZE;
        self.memory.clean.bytes.fetch_sub(bytes, Relaxed);
    }
}

impl FileCopies {
    /// Fills `into` as far as its pages are kept. Returns how far, and how many bytes are missing
    /// before the next that is kept.
    fn read(&self, offset: u64, into: &mut [u8]) -> (usize, usize) {
        let (pages, mut done) = (self.pages.read(), 0);
        for (&index, page) in pages.kept.range(offset / PAGE..) {
            let (at, left) = (offset + done as u64, into.len() - done);
            if left == 0 || index != at / PAGE {
                return (done, at_most((index * PAGE).saturating_sub(at), left));
            }
            let part = &page[at_most(at % PAGE, PAGE_SIZE)..];
            let len = part.len().min(left);
            into[done..done + len].copy_from_slice(&part[..len]);
            done += len;
        }
        (done, into.len() - done)
    }

    /// Hears that the file holds `bytes` at `offset`.
    fn note_read(&self, offset: u64, bytes: &[u8]) {
        let indices = offset.div_ceil(PAGE)..(offset + bytes.len() as u64) / PAGE;
        if indices.is_empty() {
            return;
        }
        // The cache is no process's to pay for.
        heap::charging(None, || {
            let pages = &mut *self.pages.write();
            let again = indices
                .clone()
                .filter(|index| pages.read_once.contains(index));
            for index in again {
                if pages.kept.contains_key(&index) {
                    continue;
                }
                let Some(mut copy) = self.memory.new_clean_page() else {
                    break;
                };
                copy.copy_from_slice(
                    &bytes[at_most(index * PAGE - offset, bytes.len())..][..PAGE_SIZE],
                );
                pages.kept.insert(index, copy);
            }
            if pages.read_once.len() >= MAX_RUNS {
                pages.read_once.clear();
            }
            pages.read_once.insert(indices);
        });
    }
}

impl FilePages<'_> {
    /// Reads, as if the file had no shared mapping.
    pub(super) fn read_unmapped(self, offset: u64, into: &mut [u8]) -> Result<usize> {
        let Some(copies) = self.copies() else {
            return self.content.read_at(offset, into);
        };
        let mut done = 0;
        loop {
            let (found, missing) = copies.read(offset + done as u64, &mut into[done..]);
            done += found;
            if missing == 0 {
                return Ok(done);
            }
            let (at, part) = (offset + done as u64, &mut into[done..done + missing]);
            let len = self.content.read_at(at, part)?;
            copies.note_read(at, &part[..len]);
            done += len;
            if len < missing {
                return Ok(done);
            }
        }
    }

    fn copies(self) -> Option<Arc<FileCopies>> {
        let (digest, memory) = (self.content.digest()?, self.cache.memory);
        if !memory.settings.cache_budget.keeps_clean_pages {
            return None;
        }
        let mut known = self.cache.copies.lock();
        let copies = known.upgrade().or_else(|| memory.copies_of(digest))?;
        *known = Arc::downgrade(&copies);
        copies.is_referenced.store(true, Relaxed);
        Some(copies)
    }
}

impl Memory {
    /// A read does without the cache rather than wait for its list.
    fn copies_of(&'static self, digest: [u8; 32]) -> Option<Arc<FileCopies>> {
        let mut files = self.clean.files.try_lock()?;
        if files.is_empty() {
            self.clean.ring();
        }
        if files.len() >= MAX_FILES {
            return files.get(&digest).cloned();
        }
        let make = || {
            Arc::new(FileCopies {
                memory: self,
                is_referenced: AtomicBool::new(true),
                pages: RwLock::default(),
            })
        };
        Some(heap::charging(None, || {
            files.entry(digest).or_insert_with(make).clone()
        }))
    }

    fn new_clean_page(&self) -> Option<Box<[u8]>> {
        let budget = self.settings.cache_budget;
        if self.clean_bytes() >= budget.default_size() || !budget.allows(self.manager, PAGE_SIZE) {
            return None;
        }
        // Nobody needs room made for this.
        let refusal = heap::take_refusal();
        let page = zeroed(PAGE_SIZE);
        heap::take_refusal();
        refusal.into_iter().for_each(heap::note_refusal);
        page.inspect(|_| _ = self.clean.bytes.fetch_add(PAGE_SIZE, Relaxed))
            .ok()
            .map(Into::into)
    }

    pub fn clean_bytes(&self) -> usize {
        self.clean.bytes.load(Relaxed)
    }

    /// Frees the clean pages, and returns how many bytes. It neither waits nor allocates.
    pub fn drop_clean_pages(&self) -> usize {
        let before = self.clean_bytes();
        drop(
            self.clean
                .files
                .try_lock()
                .map(|mut files| core::mem::take(&mut *files)),
        );
        before.saturating_sub(self.clean_bytes())
    }

    /// Forgets the files that were not read since the last call, and says whether any are left.
    pub fn age_clean_pages(&self) -> bool {
        let mut files = self.clean.files.lock();
        files.retain(|_, file| file.is_referenced.swap(false, Relaxed));
        !files.is_empty()
    }

    /// The task that does that, and the same for kept extents.
    pub async fn keep_cache_fresh(&self) {
        loop {
            self.clean.doorbell.receive().await;
            executor::sleep(PERIOD).await;
            while self.age_clean_pages() | self.age_kept() {
                executor::sleep(PERIOD).await;
            }
        }
    }
}
