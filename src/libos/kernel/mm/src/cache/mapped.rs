//! The pages of a file that lie in shared mappings.
//!
//! Whoever maps, protects or unmaps such pages does it through here, with the file's cache locked.
//! So the cache can reach them under that lock alone, whichever process they are mapped for.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::buffer::at_most;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_vm::{Page, Source};
use rangemap::RangeMap;
use zerocopy::IntoBytes;

use super::{FilePages, PAGE};

/// Addresses that show a file.
#[derive(Clone, Copy)]
pub struct Window {
    pub range: PageRange,
    /// An address minus its file offset, wrapping.
    pub bias: usize,
    pub perms: Perms,
}

impl Window {
    fn bytes(self) -> Range<u64> {
        offset_of(self.bias, self.range.start())..offset_of(self.bias, self.range.end())
    }

    fn is_writable(self) -> bool {
        self.perms.contains(Perms::WRITE)
    }
}

fn offset_of(bias: usize, address: usize) -> u64 {
    address.wrapping_sub(bias) as u64
}

fn address_of(bias: usize, offset: u64) -> usize {
    bias.wrapping_add(at_most(offset, usize::MAX))
}

fn intersection(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The place of `part` in a buffer that holds the file from `start` on.
fn within(start: u64, part: &Range<u64>) -> Range<usize> {
    at_most(part.start - start, usize::MAX)..at_most(part.end - start, usize::MAX)
}

type Digest = blake3::Hash;
/// The address of a page, and the digest of what it was loaded with.
type LoadedPage = (usize, Option<Digest>);

#[derive(Default)]
pub struct Mapped {
    /// For each bias, the permissions with which the manager has each offset mapped.
    windows: BTreeMap<usize, RangeMap<u64, Perms>>,
    /// The pages that are loaded in a writable window, with its bias.
    resident: RangeMap<u64, usize>,
    /// For a file that the host can change, what those pages held when they last agreed with it.
    /// EPC pages have no dirty bit, and a page that only the host has changed must not be written.
    digests: BTreeMap<u64, Digest>,
}

impl Mapped {
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// The windows on the pages that hold `bytes`.
    fn windows_on(&self, bytes: &Range<u64>) -> Vec<Window> {
        let pages = bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE);
        let mut found = Vec::new();
        for (&bias, windows) in &self.windows {
            for (shown, &perms) in windows.overlapping(&pages) {
                let Range { start, end } = intersection(shown, &pages);
                let range = PageRange::new(address_of(bias, start), address_of(bias, end));
                found.push(Window { range, bias, perms });
            }
        }
        found
    }

    /// The parts of `bytes` that are resident, each with its address.
    fn resident_in(&self, bytes: Range<u64>) -> impl Iterator<Item = (Range<u64>, usize)> {
        let runs = self.resident.overlapping(bytes.clone());
        let parts = runs.map(move |(run, &bias)| (intersection(run, &bytes), bias));
        let parts = parts.filter(|(part, _)| !part.is_empty());
        parts.map(|(part, bias)| (part.clone(), address_of(bias, part.start)))
    }

    fn set_window(&mut self, window: Window) {
        let windows = self.windows.entry(window.bias).or_default();
        windows.insert(window.bytes(), window.perms);
    }

    fn forget_pages(&mut self, window: Window) {
        if window.is_writable() {
            self.resident.remove(window.bytes());
            self.digests
                .extract_if(window.bytes(), |_, _| true)
                .for_each(drop);
        }
    }
}

/// The pages of a window, as the manager loads them.
struct Loader<'a> {
    file: FilePages<'a>,
    window: Window,
    /// The part of the window that lies in the file.
    range: PageRange,
    /// Left out for a shared window, since the resident pages among its own are never loaded.
    mapped: Option<&'a Mapped>,
    /// For a writable shared window, each page that was read.
    loaded: Option<RefCell<Vec<LoadedPage>>>,
}

impl Source for Loader<'_> {
    fn range(&self) -> PageRange {
        self.range
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        let (bytes, offset) = (into.as_mut_bytes(), offset_of(self.window.bias, address));
        let result = match self.mapped {
            Some(mapped) => self.file.read_locked(mapped, offset, bytes),
            None => self.file.read_unmapped(offset, bytes),
        };
        let Ok(len) = result else { return false };
        bytes[len..].fill(0);
        if let Some(loaded) = &self.loaded {
            let pages = (address..).step_by(PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE));
            loaded
                .borrow_mut()
                .extend(pages.map(|(page, bytes)| (page, self.file.digest_of(bytes))));
        }
        true
    }
}

impl<'a> FilePages<'a> {
    /// The pages of a window that are not past the end of the file.
    pub(crate) fn within_file(self, window: Window) -> PageRange {
        let left = self
            .content
            .size()
            .unwrap_or(0)
            .saturating_sub(window.bytes().start);
        window
            .range
            .first_pages(at_most(left, window.range.len()).div_ceil(PAGE_SIZE))
    }

    fn loader(self, window: Window, mapped: Option<&'a Mapped>) -> Loader<'a> {
        let range = self.within_file(window);
        Loader {
            file: self,
            window,
            range,
            mapped,
            loaded: None,
        }
    }

    fn digest_of(self, page: &[u8]) -> Option<Digest> {
        self.content
            .is_shared_with_host()
            .then(|| blake3::hash(page))
    }

    /// Runs a call of the manager's that may copy pages to a private mapping.
    pub(crate) fn load_private<T>(self, window: Window, call: impl FnOnce(&dyn Source) -> T) -> T {
        call(&self.loader(window, Some(&self.cache.mapped.read())))
    }

    /// Runs one that may load pages of a shared mapping.
    pub(crate) fn load_shared<T>(self, window: Window, call: impl FnOnce(&dyn Source) -> T) -> T {
        if window.is_writable() {
            self.load(&mut self.cache.mapped.write(), window, call)
        } else {
            self.load_private(window, call)
        }
    }

    fn load<T>(
        self,
        mapped: &mut Mapped,
        window: Window,
        call: impl FnOnce(&dyn Source) -> T,
    ) -> T {
        let loader = Loader {
            loaded: window.is_writable().then(RefCell::default),
            ..self.loader(window, None)
        };
        let value = call(&loader);
        for (page, digest) in loader.loaded.into_iter().flat_map(RefCell::into_inner) {
            let offset = offset_of(window.bias, page);
            if !mapped.resident.contains_key(&offset) {
                self.note_resident(
                    mapped,
                    Window {
                        range: PageRange::page_of(page),
                        ..window
                    },
                );
                let digest = digest.filter(|_| mapped.resident.contains_key(&offset));
                mapped.digests.extend(digest.map(|digest| (offset, digest)));
            }
        }
        value
    }

    fn note_resident(self, mapped: &mut Mapped, window: Window) {
        self.cache
            .memory
            .pages
            .each_used_run(window.range, |range| {
                mapped
                    .resident
                    .insert(Window { range, ..window }.bytes(), window.bias);
            });
    }

    /// Has `reserve` make a shared mapping in the manager.
    pub(crate) fn map<T>(
        self,
        window: Window,
        reserve: impl FnOnce(&dyn Source) -> Result<T>,
    ) -> Result<T> {
        let mapped = &mut *self.cache.mapped.write();
        self.load(mapped, window, reserve)
            .inspect(|_| mapped.set_window(window))
    }

    /// Frees the pages of a shared mapping, with no write-back, and leaves its addresses held.
    pub(crate) fn unmap(self, window: Window) -> Result<()> {
        let mapped = &mut *self.cache.mapped.write();
        self.cache.memory.hold_over(window.range)?;
        mapped.forget_pages(window);
        if let Some(windows) = mapped.windows.get_mut(&window.bias) {
            windows.remove(window.bytes());
            if windows.is_empty() {
                mapped.windows.remove(&window.bias);
            }
        }
        Ok(())
    }

    /// Gives a shared mapping other permissions. On an error it has the old ones.
    pub(crate) fn protect(self, old: Window, perms: Perms) -> Result<()> {
        let (memory, new) = (self.cache.memory, Window { perms, ..old });
        let protect = |perms| {
            memory
                .pages
                .protect(old.range, perms)
                .map_err(|error| memory.refusal(error))
        };
        let mapped = &mut *self.cache.mapped.write();
        if old.is_writable() && !new.is_writable() {
            // Read-only first, so that no store by another thread comes too late.
            protect(old.perms - Perms::WRITE)?;
            (self
                .write_back_locked(mapped, old.bytes())
                .and_then(|()| protect(perms)))
            .inspect_err(|_| _ = protect(old.perms))?;
            mapped.forget_pages(old);
        } else {
            protect(perms)?;
        }
        if new.is_writable() && !old.is_writable() {
            self.note_resident(mapped, new);
        }
        mapped.set_window(new);
        Ok(())
    }

    /// Overwrites `into`, which holds the file from `offset` on, with what is resident.
    pub(super) fn read_mapped(self, mapped: &Mapped, offset: u64, into: &mut [u8]) -> Result<()> {
        if mapped.is_empty() {
            return Ok(());
        }
        let mut parts = mapped.resident_in(offset..offset + into.len() as u64);
        parts.try_for_each(|(part, address)| {
            let into = &mut into[within(offset, &part)];
            self.cache
                .memory
                .copy_committed(|user| user.read(address, into))
        })
    }

    /// Shows in the mappings that `bytes` of the file now hold `new`, or else zeros.
    pub(super) fn show(self, mapped: &mut Mapped, bytes: Range<u64>, new: Option<&[u8]>) {
        if bytes.is_empty() {
            return;
        }
        let memory = self.cache.memory;
        let copied = mapped
            .resident_in(bytes.clone())
            .try_for_each(|(part, address)| {
                let place = within(bytes.start, &part);
                let new =
                    new.map_or_else(|| &[0; PAGE_SIZE][..place.len()], |new| &new[place.clone()]);
                memory.copy_committed(|user| user.write(address, new))
            });
        // The pages are compared with the file from now on.
        let pages = bytes.start / PAGE * PAGE..bytes.end;
        mapped.digests.extract_if(pages, |_, _| true).for_each(drop);
        report(copied.and(self.discard(mapped, &bytes, |window| !window.is_writable())));
    }

    /// The same for a file that has grown by `bytes`. Only those of its old last page are mapped.
    pub(super) fn show_growth(self, mapped: &mut Mapped, bytes: Range<u64>) {
        let end = bytes.end.min(bytes.start.next_multiple_of(PAGE));
        self.show(mapped, bytes.start..end, None);
    }

    /// The same for `bytes` that are now a hole or past the end. Whole pages are freed.
    pub(super) fn show_hole(self, mapped: &mut Mapped, bytes: Range<u64>) {
        let first = bytes.start.next_multiple_of(PAGE).min(bytes.end);
        let whole = first..(bytes.end / PAGE * PAGE).max(first);
        self.show(mapped, bytes.start..whole.start, None);
        self.show(mapped, whole.end..bytes.end, None);
        if !whole.is_empty() {
            report(self.discard(mapped, &whole, |_| true));
        }
    }

    /// Has the pages that hold `bytes` loaded again, in the windows that pass `select`.
    fn discard(
        self,
        mapped: &mut Mapped,
        bytes: &Range<u64>,
        select: fn(&Window) -> bool,
    ) -> Result<()> {
        let memory = self.cache.memory;
        let mut windows = mapped.windows_on(bytes).into_iter().filter(select);
        windows.try_for_each(|window| {
            mapped.forget_pages(window);
            self.load(mapped, window, |source| {
                memory.pages.discard(window.range, Some(source))
            })
            .map_err(|error| memory.refusal(error))
        })
    }

    /// Gives the file what programs have stored in `bytes` through mappings.
    pub fn write_back(self, bytes: Range<u64>) -> Result<()> {
        self.write_back_locked(&mut self.cache.mapped.write(), bytes)
    }

    fn write_back_locked(self, mapped: &mut Mapped, bytes: Range<u64>) -> Result<()> {
        let runs: Vec<_> = mapped
            .resident_in(bytes.start / PAGE * PAGE..bytes.end)
            .collect();
        if runs.is_empty() {
            return Ok(());
        }
        let size = self.content.size()?;
        let (mut page, mut stored) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
        for (run, start) in runs {
            let offsets = (run.start..run.end.min(size)).step_by(PAGE_SIZE);
            for (offset, address) in offsets.zip((start..).step_by(PAGE_SIZE)) {
                self.cache
                    .memory
                    .copy_committed(|user| user.read(address, &mut page))?;
                let (len, digest) = (at_most(size - offset, PAGE_SIZE), self.digest_of(&page));
                let is_dirty = match mapped.digests.get(&offset) {
                    Some(&clean) => digest != Some(clean),
                    None => {
                        self.read_unmapped(offset, &mut stored[..len])? != len
                            || page[..len] != stored[..len]
                    }
                };
                if is_dirty {
                    let written = self.content.write_at(offset, &page[..len])?;
                    ensure!(
                        written == len,
                        ENOSPC,
                        "a mapped page was written back in part"
                    );
                }
                mapped.digests.extend(digest.map(|digest| (offset, digest)));
            }
        }
        Ok(())
    }
}

/// The file has changed all the same, so the call that changed it succeeds.
fn report(shown: Result<()>) {
    if let Err(error) = shown {
        log::error!("a shared mapping is out of date: {}", error.reason);
    }
}
