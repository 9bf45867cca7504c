//! A thread's LibOS stack, which may get its pages as it grows.
//!
//! Most threads only ever wait, and never need most of the stack that the deepest call does. The
//! first stage accepts the pages, since the fault can come anywhere in the LibOS. So the manager's
//! table knows nothing of them until the thread has ended, and `floor` is their only record.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, PageRange, page_floor};

use crate::enclu::{self, Change};
use crate::memory;

/// What a thread needs to start, and to wait for a futex or a socket.
pub const FIRST_SIZE: usize = 5 * PAGE_SIZE;

pub(crate) struct Stack {
    pub top: usize,
    /// The addresses that it grows into, from their end down. They start with no pages.
    room: PageRange,
    /// The lowest page that is accepted.
    floor: AtomicUsize,
}

impl Stack {
    /// One that has all its pages.
    pub fn whole(top: usize) -> Self {
        Self::new(top, PageRange::default())
    }

    pub fn new(top: usize, room: PageRange) -> Self {
        Self {
            top,
            room,
            floor: AtomicUsize::new(room.end()),
        }
    }

    /// Accepts the pages down to a fault of its own thread's, and says whether that was its cause.
    /// It takes no lock and makes no host call.
    pub fn grow_to(&self, address: usize) -> bool {
        let new = PageRange::new(self.room.start(), self.floor.load(SeqCst));
        new.contains(address)
            && PageRange::new(page_floor(address), new.end())
                .pages()
                .rev()
                .all(|page| {
                    // Recorded first, since the host could stop the thread for good in between. A page
                    // that is recorded and not accepted can only stop the enclave.
                    self.floor.store(page, SeqCst);
                    memory::manager().count_unrecorded_page();
                    // SAFETY: only this accepts a page in `room`, and only as `floor` passes it.
                    unsafe { enclu::accept(page, Change::Added) }.is_ok()
                })
    }

    /// Gives the manager the pages that it has grown by. Its thread can never run again.
    pub fn hand_in(&self) {
        let floor = self.floor.swap(self.room.end(), SeqCst);
        memory::system().record_counted(PageRange::new(floor, self.room.end()));
    }
}
