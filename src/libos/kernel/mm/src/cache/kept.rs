//! Programs and libraries that stay mapped after their process has ended.
//!
//! A page has one address, so the verified and patched pages of a file serve only a process that
//! maps it at the same place. So the whole *extent* of a loaded file is kept as it is, and the next
//! process that loads the file is given those addresses. Where it maps what was mapped before and
//! could not be written, the pages stay. The rest are filled again, but need not be added.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::rt::{Mutex, heap};
use bellows_vm::{Kind, Placement};

use crate::area::{Area, FileMap, Sharing};
use crate::maps::{Maps, Ranges};
use crate::timeshare::{Claim, MapsGuard};
use crate::{AddressSpace, Backing, Content, Map, Memory};

const MAX_KEPT: usize = 128;
/// The most pages of a stack that is kept, since all are zeroed for the next process.
const MAX_STACK_PAGES: usize = 64;

/// The addresses of a loaded file or, with none, of a first stack.
#[derive(Clone)]
pub struct Extent {
    pub range: PageRange,
    pub content: Option<Arc<dyn Content>>,
}

struct Kept {
    extent: Extent,
    /// Its areas that cannot have been written.
    unchanged: Vec<(PageRange, Area)>,
    /// `None` once it is unmapped. Its file is let go later, where no lock is held.
    pages: Option<usize>,
    is_old: bool,
}

/// Oldest first. The lock is taken before the manager's, and after all others.
#[derive(Default)]
pub struct KeptExtents(Mutex<Vec<Kept>>);

/// What the manager still has of an extent that a space has been given.
#[derive(Default)]
pub struct Leftovers {
    /// Where its mappings are not this space's areas.
    pub ranges: Ranges,
    unchanged: Vec<(PageRange, Area)>,
}

impl Kept {
    fn unmap(&mut self, memory: &Memory) -> usize {
        // It can fail only for want of a record, and is then tried again.
        let freed = self
            .pages
            .take_if(|_| memory.pages.release(self.extent.range).is_ok());
        // That frees their stubs. The extent still has their file.
        freed.inspect(|_| self.unchanged.clear()).unwrap_or(0)
    }
}

fn address_of(content: Option<&Arc<dyn Content>>) -> Option<*const ()> {
    content.map(|it| Arc::as_ptr(it).cast())
}

impl Memory {
    /// Unmaps the kept extents that overlap `range`, and returns how many bytes they held.
    pub(crate) fn drop_kept(&self, range: PageRange) -> usize {
        let mut all = self.kept.0.lock();
        let overlapping = all.iter_mut().filter(|it| it.extent.range.overlaps(range));
        overlapping.map(|it| it.unmap(self) * PAGE_SIZE).sum()
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept
            .0
            .lock()
            .iter()
            .filter_map(|it| it.pages)
            .sum::<usize>()
            * PAGE_SIZE
    }

    /// Forgets the extents that were there at the last call, and says whether any are left.
    pub fn age_kept(&self) -> bool {
        let mut all = self.kept.0.lock();
        let is_over = |kept: &mut Kept| {
            if core::mem::replace(&mut kept.is_old, true) {
                kept.unmap(self);
            }
            kept.pages.is_none()
        };
        let over: Vec<_> = all.extract_if(.., is_over).collect();
        let has_more = !all.is_empty();
        drop(all);
        drop(over);
        has_more
    }

    fn keep(&self, kept: Kept) {
        let mut all = self.kept.0.lock();
        all.push(kept);
        let (mut count, mut pages) = (0, 0);
        for kept in all.iter_mut().rev().filter(|it| it.pages.is_some()) {
            (count, pages) = (count + 1, pages + kept.pages.unwrap_or(0));
            if count > MAX_KEPT || pages * PAGE_SIZE > self.settings.cache_budget.default_size() {
                kept.unmap(self);
            }
        }
        drop(all);
        self.clean.ring();
    }
}

impl AddressSpace {
    /// Holds the addresses where the last process had `content`, if they are kept, are `len` long
    /// and suit `placement`.
    pub fn hold_kept(
        &self,
        content: Option<&Arc<dyn Content>>,
        len: usize,
        placement: Placement,
    ) -> Option<PageRange> {
        self.inner
            .lock_to_map(|maps| maps.take_kept(content, len, placement))
    }

    /// Has an extent kept when the process ends.
    pub fn note_extent(&self, range: PageRange, content: Option<&Arc<dyn Content>>) {
        let content = content.cloned();
        self.inner
            .lock_to_map(|maps| maps.note_extent(Extent { range, content }));
    }

    /// The private mapping by which a dynamic loader reserves a file's extent, and over which it
    /// is about to map the other segments. It is readable, and may go anywhere.
    pub fn map_extent(&self, map: Map) -> Result<PageRange> {
        let Backing::File {
            content,
            offset: 0,
            zero_from,
        } = map.backing.clone()
        else {
            return self.map(map);
        };
        self.inner.lock_to_map(|maps| {
            let range = match maps.take_kept(Some(&content), map.len, map.placement) {
                Some(range) => {
                    let is_code = map.perms.contains(Perms::EXEC);
                    let stubs = is_code
                        .then(|| maps.stubs_for(&*content, range, 0))
                        .flatten();
                    let was_writable = map.perms.contains(Perms::WRITE);
                    let sharing = Sharing::Private {
                        zero_from,
                        stubs,
                        was_writable,
                    };
                    let file = FileMap {
                        content: content.clone(),
                        bias: range.start(),
                        sharing,
                    };
                    let area = Area::new(map.perms, map.kind, Some(file));
                    // The other segments are reused when they are mapped.
                    let first = maps
                        .leftovers
                        .unchanged
                        .iter()
                        .find(|(part, _)| range.covers(*part));
                    let first = first.map(|(part, _)| *part).unwrap_or_default();
                    maps.reuse_leftovers(first, &area);
                    maps.set(range, area);
                    range
                }
                None => maps.map(map)?,
            };
            maps.note_extent(Extent {
                range,
                content: Some(content),
            });
            Ok(range)
        })
    }
}

impl Maps {
    /// The parts of `range` where the manager has `area` already. They stop being left over.
    pub(crate) fn reuse_leftovers(&mut self, range: PageRange, area: &Area) -> Ranges {
        let (Leftovers { ranges, unchanged }, mut reused) =
            (&mut self.leftovers, Ranges::default());
        for (part, _) in unchanged.iter().filter(|(_, old)| old.can_share(area)) {
            ranges
                .within(part.intersect(range))
                .for_each(|it| reused.add(it));
        }
        reused.iter().for_each(|part| ranges.remove(part));
        reused
    }

    /// Gives the manager this space's areas in place of what is left over. False if it could not.
    pub(crate) fn replace_leftovers(&mut self) -> bool {
        if self.leftovers.ranges.is_empty() {
            self.leftovers.unchanged.clear();
            return true;
        }
        let memory = self.memory;
        core::mem::take(&mut self.leftovers)
            .ranges
            .iter()
            .all(|range| {
                let reserve = |(part, area): (PageRange, &Area)| {
                    area.reserve(memory, part.len(), Placement::Replace(part.start()))
                        .is_ok()
                };
                memory.hold_over(range).is_ok() && self.within(range).all(reserve)
            })
    }
}

impl MapsGuard<'_> {
    fn take_kept(
        &mut self,
        content: Option<&Arc<dyn Content>>,
        len: usize,
        placement: Placement,
    ) -> Option<PageRange> {
        if content.is_some_and(|it| it.digest().is_none()) {
            return None;
        }
        let mut all = self.memory.kept.0.lock();
        let index = all.iter().rposition(|Kept { extent, pages, .. }| {
            let suits = [
                Placement::Anywhere,
                Placement::Exactly(extent.range.start()),
            ]
            .contains(&placement);
            suits
                && pages.is_some()
                && extent.range.len() == len
                && address_of(extent.content.as_ref()) == address_of(content)
        })?;
        let Kept {
            extent, unchanged, ..
        } = all.remove(index);
        drop(all);
        self.claimed.add(extent.range);
        self.leftovers.ranges.add(extent.range);
        self.leftovers.unchanged.extend(unchanged);
        Some(extent.range)
    }

    fn note_extent(&mut self, extent: Extent) {
        let is_verified = extent
            .content
            .as_ref()
            .is_none_or(|it| it.digest().is_some());
        let memory = self.memory;
        if is_verified
            && memory.pages.trims_unused()
            && memory.settings.cache_budget.keeps_clean_pages
        {
            self.extents.retain(|old| !old.range.overlaps(extent.range));
            self.extents.push(extent);
        }
    }

    /// Leaves to the cache the extents of a space that is ending, if no sibling has them.
    pub(crate) fn keep_extents(&mut self) {
        let memory = self.memory;
        for extent in core::mem::take(&mut self.extents) {
            let (range, content) = (extent.range, address_of(extent.content.as_ref()));
            let is_foreign = |(_, area): (_, &Area)| {
                let file = area.file.as_ref().map(|file| &file.content);
                area.shared_file().is_some() || (file.is_some() && address_of(file) != content)
            };
            if !self.is_mapped(range)
                || self.absent.overlaps(range)
                || self.is_contested(range)
                || self.within(range).any(is_foreign)
            {
                continue;
            }
            let mut pages = 0;
            memory
                .pages
                .each_used_run(range, |run| pages += run.page_count());
            let is_stack = self.within(range).all(|(_, area)| area.kind == Kind::Stack);
            if (is_stack && pages > MAX_STACK_PAGES)
                || !memory.settings.cache_budget.allows(memory.manager, 0)
            {
                continue;
            }
            self.abandon(range, Claim::GivenUp);
            heap::charging(None, || {
                let unchanged = self.within(range).filter(|(_, area)| !area.may_differ());
                let unchanged = unchanged.map(|(part, area)| (part, area.clone())).collect();
                self.forget(range);
                self.claimed.remove(range);
                memory.keep(Kept {
                    extent,
                    unchanged,
                    pages: Some(pages),
                    is_old: false,
                });
            });
        }
    }
}
