//! The order in which siblings get their turns.
//!
//! Threads wait first come, first served, and only the head is ever woken. It gets its turn when
//! the *holder*, the space in its way, blocks or has used up a slice. A slice starts when somebody
//! begins to wait, so a process that is woken for a request can finish it.
//!
//! A queue's lock is taken after a group's, and before a gate's list of threads.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use bellows_base::rt::executor::Channel;
use bellows_base::rt::thread::Handle;
use bellows_base::rt::{Mutex, executor, heap};

use super::{SpaceInner, Waker};
use crate::Memory;

/// The unit of slices.
const TICK: Duration = Duration::from_millis(2);
const SLICE_TICKS: u32 = 5;
/// The slice of a space that used up its last, when the head did not: a server is then answered
/// soon, while its child computes.
const SHORT_SLICE_TICKS: u32 = 1;
/// A slice is a tick longer for so many pages that its switch loaded, which keeps switching to about
/// an eighth of the time.
const PAGES_PER_TICK: u32 = 500;
/// The ticks for which a queue stays watched with nobody in it. Starting again costs an exit.
const IDLE_TICKS: u32 = 8;

/// The queue of a space and of all that have been in its way.
pub struct Queue {
    /// Of two queues, the younger is merged into the older.
    pub age: u64,
    line: Mutex<Line>,
}

#[derive(Default)]
pub struct Line {
    waiting: VecDeque<Arc<Waker>>,
    holder: Option<Arc<SpaceInner>>,
    /// The ticks that the holder's switch has earned it, and those for which it has been wanted.
    bonus: u32,
    ticks: u32,
    /// `Some` while the timer watches it, with the ticks since anybody waited.
    idle_ticks: Option<u32>,
    /// The threads that are awake with no turn, and will call the head before they sleep or run.
    callers: u32,
    merged_into: Option<Arc<Queue>>,
    /// Those to unpark once the lock is released.
    head_to_wake: Option<Handle>,
    others_to_wake: Vec<Handle>,
}

/// The queues whose slices are being timed.
pub struct Timer {
    watched: Mutex<Vec<Arc<Queue>>>,
    doorbell: Channel<()>,
}

impl Default for Timer {
    fn default() -> Self {
        Self {
            watched: Mutex::default(),
            doorbell: Channel::new(1),
        }
    }
}

impl Queue {
    pub fn new(age: u64) -> Arc<Self> {
        let line = Mutex::default();
        Arc::new(Self { age, line })
    }

    fn root(self: &Arc<Self>) -> Arc<Self> {
        let chain =
            core::iter::successors(Some(self.clone()), |it| it.line.lock().merged_into.clone());
        chain.last().expect("it starts with this one")
    }

    /// Runs a change, and then wakes whom that calls for.
    pub fn edit<T>(self: &Arc<Self>, memory: &Memory, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut line = self.line.lock();
        if let Some(merged) = line.merged_into.clone() {
            drop(line);
            return merged.root().edit(memory, change);
        }
        let value = change(&mut line);
        if !line.waiting.is_empty() && line.idle_ticks.replace(0).is_none() {
            let timer = &memory.spaces.timer;
            heap::charging(None, || timer.watched.lock().push(self.clone()));
            _ = timer.doorbell.try_send(());
        }
        let (head, others) = (
            line.head_to_wake.take(),
            core::mem::take(&mut line.others_to_wake),
        );
        drop(line);
        head.iter().chain(&others).for_each(Handle::unpark);
        value
    }

    /// Makes one queue of two, under the lock of their spaces' group. False if they were one.
    pub fn merge(memory: &Memory, queues: [&Arc<Self>; 2]) -> bool {
        if Arc::ptr_eq(queues[0], queues[1]) {
            return false;
        }
        let mut roots = queues.map(Self::root);
        roots.sort_by_key(|queue| queue.age);
        let [older, younger] = roots;
        if Arc::ptr_eq(&older, &younger) {
            return false;
        }
        older.edit(memory, |line| {
            let mut merged = younger.line.lock();
            line.waiting.append(&mut merged.waiting);
            line.callers += merged.callers;
            (merged.holder, merged.merged_into) = (None, Some(older.clone()));
            line.wake_head();
        });
        true
    }

    /// Says whether it must still be watched.
    fn tick(&self) -> bool {
        let mut line = self.line.lock();
        let Some(head) = line.waiting.front() else {
            line.idle_ticks = line
                .idle_ticks
                .map(|it| it + 1)
                .filter(|&it| it < IDLE_TICKS);
            return line.idle_ticks.is_some();
        };
        if let Some(holder) = &line.holder {
            let is_short =
                holder.used_up_slice.load(Relaxed) && !head.space.used_up_slice.load(Relaxed);
            let slice = if is_short {
                SHORT_SLICE_TICKS
            } else {
                SLICE_TICKS
            };
            if line.ticks + 1 >= slice + line.bonus && holder.gate.want() > 0 {
                holder.used_up_slice.store(true, Relaxed);
                holder.gate.close();
            }
        }
        line.ticks = line.ticks.saturating_add(1);
        true
    }
}

impl Line {
    pub fn add_caller(&mut self) {
        self.callers += 1;
    }

    pub fn remove_caller(&mut self) {
        self.callers -= 1;
        self.call_head();
    }

    /// The head, if it was to be woken. That is then left to the caller.
    pub fn take_head_to_wake(&mut self) -> Option<Handle> {
        self.head_to_wake.take()
    }

    pub fn wake_head(&mut self) {
        self.head_to_wake = self.waiting.front().map(|head| head.handle.clone());
    }

    /// Wakes a new head, now or when the holder is out of its way.
    pub fn call_head(&mut self) {
        let is_free = || self.holder.as_ref().is_none_or(|it| it.gate.want() == 0);
        if !self.waiting.is_empty() && is_free() && self.callers == 0 {
            self.wake_head();
        }
    }

    /// Adds the calling thread, unless it is there, and says whether it is the head.
    pub fn join(&mut self, waker: &Arc<Waker>) -> bool {
        if !waker.is_queued.swap(true, SeqCst) {
            if self.waiting.is_empty() {
                self.ticks = 0;
            }
            self.waiting.push_back(waker.clone());
        }
        Arc::ptr_eq(&self.waiting[0], waker)
    }

    /// Adds a thread that sleeps.
    pub fn join_asleep(&mut self, waker: &Arc<Waker>) {
        if self.join(waker) {
            self.call_head();
        }
    }

    pub fn withdraw(&mut self, waker: &Waker) {
        let place = self
            .waiting
            .iter()
            .position(|it| core::ptr::eq(&**it, waker));
        if let Some(place) = place {
            self.waiting.remove(place);
            waker.is_queued.store(false, SeqCst);
            if place == 0 {
                self.call_head();
            }
        }
    }

    /// Has the head woken when `blocker`, whose gate is wanted, is out of its way.
    pub fn wait_for(&mut self, blocker: &Arc<SpaceInner>) {
        if !self.is_held_by(blocker) {
            (self.holder, self.bonus, self.ticks) = (Some(blocker.clone()), 0, 0);
        }
    }

    fn is_held_by(&self, space: &Arc<SpaceInner>) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(it, space))
    }

    /// Starts the slice of the head's space, whose switch has loaded so many `pages`.
    pub fn admit(&mut self, head: &Waker, pages: u32) {
        self.waiting.pop_front();
        head.is_queued.store(false, SeqCst);
        (self.holder, self.bonus, self.ticks) =
            (Some(head.space.clone()), pages / PAGES_PER_TICK, 0);
        head.space.gate.force_entry();
        self.open(&head.space);
    }

    /// Opens a gate that the calling thread is through, and wakes the others of its space.
    pub fn open(&mut self, space: &Arc<SpaceInner>) {
        let threads = space.gate.threads.lock();
        let queued = threads.iter().filter(|it| it.is_queued.swap(false, SeqCst));
        self.others_to_wake
            .extend(queued.map(|it| it.handle.clone()));
        drop(threads);
        if !self.others_to_wake.is_empty() {
            self.waiting.retain(|it| it.is_queued.load(Relaxed));
            self.call_head();
        }
        space.gate.open(!self.waiting.is_empty());
    }

    /// Forgets a space that has ended.
    pub fn forget(&mut self, space: &Arc<SpaceInner>) {
        if self.is_held_by(space) {
            self.holder = None;
        }
    }
}

impl Memory {
    /// Ends the slices that are used up, and says whether any queue is still watched.
    pub fn tick(&self) -> bool {
        let timer = &self.spaces.timer;
        let mut queues = core::mem::take(&mut *timer.watched.lock());
        queues.retain(|queue| queue.tick());
        let mut watched = timer.watched.lock();
        queues.append(&mut watched);
        *watched = queues;
        !watched.is_empty()
    }

    /// The task that does that.
    pub async fn time_slices(&self) {
        loop {
            self.spaces.timer.doorbell.receive().await;
            executor::sleep(TICK).await;
            while self.tick() {
                executor::sleep(TICK).await;
            }
        }
    }
}
