//! The signals that the host passes on. It can invent them, as it could kill the enclave.

use core::future::poll_fn;
use core::sync::atomic::Ordering::SeqCst;
use core::task::Poll;

use atomic_waker::AtomicWaker;
use bellows_abi::entry::{ENDING_SIGNAL, FORWARDED_SIGNALS, TERMINAL_SIGNALS};

use crate::host;

static RECEIVER: AtomicWaker = AtomicWaker::new();

fn allowed() -> impl Iterator<Item = u32> {
    FORWARDED_SIGNALS
        .into_iter()
        .chain(TERMINAL_SIGNALS)
        .chain([ENDING_SIGNAL])
}

/// The next of [`FORWARDED_SIGNALS`] or [`TERMINAL_SIGNALS`], or [`ENDING_SIGNAL`]. One task may wait for it.
pub async fn next() -> u32 {
    poll_fn(|context| {
        RECEIVER.register(context.waker());
        let pending = &host::shared().signals;
        let take = |signal: &u32| pending.fetch_and(!(1 << signal), SeqCst) & 1 << signal != 0;
        allowed().find(take).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

/// Wakes that task if a signal waits, and says whether it did.
pub(crate) fn wake_receiver() -> bool {
    let pending = host::shared().signals.load(SeqCst);
    let has_signal = allowed().any(|signal| pending & 1 << signal != 0);
    has_signal && RECEIVER.take().map(core::task::Waker::wake).is_some()
}

/// Tells the host whether its terminal's SIGTSTP is for a job in the enclave.
pub fn set_job_control(is_on: bool) {
    host::shared().has_job_control.store(is_on.into(), SeqCst);
}
