//! Serving the ring.
//!
//! Lock order: `consumer`, then whatever the caller's `read` takes.

use std::convert::Infallible;
use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bellows_abi::ring::{Consumer, MAX_RINGS, Ring, Urgency};
use parking_lot::{Mutex, MutexGuard};

use crate::futex;

/// How long the worker looks for more work before it sleeps: about the time between the faults
/// of a program that is starting.
const SPIN: Duration = Duration::from_micros(200);

/// The host's end of the ring.
pub struct Worker {
    /// Held across each read, so that whoever holds it knows that no read is under way.
    consumer: Mutex<Consumers>,
    wakes: AtomicU32,
    spin: Duration,
}

impl Worker {
    /// A worker on a machine with this many processors.
    pub fn new(cpus: u16) -> Self {
        Self {
            consumer: Mutex::default(),
            wakes: AtomicU32::new(0),
            // On one processor, spinning only keeps the producer from running.
            spin: if cpus > 1 { SPIN } else { Duration::ZERO },
        }
    }

    /// Has each page on the rings `read`, until that or `before_look` fails.
    pub fn work<E>(
        &self,
        rings: &[Ring],
        before_look: impl Fn() -> Result<(), E>,
        read: impl Fn(usize) -> Result<(), E>,
    ) -> Result<Infallible, E> {
        let serve = || {
            before_look()?;
            let mut consumer = self.consumer.lock();
            let served = consumer.serve_page(rings, &read);
            MutexGuard::unlock_fair(consumer);
            served
        };
        let mut busy_at = Instant::now();
        loop {
            if serve()? {
                busy_at = Instant::now();
            } else if busy_at.elapsed() < self.spin {
                hint::spin_loop();
            } else {
                let wakes = self.wakes.load(Ordering::Acquire);
                rings[0].announce_sleep();
                if !serve()? {
                    futex::wait(&self.wakes, wakes, None);
                }
                // An announcement left standing would cost the enclave a needless exit.
                rings[0].take_sleeper();
                busy_at = Instant::now();
            }
        }
    }

    /// Ends the worker's sleep.
    pub fn wake(&self) {
        self.wakes.fetch_add(1, Ordering::Release);
        futex::wake(&self.wakes);
    }

    /// Runs `action` while nobody reads the ring.
    pub fn paused(&self, action: impl FnOnce()) {
        let _consumer = self.consumer.lock();
        action();
    }

    /// Retires every request, on the calling thread.
    pub fn drain<E>(&self, rings: &[Ring], read: impl Fn(usize) -> Result<(), E>) -> Result<(), E> {
        let mut consumer = self.consumer.lock();
        while consumer.serve_page(rings, &read)? {}
        Ok(())
    }
}

#[derive(Default)]
struct Consumers {
    each: [Consumer; MAX_RINGS],
    /// The ring that was served last.
    last: usize,
}

impl Consumers {
    /// Serves a page of the most urgent lanes that have one. The rings take turns.
    fn serve_page<E>(
        &mut self,
        rings: &[Ring],
        read: impl Fn(usize) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut outcome = Ok(());
        for urgency in Urgency::ALL {
            for index in (1..=rings.len()).map(|step| (self.last + step) % rings.len()) {
                if self.each[index].serve_lane(&rings[index], urgency, |page| outcome = read(page))
                {
                    self.last = index;
                    return outcome.map(|()| true);
                }
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use std::{slice, thread};

    use bellows_abi::page::{PAGE_SIZE, PageRange};
    use bellows_abi::ring::{Producer, Urgency};

    use super::*;

    const RANGE: PageRange = PageRange::sized(1 << 30, 3 * PAGE_SIZE);
    const IMPOSSIBLE: usize = PAGE_SIZE;

    type Read<'a> = &'a dyn Fn(usize) -> Result<(), usize>;

    /// Runs `scenario` beside a worker, which an impossible request then stops. Returns the reads.
    fn beside_a_worker(
        cpus: u16,
        scenario: impl Fn(&Worker, &Ring, Read, &mut Producer),
    ) -> Vec<usize> {
        let (worker, ring, reads) = (Worker::new(cpus), Ring::new(), Mutex::new(Vec::new()));
        let read = |page| {
            RANGE
                .contains(page)
                .then(|| reads.lock().push(page))
                .ok_or(page)
        };
        thread::scope(|scope| {
            let thread = scope.spawn(|| worker.work(slice::from_ref(&ring), || Ok(()), read));
            let mut producer = Producer::new(Urgency::Now);
            scenario(&worker, &ring, &read, &mut producer);
            producer
                .post(&ring, PageRange::page_of(IMPOSSIBLE))
                .unwrap();
            worker.wake();
            assert_eq!(thread.join().unwrap(), Err(IMPOSSIBLE));
        });
        reads.into_inner()
    }

    fn reads(rounds: usize) -> Vec<usize> {
        Vec::from_iter(RANGE.pages()).repeat(rounds)
    }

    #[test]
    fn an_idle_worker_sleeps_until_it_is_woken() {
        for cpus in [1, 2] {
            let events = beside_a_worker(cpus, |worker, ring, _, producer| {
                for _ in 0..20 {
                    while !ring.take_sleeper() {
                        thread::yield_now();
                    }
                    let ticket = producer.post(ring, RANGE).unwrap();
                    worker.wake();
                    while producer.served(ring) < ticket {
                        thread::yield_now();
                    }
                }
            });
            assert_eq!(events, reads(20));
        }
    }

    #[test]
    fn rings_take_turns_and_no_guess_comes_before_a_waiting_thread() {
        let (rings, reads) = ([(); 3].map(|()| Ring::new()), Mutex::new(Vec::new()));
        for (ring, (urgency, first)) in
            rings
                .iter()
                .zip([(Urgency::Ahead, 10), (Urgency::Now, 20), (Urgency::Now, 30)])
        {
            Producer::new(urgency)
                .post(ring, PageRange::sized(first * PAGE_SIZE, 2 * PAGE_SIZE))
                .unwrap();
        }
        let read = |page| {
            reads.lock().push(page / PAGE_SIZE);
            Ok::<_, ()>(())
        };
        Worker::new(2).drain(&rings, read).unwrap();
        assert_eq!(reads.into_inner(), [20, 30, 21, 31, 10, 11]);
    }

    #[test]
    fn a_drain_retires_everything_once_whether_or_not_the_worker_is_awake() {
        let events = beside_a_worker(2, |worker, ring, read, producer| {
            for round in 0..200 {
                let ticket = producer.post(ring, RANGE).unwrap();
                if round % 50 == 25 {
                    worker.wake();
                }
                worker.drain(slice::from_ref(ring), read).unwrap();
                assert_eq!(producer.served(ring), ticket);
            }
        });
        assert_eq!(events, reads(200));
    }
}
