//! The runtime's two threads during a stay: the worker, and the one that does the manager's jobs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, slice};

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_emu::Role;
use bellows_vm::{Job, Next};

use super::engine::Engine;
use super::gate::{DOOR, Door};
use super::signals::{RESERVED, STRAYS};
use super::start::control;
use super::{stay, sys};
use crate::control::Cause;

/// How often it looks whether the program is to move out.
const TICK: Duration = Duration::from_millis(5);

pub struct Background {
    engine: Arc<Engine>,
    stops: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Background {
    pub fn start(engine: &Arc<Engine>, door: Door) -> io::Result<Self> {
        let mut this = Self {
            engine: engine.clone(),
            stops: Arc::default(),
            threads: Vec::new(),
        };
        for (name, role) in [
            ("lend-worker", Role::Worker),
            ("lend-manager", Role::Background),
        ] {
            let (engine, stops) = (engine.clone(), this.stops.clone());
            this.threads
                .push(thread::Builder::new().name(name.into()).spawn(move || {
                    sys::set_blocked(!RESERVED);
                    engine.host().enclave.driver().set_thread_role(role);
                    if role == Role::Worker {
                        add_pages(&engine, &stops);
                    } else {
                        DOOR.set(door);
                        do_jobs(&engine, &stops);
                    }
                    sys::set_blocked(u64::MAX);
                })?);
        }
        Ok(this)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stops.store(true, SeqCst);
        // The jobs may need the worker to their end, but do without it.
        while let Some(thread) = self.threads.pop() {
            thread.thread().unpark();
            self.engine.host().worker.wake();
            _ = thread.join();
        }
    }
}

fn add_pages(engine: &Engine, stops: &AtomicBool) {
    let host = engine.host();
    let goes_on = || (!stops.load(SeqCst)).then_some(()).ok_or(());
    _ = host
        .worker
        .work(slice::from_ref(&host.ring), goes_on, |page| {
            host.enclave.populate(PageRange::page_of(page));
            Ok(())
        });
}

/// Tells the supervisor how much EPC is held.
pub fn publish(engine: &Engine) {
    let (usage, counts) = (engine.manager().usage(), &control().counts);
    counts.epc_bytes.store(usage.held * PAGE_SIZE, SeqCst);
    counts
        .epc_peak_bytes
        .fetch_max(usage.peak * PAGE_SIZE, SeqCst);
}

fn do_jobs(engine: &Engine, stops: &AtomicBool) {
    let host = engine.host();
    host.background.get_or_init(thread::current);
    let (mut due, mut tick) = ([Some(Instant::now()); Job::ALL.len()], Instant::now());
    while !stops.load(SeqCst) {
        for (job, due) in Job::ALL.into_iter().zip(&mut due) {
            let bit = 1 << job as u8;
            if due.map_or(host.doorbell.load(SeqCst) & bit != 0, |it| {
                it <= Instant::now()
            }) {
                host.doorbell.fetch_and(!bit, SeqCst);
                *due = match engine.manager().step(job) {
                    Next::Again => Some(Instant::now()),
                    Next::After(time) => Some(Instant::now() + time),
                    Next::Idle => None,
                };
            }
        }
        if tick <= Instant::now() {
            tick = Instant::now() + TICK;
            publish(engine);
            let recall = control()
                .recall
                .load(SeqCst)
                .checked_sub(1)
                .and_then(|it| Cause::ALL.get(it))
                .map(|it| it.0);
            if let Some(cause) = recall.or((STRAYS.load(SeqCst) != 0).then_some(Cause::Signal)) {
                stay::end_current(cause);
            }
        }
        thread::park_timeout(
            due.into_iter()
                .flatten()
                .fold(tick, Instant::min)
                .saturating_duration_since(Instant::now()),
        );
    }
}
