//! The model, and the checks of each step against it.

use std::collections::BTreeMap;
use std::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Tuning;
use bellows_vm::{Error, Kind, Owner, Placement, Request, Source};

use crate::cases::{Case, Content, Place, Spot, Step};
use bellows_fake::{
    Access, FLOOR, File, Frame, PROGRAM_START, RESERVE_PAGES, Rig, SYSTEM_SPAN, pages, plain,
};

pub const SPAN_PAGES: usize = 2048;
const PROGRAM_SPAN: PageRange = pages(PROGRAM_START, SPAN_PAGES);

/// A reserved page.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// `None` if it is only held.
    perms: Option<Perms>,
    file: Option<File>,
    written: Option<u64>,
    /// Whether it is a system page that the limit kept `protect` from committing.
    is_deferred: bool,
}

impl Entry {
    fn word(&self, page: usize) -> Result<u64, Error> {
        let fresh = self.file.map_or(Ok(0), |file| file.word(page))?;
        Ok(self.written.unwrap_or(fresh))
    }
}

pub struct Oracle {
    rig: Rig,
    tuning: Tuning,
    preadded: usize,
    entries: BTreeMap<usize, Entry>,
    reservations: Vec<PageRange>,
}

fn span_of(owner: Owner) -> PageRange {
    match owner {
        Owner::Program => PROGRAM_SPAN,
        Owner::System => SYSTEM_SPAN,
    }
}

fn as_source(file: Option<&File>) -> Option<&dyn Source> {
    file.map(|file| file as &dyn Source)
}

impl Oracle {
    pub fn new(case: &Case) -> Self {
        let rig = Rig::new(case.tuning, case.worker, SPAN_PAGES, case.preadded);
        rig.fake.state().closing = case.closing;
        Self {
            preadded: rig.resident(),
            rig,
            tuning: case.tuning,
            entries: BTreeMap::new(),
            reservations: Vec::new(),
        }
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Reserve(spot, place, kind, perms, content) => {
                self.reserve(spot, place, kind, perms, content)
            }
            Step::Release(spot) => self.release(self.locate(spot)),
            Step::Protect(spot, perms) => self.protect(self.locate_mapped(spot), perms),
            Step::Discard(spot) => self.discard(self.locate_mapped(spot)),
            Step::Commit(spot) => self.commit(self.locate_mapped(spot)),
            Step::Touch(spot, access, stride) => {
                let mut order: Vec<_> = self
                    .locate(spot)
                    .pages()
                    .step_by(stride.unsigned_abs())
                    .collect();
                if stride < 0 {
                    order.reverse();
                }
                order.into_iter().for_each(|page| self.touch(page, access));
            }
            Step::Jobs(count) => (0..count).for_each(|_| self.rig.step_due_jobs()),
            Step::Serve(count) => {
                (0..count).for_each(|_| _ = self.rig.fake.serve(&mut self.rig.fake.state()))
            }
            Step::Wait { micros } => self.rig.run_for(Duration::from_micros(micros)),
            Step::Idle => self.rig.idle(),
        }
        self.check_frames();
    }

    /// Frees everything, and checks what stays.
    pub fn finish(mut self) {
        for span in [PROGRAM_SPAN, SYSTEM_SPAN] {
            let mut unseen: BTreeMap<_, _> = self.entries.range(span.start()..span.end()).collect();
            self.rig.space(span.start()).each_used_run(span, |run| {
                run.pages().for_each(|page| _ = unseen.remove(&page))
            });
            assert!(
                unseen.values().all(|entry| entry.written.unwrap_or(0) == 0),
                "a written page is in no used run"
            );
        }
        self.release(SYSTEM_SPAN);
        self.release(PROGRAM_SPAN);
        self.release(SYSTEM_SPAN);
        assert!(self.entries.is_empty());
        if let Some(limit) = self.tuning.cache_limit {
            let state = self.rig.fake.state();
            let accepted = state
                .frames
                .values()
                .filter(|&&frame| frame != Frame::Pending);
            assert!(accepted.count() <= self.preadded + limit / PAGE_SIZE);
        }
        self.rig.idle();
        self.check_frames();
        if self.tuning.background_trim {
            // Pages are kept for wasted version pages, and to stay just above a multiple of 512.
            let usage = self.rig.manager.usage();
            let wasted = usage.versions - usage.peak.div_ceil(512);
            let spared = 4 * wasted + if usage.held % 512 == 1 { 128 } else { 0 };
            assert!(self.rig.resident() <= self.tuning.cache_keep / PAGE_SIZE + spared);
        }
    }

    fn locate(&self, spot: Spot) -> PageRange {
        let span = span_of(spot.owner);
        let mut earlier = self
            .reservations
            .iter()
            .rev()
            .filter(|&&range| span.covers(range));
        let around = spot
            .anchor
            .and_then(|index| earlier.nth(index))
            .unwrap_or(&span);
        pages(
            around.start() + spot.offset % around.page_count() * PAGE_SIZE,
            spot.count,
        )
        .intersect(span)
    }

    /// The same, but mostly cut short at the first page that is not mapped.
    fn locate_mapped(&self, spot: Spot) -> PageRange {
        let range = self.locate(spot);
        let mapped = range
            .pages()
            .take_while(|&page| self.entry(page).perms.is_some())
            .count();
        if mapped == 0 || spot.count.is_multiple_of(8) {
            range
        } else {
            range.first_pages(mapped)
        }
    }

    fn entry(&self, page: usize) -> Entry {
        self.entries.get(&page).copied().unwrap_or_default()
    }

    /// Whether an access to the page faults while it is unmapped.
    fn must_fault(&self, page: usize) -> bool {
        self.tuning.strict_unmap || (self.tuning.close_unmapped && PROGRAM_SPAN.contains(page))
    }

    fn first_reserved(&self, range: PageRange) -> Option<usize> {
        self.entries
            .range(range.start()..range.end())
            .next()
            .map(|(&page, _)| page)
    }

    fn is_mapped(&self, range: PageRange) -> bool {
        range.pages().all(|page| self.entry(page).perms.is_some())
    }

    fn edit(&mut self, range: PageRange, change: impl Fn(&mut Entry)) {
        range
            .pages()
            .for_each(|page| change(self.entries.entry(page).or_default()));
    }

    fn clear(&mut self, range: PageRange) {
        self.entries.retain(|&page, _| !range.contains(page));
    }

    /// The front of `range` that one call may cover, and the source for it. As in the kernel, the
    /// source reaches no further than what is left of its mapping.
    fn one_mapping(&self, range: PageRange) -> (PageRange, Option<File>) {
        let file = self.entry(range.start()).file;
        let is_same = |page: &usize| self.entry(*page).file == file;
        let front = range.first_pages(range.pages().take_while(is_same).count());
        let source = file.map(|file| {
            let [below, above] = [
                PageRange::new(0, range.start()),
                PageRange::new(range.start(), PROGRAM_SPAN.end()),
            ];
            let start = below
                .pages()
                .rev()
                .take_while(is_same)
                .last()
                .unwrap_or(range.start());
            let last = above.pages().take_while(is_same).last().unwrap();
            File {
                range: file
                    .range
                    .intersect(PageRange::new(start, last + PAGE_SIZE)),
                ..file
            }
        });
        (front, source)
    }

    /// Panics if `error` is anything but a limit that `wanted` would pass with no cache at all.
    fn check_refusal(&self, error: Error, wanted: PageRange) {
        assert_eq!(error, Error::CommitLimit);
        let state = self.rig.fake.state();
        let cached = state.frames.iter().filter(|&(&page, &frame)| {
            wanted.contains(page) || frame == Frame::Pending || self.entry(page).perms.is_none()
        });
        let needed = state.epc() - cached.count() + wanted.page_count().max(1);
        let limit = self.tuning.commit_limit.expect("there is a limit") / PAGE_SIZE;
        assert!(
            needed + self.rig.manager.usage().versions > limit - RESERVE_PAGES,
            "refused with {needed} of {limit} pages needed"
        );
    }

    /// What any access that does not fault would see, so that no page goes unchecked.
    fn check_frames(&self) {
        let state = self.rig.fake.state();
        self.rig.fake.check_usage(&state);
        for (&page, &frame) in &state.frames {
            let Frame::Accepted(perms, word) = frame else {
                continue;
            };
            let entry = self.entry(page);
            match entry.perms {
                _ if perms.is_empty() => {}
                Some(allowed) => {
                    assert!(!state.is_closed(page), "mapped {page:#x} is closed");
                    assert_eq!((perms, Ok(word)), (allowed, entry.word(page)), "{page:#x}")
                }
                None => assert!(
                    !self.tuning.strict_unmap && (state.is_closed(page) || !self.must_fault(page)),
                    "unmapped {page:#x} is accessible"
                ),
            }
        }
        for (page, entry) in &self.entries {
            let is_system = SYSTEM_SPAN.contains(*page) && !entry.is_deferred;
            let is_open = entry.perms.is_some_and(|perms| !perms.is_empty());
            if is_open && (is_system || entry.written.is_some_and(|word| word != 0)) {
                let frame = Frame::Accepted(entry.perms.unwrap(), entry.word(*page).unwrap());
                assert_eq!(
                    state.frames.get(page),
                    Some(&frame),
                    "{page:#x} must be present"
                );
            }
        }
    }

    fn reserve(&mut self, spot: Spot, place: Place, kind: Kind, perms: Perms, content: Content) {
        let (at, span) = (self.locate(spot).start(), span_of(spot.owner));
        let placement = match place {
            Place::Anywhere => Placement::Anywhere,
            Place::Within => Placement::Within(pages(at, 2 * spot.count + 100)),
            Place::Exactly => Placement::Exactly(at),
            Place::Replace => Placement::Replace(at),
        };
        let request = Request {
            perms,
            kind,
            ..plain(spot.count, placement)
        };
        if matches!(content, Content::Zeros) || kind == Kind::Held || spot.owner == Owner::System {
            self.request(span, request, None);
        } else if let Some(range) = self.request(
            span,
            Request {
                kind: Kind::Held,
                ..request
            },
            None,
        ) {
            let half = range.first_pages(spot.count / 2);
            let file = File {
                id: self.reservations.len() as u64,
                range: if matches!(content, Content::Short) {
                    half
                } else {
                    range
                },
                broken: pages(
                    half.end(),
                    if matches!(content, Content::Failing) {
                        2
                    } else {
                        0
                    },
                ),
            };
            self.request(
                span,
                Request {
                    placement: Placement::Replace(range.start()),
                    ..request
                },
                Some(file),
            );
        }
    }

    /// Where the model would put a request, if it has no choice; else where it could.
    fn place(&self, span: PageRange, request: Request) -> Result<PageRange, Error> {
        let at = |start| PageRange::sized(start, request.len);
        let lowest = |window: PageRange| {
            let mut fits = window.pages().map(at).filter(|&range| window.covers(range));
            fits.find(|&range| self.first_reserved(range).is_none())
                .ok_or(Error::NoSpace)
        };
        match request.placement {
            Placement::Anywhere => lowest(span),
            Placement::Within(window) => lowest(window.intersect(span)),
            Placement::Exactly(start) | Placement::Replace(start) if !span.covers(at(start)) => {
                Err(Error::NoSpace)
            }
            Placement::Exactly(start) if self.first_reserved(at(start)).is_some() => {
                Err(Error::InUse)
            }
            Placement::Exactly(start) | Placement::Replace(start) => Ok(at(start)),
        }
    }

    fn request(
        &mut self,
        span: PageRange,
        request: Request,
        file: Option<File>,
    ) -> Option<PageRange> {
        let expected = self.place(span, request);
        let result = self
            .rig
            .space(span.start())
            .reserve(request, as_source(file.as_ref()));
        match (result, expected) {
            (Err(Error::CommitLimit), Ok(range)) => {
                self.check_refusal(Error::CommitLimit, range);
                // A replacement may have left its range free, and only another request can tell.
                let page = self.first_reserved(range)?;
                let probe = Request {
                    kind: Kind::Held,
                    ..plain(1, Placement::Exactly(page))
                };
                let probed = self.rig.space(page).reserve(probe, None);
                if probed != Err(Error::InUse) {
                    self.clear(range);
                    self.edit(probed.ok()?, |_| {});
                }
                return None;
            }
            (Ok(range), Ok(_)) if request.placement == Placement::Anywhere => {
                assert!(span.covers(range) && range.len() == request.len);
                assert_eq!(self.first_reserved(range), None, "reservations overlap");
            }
            // Gaps do not merge across the floor, so a range that straddles it is never chosen.
            (Ok(range), Ok(lowest)) if lowest != range && Self::straddles_floor(lowest) => {
                assert!(
                    matches!(request.placement, Placement::Within(window) if window.covers(range))
                );
                assert_eq!(self.first_reserved(range), None, "reservations overlap");
            }
            (Err(Error::NoSpace), Ok(lowest)) if Self::straddles_floor(lowest) => {}
            _ => assert_eq!(result, expected),
        }
        let range = result.ok()?;
        let perms = (request.kind != Kind::Held).then_some(request.perms);
        self.edit(range, |entry| {
            *entry = Entry {
                perms,
                file,
                ..Entry::default()
            }
        });
        self.reservations.push(range);
        Some(range)
    }

    fn straddles_floor(range: PageRange) -> bool {
        range.start() < FLOOR && FLOOR < range.end()
    }

    fn release(&mut self, range: PageRange) {
        match self.rig.space(range.start()).release(range) {
            Ok(()) => self.clear(range),
            Err(error) => self.check_refusal(error, PageRange::default()),
        }
    }

    fn protect(&mut self, range: PageRange, perms: Perms) {
        let result = self.rig.space(range.start()).protect(range, perms);
        if !self.is_mapped(range) {
            return assert_eq!(result, Err(Error::Denied));
        }
        if let Err(error) = result {
            return self.check_refusal(error, PageRange::default());
        }
        let has_limit = self.tuning.commit_limit.is_some();
        self.edit(range, |entry| {
            entry.is_deferred |= has_limit && entry.perms == Some(Perms::empty());
            entry.perms = Some(perms);
        });
    }

    fn discard(&mut self, range: PageRange) {
        let (range, file) = self.one_mapping(range);
        let result = self
            .rig
            .space(range.start())
            .discard(range, as_source(file.as_ref()));
        if !self.is_mapped(range) {
            return assert_eq!(result, Err(Error::Denied));
        }
        assert_eq!(result, Ok(()));
        self.edit(range, |entry| entry.written = None);
    }

    fn commit(&mut self, range: PageRange) {
        let (range, file) = self.one_mapping(range);
        let result = self
            .rig
            .space(range.start())
            .commit(range, as_source(file.as_ref()));
        match result {
            _ if !self.is_mapped(range) => assert_eq!(result, Err(Error::Denied)),
            Err(Error::Unreadable) => assert!(file.unwrap().broken.overlaps(range)),
            Err(error) => self.check_refusal(error, range),
            Ok(()) => {
                let faults = self.rig.counts().faults;
                for page in file
                    .map_or(range, |file| file.range.intersect(range))
                    .pages()
                {
                    if self.entry(page).perms != Some(Perms::empty()) {
                        self.touch(page, Access::Read);
                    }
                }
                assert_eq!(self.rig.counts().faults, faults, "a committed page faults");
            }
        }
    }

    fn touch(&mut self, page: usize, access: Access) {
        let entry = self.entry(page);
        let is_allowed = entry
            .perms
            .is_some_and(|perms| perms.contains(access.needs()));
        if SYSTEM_SPAN.contains(page) && !is_allowed {
            return;
        }
        if entry.perms.is_none() && !self.must_fault(page) {
            // A stale access may succeed, and a stale write would then spoil the cache.
            return assert!(matches!(self.rig.read(page), Ok(_) | Err(Error::Denied)));
        }
        let (range, file) = self.one_mapping(PageRange::page_of(page));
        let result = self.rig.access(page, access, as_source(file.as_ref()));
        match (result, access) {
            _ if !is_allowed => assert_eq!(result, Err(Error::Denied), "{page:#x}"),
            (Err(Error::CommitLimit), _) => self.check_refusal(Error::CommitLimit, range),
            (Ok(_), Access::Write(word)) => {
                assert!(entry.word(page).is_ok(), "{page:#x} has no content");
                self.edit(range, |entry| entry.written = Some(word));
            }
            _ => assert_eq!(result, entry.word(page), "{page:#x}"),
        }
    }
}
