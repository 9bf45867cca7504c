//! One accessor's view of a region.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bellows_guest::Origin;

use crate::bell::Deadline;
use crate::layout::MAX_WRITE;
use crate::link::{Link, SeatLink};
use crate::messages::{Answer, Grant, Request, State};
use crate::pages::{self, Pages, covering};
use crate::platform::{Area, Platform};
use crate::sys::Bellows;
use crate::types::Result;
use crate::{Accessor, AccessorId, Error, MAX_SIZE, Name, PAGE_SIZE, Permissions, Stats, file};

/// How often it looks for an owner or an accessor that has yet to come.
const RETRY: Duration = Duration::from_millis(10);
/// The most bytes that are read under one snapshot.
const MAX_READ: usize = 1024 * PAGE_SIZE;

/// A mapped region. Dropping it unmaps it; if it has the lock then, the region is lost as if it had died.
pub struct Region {
    link: Box<dyn Link>,
    pages: Pages,
    accessor: Accessor,
    size: usize,
    view: Permissions,
    /// That of the newest state that it has been given.
    version: u64,
    origin: Origin,
}

/// Repeats `attempt` for as long as it fails with an error that `may_pass`.
fn retry<T>(
    timeout: Duration,
    may_pass: fn(&Error) -> bool,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Deadline::after(timeout);
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && !deadline.remaining().is_zero() => {
                thread::sleep(deadline.remaining().min(RETRY))
            }
            result => return result,
        }
    }
}

/// The parts of `range` between multiples of `step`.
fn pieces(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (range.start - range.start % step..range.end).step_by(step);
    starts.map(move |start| start.max(range.start)..range.end.min(start + step))
}

impl Region {
    /// Maps the region at `path`, if its owner has the name `owner` and has shared it with this enclave.
    /// It waits up to `timeout` for that. The view starts as the maximum, without the lock.
    pub fn map(path: impl AsRef<Path>, owner: &Name, timeout: Duration) -> Result<Self> {
        Self::map_on(&Bellows, path.as_ref(), owner, timeout)
    }

    pub(crate) fn map_on(
        platform: &dyn Platform,
        path: &Path,
        owner: &Name,
        timeout: Duration,
    ) -> Result<Self> {
        let name = file::name(path)?;
        let may_pass = |error: &Error| {
            matches!(
                error,
                Error::NotFound | Error::NotShared | Error::OwnerDied | Error::Destroyed
            )
        };
        retry(timeout, may_pass, || {
            let area = file::open(platform, path)?;
            Self::join(
                Box::new(SeatLink::connect(platform, area.clone(), &name, owner)?),
                area,
            )
        })
    }

    pub(crate) fn join(mut link: Box<dyn Link>, area: Arc<dyn Area>) -> Result<Self> {
        let parts = link.call(Request::Map).and_then(|answer| match answer {
            Answer::Mapped {
                accessor,
                size: size @ 1..=MAX_SIZE,
            } if pages::file_len(size) <= area.len() => {
                let origin =
                    Origin::here().map_err(|error| Error::System("watch for forks", error))?;
                Ok((Pages::new(area, size)?, accessor, size, origin))
            }
            _ => Err(Error::Tampered),
        });
        let (pages, accessor, size, origin) = parts.inspect_err(|_| link.leave())?;
        Ok(Self {
            link,
            pages,
            accessor,
            size,
            view: accessor.maximum - Permissions::LOCK,
            version: 0,
            origin,
        })
    }

    /// Its bytes.
    #[must_use]
    pub fn size(&self) -> usize {
        self.size
    }

    /// This accessor, with its number and its maximum.
    #[must_use]
    pub fn accessor(&self) -> Accessor {
        self.accessor
    }

    /// What it may do now.
    #[must_use]
    pub fn view(&self) -> Permissions {
        self.view
    }

    /// The counts so far.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.pages.stats
    }

    fn has_lock(&self) -> bool {
        self.view.contains(Permissions::LOCK)
    }

    fn check(&mut self) -> Result<()> {
        self.origin.is_here().then_some(()).ok_or(Error::Forked)?;
        self.link.check()
    }

    /// Every accessor, this one included.
    pub fn accessors(&mut self) -> Result<Vec<Accessor>> {
        self.check()?;
        match self.link.call(Request::List)? {
            Answer::Accessors(all) => Ok(all),
            _ => Err(Error::Tampered),
        }
    }

    /// The one other accessor with this name that may have the lock. It waits up to `timeout` for one.
    pub fn find(&mut self, name: &Name, timeout: Duration) -> Result<AccessorId> {
        retry(
            timeout,
            |error| matches!(error, Error::NoAccessor),
            || {
                let mut found = self.accessors()?;
                found.retain(|it| {
                    it.id != self.accessor.id
                        && it.maximum.contains(Permissions::LOCK)
                        && name.fits(&it.identity)
                });
                match found[..] {
                    [] => Err(Error::NoAccessor),
                    [only] => Ok(only.id),
                    _ => Err(Error::Ambiguous),
                }
            },
        )
    }

    /// Sets the view, beneath the maximum. To gain the lock it waits up to `timeout`, and then fails with
    /// [`Error::Locked`]. Giving the lock up publishes the changes.
    pub fn change(&mut self, view: Permissions, timeout: Duration) -> Result<()> {
        self.check()?;
        if !self.accessor.maximum.contains(view) {
            return Err(Error::Denied);
        }
        match (self.has_lock(), view.contains(Permissions::LOCK)) {
            (false, true) => self.acquire(timeout)?,
            (true, false) => self.release(None)?,
            _ => {}
        }
        self.view = view;
        Ok(())
    }

    /// Publishes the changes and hands the lock to another accessor, so that nobody has the region between
    /// the two. After [`Error::NoAccessor`] this one still has the lock.
    pub fn transfer(&mut self, to: AccessorId) -> Result<()> {
        self.check()?;
        self.has_lock().then_some(()).ok_or(Error::NotHolder)?;
        self.release(Some(to))
    }

    /// Waits up to `timeout` to be handed the lock, and says by whom. It fails at once if the region is
    /// destroyed, and soon if its owner or the holder dies.
    pub fn wait(&mut self, timeout: Duration) -> Result<AccessorId> {
        self.check()?;
        if self.has_lock() {
            return Err(Error::Invalid(
                "this accessor has the lock, so nobody can hand it over",
            ));
        }
        let grant = self
            .link
            .await_grant(Deadline::after(timeout))?
            .ok_or(Error::TimedOut)?;
        self.accept(grant);
        grant.from.ok_or(Error::Tampered)
    }

    /// Publishes the changes, frees the lock if it has it, and gives back the decrypted pages.
    pub fn unmap(mut self) -> Result<()> {
        self.check()?;
        if !self.has_lock() {
            self.link
                .await_grant(Deadline::after(Duration::ZERO))?
                .inspect(|&it| self.accept(it));
        }
        self.change(Permissions::empty(), Duration::ZERO)
    }

    fn adopt(&mut self, state: State) {
        if state.version >= self.version {
            (self.version, self.pages.root) = (state.version, state.root);
        }
    }

    fn accept(&mut self, grant: Grant) {
        grant.state.into_iter().for_each(|it| self.adopt(it));
        self.view |= Permissions::LOCK;
    }

    fn acquire(&mut self, timeout: Duration) -> Result<()> {
        let waits = !timeout.is_zero();
        self.link.call(Request::Lock { waits })?;
        let mut grant = self.link.await_grant(Deadline::after(timeout))?;
        if grant.is_none() {
            self.link.call(Request::Cancel)?;
            grant = self.link.await_grant(Deadline::after(Duration::ZERO))?;
        }
        grant.map(|it| self.accept(it)).ok_or(Error::Locked)
    }

    fn release(&mut self, to: Option<AccessorId>) -> Result<()> {
        let root = self.pages.commit();
        self.version += u64::from(root.is_some());
        let reply = self.link.call(Request::Release { root, to });
        self.view
            .set(Permissions::LOCK, matches!(reply, Err(Error::NoAccessor)));
        reply.map(drop)
    }

    fn check_access(
        &mut self,
        wanted: Permissions,
        offset: usize,
        len: usize,
    ) -> Result<Range<usize>> {
        self.check()?;
        match wanted - self.view {
            missing if missing.is_empty() => {}
            Permissions::LOCK => return Err(Error::NotHolder),
            _ => return Err(Error::Denied),
        }
        let end = offset.checked_add(len).filter(|&end| end <= self.size);
        end.map(|end| offset..end)
            .ok_or(Error::OutOfRange { offset, len })
    }

    /// The holder's bytes, where they lie.
    pub fn bytes(&mut self, offset: usize, len: usize) -> Result<&[u8]> {
        let range = self.check_access(Permissions::READ | Permissions::LOCK, offset, len)?;
        self.pages.load(covering(&range))?;
        Ok(self.pages.bytes(range))
    }

    /// The same, to change them. All their pages are sealed when the lock is given up.
    pub fn bytes_mut(&mut self, offset: usize, len: usize) -> Result<&mut [u8]> {
        let range = self.check_access(Permissions::all(), offset, len)?;
        self.pages.change(range, false)
    }

    /// Copies bytes out. Without the lock, each page is as it was at some moment during the call.
    pub fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<()> {
        let range = self.check_access(Permissions::READ, offset, into.len())?;
        for piece in pieces(range, MAX_READ) {
            match self.has_lock() {
                true => self.pages.load(covering(&piece))?,
                false => self.load_unlocked(covering(&piece))?,
            }
            into[piece.start - offset..piece.end - offset].copy_from_slice(self.pages.bytes(piece));
        }
        Ok(())
    }

    /// A writer may replace a page just as it is read. That is tampering only if the state has stayed.
    fn load_unlocked(&mut self, pages: Range<usize>) -> Result<()> {
        let mut failed = None;
        loop {
            let Answer::State(state) = self.link.call(Request::Snapshot)? else {
                return Err(Error::Tampered);
            };
            self.adopt(state);
            match self.pages.load(pages.clone()) {
                Err(Error::Tampered) if failed.replace(state.version) != Some(state.version) => {}
                result => return result,
            }
        }
    }

    /// Copies bytes in. Without the lock the owner writes them, up to 16 KiB at a time, and they count at once.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let range = self.check_access(Permissions::WRITE, offset, bytes.len())?;
        if self.has_lock() && self.accessor.maximum.contains(Permissions::READ) {
            self.pages.change(range, true)?.copy_from_slice(bytes);
            return Ok(());
        }
        for piece in pieces(range, MAX_WRITE) {
            let bytes = bytes[piece.start - offset..piece.end - offset].to_vec();
            if let Answer::State(state) = self.link.call(Request::Write {
                offset: piece.start,
                bytes,
            })? {
                self.adopt(state);
            }
        }
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.link.leave();
        }
    }
}
