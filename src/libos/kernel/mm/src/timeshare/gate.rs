//! The count of the threads that hold a turn in one space.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use bellows_base::rt::Mutex;

use super::Waker;

/// No new turn is given, and those who hold one must give it up.
const CLOSED: u32 = 1 << 31;
/// A sibling waits for the count to fall.
const WANTED: u32 = 1 << 30;

#[derive(Default)]
pub struct Gate {
    word: AtomicU32,
    pub threads: Mutex<Vec<Arc<Waker>>>,
}

fn count(word: u32) -> u32 {
    word & !(CLOSED | WANTED)
}

/// Who may have waited for a thread to leave.
pub struct Left {
    /// A thread that has closed the gate to stop the others.
    pub is_closed: bool,
    /// The head of the queue.
    pub is_awaited: bool,
}

impl Gate {
    pub fn try_enter(&self) -> bool {
        let enter = |word| (word & CLOSED == 0).then_some(word + 1);
        self.word.fetch_update(SeqCst, SeqCst, enter).is_ok()
    }

    /// Counts a thread, whether or not the gate is closed.
    pub fn force_entry(&self) {
        self.word.fetch_add(1, SeqCst);
    }

    pub fn open(&self, is_wanted: bool) {
        let flags = if is_wanted { WANTED } else { 0 };
        self.word.update(SeqCst, SeqCst, |word| count(word) | flags);
    }

    pub fn leave(&self) -> Left {
        let word = self.word.fetch_sub(1, SeqCst) - 1;
        Left {
            is_closed: word & CLOSED != 0,
            is_awaited: word != 0 && count(word) == 0,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.word.load(Relaxed) & CLOSED != 0
    }

    /// Asks to hear when no turn is held, and returns how many are.
    pub fn want(&self) -> u32 {
        count(self.word.fetch_or(WANTED, SeqCst))
    }

    /// Closes the gate if no turn is held, or else asks to hear when none is.
    pub fn close_if_idle(&self) -> bool {
        let flag = |word| if count(word) == 0 { CLOSED } else { WANTED };
        count(self.word.update(SeqCst, SeqCst, |word| word | flag(word))) == 0
    }

    /// Closes the gate, tells those who are through it, and returns how many they are.
    pub fn close(&self) -> u32 {
        let word = self.word.fetch_or(CLOSED, SeqCst);
        if word & CLOSED == 0 && count(word) > 0 {
            let threads = self.threads.lock();
            let taken = threads.iter().filter(|it| it.has_turn.load(SeqCst));
            taken.for_each(|it| it.handle.interrupt());
        }
        count(word)
    }

    /// Has each thread that waits for a turn look again.
    pub fn wake_waiters(&self) {
        let threads = self.threads.lock();
        let waiting = threads.iter().filter(|it| it.has_turn.load(SeqCst));
        waiting.for_each(|it| it.handle.unpark());
    }
}
