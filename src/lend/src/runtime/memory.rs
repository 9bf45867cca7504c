//! The program's memory in the enclave's range.
//!
//! Linux's mappings of it wait in the *shadow*, and every change is made there too. A page comes in from there
//! at its first touch, and goes back there at the end. So a move in copies nothing.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_vm::{Kind, Page, Placement, Request, Source};
use parking_lot::RwLock;
use rangemap::{RangeMap, RangeSet};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::engine::Engine;
use super::start::program;
use super::{Leave, gate, sys};
use crate::layout::{ENCLAVE, POOL, USER, shadow, touches};
use crate::proc;

/// Anonymous memory of this length is worth freeing as it moves in, and looking through for an unused end.
const LARGE: usize = 1 << 20;
/// The most that is looked through, in all.
const SEARCHED: usize = 1 << 30;
/// In `pagemap`: the page is present, or swapped out.
const HAS_CONTENT: u64 = 3 << 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Zeros,
    /// Pages come from the shadow.
    Anonymous,
    File,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Area {
    /// As Linux has them.
    pub perms: Perms,
    pub content: Content,
    /// Whether its pages may differ from the shadow's.
    pub may_differ: bool,
}

pub fn addresses(range: PageRange) -> Range<usize> {
    range.start()..range.end()
}

/// What the page tables allow, given what was asked for.
pub fn effective(perms: Perms) -> Perms {
    if perms.is_empty() {
        perms
    } else {
        perms | Perms::READ
    }
}

struct Shadow(PageRange);

impl Source for Shadow {
    fn range(&self) -> PageRange {
        self.0
    }

    fn read(&self, address: usize, into: &mut [Page]) -> bool {
        let is_read = sys::peek(
            shadow(PageRange::page_of(address)).start(),
            into.as_mut_bytes(),
        );
        if let Some(sites) = program().sites.get() {
            (address..)
                .step_by(PAGE_SIZE)
                .zip(into)
                .for_each(|(address, page)| sites.patch(address, &mut page.0));
        }
        is_read
    }
}

#[derive(Default)]
pub struct Areas(pub RangeMap<usize, Area>);

impl Areas {
    /// The mapped parts of `range`.
    pub fn parts(&self, range: PageRange) -> impl Iterator<Item = (PageRange, Area)> {
        self.0
            .overlapping(addresses(range))
            .map(move |(it, area)| (PageRange::new(it.start, it.end).intersect(range), *area))
    }

    pub fn cover(&self, range: PageRange) -> bool {
        self.0.gaps(&addresses(range)).next().is_none()
    }

    /// Moves every mapping of the enclave's range to the shadow. After an error none has moved.
    pub fn hide() -> Result<Self> {
        let mut vmas = proc::maps("/proc/thread-self")?;
        vmas.retain(|it| it.range.overlaps(ENCLAVE));
        ensure!(
            vmas.iter().all(|it| USER.covers(it.range) && !it.is_shared),
            "it has shared memory among its code"
        );
        sys::map(shadow(USER), Perms::empty(), libc::MAP_FIXED_NOREPLACE)
            .context("it has too few addresses to spare")?;
        let (pagemap, mut budget) = (File::open("/proc/thread-self/pagemap").ok(), SEARCHED);
        let mut areas = Self::default();
        program().hooks.set_place(true, 0);
        for vma in vmas {
            let used = match &pagemap {
                Some(pagemap) if vma.is_anonymous && vma.range.len() >= LARGE => {
                    used_part(pagemap, vma.range, &mut budget)
                }
                _ => vma.range,
            };
            if let Err(error) = sys::relocate(vma.range, shadow(vma.range).start()) {
                areas.reveal();
                return Err(error).context("its memory cannot be moved");
            }
            let content = if vma.is_anonymous {
                Content::Anonymous
            } else {
                Content::File
            };
            let area = Area {
                perms: vma.perms,
                content,
                may_differ: vma.perms.contains(Perms::WRITE),
            };
            areas.0.insert(addresses(vma.range), area);
            if used != vma.range {
                areas.0.insert(
                    used.end()..vma.range.end(),
                    Area {
                        content: Content::Zeros,
                        ..area
                    },
                );
            }
        }
        Ok(areas)
    }

    /// Moves them back. The enclave must be gone.
    pub fn reveal(&self) {
        let runs: RangeSet<_> = self.0.iter().map(|it| it.0.clone()).collect();
        for part in runs.iter().map(|it| PageRange::new(it.start, it.end)) {
            sys::relocate(shadow(part), part.start())
                .expect("the mappings go back to where they were");
        }
        sys::unmap(shadow(USER));
        program()
            .hooks
            .set_place(false, self.parts(POOL).last().map_or(0, |it| it.0.end()));
    }
}

/// `range` without the pages at its end that were never touched.
fn used_part(pagemap: &File, range: PageRange, budget: &mut usize) -> PageRange {
    let (mut end, mut entries) = (range.end(), [0_u64; 2048]);
    while end > range.start() && *budget > 0 {
        let count = entries.len().min((end - range.start()) / PAGE_SIZE);
        let start = end - count * PAGE_SIZE;
        *budget = budget.saturating_sub(end - start);
        if pagemap
            .read_exact_at(
                entries[..count].as_mut_bytes(),
                (start / PAGE_SIZE * 8) as u64,
            )
            .is_err()
        {
            break;
        }
        if let Some(last) = entries[..count]
            .iter()
            .rposition(|it| it & HAS_CONTENT != 0)
        {
            return PageRange::new(range.start(), start + (last + 1) * PAGE_SIZE);
        }
        end = start;
    }
    PageRange::new(range.start(), end)
}

/// The mappings while the program is inside.
pub struct Inside {
    pub engine: Arc<Engine>,
    pub areas: Areas,
}

impl Inside {
    fn with_source<T>(
        range: PageRange,
        area: Area,
        call: impl FnOnce(Option<&dyn Source>) -> T,
    ) -> T {
        call((area.content != Content::Zeros).then_some(&Shadow(range)))
    }

    /// Tells the manager of an area. If it refuses, the area is whole in the shadow.
    pub fn reserve(&self, range: PageRange, area: Area, kind: Kind) -> Result<(), Leave> {
        let request = Request {
            len: range.len(),
            placement: Placement::Replace(range.start()),
            perms: effective(area.perms),
            kind,
        };
        Self::with_source(range, area, |source| {
            self.engine.space().reserve(request, source)
        })?;
        Ok(())
    }

    pub fn discard(&self, range: PageRange) -> Result<(), Leave> {
        for (part, area) in self.areas.parts(range) {
            Self::with_source(part, area, |source| {
                self.engine.space().discard(part, source)
            })?;
        }
        Ok(())
    }

    fn check(&self, address: usize, len: usize, access: Perms) -> Result<PageRange, Leave> {
        let range = PageRange::covering(address, len).ok_or(Leave::CALL)?;
        Leave::unless(
            self.areas.cover(range)
                && self
                    .areas
                    .parts(range)
                    .all(|it| effective(it.1.perms).contains(access)),
        )?;
        Ok(range)
    }

    /// Makes these bytes usable by the gate.
    pub fn commit(&self, address: usize, len: usize, access: Perms) -> Result<(), Leave> {
        for (part, area) in self.areas.parts(self.check(address, len, access)?) {
            Self::with_source(part, area, |source| {
                self.engine.space().commit(part, source)
            })?;
        }
        Ok(())
    }

    /// Copies the changed pages to the shadow.
    fn write_back(&self) {
        let space = self.engine.space();
        for (part, area) in self.areas.parts(USER).filter(|it| it.1.may_differ) {
            let protect = |perms| sys::protect(shadow(part), perms).expect("it has been writable");
            if area.perms.is_empty() {
                _ = space.protect(part, Perms::READ);
            }
            let mut is_unlocked = false;
            space.each_used_run(part, |run| {
                if !area.perms.contains(Perms::WRITE) && !std::mem::replace(&mut is_unlocked, true)
                {
                    protect(Perms::RW);
                }
                gate::copy(run.start(), shadow(run).start(), run.len());
            });
            is_unlocked.then(|| protect(area.perms));
        }
    }
}

/// All of the program's memory. An access that cannot be made gives [`Leave`], and Linux then answers.
pub struct Memory(pub RwLock<Option<Inside>>);

impl Memory {
    /// For a thread that has not parked, which the stay waits for.
    pub fn engine(&self) -> Arc<Engine> {
        self.0
            .read()
            .as_ref()
            .expect("the program is inside")
            .engine
            .clone()
    }

    pub fn fault(&self, address: usize, access: Perms) -> Result<(), Leave> {
        let inside = self.0.read();
        let found = inside
            .as_ref()
            .and_then(|it| Some((it, it.areas.0.get_key_value(&address)?)));
        let (inside, (range, &area)) = found.ok_or(bellows_vm::Error::Denied)?;
        let range = PageRange::new(range.start, range.end);
        Inside::with_source(range, area, |source| {
            inside.engine.space().fault(address, access, source)
        })?;
        let around = PageRange::new(
            page_floor(address).saturating_sub(LARGE / 2),
            page_floor(address) + LARGE / 2,
        );
        // Other threads that are reading those pages from the shadow will find them accepted.
        if area.content == Content::Anonymous && area.may_differ && range.len() >= LARGE {
            inside
                .engine
                .space()
                .each_used_run(around.intersect(range), |run| sys::discard(shadow(run)));
        }
        Ok(())
    }

    /// Fails unless [`Self::write`] can fail only for want of EPC.
    pub fn check_writable(&self, address: usize, len: usize) -> Result<(), Leave> {
        match &*self.0.read() {
            Some(inside) if touches(ENCLAVE, address, len) => {
                inside.check(address, len, Perms::WRITE).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Leave> {
        match &*self.0.read() {
            Some(inside) if touches(ENCLAVE, address, into.len()) => {
                inside.commit(address, into.len(), Perms::READ)?;
                gate::copy(address, sys::address_mut(into), into.len());
                Ok(())
            }
            _ => Leave::unless(sys::peek(address, into)),
        }
    }

    pub fn write(&self, address: usize, bytes: &[u8]) -> Result<(), Leave> {
        match &*self.0.read() {
            Some(inside) if touches(ENCLAVE, address, bytes.len()) => {
                inside.commit(address, bytes.len(), Perms::WRITE)?;
                gate::copy(sys::address(bytes), address, bytes.len());
                Ok(())
            }
            _ => Leave::unless(sys::poke(address, bytes)),
        }
    }

    pub fn load<T: FromBytes + IntoBytes + Immutable>(&self, address: usize) -> Result<T, Leave> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes()).map(|()| value)
    }

    /// Puts every byte in the shadow. Once the engine is dropped, the areas can be revealed.
    pub fn close(&self) -> Option<Inside> {
        self.0.write().take().inspect(Inside::write_back)
    }
}
