//! The count of the threads that hold a turn in one space.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use bellows_rt::Mutex;
use bellows_rt::thread::{self, Handle};

/// No new turn is given, and those who hold one must give it up.
const CLOSED: u32 = 1 << 31;
/// A rival waits for the count to fall.
const WANTED: u32 = 1 << 30;

/// The threads that wait for any gate to change.
static WAITERS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// Has the calling thread unparked by the next [`wake_waiters`].
pub fn watch() {
    let handle = thread::current();
    let mut waiters = WAITERS.lock();
    if !waiters.contains(&handle) {
        waiters.push(handle);
    }
}

pub fn unwatch() {
    let handle = thread::current();
    WAITERS.lock().retain(|waiter| *waiter != handle);
}

pub fn wake_waiters() {
    let waiters = core::mem::take(&mut *WAITERS.lock());
    waiters.iter().for_each(Handle::unpark);
}

/// A thread of the space.
pub struct Seat {
    handle: Handle,
    /// Set before the thread counts itself, so that whoever sees the count can find it.
    pub is_taken: AtomicBool,
}

#[derive(Default)]
pub struct Gate {
    word: AtomicU32,
    seats: Mutex<Vec<Arc<Seat>>>,
}

fn count(word: u32) -> u32 {
    word & !(CLOSED | WANTED)
}

impl Gate {
    /// Makes a seat for the calling thread.
    pub fn add_seat(&self) -> Arc<Seat> {
        let seat = Arc::new(Seat {
            handle: thread::current(),
            is_taken: AtomicBool::new(false),
        });
        self.seats.lock().push(seat.clone());
        seat
    }

    pub fn remove_seat(&self, seat: &Arc<Seat>) {
        self.seats.lock().retain(|other| !Arc::ptr_eq(other, seat));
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
            wake_waiters();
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
            let seats = self.seats.lock();
            let taken = seats.iter().filter(|seat| seat.is_taken.load(SeqCst));
            taken.for_each(|seat| seat.handle.interrupt());
        }
        count(word)
    }
}
