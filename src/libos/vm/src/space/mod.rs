//! An address space: the handful of calls by which the layers above reach memory.

mod explicit;
mod fault;
mod pin;
mod place;
mod regions;
mod reserve;
mod streams;

use crate::sync::{SHARDS, rw_acquisitions};
use core::ops::Deref;
use core::sync::atomic::AtomicUsize;
use once_cell::race::OnceRef;

use bellows_abi::layout::Area;
use bellows_abi::page::{PageRange, Perms};

pub use self::explicit::{Announce, Reservation, Tag};
use self::regions::{Mapping, Regions};
use self::reserve::Growth;
use self::streams::Streams;
use crate::engine::Fill;
use crate::pages::State;
use crate::sync::{Mutex, RwLock};
use crate::{Error, Manager, Owner, Source};

/// What a range is for, which tells the manager how likely its pages are to be touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Ordinary memory.
    Dense,
    /// Memory of which little may ever be touched, as with `MAP_NORESERVE`.
    Sparse,
    /// Memory that is used from the top down.
    Stack,
    /// No memory at all: addresses kept from placement, for a later [`Placement::Replace`]. They
    /// behave as unmapped ones do.
    Held,
}

/// Where a range may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Wherever is cheapest.
    Anywhere,
    /// At the lowest free addresses in this range.
    Within(PageRange),
    /// At this page-aligned address, if it is free.
    Exactly(usize),
    /// At this page-aligned address, in place of whatever is there.
    Replace(usize),
}

/// A range to reserve.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Its length: one or more whole pages.
    pub len: usize,
    /// Where it may go.
    pub placement: Placement,
    /// What it allows. Writing or executing needs reading too.
    pub perms: Perms,
    /// What it is for.
    pub kind: Kind,
}

/// A span of addresses, and what each part of it is reserved for.
///
/// A mapping that was reserved with a [`Source`] must be given one again by every call that takes
/// it, and such a call must keep to that mapping. The source is read with the regions unlocked, so
/// that a slow file holds up nobody else. So the caller must not let that mapping change meanwhile,
/// or fault while it is being reserved or discarded.
pub struct Space {
    manager: &'static Manager,
    span: PageRange,
    owner: Owner,
    regions: RwLock<Regions>,
    growth: Mutex<Growth>,
    streams: Mutex<Streams>,
    /// Those of the threads of the other shards, made on first use.
    more_streams: [OnceRef<'static, Mutex<Streams>>; SHARDS - 1],
    /// The page of the last fault that the record says cannot have happened.
    last_needless_fault: AtomicUsize,
}

impl Space {
    /// A space over `area`, which no other may overlap. [`Placement::Anywhere`] goes outside
    /// `window` only when there is no room in it.
    pub fn new(
        manager: &'static Manager,
        area: Area,
        window: PageRange,
        owner: Owner,
    ) -> Result<Self, Error> {
        let regions = Regions::new(manager, area.span, window)?;
        // They hold whatever the host chose.
        manager.enrol(area.added, Perms::RW, State::Dirty)?;
        manager.fence(area.added, owner);
        Ok(Self {
            manager,
            span: area.span,
            owner,
            regions: RwLock::new(regions),
            growth: Mutex::default(),
            streams: Mutex::default(),
            more_streams: [const { OnceRef::new() }; _],
            last_needless_fault: AtomicUsize::new(0),
        })
    }

    /// How often the lock of its regions has been taken.
    #[must_use]
    pub fn acquisitions(&self) -> u64 {
        rw_acquisitions(&self.regions)
    }

    /// The calling thread's runs of faults. No chunk may be locked.
    fn streams(&self) -> &Mutex<Streams> {
        let own = self
            .manager
            .shard()
            .checked_sub(1)
            .map(|index| &self.more_streams[index]);
        let made = own.map(|it| it.get_or_try_init(|| self.manager.new_record(Mutex::default)));
        made.and_then(Result::ok).unwrap_or(&self.streams)
    }

    /// Runs `call`, and then schedules the background work that it made.
    fn call<T>(&self, call: impl FnOnce() -> T) -> T {
        let result = call();
        self.manager.schedule_jobs();
        result
    }

    fn fill<'a>(&self, mapping: Mapping, source: Option<&'a dyn Source>) -> Fill<'a> {
        assert!(
            source.is_some() || !mapping.has_source,
            "a mapping's source was left out"
        );
        Fill {
            perms: mapping.perms,
            source: source.filter(|_| mapping.has_source),
            owner: self.owner,
            is_needed: false,
        }
    }

    /// Frees `range`, in which there may be holes. On an error nothing has changed.
    pub fn release(&self, range: PageRange) -> Result<(), Error> {
        let range = range.intersect(self.span);
        self.call(|| {
            let mut regions = self.regions.write();
            regions.prepare_gap(range)?;
            self.growth.lock().shrink(range.page_count());
            self.manager.vacate(range);
            self.unreserve(&mut regions, range);
            Ok(())
        })
    }

    /// Trims the pages of `range` now, whatever they hold and whatever their type. Its reservation
    /// stays.
    pub fn remove(&self, range: PageRange) {
        self.manager
            .trim_within(range.intersect(self.span), usize::MAX, |table| {
                !table.absent()
            });
    }

    fn unreserve(&self, regions: &mut Regions, range: PageRange) {
        regions.assign(range, None);
        self.manager.shelve(range, self.owner);
    }

    /// Changes what `range` allows. On an error nothing has changed.
    pub fn protect(&self, range: PageRange, perms: Perms) -> Result<(), Error> {
        self.call(|| {
            let mut regions = self.regions.write();
            regions.check_mapped(range)?;
            regions.prepare()?;
            let mut rest = range;
            while let Some((part, old)) = regions.take_first(&mut rest) {
                if old.perms == perms {
                    continue;
                }
                let mapping = Mapping { perms, ..old };
                regions.assign(part, Some(mapping));
                self.manager.reprotect(part, perms);
                if !mapping.has_source {
                    let fill = self.fill(mapping, None);
                    self.manager.adopt(part, fill);
                    if old.perms.is_empty() && self.commits_at_once(mapping) {
                        // What the limit forbids now is left to the faults.
                        _ = self.manager.commit(part, fill);
                    }
                }
            }
            Ok(())
        })
    }

    /// Makes `range` read as it did when it was reserved, and lets its pages go.
    pub fn discard(&self, range: PageRange, source: Option<&dyn Source>) -> Result<(), Error> {
        self.call(|| {
            self.each_mapping(
                range,
                || self.regions.write(),
                |part, mapping| {
                    self.manager.vacate(part);
                    if !self.commits_at_once(mapping) {
                        self.manager.trim_overflow(part);
                    }
                    let fill = self.fill(mapping, source);
                    self.manager.adopt(part, fill);
                    if self.owner == Owner::System && self.commits_at_once(mapping) {
                        // A trim may have taken pages while they were vacant, and these must not fault.
                        _ = self.manager.commit(part, fill);
                    }
                    Ok(())
                },
            )
        })
    }

    /// Calls `visit` on each mapping of `range`, under `lock` unless the mapping has a source.
    fn each_mapping<Guard: Deref<Target = Regions>>(
        &self,
        mut range: PageRange,
        lock: impl Fn() -> Guard,
        mut visit: impl FnMut(PageRange, Mapping) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut regions = lock();
        regions.check_mapped(range)?;
        while let Some((part, mapping)) = regions.take_first(&mut range) {
            if mapping.has_source {
                drop(regions);
                visit(part, mapping)?;
                regions = lock();
            } else {
                visit(part, mapping)?;
            }
        }
        Ok(())
    }

    /// Commits the accessible pages of `range` now. On an error, some may be committed.
    pub fn commit(&self, range: PageRange, source: Option<&dyn Source>) -> Result<(), Error> {
        self.call(|| {
            self.each_mapping(
                range,
                || self.regions.read(),
                |part, mapping| {
                    if mapping.perms.is_empty() {
                        return Ok(());
                    }
                    self.manager
                        .commit(part, self.fill(mapping, source).needed())
                },
            )
        })
    }

    /// Calls `visit` on each run of `range` that may differ from what a fault would bring, lowest
    /// first. No lock is held meanwhile.
    pub fn each_used_run(&self, range: PageRange, visit: impl FnMut(PageRange)) {
        self.manager
            .each_used_run(range.intersect(self.span), visit);
    }
}
