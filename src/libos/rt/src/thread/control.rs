//! What other threads can do to a thread.

#![allow(unsafe_code)]

use super::pace::{Moment, Pace};
use super::ready;
use super::stack::Stack;
use alloc::boxed::Box;
use alloc::sync::Arc;
use bellows_vm::sync::SHARDS;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::page::PAGE_SIZE;

use super::carrier::{Carrier, Place};
use super::page::Thread;
use crate::{Mutex, clock, host};

pub(super) const AWAKE: u32 = 0;
pub(super) const NOTIFIED: u32 = 1;
const PARKED: u32 = 2;
const PARKED_ELSEWHERE: u32 = 3;
pub(super) const PARKED_MOVABLY: u32 = 4;
/// Less than the exit that it may save this thread, and the one that it may save the waker.
pub(super) const SPIN: Duration = Duration::from_micros(5);

pub(super) type Job = Box<dyn FnOnce() + Send>;

/// The part of a thread that outlives its pages.
#[repr(C)]
pub(crate) struct Control {
    /// Set to stop the program, and cleared by the thread when it has.
    pub is_interrupted: AtomicBool,
    /// Whether the thread is in `Context::run`, where only the host can get its attention.
    pub is_in_program: AtomicBool,
    pub(super) sleep: AtomicU32,
    /// How to end a `PARKED_ELSEWHERE` sleep.
    wake: Mutex<fn()>,
    pub(super) place: Mutex<Place>,
    /// Threads are numbered as they are made.
    number: usize,
    pub(super) pace: Pace,
    pub stack: Stack,
    /// Set to end an idle thread before its time.
    pub(super) is_dismissed: AtomicBool,
    pub(super) job: Mutex<Option<Job>>,
}

/// A thread. It stays valid, and harmless, after the thread has ended or gone on to other work.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Control>);

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl Handle {
    pub(super) fn new(carrier: Arc<Carrier>, stack: Stack) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self(Arc::new(Control {
            number: MADE.fetch_add(1, Relaxed),
            is_interrupted: AtomicBool::new(false),
            is_in_program: AtomicBool::new(false),
            sleep: AtomicU32::new(AWAKE),
            wake: Mutex::new(|| ()),
            place: Mutex::new(Place::new(carrier)),
            pace: Pace::new(),
            stack,
            is_dismissed: AtomicBool::new(false),
            job: Mutex::new(None),
        }))
    }

    pub(super) fn carrier(&self) -> Arc<Carrier> {
        self.0.place.lock().carrier.clone()
    }

    /// Ends the thread's present or next [`park`]. It takes an exit only if the thread sleeps, and
    /// perhaps not then if it has parked movably.
    pub fn unpark(&self) {
        match self.0.sleep.swap(NOTIFIED, SeqCst) {
            PARKED => crate::park::wake(&self.0.sleep),
            PARKED_MOVABLY => ready::schedule(self),
            PARKED_ELSEWHERE => {
                let wake = *self.0.wake.lock();
                wake();
            }
            _ => {}
        }
    }

    /// Unparks the thread, and makes its present or next `Context::run` return. The host can delay
    /// that, so whoever depends on it must wait for the thread to say so.
    pub fn interrupt(&self) {
        let is_news = !self.0.is_interrupted.swap(true, SeqCst);
        self.unpark();
        if is_news && self.0.is_in_program.load(SeqCst) {
            host::hint(HostCall::Interrupt {
                tcs: self.carrier().tcs,
            });
        }
    }

    /// The processor time that it has used, in all its work. That is the host's word.
    #[must_use]
    pub fn cpu_time(&self) -> Duration {
        self.0.place.lock().cpu_time()
    }
}

impl Control {
    pub(super) fn note_resumed(&self) {
        self.place.lock().set_awake(true);
        self.pace.note(Moment::Resumed);
    }
}

impl Thread {
    /// `None` until the thread has a heap, and while the carrier has no thread.
    pub(crate) fn control(&self) -> Option<&Control> {
        // SAFETY: the pointer is null or that of an `Arc` which is kept until the TCS is gone.
        unsafe { self.control.get().as_ref() }
    }
}

/// Gives a control block, for good, to a thread that the loader made.
pub(crate) fn adopt_initial_thread() {
    let thread = Thread::current();
    let tcs = thread.tcs.get();
    // The plain TCS lies below the SSA. The processor lets its twin in only with the attribute.
    thread.notifies.set(tcs != thread.header.ssa - PAGE_SIZE);
    let handle = Handle::new(
        Carrier::new(tcs, None),
        Stack::whole(thread.header.stack_top),
    );
    thread.control.set(Arc::into_raw(handle.0));
}

fn control() -> &'static Control {
    Thread::current()
        .control()
        .expect("a thread gets its control block when it starts")
}

/// Which part of a sharded structure the calling thread is to use. There is one for each processor,
/// up to [`SHARDS`].
#[must_use]
pub fn shard() -> usize {
    let number = Thread::current()
        .control()
        .map_or(0, |control| control.number);
    number & (crate::park::cpus().next_power_of_two().min(SHARDS) - 1)
}

/// The calling thread.
#[must_use]
pub fn current() -> Handle {
    _ = control();
    let control = Thread::current().control.get();
    // SAFETY: the pointer is that of a live `Arc`, and the new one takes the count added here.
    Handle(unsafe {
        Arc::increment_strong_count(control);
        Arc::from_raw(control)
    })
}

fn sleep_as(state: u32, sleep: impl FnOnce()) {
    let word = &control().sleep;
    ready::release_ready();
    if word.compare_exchange(AWAKE, state, SeqCst, SeqCst).is_ok() {
        control().pace.note_park();
        control().place.lock().set_awake(false);
        sleep();
        control().note_resumed();
    }
    word.swap(AWAKE, SeqCst);
}

/// Sleeps until [`Handle::unpark`], if there has been none since the last sleep, or for `timeout`.
/// It may return early.
pub fn park(timeout: Option<Duration>) {
    let word = &control().sleep;
    clock::spin_while(SPIN, || word.load(Relaxed) == AWAKE);
    sleep_as(PARKED, || crate::park::wait(word, PARKED, timeout));
}

/// Parks by running `sleep`. An unpark meanwhile calls `wake`, perhaps before `sleep` has started.
pub fn park_with(sleep: impl FnOnce(), wake: fn()) {
    *control().wake.lock() = wake;
    sleep_as(PARKED_ELSEWHERE, sleep);
}
