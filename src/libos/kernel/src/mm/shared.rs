//! Shared mappings of files.
//!
//! An EPC page has one address and no dirty bit. So the pages of a writable mapping are the
//! file's cache: `read` first writes them back, and `write` then updates them.
//!
//! A writer cannot hold the mappings' locks while it changes the file. So it marks the bytes as
//! *stale* in the same step, and whoever next gets to the mapping copies those in before anything
//! is written back.
//!
//! Lock order: `Views::changing`, an address space's maps, `Views::stale`, the manager's.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::{Mutex, RwLock, copy, memory};
use rangemap::RangeSet;

use super::access::copy_committed;
use super::area::{Area, FileMap, Sharing};
use super::{AddressSpace, Maps, Member, refusal};
use crate::errno::{Result, ensure};

/// A place where a file is mapped shared, for as long as an area refers to it.
pub struct View {
    pub(super) space: Weak<Member>,
    bias: usize,
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Eq for View {}

/// Bytes of which the file has a newer copy than its writable mapping.
#[derive(Default)]
struct Stale(RangeSet<u64>);

impl Stale {
    /// Copies them to `part`, which is writable.
    fn refresh(&mut self, part: PageRange, file: &FileMap) -> Result<()> {
        let shown = file.offset_of(part.start())..file.offset_of(part.end());
        for bytes in self.0.overlapping(&shown) {
            copy_in(part, file, bytes)?;
        }
        self.0.remove(shown);
        Ok(())
    }
}

/// The shared mappings of one file.
#[derive(Default)]
pub struct Views {
    may_have_any: AtomicBool,
    list: Mutex<Vec<Weak<View>>>,
    /// Held from a change to the file until the mappings show it.
    changing: Mutex<()>,
    /// The bytes of that change, less those that a writable mapping has been given. It is held for
    /// writing while bytes move between the file and such a mapping, and for reading while pages
    /// are loaded.
    stale: RwLock<Stale>,
}

impl Views {
    pub(super) fn register(&self, space: &Arc<Member>, bias: usize) -> Arc<View> {
        let space = &Arc::downgrade(space);
        let mut views = self.live().into_iter();
        views
            .find(|view| view.bias == bias && view.space.ptr_eq(space))
            .unwrap_or_else(|| {
                let view = Arc::new(View {
                    space: space.clone(),
                    bias,
                });
                let mut list = self.list.lock();
                list.push(Arc::downgrade(&view));
                self.may_have_any.store(true, Ordering::Release);
                view
            })
    }

    pub(super) fn live(&self) -> Vec<Arc<View>> {
        if !self.may_have_any.load(Ordering::Acquire) {
            return Vec::new();
        }
        let mut list = self.list.lock();
        list.retain(|view| view.strong_count() > 0);
        self.may_have_any.store(!list.is_empty(), Ordering::Release);
        list.iter().filter_map(Weak::upgrade).collect()
    }

    /// Calls `visit` on each part in place of the pages that hold `bytes` of the file.
    fn each_part(
        &self,
        bytes: Range<u64>,
        visit: impl Fn(PageRange, &Area, &FileMap) -> Result<()>,
    ) -> Result<()> {
        for view in self.live() {
            if let Some(space) = view.space.upgrade() {
                let maps = space.maps.read();
                for (part, area, file) in maps.parts_of(&view, bytes.clone()) {
                    maps.absent
                        .gaps(part)
                        .try_for_each(|part| visit(part, area, file))?;
                }
            }
        }
        Ok(())
    }

    /// Puts in the file what programs have stored in `bytes` through mappings.
    pub fn before_read(&self, bytes: Range<u64>) -> Result<()> {
        self.each_part(bytes, write_back)
    }

    /// Runs `write`, which returns the bytes that it changed, and shows those in the mappings.
    pub fn write(&self, write: impl FnOnce() -> Result<Range<u64>>) -> Result<Range<u64>> {
        let _changing = self.changing.lock();
        self.change(write)
    }

    /// Runs `resize`, which returns the file's old size and its new one. What that has cut off or
    /// brought in is then zero in the mappings, and their pages past the end fault.
    pub fn resize(&self, resize: impl FnOnce() -> Result<(u64, u64)>) -> Result<()> {
        let _changing = self.changing.lock();
        let mut old_size = 0;
        let tail = self.change(|| {
            let (old, new) = resize()?;
            old_size = old;
            let kept = old.min(new);
            Ok(kept..kept.next_multiple_of(PAGE_SIZE as u64))
        })?;
        _ = self.each_part(tail.end..old_size, |part, area, _| area.discard(part));
        Ok(())
    }

    fn change(&self, change: impl FnOnce() -> Result<Range<u64>>) -> Result<Range<u64>> {
        let mut stale = self.stale.write();
        let bytes = change()?;
        // A mapping that is made from now on loads the new bytes.
        if bytes.is_empty() || !self.may_have_any.load(Ordering::Acquire) {
            return Ok(bytes);
        }
        stale.0.insert(bytes.clone());
        drop(stale);
        let result = self.each_part(bytes.clone(), |part, area, file| {
            if area.perms.contains(Perms::WRITE) {
                self.stale.write().refresh(part, file)
            } else {
                area.discard(part)
            }
        });
        self.stale.write().0.clear();
        if let Err(error) = result {
            log::error!("a shared mapping is out of date: {}", error.reason);
        }
        Ok(bytes)
    }

    /// Runs `load`, which fills pages of a shared mapping, with no change to the file meanwhile.
    pub(super) fn while_unchanged<T>(&self, load: impl FnOnce() -> T) -> T {
        let _stale = self.stale.read();
        load()
    }
}

/// Calls `visit` on each committed page of `range`, until it fails.
fn each_used_page(range: PageRange, mut visit: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let mut result = Ok(());
    memory::user().each_used_run(range, |run| {
        result = result.and_then(|()| run.pages().try_for_each(&mut visit));
    });
    result
}

/// Writes to the file the pages of `part` that differ from it. The maps must be locked, which
/// keeps the pages committed.
pub(super) fn write_back(part: PageRange, area: &Area, file: &FileMap) -> Result<()> {
    if !area.perms.contains(Perms::WRITE) {
        return Ok(());
    }
    let mut stale = file.content.views().stale.write();
    stale.refresh(part, file)?;
    copy_out(part, file)
}

/// The same, for a part that is about to lose its write permission. It is made read-only first, so
/// that no store by another thread comes too late. On an error it is writable as before.
pub(super) fn write_back_last(part: PageRange, area: &Area, file: &FileMap) -> Result<()> {
    if !area.perms.contains(Perms::WRITE) {
        return Ok(());
    }
    let protect = |perms| memory::user().protect(part, perms).map_err(refusal);
    let mut stale = file.content.views().stale.write();
    stale.refresh(part, file)?;
    protect(area.perms - Perms::WRITE)?;
    copy_out(part, file).inspect_err(|_| _ = protect(area.perms))
}

fn copy_out(part: PageRange, file: &FileMap) -> Result<()> {
    let end = part.start() + file.len_in_file(part);
    each_used_page(part, |page| {
        let len = end.saturating_sub(page).min(PAGE_SIZE);
        let (mut mapped, mut stored) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
        copy_committed(|| copy::from_user(page, &mut mapped))?;
        file.content
            .read_at(file.offset_of(page), &mut stored[..len])?;
        if mapped[..len] != stored[..len] {
            let written = file
                .content
                .write_at(file.offset_of(page), &mapped[..len])?;
            ensure!(
                written == len,
                ENOSPC,
                "a mapped page was written back in part"
            );
        }
        Ok(())
    })
}

/// Copies `bytes` of the file to the committed pages of `part`, which is writable and may hold
/// other bytes that the file has not seen yet.
fn copy_in(part: PageRange, file: &FileMap, bytes: &Range<u64>) -> Result<()> {
    let first = at_most(
        bytes.start.saturating_sub(file.offset_of(part.start())),
        part.len(),
    );
    let len = at_most(bytes.end - bytes.start, part.len());
    let touched = PageRange::covering(part.start() + first, len).unwrap_or_default();
    each_used_page(touched.intersect(part), |page| {
        let offset = file.offset_of(page);
        let [start, end] =
            [bytes.start, bytes.end].map(|at| at_most(at.saturating_sub(offset), PAGE_SIZE));
        let mut stored = [0; PAGE_SIZE];
        file.content
            .read_at(offset + start as u64, &mut stored[start..end])?;
        copy_committed(|| copy::to_user(page + start, &stored[start..end]))
    })
}

fn at_most(distance: u64, len: usize) -> usize {
    usize::try_from(distance).map_or(len, |distance| distance.min(len))
}

/// Zeroes the bytes that `part` shows, in the file and in `part` if that is writable. The file's
/// holes stay as they are. The maps must be locked.
pub(super) fn erase(part: PageRange, area: &Area, file: &FileMap) -> Result<()> {
    let _stale = file.content.views().stale.write();
    let mut bytes = [0; PAGE_SIZE];
    for page in area.pages_in_file(part).pages() {
        let len = file.content.read_at(file.offset_of(page), &mut bytes)?;
        if bytes[..len].iter().any(|&byte| byte != 0) {
            file.content
                .write_at(file.offset_of(page), &[0; PAGE_SIZE][..len])?;
        }
    }
    if area.perms.contains(Perms::WRITE) {
        copy_in(part, file, &(0..u64::MAX))?;
    }
    Ok(())
}

impl AddressSpace {
    /// Writes back every shared mapping, as the process's exit must.
    pub fn write_back_all(&self) {
        let maps = self.0.maps.read();
        let named = maps
            .within(memory::user_span())
            .filter(|(_, area)| !area.is_anonymous());
        named.for_each(|(part, _)| maps.write_back_before_loss(part));
    }
}

impl Maps {
    /// Where `view` shows the pages that hold `bytes` of its file.
    pub(super) fn parts_of<'a>(
        &'a self,
        view: &'a Arc<View>,
        bytes: Range<u64>,
    ) -> impl Iterator<Item = (PageRange, &'a Area, &'a FileMap)> {
        let span = memory::user_span();
        let [start, end] = [bytes.start, bytes.end].map(|offset| {
            let address = i128::from(offset) + view.bias.cast_signed() as i128;
            usize::try_from(address.max(0)).map_or(span.end(), |address| address.min(span.end()))
        });
        let range = PageRange::covering(start, end.saturating_sub(start)).filter(|_| start < end);
        self.within(range.unwrap_or_default())
            .filter_map(move |(part, area)| {
                let file = area.file.as_ref()?;
                let is_ours =
                    matches!(&file.sharing, Sharing::Shared { view: own, .. } if own == view);
                is_ours.then_some((part, area, file))
            })
    }

    pub(super) fn write_back(&self, range: PageRange) -> Result<()> {
        let mut shared = self
            .in_place(range)
            .filter_map(|(part, area)| Some((part, area, area.shared_file()?)));
        shared.try_for_each(|(part, area, file)| write_back(part, area, file))
    }

    /// Writes back for a call that has no way to report a failure, and says so if data is lost.
    pub(super) fn write_back_before_loss(&self, range: PageRange) {
        if let Err(error) = self.write_back(range) {
            bellows_rt::logging::tell_user(format_args!(
                "changes to a shared mapping could not be written to its file: {}",
                error.reason
            ));
        }
    }
}
