//! What becomes of the signals that are sent to this process.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, ptr, thread};

use bellows_abi::entry::{
    ENDING_SIGNAL, EXECUTOR_SLOT, FORWARDED_SIGNALS, Shared, TERMINAL_SIGNALS, signal_bit,
};
use bellows_abi::untrusted::futex_half;
use bellows_worker::futex;

use crate::fatal_signals::FatalSignals;

/// How long a fatal signal waits for the enclave to commit its stores and send what is queued.
const ENDING_TIME: Duration = Duration::from_secs(30);

/// The signals that go to the enclave.
pub(crate) struct Forwarded(libc::sigset_t);

impl Forwarded {
    /// Blocks them in this thread and in those that it starts. One that the caller ignores, as
    /// under `nohup`, stays ignored.
    pub(crate) fn block(listed: &[u8]) -> Self {
        // SAFETY: zeros are an empty set and a valid action, and each call writes only to those.
        unsafe {
            let mut set = mem::zeroed();
            let has_terminal = (0..3).any(|fd| libc::isatty(fd) == 1);
            let of_terminal = TERMINAL_SIGNALS.into_iter().filter(|_| has_terminal);
            for signal in FORWARDED_SIGNALS
                .into_iter()
                .chain(of_terminal)
                .chain(listed.iter().map(|&signal| signal.into()))
                .map(u32::cast_signed)
            {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut set, signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            Self(set)
        }
    }

    pub(crate) fn forward(&self, shared: &Shared) -> ! {
        loop {
            let mut signal = 0;
            // SAFETY: the call reads the set and writes only to `signal`.
            if unsafe { libc::sigwait(&self.0, &mut signal) } != 0 {
                continue;
            }
            if signal == libc::SIGTSTP && shared.has_job_control.load(Ordering::SeqCst) == 0 {
                _ = rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::STOP,
                );
            } else {
                post(shared, signal.cast_unsigned());
            }
        }
    }
}

/// Has the enclave end at the first fatal signal, and delivers that anyway if it does not.
pub(crate) fn end_at_fatal(signals: FatalSignals, shared: &Shared) {
    signals.wait();
    post(shared, ENDING_SIGNAL);
    thread::sleep(ENDING_TIME);
    _ = writeln!(
        io::stderr(),
        "occlum: the enclave did not end in time, so the last changes to files may be lost"
    );
    FatalSignals::deliver();
}

pub(crate) fn post(shared: &Shared, signal: u32) {
    shared
        .signals
        .fetch_or(signal_bit(signal), Ordering::SeqCst);
    shared.parking[EXECUTOR_SLOT].fetch_add(1, Ordering::SeqCst);
    futex::wake(futex_half(&shared.parking[EXECUTOR_SLOT]));
}

/// Makes a write to a closed pipe fail with EPIPE, which the LibOS turns into its own signal, and
/// one past `RLIMIT_FSIZE` with EFBIG.
pub(crate) fn ignore_write_signals() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
