//! The signals that the host passes on. It can invent them, as it could kill the enclave.

use core::future::poll_fn;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use core::task::Poll;

use atomic_waker::AtomicWaker;
use bellows_abi::entry::{
    ENDING_SIGNAL, FORWARDED_SIGNALS, REQUEST_SIGNAL, TERMINAL_SIGNALS, signal_bit,
};

use crate::host;

static RECEIVER: AtomicWaker = AtomicWaker::new();
/// The bits of the signals that are taken.
static ALLOWED: AtomicU64 = AtomicU64::new(0);

/// Takes the usual signals from now on, and the `listed` ones.
pub(crate) fn allow(listed: &[u8]) {
    let usual = FORWARDED_SIGNALS
        .into_iter()
        .chain(TERMINAL_SIGNALS)
        .chain([ENDING_SIGNAL, REQUEST_SIGNAL]);
    let all = usual.chain(listed.iter().map(|&signal| signal.into()));
    ALLOWED.store(
        all.fold(0, |bits, signal| bits | signal_bit(signal)),
        SeqCst,
    );
}

fn pending() -> u64 {
    host::shared().signals.load(SeqCst) & ALLOWED.load(SeqCst)
}

/// The next signal that the host may send. One task may wait for it.
pub async fn next() -> u32 {
    poll_fn(|context| {
        RECEIVER.register(context.waker());
        let pending = pending();
        if pending == 0 {
            return Poll::Pending;
        }
        let signal = pending.trailing_zeros() + 1;
        host::shared()
            .signals
            .fetch_and(!signal_bit(signal), SeqCst);
        Poll::Ready(signal)
    })
    .await
}

/// Wakes that task if a signal waits, and says whether it did.
pub(crate) fn wake_receiver() -> bool {
    pending() != 0 && RECEIVER.take().map(core::task::Waker::wake).is_some()
}

/// Tells the host whether its terminal's SIGTSTP is for a job in the enclave.
pub fn set_job_control(is_on: bool) {
    host::shared().has_job_control.store(is_on.into(), SeqCst);
}
