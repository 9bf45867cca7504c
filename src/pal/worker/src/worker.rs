//! Serving the ring.
//!
//! Lock order: `consumer`, then whatever the caller's `read` takes.

use std::convert::Infallible;
use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bellows_abi::ring::{Consumer, Ring};
use parking_lot::{Mutex, MutexGuard};

use crate::futex;

/// How long the worker looks for more work before it sleeps: about the time between the faults
/// of a program that is starting.
const SPIN: Duration = Duration::from_micros(200);

/// The host's end of the ring.
pub struct Worker {
    /// Held across each read, so that whoever holds it knows that no read is under way.
    consumer: Mutex<Consumer>,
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

    /// Has each page on the ring `read`, until that or `before_look` fails.
    pub fn work<E>(
        &self,
        ring: &Ring,
        before_look: impl Fn() -> Result<(), E>,
        read: impl Fn(usize) -> Result<(), E>,
    ) -> Result<Infallible, E> {
        let serve = || {
            before_look()?;
            let mut consumer = self.consumer.lock();
            let served = serve_page(&mut consumer, ring, &read);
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
                ring.announce_sleep();
                if !serve()? {
                    futex::wait(&self.wakes, wakes, None);
                }
                // An announcement left standing would cost the enclave a needless exit.
                ring.take_sleeper();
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
    pub fn drain<E>(&self, ring: &Ring, read: impl Fn(usize) -> Result<(), E>) -> Result<(), E> {
        let mut consumer = self.consumer.lock();
        while serve_page(&mut consumer, ring, &read)? {}
        Ok(())
    }
}

fn serve_page<E>(
    consumer: &mut Consumer,
    ring: &Ring,
    read: impl Fn(usize) -> Result<(), E>,
) -> Result<bool, E> {
    let mut outcome = Ok(());
    let served = consumer.serve_page(ring, |page| outcome = read(page));
    outcome.map(|()| served)
}

#[cfg(test)]
mod tests {
    use std::thread;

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
            let thread = scope.spawn(|| worker.work(&ring, || Ok(()), read));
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
    fn a_drain_retires_everything_once_whether_or_not_the_worker_is_awake() {
        let events = beside_a_worker(2, |worker, ring, read, producer| {
            for round in 0..200 {
                let ticket = producer.post(ring, RANGE).unwrap();
                if round % 50 == 25 {
                    worker.wake();
                }
                worker.drain(ring, read).unwrap();
                assert_eq!(producer.served(ring), ticket);
            }
        });
        assert_eq!(events, reads(200));
    }
}
