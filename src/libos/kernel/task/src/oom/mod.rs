//! Making room when memory has run out.
//!
//! The thread that needs memory frees the caches, and if that is not enough, kills the [`victim`]
//! and waits for its memory. If the victim would be its own process, its call fails instead or,
//! where no error can say so, the process is killed.
//!
//! Such a thread may hold its turn and an open file's position, but no other lock.

mod victim;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::wait::Observer;
use bellows_mm::{AddressSpace, Attempts, Reclaim};
use bellows_rt::heap::{Account, Shortage};
use bellows_rt::{clock, heap, thread};

use crate::process::{Holder, Process};
use crate::signal::{Event, Signal};
use crate::{Kernel, process, signal};

/// An `oom_score_adj` of this much counts as all of memory.
pub const MAX_ADJUSTMENT: i32 = 1000;
/// How long a thread waits for memory that is being freed, before it does without. The victim may
/// be waiting for a file's position that this thread holds.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often it looks meanwhile, since a large process frees its memory bit by bit.
const POLL: Duration = Duration::from_millis(20);
/// How often one call waits for processes that end by themselves. There may always be some.
const MAX_WAITS: u32 = 8;
/// How many pages of the manager's records a process may add once those have their share. It is
/// several times what a program needs to start, and no exit gives them back.
const MAX_EXCESS_PAGES: usize = 32;

impl Reclaim for Kernel {
    fn shrink_caches(&self) -> usize {
        self.vfs.stores.shrink_caches()
    }

    #[cold]
    fn make_room(&self, attempts: &mut Attempts, shortage: Shortage) -> bool {
        let shortage = shortage.at_least(attempts.least);
        if shortage.is_over() {
            // A call that has failed gives back what it took, and so needs more than its last piece.
            attempts.least = shortage.bytes().max(PAGE_SIZE).saturating_mul(2);
            return true;
        }
        let choosing = self.oom_killer.lock();
        let caller = heap::payer().unwrap_or_else(|| Account::new(None));
        let (holders, mut ending) = process::holders(self);
        let own = holders.iter().find(|it| Arc::ptr_eq(&it.account, &caller));
        let own = own.map(|own| own.memory.clone());
        let is_killed = |it: &Process| it.signals.ending() == Some(Signal::KILL.ending());
        ending.retain(|process| attempts.waits < MAX_WAITS || is_killed(process));
        ending.extend(kill_marked(&holders));
        if ending.is_empty() {
            self.unix_sockets.close_unreachable();
            self.memory.shrink_caches();
            thread::end_idle(PATIENCE);
            let victim = victim::choose(&holders, &caller, shortage);
            if shortage.is_over() {
                return true;
            }
            let Some(victim) = victim else { return false };
            log::warn!("process {} holds the most memory", victim.process.pid);
            victim.memory.mark_out_of_memory();
            ending = kill_marked(&holders);
        }
        drop(holders);
        drop(choosing);
        attempts.waits += 1;
        wait_for(&ending, shortage, own.as_deref())
    }
}

/// Kills the processes whose memory was given up, of which `vfork` can make several for one space.
fn kill_marked(holders: &[Holder]) -> Vec<Arc<Process>> {
    let marked = holders.iter().filter(|it| it.memory.is_out_of_memory());
    let marked: Vec<_> = marked.map(|it| it.process.clone()).collect();
    for process in &marked {
        signal::notify(process, Event::from_kernel(Signal::KILL));
    }
    marked
}

/// Waits for room or for those processes to end. False if the caller is marked too, or its patience ends.
fn wait_for(ending: &[Arc<Process>], shortage: Shortage, own: Option<&AddressSpace>) -> bool {
    let waker: Arc<dyn Observer> = Arc::new(thread::current());
    for process in ending {
        process.exit.queue.subscribe(Arc::downgrade(&waker));
    }
    let start = clock::uptime();
    while !own.is_some_and(AddressSpace::is_out_of_memory) {
        if ending.iter().all(|it| it.exit.has_exited()) || shortage.is_over() {
            return true;
        }
        if clock::uptime().abs_diff(start) > PATIENCE {
            break;
        }
        thread::park(Some(POLL));
    }
    false
}

/// Makes the reserve whole after the calling thread has drawn on it, and says whether it could.
#[cold]
pub fn repay(kernel: &Kernel) -> bool {
    let is_excessive = heap::payer().is_some_and(|it| it.excess_pages() > MAX_EXCESS_PAGES);
    if is_excessive && (kernel.is_serving() || process::living(kernel) > 1) {
        return false;
    }
    let (mut attempts, debt) = (Attempts::default(), Shortage::Heap(0));
    while !debt.is_over() {
        if !kernel.make_room(&mut attempts, debt) {
            return false;
        }
    }
    true
}
