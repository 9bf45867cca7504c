//! A thread's right to run in its space, and how it waits for that.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8};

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
    fn leave_queue(&self) {
        if self.is_queued.load(SeqCst) {
            self.space.with_queue(|line| line.withdraw(self));
        }
    }
}

impl SpaceInner {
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
        Self { space, waker }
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
        self.waker.leave_queue();
    }

    #[cold]
    fn wait(&self) {
        // That of the system call, if any, which the switch's must not be taken for.
        let refusal = heap::take_refusal();
        let (space, mut attempts) = (&self.space.inner, Attempts::default());
        loop {
            match space.lock(|maps| maps.admit(&self.waker)) {
                Ok(()) => break,
                Err(Delay::Queued) => thread::park(None),
                Err(Delay::NoRoom(shortage)) => {
                    // Its siblings must not queue behind it while it waits for memory.
                    self.waker.leave_queue();
                    if !space.memory.make_room(&mut attempts, shortage) {
                        self.space.mark_out_of_memory();
                    }
                }
            }
        }
        heap::take_refusal();
        refusal.into_iter().for_each(heap::note_refusal);
    }

    /// Gives up the turn of a thread that is about to block.
    pub fn release(&self) {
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
            space.with_queue(Line::wake_head);
        }
    }

    /// Runs `sleep`, which the [`Waker`] can end. The turn must be released.
    pub fn sleep(&self, sleep: impl FnOnce()) {
        self.waker.leave_queue();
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
