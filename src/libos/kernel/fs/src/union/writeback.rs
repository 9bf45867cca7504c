//! What every store needs that no program asks for: checkpoints, commits, and giving back its
//! cache.
//!
//! Two tasks do the timing, and sleep for good while no store is used. Work that waits for the
//! host's disk gets a thread for as long as it takes.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::iter;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use core::time::Duration;

use bellows_abi::seal::Progress;
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::rt::executor::Channel;
use bellows_base::rt::logging::tell_user;
use bellows_base::rt::{executor, park, thread};
use spin::Once;

use super::volume::Volume;
use crate::store::Store;
use crate::store::{self, KeyServer};

/// How long a change waits to be committed, and how long an unused cache stays at the least.
const PERIOD: Duration = Duration::from_secs(4);
/// How long a change waits for a checkpoint. The rest of the 200 ms within which it must outlast
/// `kill -9` is for the writing, and for a busy host.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(50);
/// How often an emergency looks for a store to be unlocked, and the pause in between.
const EMERGENCY_TRIES: u32 = 5000;
const EMERGENCY_PAUSE: Duration = Duration::from_millis(1);

const AWAKE: u8 = 4;

struct Link {
    volume: Arc<Volume>,
    next: Box<Once<Link>>,
}

/// Every store that has been mounted.
pub struct Stores {
    /// It only grows, and is read without a lock.
    first: Once<Link>,
    /// The [`Use`]s since the task that commits last looked, and [`AWAKE`].
    uses: AtomicU8,
    commit_doorbell: Channel<()>,
    /// Whether a checkpoint is coming that has not begun.
    is_checkpoint_due: AtomicBool,
    checkpoint_doorbell: Channel<()>,
    has_emergency_begun: AtomicBool,
    is_emergency_over: AtomicBool,
    has_lost_changes: AtomicBool,
    /// Set before they are mounted, if their keys are a key server's.
    pub key_server: Once<&'static dyn KeyServer>,
    is_for_export: AtomicBool,
}

impl Default for Stores {
    fn default() -> Self {
        Self {
            first: Once::new(),
            uses: AtomicU8::new(0),
            commit_doorbell: Channel::new(1),
            is_checkpoint_due: AtomicBool::new(false),
            checkpoint_doorbell: Channel::new(1),
            has_emergency_begun: AtomicBool::new(false),
            is_emergency_over: AtomicBool::new(false),
            has_lost_changes: AtomicBool::new(false),
            key_server: Once::new(),
            is_for_export: AtomicBool::new(false),
        }
    }
}
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read = 1,
    Change = 2,
}

/// A use of a store, of which the tasks hear when it ends.
pub struct StoreRef<'a>(&'a Volume, Use);

impl<'a> StoreRef<'a> {
    pub fn new(volume: &'a Volume, purpose: Use) -> Self {
        Self(volume, purpose)
    }
}

impl Deref for StoreRef<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0.store
    }
}

impl Drop for StoreRef<'_> {
    fn drop(&mut self) {
        let stores = &self.0.vfs.stores;
        if stores.uses.fetch_or(AWAKE | self.1 as u8, Ordering::AcqRel) == 0 {
            _ = stores.commit_doorbell.try_send(());
        }
        let needs_checkpoint = self.1 == Use::Change && !self.0.is_temporary;
        if needs_checkpoint && !stores.is_checkpoint_due.swap(true, Ordering::AcqRel) {
            _ = stores.checkpoint_doorbell.try_send(());
        }
    }
}

/// Does work that waits for the host on a thread of its own.
pub async fn run_aside(work: impl Fn() + Copy + Send + 'static) {
    let done = Arc::new(Channel::new(1));
    let sender = done.clone();
    let job = move || {
        work();
        _ = sender.try_send(());
    };
    match thread::spawn(job) {
        Ok(()) => done.receive().await,
        // With memory that short, the files matter more than the manager's speed.
        Err(_) => work(),
    }
}

/// Repeats `attempt` for some seconds at the most. It takes no lock and no memory.
fn patiently<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    (0..EMERGENCY_TRIES).find_map(|_| {
        attempt().or_else(|| {
            park::wait(&AtomicU32::new(0), 0, Some(EMERGENCY_PAUSE));
            None
        })
    })
}

impl Stores {
    fn volumes(&self) -> impl Iterator<Item = &Arc<Volume>> {
        iter::successors(self.first.get(), |link| link.next.get()).map(|link| &link.volume)
    }

    /// Has those that are mounted from now on keep their keys, and not be claimed.
    pub fn open_for_export(&self) {
        self.is_for_export.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_for_export(&self) -> bool {
        self.is_for_export.load(Ordering::Relaxed)
    }

    /// How far the store that was mounted at `target` has come.
    pub fn progress(&self, target: &str) -> Option<Progress> {
        let volume = self.volumes().find(|volume| volume.target == target)?;
        Some(store::progress(&volume.store))
    }

    /// No two calls overlap.
    pub(super) fn watch(&'static self, volume: Arc<Volume>) {
        if self.first.get().is_none() {
            executor::spawn(self.serve()).detach();
            executor::spawn(self.make_checkpoints()).detach();
        }
        // What a killed run left in a checkpoint is yet to be committed.
        if volume.store.has_changes() {
            drop(volume.changing());
        }
        let mut last = &self.first;
        while let Some(link) = last.get() {
            last = &link.next;
        }
        last.call_once(|| Link {
            volume,
            next: Box::default(),
        });
    }

    async fn serve(&'static self) {
        loop {
            self.commit_doorbell.receive().await;
            loop {
                executor::sleep(PERIOD).await;
                let uses = self.uses.swap(AWAKE, Ordering::AcqRel);
                if uses & Use::Change as u8 != 0 {
                    run_aside(|| self.commit_all()).await;
                } else if uses == AWAKE {
                    self.drop_clean();
                    if (self
                        .uses
                        .compare_exchange(AWAKE, 0, Ordering::AcqRel, Ordering::Acquire))
                    .is_ok()
                    {
                        break;
                    }
                }
            }
        }
    }

    fn commit_all(&self) {
        for volume in self.volumes() {
            if let Err(error) = volume.commit() {
                log::error!("cannot commit {}: {}", volume.target, error.reason);
            }
        }
    }

    async fn make_checkpoints(&'static self) {
        loop {
            self.checkpoint_doorbell.receive().await;
            executor::sleep(CHECKPOINT_DELAY).await;
            self.is_checkpoint_due.swap(false, Ordering::AcqRel);
            // A few blocks cost less to write than a thread does to make.
            if !self.checkpoint_all(Store::try_quick_checkpoint) {
                run_aside(|| _ = self.checkpoint_all(|store| Some(store.checkpoint()))).await;
            }
        }
    }

    /// Says whether `attempt` passed over no store.
    fn checkpoint_all(&self, attempt: fn(&Store) -> Option<bellows_store::Result<()>>) -> bool {
        let mut is_done = true;
        for volume in self.volumes().filter(|it| !it.is_temporary) {
            match attempt(&volume.store) {
                None => is_done = false,
                Some(Ok(())) => {}
                Some(Err(error)) => log::error!("no checkpoint of {}: {error}", volume.target),
            }
        }
        is_done
    }

    /// Frees what can be read again, and returns how many bytes. It neither waits nor allocates.
    pub fn drop_clean(&self) -> usize {
        self.volumes().map(|it| it.store.drop_clean()).sum()
    }

    /// Frees the caches of all stores, and returns how many bytes. It takes the locks of a `Content`.
    pub fn shrink_caches(&self) -> usize {
        self.volumes().map(|it| it.store.shrink_cache()).sum()
    }

    /// Syncs every store, and gives the first failure.
    pub fn sync_all(&self) -> Result<()> {
        self.volumes().map(|it| it.sync()).fold(Ok(()), Result::and)
    }

    /// Whether a last commit has failed, of which no program can be told.
    pub fn has_lost_changes(&self) -> bool {
        self.has_lost_changes.load(Ordering::Relaxed)
    }

    /// Notes that changes are lost for a reason that the user has been told.
    pub fn note_lost_changes(&self) {
        self.has_lost_changes.store(true, Ordering::Relaxed);
    }

    /// The last commit of the run.
    pub fn commit_at_end(&self) {
        self.commit_each(Volume::commit);
    }

    /// The same for a thread that was stopped anywhere. It may hold a store's lock, half-way through a
    /// change, and that store then stays as of its last checkpoint. The others take no more calls.
    pub fn commit_if_unused(&self) {
        if self.has_emergency_begun.swap(true, Ordering::AcqRel) {
            // The first may be another thread, or this one.
            patiently(|| self.is_emergency_over.load(Ordering::Acquire).then_some(()));
            return;
        }
        self.commit_each(|volume| {
            let result = patiently(|| volume.store.try_commit_and_freeze());
            let result = result.ok_or(error!(EIO, "the store was in the middle of a change"))?;
            result.map_err(Error::from)
        });
        self.is_emergency_over.store(true, Ordering::Release);
    }

    fn commit_each(&self, commit: impl Fn(&Volume) -> Result<()>) {
        for volume in self.volumes().filter(|volume| !volume.is_temporary) {
            if let Err(error) = commit(volume) {
                self.note_lost_changes();
                tell_user(format_args!(
                    "the last changes to files in {} may be lost ({}); all that was synced is kept",
                    volume.target, error.reason
                ));
            }
        }
    }
}
