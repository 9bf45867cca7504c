//! The ring of host calls under every interleaving that loom finds.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use bellows_abi::call_ring::{Slot, State};
use loom::sync::atomic::AtomicUsize;
use loom::thread;

const BLOCK: usize = 4096;

#[derive(Default)]
struct Modelled(AtomicUsize);

impl State for Modelled {
    fn get(&self) -> usize {
        self.0.load(Acquire)
    }

    fn change(&self, old: usize, new: usize) -> bool {
        self.0.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }
}

#[test]
fn a_call_is_served_once_whoever_serves_it() {
    loom::model(|| {
        let shared = Arc::new((Slot::<Modelled>::default(), AtomicUsize::new(0)));
        let (slot, block) = &*shared;
        assert!(slot.open());
        let theirs = Arc::clone(&shared);
        let worker = thread::spawn(move || {
            let (slot, block) = &*theirs;
            if slot.claim() == Some(BLOCK) {
                block.store(block.load(Relaxed) + 1, Relaxed);
                slot.finish();
            }
            slot.close();
        });
        block.store(10, Relaxed);
        if slot.post(BLOCK) && !slot.withdraw(BLOCK) {
            while !slot.collect() {
                thread::yield_now();
            }
        } else {
            block.store(block.load(Relaxed) + 1, Relaxed);
        }
        assert_eq!(block.load(Relaxed), 11);
        worker.join().unwrap();
        assert_eq!(block.load(Relaxed), 11);
    });
}

#[test]
fn a_worker_never_sleeps_on_a_posted_call() {
    loom::model(|| {
        let slot = Arc::new(Slot::<Modelled>::default());
        slot.open();
        let theirs = Arc::clone(&slot);
        let worker = thread::spawn(move || theirs.close());
        assert_ne!(slot.post(BLOCK), worker.join().unwrap());
    });
}
