//! The EDMM worker, which reads the pages on the ring so that the driver adds them with no exit.
//!
//! Lock order: `consumer`, then the locks of [`Enclave`].

use std::convert::Infallible;
use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bellows_abi::page::PageRange;
use bellows_abi::ring::{Consumer, Ring};
use parking_lot::{Mutex, MutexGuard};

use crate::enclave::Enclave;
use crate::error::Error;
use crate::futex;

/// How long the worker looks for more work before it sleeps: about the time between the faults
/// of a program that is starting.
const SPIN: Duration = Duration::from_micros(200);

/// The host's end of the ring.
pub(crate) struct Worker {
    /// Held across each read, so that whoever holds it knows that no read is under way.
    consumer: Mutex<Consumer>,
    wakes: AtomicU32,
    spin: Duration,
}

impl Worker {
    pub(crate) fn new(cpus: u16) -> Self {
        Self {
            consumer: Mutex::default(),
            wakes: AtomicU32::new(0),
            // On one processor, spinning only keeps the producer from running.
            spin: if cpus > 1 { SPIN } else { Duration::ZERO },
        }
    }

    /// Serves the ring until it holds an impossible request. `delay` runs before each look.
    pub(crate) fn work(
        &self,
        ring: &Ring,
        enclave: &Enclave,
        delay: impl Fn(),
    ) -> Result<Infallible, Error> {
        let serve = || {
            delay();
            let mut consumer = self.consumer.lock();
            let served = serve_page(&mut consumer, ring, enclave);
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

    pub(crate) fn wake(&self) {
        self.wakes.fetch_add(1, Ordering::Release);
        futex::wake(&self.wakes);
    }

    /// Runs `action` while nobody reads the ring.
    pub(crate) fn paused(&self, action: impl FnOnce()) {
        let _consumer = self.consumer.lock();
        action();
    }

    /// Retires every request, on the calling thread.
    pub(crate) fn drain(&self, ring: &Ring, enclave: &Enclave) -> Result<(), Error> {
        let mut consumer = self.consumer.lock();
        while serve_page(&mut consumer, ring, enclave)? {}
        Ok(())
    }
}

fn serve_page(consumer: &mut Consumer, ring: &Ring, enclave: &Enclave) -> Result<bool, Error> {
    let mut checked = Ok(());
    let served = consumer.serve_page(ring, |address| {
        let page = PageRange::covering(address, 1).unwrap_or_default();
        checked = enclave.dynamic(page).map(|page| enclave.populate(page));
    });
    checked.map(|()| served)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use bellows_abi::page::PAGE_SIZE;
    use bellows_abi::ring::{Producer, Urgency};

    use super::*;
    use crate::testing::{Event, Fake, USER};

    const RANGE: PageRange = PageRange::sized(USER, 3 * PAGE_SIZE);

    /// Runs `scenario` beside a worker, which an impossible request then stops.
    fn beside_a_worker(
        cpus: u16,
        scenario: impl Fn(&Worker, &Ring, &Enclave, &mut Producer),
    ) -> Vec<Event> {
        let (enclave, fake) = Fake::enclave();
        let (worker, ring) = (Worker::new(cpus), Ring::default());
        thread::scope(|scope| {
            let thread = scope.spawn(|| worker.work(&ring, &enclave, || {}));
            let mut producer = Producer::new(Urgency::Now);
            scenario(&worker, &ring, &enclave, &mut producer);
            producer.post(&ring, enclave.layout.manifest).unwrap();
            worker.wake();
            assert!(matches!(thread.join().unwrap(), Err(Error::BadRequest(_))));
        });
        fake.take()
    }

    fn reads(rounds: usize) -> Vec<Event> {
        RANGE
            .pages()
            .map(Event::Read)
            .collect::<Vec<_>>()
            .repeat(rounds)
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
        let events = beside_a_worker(2, |worker, ring, enclave, producer| {
            for round in 0..200 {
                let ticket = producer.post(ring, RANGE).unwrap();
                if round % 50 == 25 {
                    worker.wake();
                }
                worker.drain(ring, enclave).unwrap();
                assert_eq!(producer.served(ring), ticket);
            }
        });
        assert_eq!(events, reads(200));
    }
}
