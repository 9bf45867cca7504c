//! The ring under every interleaving that loom finds, and under a host that lies.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_abi::ring::{Consumer, LANE_SLOTS, Producer, Ring, Urgency, Word};
use loom::sync::atomic::AtomicU64;
use loom::thread;

#[derive(Default)]
struct Modelled(AtomicU64);

impl Word for Modelled {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.0.swap(value, order)
    }
}

/// Checks `scenario` on a new ring. Loom's first thread has too small a stack to build one.
fn model(scenario: fn(Arc<Ring<Modelled>>)) {
    loom::model(move || {
        let thread = thread::Builder::new().stack_size(1 << 16);
        thread
            .spawn(move || scenario(Arc::default()))
            .unwrap()
            .join()
            .unwrap();
    });
}

/// The request numbered `number`. No two share a page.
fn request(number: usize, pages: usize) -> PageRange {
    PageRange::sized((number + 1) << 20, pages * PAGE_SIZE)
}

/// The host's end, and the pages that it has read.
#[derive(Default)]
struct Host {
    consumer: Consumer,
    read: Vec<usize>,
}

impl Host {
    fn look(&mut self, ring: &Ring<Modelled>) -> bool {
        self.consumer.serve_page(ring, |page| self.read.push(page))
    }

    /// Looks `count` times, on another thread.
    fn spawn(ring: &Arc<Ring<Modelled>>, count: usize) -> thread::JoinHandle<Self> {
        let ring = Arc::clone(ring);
        thread::spawn(move || {
            let mut host = Self::default();
            for _ in 0..count {
                host.look(&ring);
            }
            host
        })
    }

    fn drained(mut self, ring: &Ring<Modelled>) -> Vec<usize> {
        while self.look(ring) {}
        self.read
    }
}

#[test]
fn no_page_is_lost_or_reordered_within_its_lane() {
    model(|ring| {
        let host = Host::spawn(&ring, 3);
        let [mut now, mut ahead] = Urgency::ALL.map(Producer::new);
        ahead.post(&ring, request(2, 2)).unwrap();
        now.post(&ring, request(0, 2)).unwrap();
        now.post(&ring, request(1, 1)).unwrap();

        let read = host.join().unwrap().drained(&ring).into_iter();
        let (urgent, speculative): (Vec<_>, Vec<_>) =
            read.partition(|&page| page < request(2, 2).start());
        assert!(
            urgent
                .into_iter()
                .eq(request(0, 2).pages().chain(request(1, 1).pages()))
        );
        assert!(speculative.into_iter().eq(request(2, 2).pages()));
        assert_eq!((now.served(&ring), ahead.served(&ring)), (3, 2));
    });
}

#[test]
fn a_page_reported_served_has_been_read() {
    model(|ring| {
        let reads = Arc::new(AtomicU64::new(0));
        let mut producer = Producer::new(Urgency::Now);
        producer.post(&ring, request(0, 2)).unwrap();
        let host = thread::spawn({
            let (ring, reads, mut consumer) =
                (Arc::clone(&ring), Arc::clone(&reads), Consumer::default());
            move || {
                while consumer.serve_page(&ring, |_| _ = reads.fetch_add(1, Ordering::Relaxed)) {}
            }
        });
        assert!(producer.served(&ring) <= reads.load(Ordering::Relaxed));
        host.join().unwrap();
    });
}

#[test]
fn a_post_is_either_seen_by_the_last_look_or_wakes_the_worker() {
    model(|ring| {
        let worker = thread::spawn({
            let ring = Arc::clone(&ring);
            move || {
                ring.announce_sleep();
                Host::default().look(&ring)
            }
        });
        Producer::new(Urgency::Ahead)
            .post(&ring, request(0, 1))
            .unwrap();
        let woken = ring.take_sleeper();
        assert!(worker.join().unwrap() || woken);
    });
}

#[test]
fn a_slot_is_reused_only_after_the_host_has_taken_it() {
    model(|ring| {
        let mut producer = Producer::new(Urgency::Now);
        let mut post = |number| producer.post(&ring, request(number, 1)).is_some();
        assert!((0..LANE_SLOTS).all(&mut post));
        assert!(!post(LANE_SLOTS));

        let host = Host::spawn(&ring, 2);
        let mut posted = LANE_SLOTS;
        for _ in 0..3 {
            posted += usize::from(post(posted));
        }
        assert!(posted <= LANE_SLOTS + 2);
        let read = host.join().unwrap().drained(&ring);
        assert!(
            read.into_iter()
                .eq((0..posted).map(|number| request(number, 1).start()))
        );
    });
}

thread_local! {
    /// What every load of a [`Lying`] word gives.
    static CLAIM: Cell<u64> = const { Cell::new(0) };
}

/// A word that the host rewrites at will.
#[derive(Default)]
struct Lying;

impl Word for Lying {
    fn load(&self, _: Ordering) -> u64 {
        CLAIM.get()
    }

    fn store(&self, _: u64, _: Ordering) {}

    fn swap(&self, _: u64, order: Ordering) -> u64 {
        self.load(order)
    }
}

#[test]
fn a_lying_count_never_moves_the_producer_back_or_past_what_was_posted() {
    for seed in 0..50u64 {
        let mut stream = blake3::Hasher::new()
            .update(&seed.to_le_bytes())
            .finalize_xof();
        let mut random = || {
            let mut bytes = [0; 8];
            stream.fill(&mut bytes);
            u64::from_le_bytes(bytes)
        };
        let (ring, mut producer) = (Ring::<Lying>::default(), Producer::new(Urgency::Now));
        let (mut pages, mut served) = (Vec::new(), 0);
        for number in 0..400 {
            // Rare leaps leave the lane time to fill.
            CLAIM.set(match random() % 200 {
                0 => random(),
                1 => u64::MAX,
                2..50 => served + random() % 4,
                _ => random() % (served + 1),
            });
            let range = request(number, usize::try_from(1 + random() % 9).unwrap());
            if let Some(ticket) = producer.post(&ring, range) {
                pages.extend(range.pages());
                assert_eq!(ticket, pages.len() as u64);
            }
            let now = producer.served(&ring);
            assert!((served..=pages.len() as u64).contains(&now), "seed {seed}");
            served = now;

            let unserved = producer.unserved().flat_map(|(range, _)| range.pages());
            let expected = &pages[usize::try_from(served).unwrap()..];
            assert!(unserved.eq(expected.iter().copied()), "seed {seed}");
            assert_eq!(producer.backlog(), expected.len() as u64);
        }
    }
}
