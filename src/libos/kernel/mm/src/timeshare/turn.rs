//! A thread's right to run in its space, and how it waits for that.

use alloc::sync::{Arc, Weak};
use bellows_base::host_io::{Sibling, Sleeper};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8};
use core::time::Duration;

use bellows_base::rt::heap::Shortage;
use bellows_base::rt::thread::Handle;
use bellows_base::rt::{heap, stall, thread};
use bellows_base::wait::Observer;

use super::queue::{Line, Queue};
use super::{MapsGuard, SpaceInner};
use crate::AddressSpace;
use crate::memory::Attempts;

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
/// Asleep, and in the queue.
const DEFERRED: u8 = 2;

/// What wakes a thread that blocks. If a sibling is resident, the thread joins the queue in its
/// sleep, and is woken only when it can run.
pub struct Waker {
    this: Weak<Self>,
    pub(super) handle: Handle,
    pub(super) space: Arc<SpaceInner>,
    /// Set before the thread counts itself at the gate, so that whoever sees the count can find it.
    pub(super) has_turn: AtomicBool,
    /// It changes under the queue's lock.
    pub(super) is_queued: AtomicBool,
    sleep: AtomicU8,
}

impl Observer for Waker {
    fn notify(&self) {
        let defer = |line: &mut Line| {
            // The gate opens under this lock.
            let state = || {
                self.sleep
                    .compare_exchange(ASLEEP, DEFERRED, SeqCst, SeqCst)
            };
            match self.space.gate.is_closed().then(state) {
                Some(Ok(_)) => self
                    .this
                    .upgrade()
                    .map(|it| line.join_asleep(&it))
                    .is_some(),
                state => state == Some(Err(DEFERRED)),
            }
        };
        if !(self.space.gate.is_closed() && self.space.with_queue(defer)) {
            self.handle.unpark();
        }
    }
}

impl Waker {
    /// Whether its thread waits for a turn.
    pub fn is_queued(&self) -> bool {
        self.is_queued.load(SeqCst)
    }

    fn leave_queue(&self) {
        if self.is_queued.load(SeqCst) {
            self.space.with_queue(|line| line.withdraw(self));
        }
    }
}

impl SpaceInner {
    pub(super) fn note_sibling(&self) {
        if !self.takes_turns.load(Relaxed) {
            self.takes_turns.store(true, Relaxed);
        }
    }

    pub(super) fn with_queue<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        self.queue.edit(self.memory, change)
    }
}

/// Why a thread has no turn yet.
enum Delay {
    Queued,
    NoRoom(Shortage),
}

/// One thread's right to run in an address space, and to copy to and from it.
pub struct Turn {
    space: Arc<AddressSpace>,
    waker: Arc<Waker>,
    /// The head of the queue, if this thread must wake it. That is cheapest as it parks.
    successor: Cell<Option<Handle>>,
    /// Whether it is one of the queue's callers.
    is_caller: Cell<bool>,
}

impl Turn {
    /// The calling thread's turn, not yet taken.
    pub fn new(space: Arc<AddressSpace>) -> Self {
        let waker = Arc::new_cyclic(|this| Waker {
            this: this.clone(),
            handle: thread::current(),
            space: space.inner.clone(),
            has_turn: AtomicBool::new(false),
            is_queued: AtomicBool::new(false),
            sleep: AtomicU8::new(AWAKE),
        });
        space.inner.lock(|maps| {
            space.inner.gate.threads.lock().push(waker.clone());
            if maps.member().is_lazy {
                space.inner.gate.close();
            }
        });
        Self {
            space,
            waker,
            successor: Cell::new(None),
            is_caller: Cell::new(false),
        }
    }

    pub fn space(&self) -> &Arc<AddressSpace> {
        &self.space
    }

    pub fn waker(&self) -> &Arc<Waker> {
        &self.waker
    }

    /// Waits until the space is resident. No lock may be held.
    pub fn take(&self) {
        if !self.waker.has_turn.swap(true, SeqCst) && !self.space.inner.gate.try_enter() {
            self.wait();
        }
        if self.successor.take().is_some() {
            // Most likely the head must now wait for this turn to end.
            self.note_successor(Line::call_head);
        }
        self.step_aside(true);
        self.wake_successor();
    }

    /// Stops being a caller and, if it `withdraws`, waiting. That may give it a successor.
    fn step_aside(&self, withdraws: bool) {
        let withdraws = withdraws && self.waker.is_queued.load(SeqCst);
        if withdraws || self.is_caller.get() {
            self.note_successor(|line| {
                if withdraws {
                    line.withdraw(&self.waker);
                }
                if self.is_caller.take() {
                    line.remove_caller();
                }
            });
        }
    }

    fn note_successor(&self, change: impl FnOnce(&mut Line)) {
        let head = self.space.inner.with_queue(|line| {
            change(line);
            line.take_head_to_wake()
        });
        self.successor.set(head.or(self.successor.take()));
    }

    /// Does what [`Self::release_to_sleep`] has put off.
    pub fn wake_successor(&self) {
        self.successor.take().iter().for_each(Handle::unpark);
    }

    #[cold]
    fn wait(&self) {
        // That of the system call, if any, which the switch's must not be taken for.
        let refusal = heap::take_refusal();
        let (space, mut attempts) = (&self.space.inner, Attempts::default());
        loop {
            match space.lock(|maps| maps.admit(&self.waker)) {
                Ok(()) => break,
                Err(Delay::Queued) => {
                    self.step_aside(false);
                    self.park(None);
                }
                Err(Delay::NoRoom(shortage)) => {
                    // Its siblings must not queue behind it while it waits for memory.
                    self.step_aside(true);
                    self.wake_successor();
                    if !space.memory.make_room(&mut attempts, shortage) {
                        self.space.mark_out_of_memory();
                    }
                }
            }
        }
        heap::take_refusal();
        refusal.into_iter().for_each(heap::note_refusal);
    }

    pub fn release(&self) {
        self.release_to_sleep();
        self.wake_successor();
    }

    /// The same, for a thread that will soon [`Self::sleep`] or take its turn again.
    pub fn release_to_sleep(&self) {
        let space = &self.space.inner;
        if space.used_up_slice.load(Relaxed) {
            space.used_up_slice.store(false, Relaxed);
        }
        self.leave();
    }

    pub(super) fn leave(&self) {
        let space = &self.space.inner;
        if !self.waker.has_turn.swap(false, Relaxed) {
            return;
        }
        let left = space.gate.leave();
        if left.is_closed
            && let Some(stopper) = &*space.stopper.lock()
        {
            stopper.unpark();
        }
        if left.is_awaited {
            self.note_successor(Line::wake_head);
        }
    }

    /// Runs `sleep`, which the [`Waker`] can end. The turn must be released.
    pub fn sleep(&self, sleep: impl FnOnce()) {
        self.step_aside(true);
        self.waker.sleep.store(ASLEEP, SeqCst);
        sleep();
        self.waker.sleep.swap(AWAKE, SeqCst);
    }

    /// Lets a sibling have its turn, if one is due.
    #[inline]
    pub fn renew(&self) {
        if self.space.inner.gate.is_closed() {
            self.leave();
            self.take();
        }
    }
}

impl Sleeper for Turn {
    fn sibling(&self) -> Option<Sibling> {
        let space = &self.space.inner;
        let sibling = Sibling {
            family: space.queue.age,
            member: space.number,
        };
        space.takes_turns.load(Relaxed).then_some(sibling)
    }

    fn has_successor(&self) -> bool {
        let successor = self.successor.take();
        let has_one = successor.is_some();
        self.successor.set(successor);
        has_one
    }

    fn park(&self, timeout: Option<Duration>) {
        let mut successor = self.successor.take();
        thread::park_movably(timeout, &mut successor);
        self.successor.set(successor);
    }

    fn prepare_to_notify(&self) {
        if self.sibling().is_some() && !self.is_caller.replace(true) {
            self.space.inner.with_queue(Line::add_caller);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.release();
        let threads = &mut *self.space.inner.gate.threads.lock();
        threads.retain(|other| !Arc::ptr_eq(other, &self.waker));
    }
}

impl MapsGuard<'_> {
    /// Lets the calling thread through the gate.
    fn admit(&mut self, waker: &Arc<Waker>) -> Result<(), Delay> {
        let me = self.space;
        if me.gate.try_enter() {
            return Ok(());
        }
        if me.is_out_of_memory() {
            self.give_up_pages();
            me.gate.force_entry();
            return Ok(());
        }
        if me.stopper.lock().is_some() {
            waker.leave_queue();
            return Err(Delay::Queued);
        }
        if !me.with_queue(|line| line.join(waker)) {
            return Err(Delay::Queued);
        }
        let blockers = self.blockers(self.memory.span);
        blockers
            .iter()
            .flat_map(|it| [it, me])
            .for_each(|it| it.note_sibling());
        let merge = |other: &&Arc<SpaceInner>| Queue::merge(self.memory, [&me.queue, &other.queue]);
        if blockers.iter().filter(merge).count() > 0 {
            return Err(Delay::Queued);
        }
        if let Some(busy) = blockers
            .iter()
            .chain([me])
            .find(|it| !it.gate.close_if_idle())
        {
            me.with_queue(|line| line.wait_for(busy));
            return Err(Delay::Queued);
        }
        let switch = || heap::charging(None, || self.switch_from(&blockers));
        let pages = stall::measure(switch).map_err(Delay::NoRoom)?;
        me.with_queue(|line| line.admit(waker, pages));
        Ok(())
    }
}
