//! Inter-processor interrupts.
//!
//! The sender never waits. It adds one to the number of AEXs that a running thread owes, and sends
//! a signal if that number was zero. The thread looks at the number, with the signal armed, each
//! time that it is about to run enclave code, so it takes every one of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::RwLock;

use super::deferred::Deferred;
use crate::enclave::Enclave;
use crate::stats::Cause;
use crate::{Role, meter, sys};

/// A real-time signal that neither libc nor the SGX runtimes use.
pub const SIGNAL: i32 = 62;

/// The thread is in the enclave, or on its way straight back in after an interrupt.
const RUNNING: u64 = 1 << 63;
/// A signal has been or is being sent, and has not arrived.
const SIGNALLED: u64 = 1 << 62;
/// The stubs test these bits as the word's low half.
const OWED: u64 = 0xffff_ffff;

static MAILBOXES: RwLock<Vec<Arc<Mailbox>>> = RwLock::new(Vec::new());

#[derive(Default)]
pub struct Mailbox {
    pub word: AtomicU64,
    thread: i32,
    /// The address of the enclave that the thread last entered.
    enclave: AtomicUsize,
    is_app: AtomicBool,
    /// Whether one of the AEXs owed is for the timer.
    has_tick: AtomicBool,
    /// The host's own signals that wait for the thread to leave.
    pub deferred: Deferred,
}

/// Makes every thread that is running in `enclave` take one AEX.
pub fn interrupt_threads(enclave: &Enclave, cause: Cause) {
    for mailbox in MAILBOXES.read().iter() {
        if mailbox.enclave.load(SeqCst) == std::ptr::from_ref(enclave).addr() && mailbox.post() {
            let role = if mailbox.is_app.load(SeqCst) {
                Role::App
            } else {
                Role::Background
            };
            enclave.machine.counters.exit(role, cause);
        }
    }
}

/// The timer's interrupt of every thread that is running in `enclave`.
pub fn tick(enclave: &Enclave) {
    for mailbox in MAILBOXES.read().iter() {
        if mailbox.enclave.load(SeqCst) == std::ptr::from_ref(enclave).addr()
            && !mailbox.has_tick.swap(true, SeqCst)
            && !mailbox.post()
        {
            mailbox.has_tick.store(false, SeqCst);
        }
    }
}

impl Mailbox {
    /// Makes and lists the calling thread's mailbox.
    pub fn open() -> Arc<Self> {
        let mailbox = Arc::new(Self {
            thread: sys::thread_id(),
            ..Self::default()
        });
        MAILBOXES.write().push(mailbox.clone());
        mailbox
    }

    pub fn close(self: &Arc<Self>) {
        MAILBOXES.write().retain(|other| !Arc::ptr_eq(self, other));
    }

    fn post(&self) -> bool {
        let needs_signal = |word| word & (OWED | SIGNALLED) == 0;
        let Ok(before) = self.word.fetch_update(SeqCst, SeqCst, |word| {
            (word & RUNNING != 0)
                .then(|| (word + 1) | if needs_signal(word) { SIGNALLED } else { 0 })
        }) else {
            return false;
        };
        // If the signal queue is full, the thread takes its AEX at its next leaf.
        if needs_signal(before) && sys::signal_thread(self.thread, SIGNAL).is_err() {
            self.signal_arrived();
        }
        true
    }

    pub fn signal_arrived(&self) {
        self.word.fetch_and(!SIGNALLED, SeqCst);
    }

    pub fn start_running(&self, enclave: &Enclave) {
        self.enclave
            .store(std::ptr::from_ref(enclave).addr(), SeqCst);
        self.is_app.store(meter::role() == Role::App, SeqCst);
        self.word.fetch_or(RUNNING, SeqCst);
    }

    /// Stops further interrupts. Any that are owed come after the next entry.
    pub fn stop_running(&self) {
        self.word.fetch_and(!RUNNING, SeqCst);
    }

    /// Stops further interrupts, unless one is owed.
    pub fn try_stop_running(&self) -> bool {
        let stop = |word| (word & OWED == 0).then_some(word & !RUNNING);
        self.word.fetch_update(SeqCst, SeqCst, stop).is_ok()
    }

    /// Takes one of the AEXs owed.
    pub fn take(&self) -> Option<Interrupt> {
        if self.word.load(SeqCst) & OWED == 0 {
            return (!self.deferred.is_empty()).then_some(Interrupt::HostSignal);
        }
        self.word.fetch_sub(1, SeqCst);
        Some(if self.has_tick.swap(false, SeqCst) {
            Interrupt::Timer
        } else {
            Interrupt::Ipi
        })
    }

    /// Waits out a signal that is on its way, which would give host code a spurious EINTR.
    pub fn await_signal(&self) {
        while self.word.load(SeqCst) & SIGNALLED != 0 {
            sys::unblock(&[SIGNAL]);
            if self.word.load(SeqCst) & SIGNALLED != 0 {
                std::thread::yield_now();
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Interrupt {
    /// From the driver, which has counted the exit.
    Ipi,
    HostSignal,
    Timer,
}
