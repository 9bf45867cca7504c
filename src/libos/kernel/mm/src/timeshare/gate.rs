//! The count of the threads that hold a turn in one space.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use bellows_base::rt::thread::Handle;
use bellows_base::rt::{Mutex, thread};

/// No new turn is given, and those who hold one must give it up.
const CLOSED: u32 = 1 << 31;
/// A sibling waits for the count to fall.
const WANTED: u32 = 1 << 30;

/// A thread of the space.
pub struct ThreadSlot {
    handle: Handle,
    /// Set before the thread counts itself, so that whoever sees the count can find it.
    pub is_taken: AtomicBool,
}

#[derive(Default)]
pub struct Gate {
    word: AtomicU32,
    /// The threads, of any space, that wait for this one to change.
    watchers: Mutex<Vec<Handle>>,
    slots: Mutex<Vec<Arc<ThreadSlot>>>,
}

fn count(word: u32) -> u32 {
    word & !(CLOSED | WANTED)
}

impl Gate {
    /// Has the calling thread unparked by the next [`Self::wake_watchers`].
    pub fn watch(&self) {
        let (handle, mut watchers) = (thread::current(), self.watchers.lock());
        if !watchers.contains(&handle) {
            watchers.push(handle);
        }
    }

    pub fn wake_watchers(&self) {
        let watchers = core::mem::take(&mut *self.watchers.lock());
        watchers.iter().for_each(Handle::unpark);
    }

    /// Makes a slot for the calling thread.
    pub fn add_slot(&self) -> Arc<ThreadSlot> {
        let slot = Arc::new(ThreadSlot {
            handle: thread::current(),
            is_taken: AtomicBool::new(false),
        });
        self.slots.lock().push(slot.clone());
        slot
    }

    pub fn remove_slot(&self, slot: &Arc<ThreadSlot>) {
        self.slots.lock().retain(|other| !Arc::ptr_eq(other, slot));
    }

    pub fn try_enter(&self) -> bool {
        self.word
            .fetch_update(SeqCst, SeqCst, |word| {
                (word & CLOSED == 0).then_some(word + 1)
            })
            .is_ok()
    }

    /// Opens the gate with the caller through it.
    pub fn open_and_enter(&self) {
        self.word.update(SeqCst, SeqCst, |word| count(word) + 1);
    }

    /// Counts a thread that takes over from one who is through, and who will leave.
    pub fn join_holder(&self) {
        self.word.fetch_add(1, SeqCst);
    }

    pub fn leave(&self) {
        let word = self.word.fetch_sub(1, SeqCst);
        if word & CLOSED != 0 || word == WANTED + 1 {
            self.wake_watchers();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.word.load(Relaxed) & CLOSED != 0
    }

    /// Asks to hear when no turn is held, and returns how many are.
    pub fn want(&self) -> u32 {
        count(self.word.fetch_or(WANTED, SeqCst))
    }

    /// Closes the gate, tells those who are through it, and returns how many they are.
    pub fn close(&self) -> u32 {
        let word = self.word.fetch_or(CLOSED, SeqCst);
        if word & CLOSED == 0 && count(word) > 0 {
            let slots = self.slots.lock();
            let taken = slots.iter().filter(|slot| slot.is_taken.load(SeqCst));
            taken.for_each(|slot| slot.handle.interrupt());
        }
        count(word)
    }
}
