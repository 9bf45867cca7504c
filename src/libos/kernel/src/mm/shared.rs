//! Shared mappings of files.
//!
//! An EPC page has one address and no dirty bit. So the pages of a writable mapping are the
//! file's cache: `read` first writes them back, `write` then updates them, and a second mapping of
//! the same bytes gets the same addresses or fails. Mappings that nobody can write are copies.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_rt::{Mutex, copy, memory};
use bellows_vm::Placement;

use super::access::copy_committed;
use super::area::{Area, FileMap, Sharing};
use super::{AddressSpace, Content, Maps};
use crate::errno::{Result, ensure};

/// A place where a file is mapped shared, for as long as an area refers to it.
pub struct View {
    space: Weak<AddressSpace>,
    bias: usize,
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Eq for View {}

/// The shared mappings of one file.
#[derive(Default)]
pub struct Views {
    may_have_any: AtomicBool,
    list: Mutex<Vec<Weak<View>>>,
}

impl Views {
    pub(super) fn register(&self, space: &Weak<AddressSpace>, bias: usize) -> Arc<View> {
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

    fn live(&self) -> Vec<Arc<View>> {
        if !self.may_have_any.load(Ordering::Acquire) {
            return Vec::new();
        }
        let mut list = self.list.lock();
        list.retain(|view| view.strong_count() > 0);
        self.may_have_any.store(!list.is_empty(), Ordering::Release);
        list.iter().filter_map(Weak::upgrade).collect()
    }

    /// Calls `visit` on each mapped part of the pages that hold `bytes` of the file.
    fn each_part(
        &self,
        bytes: Range<u64>,
        visit: impl Fn(PageRange, &Area, &FileMap) -> Result<()>,
    ) -> Result<()> {
        for view in self.live() {
            if let Some(space) = view.space.upgrade() {
                let maps = space.maps.read();
                for (part, area, file) in maps.parts_of(&view, bytes.clone()) {
                    visit(part, area, file)?;
                }
            }
        }
        Ok(())
    }

    /// Puts in the file what programs have stored in `bytes` through mappings.
    pub fn before_read(&self, bytes: Range<u64>) -> Result<()> {
        self.each_part(bytes, write_back)
    }

    /// Shows in the mappings what has been written to `bytes`.
    pub fn after_write(&self, bytes: Range<u64>) {
        let result = self.each_part(bytes.clone(), |part, area, file| {
            if area.perms.contains(Perms::WRITE) {
                refresh(part, file, &bytes)
            } else {
                Maps::discard(part, area)
            }
        });
        if let Err(error) = result {
            log::error!("a shared mapping is out of date: {}", error.reason);
        }
    }

    /// Zeroes what a change of size has cut off or brought in, and makes pages past the end fault.
    pub fn after_resize(&self, old: u64, new: u64) {
        let kept = old.min(new);
        let boundary = kept.next_multiple_of(PAGE_SIZE as u64);
        self.after_write(kept..boundary);
        _ = self.each_part(boundary..old, |part, area, _| Maps::discard(part, area));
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
fn refresh(part: PageRange, file: &FileMap, bytes: &Range<u64>) -> Result<()> {
    each_used_page(part, |page| {
        let offset = file.offset_of(page);
        let [start, end] = [bytes.start, bytes.end].map(|at| {
            usize::try_from(at.saturating_sub(offset)).map_or(PAGE_SIZE, |at| at.min(PAGE_SIZE))
        });
        let mut stored = [0; PAGE_SIZE];
        file.content
            .read_at(offset + start as u64, &mut stored[start..end])?;
        copy_committed(|| copy::to_user(page + start, &stored[start..end]))
    })
}

impl AddressSpace {
    /// Writes back every shared mapping, as the process's exit must.
    pub fn write_back_all(&self) {
        self.maps.read().write_back_before_loss(memory::user_span());
    }
}

impl Maps {
    /// Where `view` shows the pages that hold `bytes` of its file.
    fn parts_of<'a>(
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
                let file = area.file()?;
                let is_ours =
                    matches!(&file.sharing, Sharing::Shared { view: own, .. } if own == view);
                is_ours.then_some((part, area, file))
            })
    }

    pub(super) fn write_back(&self, range: PageRange) -> Result<()> {
        let mut shared = self
            .within(range)
            .filter_map(|(part, area)| Some((part, area, area.shared_file()?)));
        shared.try_for_each(|(part, area, file)| write_back(part, area, file))
    }

    /// Writes back for a call that has no way to report a failure, and says so if data is lost.
    pub(super) fn write_back_before_loss(&self, range: PageRange) {
        for (part, _) in self.within(range) {
            if let Err(error) = self.write_back(part) {
                bellows_rt::logging::tell_user(format_args!(
                    "changes to a shared mapping could not be written to its file: {}",
                    error.reason
                ));
            }
        }
    }

    /// The shared mappings of `bytes` of a file.
    fn aliases(&self, content: &dyn Content, bytes: &Range<u64>) -> Vec<(PageRange, Area)> {
        let views = content.views().live();
        let parts = views
            .iter()
            .flat_map(|view| self.parts_of(view, bytes.clone()));
        parts.map(|(part, area, _)| (part, area.clone())).collect()
    }

    /// The addresses that a new shared mapping of `bytes` must share with an earlier one, if any.
    pub(super) fn join_alias(
        &mut self,
        content: &dyn Content,
        bytes: Range<u64>,
        perms: Perms,
        placement: Placement,
    ) -> Result<Option<PageRange>> {
        let len = usize::try_from(bytes.end - bytes.start).unwrap_or(usize::MAX);
        let mut aliases = self.aliases(content, &bytes);
        if let Placement::Replace(start) = placement {
            aliases.retain(|(part, _)| !PageRange::sized(start, len).covers(*part));
        }
        let all_perms = aliases
            .iter()
            .fold(perms, |all, (_, area)| all | area.perms);
        if aliases.is_empty() || !all_perms.contains(Perms::WRITE) {
            return Ok(None);
        }
        let range = PageRange::sized(aliases[0].0.start(), len);
        let fits =
            |(part, area): &(PageRange, Area)| range.covers(*part) && area.perms.contains(perms);
        let is_whole = aliases.iter().map(|(part, _)| part.len()).sum::<usize>() == len;
        ensure!(
            placement == Placement::Anywhere && is_whole && aliases.iter().all(fits),
            EOPNOTSUPP,
            "a writable shared page cannot have two addresses"
        );
        for (part, mut area) in aliases {
            if let Some(Sharing::Shared { mappers, .. }) = area.sharing_mut() {
                *mappers += 1;
            }
            self.set(part, area);
        }
        Ok(Some(range))
    }

    /// Checks that `part` of a shared mapping may get `perms`, and saves what it would then hide.
    pub(super) fn prepare_shared_for(
        &self,
        perms: Perms,
        part: PageRange,
        area: &Area,
        file: &FileMap,
    ) -> Result<()> {
        if !perms.contains(Perms::WRITE) {
            return write_back(part, area, file);
        }
        let may_write = matches!(
            file.sharing,
            Sharing::Shared {
                may_write: true,
                ..
            }
        );
        ensure!(may_write, EACCES, "the file is not open for writing");
        let bytes = file.offset_of(part.start())..file.offset_of(part.end());
        let is_alone = self
            .aliases(&*file.content, &bytes)
            .iter()
            .all(|(alias, _)| *alias == part);
        ensure!(
            is_alone,
            EACCES,
            "a writable shared page cannot have two addresses"
        );
        Ok(())
    }
}
