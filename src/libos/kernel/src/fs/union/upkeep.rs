//! What every store needs that no program asks for: checkpoints, commits, and giving back its
//! cache.
//!
//! Two tasks do the timing, and sleep for good while no store is used. Work that waits for the
//! host's disk gets a thread for as long as it takes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use core::time::Duration;

use bellows_rt::executor::{self, Channel};
use bellows_rt::logging::tell_user;
use bellows_rt::{RwLock, heap, park, thread};
use spin::Lazy;

use super::volume::Volume;
use crate::ending;
use crate::errno::{Error, Result, error};
use crate::fs::store::Store;

/// How long a change waits to be committed, and how long an unused cache stays at the least.
const PERIOD: Duration = Duration::from_secs(4);
/// How long a change waits for a checkpoint. The rest of the 200 ms within which it must outlast
/// `kill -9` is for the writing, and for a busy host.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(50);
/// How often an emergency looks for a store to be unlocked, and the pause in between.
const EMERGENCY_TRIES: u32 = 5000;
const EMERGENCY_PAUSE: Duration = Duration::from_millis(1);

/// Written only at boot, so a reader never waits and may read again.
static VOLUMES: RwLock<Vec<Arc<Volume>>> = RwLock::new(Vec::new());
/// The [`Use`]s since the task that commits last looked, and [`AWAKE`].
static STATE: AtomicU8 = AtomicU8::new(0);
const AWAKE: u8 = 4;
static DOORBELL: Lazy<Channel<()>> = Lazy::new(|| Channel::new(1));
/// Whether a checkpoint is coming that has not begun.
static IS_CHECKPOINT_DUE: AtomicBool = AtomicBool::new(false);
static CHECKPOINT_BELL: Lazy<Channel<()>> = Lazy::new(|| Channel::new(1));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read = 1,
    Change = 2,
}

/// A use of a store, of which the tasks hear when it ends.
pub struct Lease<'a>(&'a Volume, Use);

impl<'a> Lease<'a> {
    pub fn new(volume: &'a Volume, purpose: Use) -> Self {
        Self(volume, purpose)
    }
}

impl Deref for Lease<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0.store
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if STATE.fetch_or(AWAKE | self.1 as u8, Ordering::AcqRel) == 0 {
            _ = DOORBELL.try_send(());
        }
        let needs_checkpoint = self.1 == Use::Change && !self.0.is_temporary;
        if needs_checkpoint && !IS_CHECKPOINT_DUE.swap(true, Ordering::AcqRel) {
            _ = CHECKPOINT_BELL.try_send(());
        }
    }
}

pub fn watch(volume: Arc<Volume>) {
    let mut volumes = VOLUMES.write();
    if volumes.is_empty() {
        Lazy::force(&DOORBELL);
        Lazy::force(&CHECKPOINT_BELL);
        heap::set_relief(drop_clean);
        executor::spawn(serve()).detach();
        executor::spawn(make_checkpoints()).detach();
    }
    // What a killed run left in a checkpoint is yet to be committed.
    if volume.store.has_changes() {
        drop(volume.changing());
    }
    volumes.push(volume);
}

async fn serve() {
    loop {
        DOORBELL.receive().await;
        loop {
            executor::sleep(PERIOD).await;
            let uses = STATE.swap(AWAKE, Ordering::AcqRel);
            if uses & Use::Change as u8 != 0 {
                run_aside(commit_all).await;
            } else if uses == AWAKE {
                drop_clean();
                if (STATE.compare_exchange(AWAKE, 0, Ordering::AcqRel, Ordering::Acquire)).is_ok() {
                    break;
                }
            }
        }
    }
}

fn commit_all() {
    for volume in VOLUMES.read().iter() {
        if let Err(error) = volume.commit() {
            log::error!("cannot commit {}: {}", volume.target, error.reason);
        }
    }
}

async fn make_checkpoints() {
    loop {
        CHECKPOINT_BELL.receive().await;
        executor::sleep(CHECKPOINT_DELAY).await;
        IS_CHECKPOINT_DUE.swap(false, Ordering::AcqRel);
        // A few blocks cost less to write than a thread does to make.
        if !checkpoint_all(Store::try_quick_checkpoint) {
            run_aside(|| _ = checkpoint_all(|store| Some(store.checkpoint()))).await;
        }
    }
}

/// Says whether `attempt` passed over no store.
fn checkpoint_all(attempt: fn(&Store) -> Option<bellows_store::Result<()>>) -> bool {
    let mut is_done = true;
    for volume in VOLUMES.read().iter().filter(|it| !it.is_temporary) {
        match attempt(&volume.store) {
            None => is_done = false,
            Some(Ok(())) => {}
            Some(Err(error)) => log::error!("no checkpoint of {}: {error}", volume.target),
        }
    }
    is_done
}

async fn run_aside(work: fn()) {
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

/// Frees what can be read again, and returns how many bytes. It neither waits nor allocates.
fn drop_clean() -> usize {
    VOLUMES.try_read().map_or(0, |volumes| {
        volumes.iter().map(|it| it.store.drop_clean()).sum()
    })
}

/// Frees the caches of all stores, and returns how many bytes. It takes the locks of a `Content`.
pub fn give_way() -> usize {
    let volumes = VOLUMES.read();
    volumes.iter().map(|it| it.store.give_way()).sum()
}

/// What `sync` does, which has no way to report a failure.
pub fn sync_all() {
    for volume in VOLUMES.read().iter() {
        _ = volume.sync();
    }
}

/// The last commit of the run.
pub fn commit_at_end() {
    commit_each(Volume::commit);
}

/// The same for a thread that was stopped anywhere. It may hold a store's lock, half-way through a
/// change, and that store then stays as of its last checkpoint. The others take no more calls.
pub fn commit_if_unused() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Ordering::AcqRel) {
        // The first may be another thread, or this one.
        patiently(|| IS_OVER.load(Ordering::Acquire).then_some(()));
        return;
    }
    commit_each(|volume| {
        let result = patiently(|| volume.store.try_commit_and_freeze());
        let result = result.ok_or(error!(EIO, "the store was in the middle of a change"))?;
        result.map_err(Error::from)
    });
    IS_OVER.store(true, Ordering::Release);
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

fn commit_each(commit: impl Fn(&Volume) -> Result<()>) {
    // Only boot can hold it, and then no program has changed anything.
    let Some(volumes) = VOLUMES.try_read() else {
        return;
    };
    for volume in volumes.iter().filter(|volume| !volume.is_temporary) {
        if let Err(error) = commit(volume) {
            ending::note_lost_files();
            tell_user(format_args!(
                "the last changes to files in {} may be lost ({}); all that was synced is kept",
                volume.target, error.reason
            ));
        }
    }
}
