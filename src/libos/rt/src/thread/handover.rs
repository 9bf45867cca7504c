//! Giving the processor to a parked thread, with no exit.
//!
//! Waking a thread through the host takes two exits and the host's scheduler, and the thread then
//! starts on a core whose caches are cold. So a thread that [parks movably](park_movably) saves its
//! registers, and its [`Carrier`] waits on a stack of its own. A thread that is about to park can
//! then change carriers with it: the one that is running goes on with the woken thread, and the one
//! that sleeps is left with the other.
//!
//! A carrier's `sleeper` is locked before a thread's place.

#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::arch::global_asm;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use bellows_abi::layout::XFRM_ALLOWED;

use super::carrier::{Carrier, Sleeper};
use super::control::{AWAKE, Handle, NOTIFIED, PARKED_MOVABLY, SPIN, current, park};
use super::page::Thread;
use super::tcs;
use crate::cpu::VectorState;
use crate::{clock, park};

global_asm!(
    ".globl bellows_suspend",
    ".hidden bellows_suspend",
    "bellows_suspend:",
    ".irp register, rbx, rbp, r12, r13, r14, r15",
    "push \\register",
    ".endr",
    "rdfsbase rax",
    "push rax",
    "push rsi",
    "mov rcx, rdx",
    "mov eax, {xfrm}",
    "xor edx, edx",
    "xsave64 [rsi]",
    "mov rsi, rsp",
    "mov rsp, rcx",
    "call {idle}",
    // This is the stack of whichever thread was chosen.
    "mov rsp, rax",
    "pop rsi",
    "mov eax, {xfrm}",
    "xor edx, edx",
    "xrstor64 [rsi]",
    "pop rax",
    "wrfsbase rax",
    ".irp register, r15, r14, r13, r12, rbp, rbx",
    "pop \\register",
    ".endr",
    "ret",
    xfrm = const XFRM_ALLOWED,
    idle = sym idle,
);

#[allow(improper_ctypes, reason = "the assembly only passes the request on")]
unsafe extern "C" {
    /// Saves the calling thread's registers, and calls [`idle`] on the stack that ends at `stack`.
    fn bellows_suspend(request: *mut Option<Request>, vectors: *mut VectorState, stack: usize);
}

struct Request {
    thread: Handle,
    carrier: Arc<Carrier>,
    deadline: Duration,
    successor: Option<Handle>,
}

/// Like [`park`], but the thread may wake on another carrier. If it does park, it takes `successor`
/// and unparks that, with no exit if that one has parked in this way too. With none, its carrier
/// goes to the first thread that is [ready](super::ready).
///
/// The caller must hold no lock, and be within no [`crate::stall::measure`].
pub fn park_movably(timeout: Option<Duration>, successor: &mut Option<Handle>) {
    let thread = current();
    let carrier = thread.carrier();
    let will_spin = successor.is_none() && !carrier.has_ready() && thread.0.pace.may_spin();
    if will_spin {
        thread.0.pace.note_park();
        clock::spin_while(SPIN, || thread.0.sleep.load(Relaxed) == AWAKE);
        thread
            .0
            .pace
            .note_spin(thread.0.sleep.load(Relaxed) != AWAKE);
    }
    if thread
        .0
        .sleep
        .compare_exchange(NOTIFIED, AWAKE, SeqCst, SeqCst)
        .is_ok()
    {
        return;
    }
    thread.0.pace.note_park();
    let Ok(&stack) = carrier
        .idle_stack
        .try_call_once(|| tcs::make_idle_stack().ok_or(()))
    else {
        successor.take().iter().for_each(Handle::unpark);
        return park(timeout);
    };
    let mut request = Some(Request {
        thread: thread.clone(),
        carrier,
        deadline: timeout.map_or(Duration::MAX, |time| clock::uptime().saturating_add(time)),
        successor: successor.take(),
    });
    thread.0.place.lock().set_awake(false);
    let page = Thread::current();
    let (payer, reserve) = (page.payer.replace(ptr::null()), page.reserve.take());

    page.idle_stack_top.set(stack.end());
    let mut vectors = VectorState::INITIAL;
    // SAFETY: only this carrier uses its idle stack, and nothing is left there from the last time.
    // The call returns once, on some carrier, with the registers that a callee must keep. All else
    // that is this thread's is taken from the carrier's page and put back, here or by `idle`.
    unsafe { bellows_suspend(&raw mut request, &raw mut vectors, stack.end()) };
    let page = Thread::current();

    page.payer.set(payer);
    page.reserve.swap(&reserve);
    thread.0.sleep.swap(AWAKE, SeqCst);
    thread.0.note_resumed();
}

/// Parks the thread that has just been suspended at `stack_pointer`, and returns the stack pointer
/// of a thread that this carrier alone is to resume.
extern "C" fn idle(request: *mut Option<Request>, stack_pointer: usize) -> usize {
    // SAFETY: it is on the stack of the suspended thread, which nothing can resume yet.
    let request = unsafe { (*request).take() }.expect("a request is served once");
    let page = Thread::current();
    page.control.set(ptr::null());
    let next = choose(request, stack_pointer);
    page.control.set(Arc::as_ptr(&next.thread.0));
    next.stack_pointer
}

fn choose(request: Request, stack_pointer: usize) -> Sleeper {
    let Request {
        thread,
        carrier,
        deadline,
        successor,
    } = request;
    let mut sleeper = Sleeper {
        thread,
        stack_pointer,
        deadline,
        alarm: deadline,
    };
    if let Some(successor) = successor {
        match exchange(&carrier, sleeper, &successor, |_| true) {
            Ok(taken) => return taken,
            Err(unchanged) => sleeper = unchanged,
        }
        successor.unpark();
    }
    while let Some(ready) = carrier.next_ready() {
        // Its own carrier may have woken meanwhile, and run it.
        match exchange(&carrier, sleeper, &ready, Sleeper::is_unparked) {
            Ok(taken) => return taken,
            Err(unchanged) => sleeper = unchanged,
        }
    }
    let mut slot = carrier.sleeper.lock();
    sleeper.publish();
    *slot = Some(sleeper);
    drop(slot);
    wait(&carrier)
}

impl Sleeper {
    /// Lets the thread be taken, and says whether it has yet to be unparked.
    fn publish(&self) -> bool {
        let word = &self.thread.0.sleep;
        word.compare_exchange(AWAKE, PARKED_MOVABLY, SeqCst, SeqCst)
            .is_ok()
    }

    fn is_unparked(&self) -> bool {
        self.thread.0.sleep.load(SeqCst) == NOTIFIED
    }

    fn is_due(&self) -> bool {
        self.is_unparked() || clock::uptime() >= self.deadline
    }
}

/// Takes `successor` from its carrier, and leaves `sleeper` there.
fn exchange(
    own: &Arc<Carrier>,
    mut sleeper: Sleeper,
    successor: &Handle,
    is_wanted: fn(&Sleeper) -> bool,
) -> Result<Sleeper, Sleeper> {
    let other = successor.carrier();
    let mut slot = other.sleeper.lock();
    let Some(taken) = slot.take_if(|it| it.thread == *successor && is_wanted(it)) else {
        return Err(sleeper);
    };
    successor.0.sleep.swap(NOTIFIED, SeqCst);
    successor.0.place.lock().move_to(own.clone());
    sleeper.thread.0.place.lock().move_to(other.clone());
    sleeper.alarm = taken.alarm;
    let may_sleep_on = sleeper.publish() && sleeper.alarm <= sleeper.deadline;
    *slot = Some(sleeper);
    drop(slot);
    if !may_sleep_on {
        other.wake();
    }
    Ok(taken)
}

/// Sleeps until the carrier's thread, whichever that is by then, is due.
fn wait(carrier: &Carrier) -> Sleeper {
    loop {
        let seen = park::prepare(carrier);
        let mut slot = carrier.sleeper.lock();
        if let Some(sleeper) = slot.take_if(|it| it.is_due()) {
            sleeper.thread.0.sleep.swap(NOTIFIED, SeqCst);
            return sleeper;
        }
        let sleeper = slot.as_mut().expect("a thread is taken only for another");
        sleeper.alarm = sleeper.deadline;
        let alarm = Some(sleeper.alarm).filter(|&it| it != Duration::MAX);
        drop(slot);
        seen.wait(alarm.map(|it| it.saturating_sub(clock::uptime())));
    }
}

impl Carrier {
    pub(super) fn wake(&self) {
        park::wake(self);
    }
}
