//! The owner of a region, whose process runs the monitor.
//!
//! A thread of its own serves the mailboxes. So does the owner's accessor while it waits, so that a
//! hand-over to the owner needs no third thread.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use bellows_guest::Origin;
use parking_lot::Mutex;

use crate::bell::{Bell, Deadline, Occasion, Patience};
use crate::layout::MONITOR_BELL;
use crate::link::Link;
use crate::messages::{Answer, Grant, Refusal, Request};
use crate::monitor::Monitor;
use crate::platform::{Area, Platform};
use crate::seats::Seats;
use crate::sys::Bellows;
use crate::types::Result;
use crate::{AccessorId, Error, Identity, MAX_SIZE, Name, Permissions, Region, file, pages};

struct Shared {
    area: Arc<dyn Area>,
    seats: Mutex<Seats>,
    is_destroyed: AtomicBool,
    /// Whether the owner has the region mapped, and whether that accessor sleeps.
    is_mapped: AtomicBool,
    is_asleep: AtomicBool,
}

impl Shared {
    fn bell(&self) -> Bell<'_> {
        Bell(&*self.area, MONITOR_BELL)
    }

    /// Serves the mailboxes for the monitor's own thread, and says whether anything had come.
    fn poll(&self) -> bool {
        let mut seats = self.seats.lock();
        let has_served = seats.poll();
        let has_news = seats.own_grant.is_some() || seats.monitor.end.is_some();
        drop(seats);
        if has_news && self.is_asleep.swap(false, SeqCst) {
            self.bell().ring_for_all();
        }
        has_served
    }

    fn serve(&self) {
        let is_over = || self.is_destroyed.load(SeqCst);
        let patience = Patience::default();
        while !is_over() {
            if self
                .bell()
                .sleep(Deadline::NEVER, || (self.poll() || is_over()).then_some(()))
                .is_ok()
            {
                // It stops as soon as a ring was another's to serve.
                let mut is_first = true;
                self.bell().spin(&patience, || {
                    (!self.poll() & !std::mem::take(&mut is_first)).then_some(())
                });
            }
        }
    }
}

/// The maker of a region. Dropping it destroys the region.
pub struct Owner {
    shared: Arc<Shared>,
    file: file::Owned,
    origin: Origin,
    thread: Option<JoinHandle<()>>,
}

impl Owner {
    /// Makes a region of `size` zeros, as the file `path` on a `hostfs` mount.
    pub fn create(path: impl AsRef<Path>, size: usize) -> Result<Self> {
        Self::create_on(Arc::new(Bellows), path.as_ref(), size)
    }

    pub(crate) fn create_on(platform: Arc<dyn Platform>, path: &Path, size: usize) -> Result<Self> {
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::Invalid("the size must be from 1 byte to 64 GiB"));
        }
        let (name, own) = (file::name(path)?, Identity::on(&*platform)?);
        let origin = Origin::here().map_err(|error| Error::System("watch for forks", error))?;
        let (area, file) = file::create(&*platform, path, pages::file_len(size))?;
        let seats = Seats::new(
            platform,
            area.clone(),
            name,
            Monitor::new(area.clone(), size, own),
        );
        let [is_destroyed, is_mapped, is_asleep] = Default::default();
        let shared = Arc::new(Shared {
            area,
            seats: Mutex::new(seats),
            is_destroyed,
            is_mapped,
            is_asleep,
        });
        let mut owner = Self {
            shared: shared.clone(),
            file,
            origin,
            thread: None,
        };
        let thread = thread::Builder::new()
            .name("region".into())
            .spawn(move || shared.serve());
        owner.thread = Some(thread.map_err(|error| Error::System("start a thread", error))?);
        Ok(owner)
    }

    fn check_origin(&self) -> Result<()> {
        self.origin.is_here().then_some(()).ok_or(Error::Forked)
    }

    /// Lets the enclaves with this name map the region from now on, with at most these permissions.
    pub fn share(&self, name: Name, maximum: Permissions) -> Result<()> {
        self.check_origin()?;
        let shares = &mut self.shared.seats.lock().monitor.shares;
        if shares.iter().any(|(known, _)| *known == name) {
            return Err(Error::Invalid(
                "the region is shared with that name already, and a maximum is fixed",
            ));
        }
        shares.push((name, maximum));
        Ok(())
    }

    /// Maps the region for the owner, whose maximum is everything and who must take the lock like any other.
    pub fn map(&self) -> Result<Region> {
        self.check_origin()?;
        if self.shared.is_mapped.swap(true, SeqCst) {
            return Err(Error::Invalid("the owner has the region mapped already"));
        }
        Region::join(
            Box::new(OwnLink {
                shared: self.shared.clone(),
                id: None,
                patience: Patience::default(),
            }),
            self.shared.area.clone(),
        )
    }

    /// Ends the region. Every accessor's calls then fail with [`Error::Destroyed`].
    pub fn destroy(self) {}
}

impl Drop for Owner {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.origin.is_here() {
            // The child has no such thread to let go of.
            return std::mem::forget(thread);
        }
        self.file.remove();
        let mut seats = self.shared.seats.lock();
        seats.monitor.end = Some(Refusal::Destroyed);
        seats.send_news();
        drop(seats);
        self.shared.is_destroyed.store(true, SeqCst);
        self.shared.bell().ring_for_all();
        _ = thread.map(JoinHandle::join);
    }
}

/// The way from the owner's own accessor to the monitor.
struct OwnLink {
    shared: Arc<Shared>,
    id: Option<AccessorId>,
    patience: Patience,
}

impl Link for OwnLink {
    fn call(&mut self, request: Request) -> Result<Answer> {
        let mut seats = self.shared.seats.lock();
        let reply = match self.id {
            Some(id) => seats.monitor.serve(id, request),
            None => seats.monitor.admit(None),
        };
        if let Ok(Answer::Mapped { accessor, .. }) = &reply {
            self.id = Some(accessor.id);
        }
        seats.send_news();
        Ok(reply?)
    }

    fn check(&mut self) -> Result<()> {
        self.shared
            .seats
            .lock()
            .monitor
            .end
            .map_or(Ok(()), |end| Err(end.into()))
    }

    fn await_grant(&mut self, deadline: Deadline) -> Result<Option<Grant>> {
        let shared = &*self.shared;
        let look = || {
            let mut seats = shared.seats.lock();
            seats.poll();
            let end = seats.monitor.end.map(|end| Err(end.into()));
            let news = end.or_else(|| seats.own_grant.take().map(|grant| Ok(Some(grant))));
            news.or_else(|| deadline.remaining().is_zero().then_some(Ok(None)))
        };
        loop {
            if let Some(found) = shared.bell().spin(&self.patience, look) {
                // A ring may have been left to this thread.
                shared.poll();
                return found;
            }
            loop {
                shared.is_asleep.store(true, SeqCst);
                let woken = shared.bell().sleep(deadline, look);
                shared.is_asleep.store(false, SeqCst);
                match woken {
                    Ok(found) => return found,
                    Err(Occasion::Rung) => break,
                    Err(Occasion::Silence) => {}
                }
            }
        }
    }

    fn leave(&mut self) {
        let mut seats = self.shared.seats.lock();
        self.id.into_iter().for_each(|id| seats.monitor.remove(id));
        seats.own_grant = None;
        seats.send_news();
        self.shared.is_mapped.store(false, SeqCst);
    }
}
