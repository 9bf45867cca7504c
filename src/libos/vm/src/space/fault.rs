//! Page faults, and how much around one to commit.

use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use super::streams::Stream;
use super::{Kind, Space};
use crate::engine::Fill;
use crate::pages::{LIVE, State};
use crate::{Error, Source};

/// The aligned block of a source that a fault loads at the least: code and tables are seldom
/// touched in order, but their neighbours are soon wanted. A fault costs about three pages.
const SOURCE_BLOCK_PAGES: usize = 8;
/// What a faulting thread accepts itself when the background will do the rest: enough to keep it
/// busy until that has started.
const LEAD_PAGES: usize = 16;
/// What it accepts when it has shown itself quicker than the background.
const CATCH_UP_PAGES: usize = 128;
/// What the first fault on a stack commits. Many threads never use more.
const FIRST_STACK_PAGES: usize = 3;
/// With no room to speculate, a window is at most this share of the run so far.
const CAUTIOUS_DIVISOR: usize = 4;

impl Space {
    /// Resolves a fault, after which the access can be tried again. The host can forge or repeat
    /// faults, so one that the record says cannot have happened succeeds, and needs no source.
    pub fn fault(
        &self,
        address: usize,
        access: Perms,
        source: Option<&dyn Source>,
    ) -> Result<(), Error> {
        self.fault_within(self.span, address, access, source)
    }

    /// The same, but no page outside `limits` is committed.
    pub fn fault_within(
        &self,
        limits: PageRange,
        address: usize,
        access: Perms,
        source: Option<&dyn Source>,
    ) -> Result<(), Error> {
        if !self.span.contains(address) {
            return Err(Error::Denied);
        }
        let page = PageRange::page_of(address);
        if let Some(result) = self
            .manager
            .fault_if_pinned(page, access, || self.is_repeated(page))
        {
            return result;
        }
        self.call(|| {
            let result = self.resolve(limits, page, access, source);
            if result.is_err() {
                let _regions = self.regions.read();
                self.manager.note_stray(page);
            }
            result
        })
    }

    /// Records a fault that is refused whatever is mapped there, as for another process's memory.
    pub fn refuse(&self, address: usize) {
        if self.span.contains(address) {
            self.call(|| {
                let _regions = self.regions.read();
                self.manager.note_stray(PageRange::page_of(address));
            });
        }
    }

    /// One needless fault is a race with the background. More may mean that the page is gone.
    fn is_repeated(&self, page: PageRange) -> bool {
        self.last_needless_fault.swap(page.start(), Relaxed) == page.start()
    }

    fn resolve(
        &self,
        limits: PageRange,
        page: PageRange,
        access: Perms,
        source: Option<&dyn Source>,
    ) -> Result<(), Error> {
        let (manager, regions) = (self.manager, self.regions.read());
        let region = regions.at(page.start()).expect("regions tile the space");
        let mapping = region
            .mapping()
            .filter(|mapping| mapping.perms.contains(access));
        let mapping = mapping.ok_or(Error::Denied)?;
        let state = manager.state_of(page);
        if state.is_some_and(|state| LIVE.contains(&state)) {
            if self.is_repeated(page) {
                manager.prove(page, mapping.perms);
            }
            return Ok(());
        }
        // A caller that took the page for committed can be wrong, if its file has just shrunk.
        if mapping.has_source && source.is_none() {
            return Err(Error::Unreadable);
        }
        let fill = self.fill(mapping, source);
        let bounds = fill.readable(region.range().intersect(limits));
        if !bounds.covers(page) {
            return Err(Error::Unreadable);
        }
        // The speculative pages come first, so that the worker has them to add while this thread accepts.
        // Their failure is none of the program's.
        let whole_fault = manager.tuning.whole_mapping_fault;
        let commits_all = whole_fault != 0 && region.count_fault() == whole_fault;
        let _regions = (!mapping.has_source).then_some(regions);
        if commits_all {
            manager.commit(page, fill.needed())?;
            _ = manager.commit(bounds, fill);
        } else if manager.tuning.fault_around_max > PAGE_SIZE {
            let is_behind = state == Some(State::Promised);
            let stream = self.follow(page, mapping.kind, is_behind);
            self.commit_around(stream, bounds, fill, is_behind);
        }
        manager.commit(page, fill.needed())
    }

    /// The run that a fault on `page` continues or starts.
    fn follow(&self, page: PageRange, kind: Kind, is_behind: bool) -> Stream {
        let manager = self.manager;
        let taken = self.streams().lock().take(page.start());
        let mut stream = match taken {
            Some((stream, previous)) => {
                let (low, high) = (previous.min(stream.last), previous.max(stream.last));
                manager.confirm(PageRange::new(low, high));
                stream
            }
            None => Stream {
                covered: page,
                last: page.start(),
                window: match kind {
                    _ if is_behind => LEAD_PAGES,
                    Kind::Stack => FIRST_STACK_PAGES,
                    _ => 1,
                },
                is_descending: kind == Kind::Stack,
            },
        };
        if !is_behind {
            let affordable = manager
                .speculation_room()
                .max(stream.length() / CAUTIOUS_DIVISOR);
            stream.window = stream.window.min(affordable);
        }
        let [min, max] = [
            manager.tuning.fault_around_min,
            manager.tuning.fault_around_max,
        ];
        stream.window = stream
            .window
            .min(max / PAGE_SIZE)
            .max(min / PAGE_SIZE)
            .max(1);
        stream
    }

    /// Commits a run's window, and has what follows it committed in the background.
    fn commit_around(
        &self,
        mut stream: Stream,
        bounds: PageRange,
        fill: Fill<'_>,
        is_behind: bool,
    ) {
        let manager = self.manager;
        let page = PageRange::page_of(stream.last);
        let onward = |count: usize| {
            let len = count * PAGE_SIZE;
            let start = if stream.is_descending {
                page.end().saturating_sub(len)
            } else {
                page.start()
            };
            PageRange::sized(start, len).intersect(bounds)
        };

        let ahead = (2 * stream.window).min(manager.stride());
        let ahead = ahead.min(manager.speculation_room());
        let has_help = fill.is_plain() && !stream.is_descending && stream.window >= LEAD_PAGES;
        let (mut now, later) = if has_help && ahead >= stream.window {
            let own = if is_behind {
                CATCH_UP_PAGES
            } else {
                LEAD_PAGES
            };
            (onward(stream.window.min(own)), onward(ahead))
        } else if fill.source.is_some() {
            (onward(stream.window.min(CATCH_UP_PAGES)), page)
        } else {
            (onward(stream.window), page)
        };
        let block = SOURCE_BLOCK_PAGES * PAGE_SIZE;
        if fill.source.is_some() && manager.tuning.fault_around_max >= block {
            let around = PageRange::sized(page.start() - page.start() % block, block);
            now = hull(now, around.intersect(bounds));
        }

        if fill.source.is_some() || stream.is_descending {
            manager.note_fixed_growth(now);
        }
        stream.covered = hull(stream.covered, hull(now, later));
        self.streams().lock().put(stream);
        // First, so that the worker can go straight on to it.
        if later.end() > now.end() {
            manager.commit_later(PageRange::new(now.end(), later.end()), State::Promised);
        }
        if now != page {
            _ = manager.commit(now, fill);
        }
    }
}

fn hull(a: PageRange, b: PageRange) -> PageRange {
    PageRange::new(a.start().min(b.start()), a.end().max(b.end()))
}
