//! A program's own handlers and masks.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use libc::{SIGILL, SIGSEGV, SIGTRAP, SIGUSR1, SIGUSR2};

use crate::enclave::{self, visit};
use crate::{errno, preloaded, with_library};

pub type Handler = extern "C" fn(i32, &libc::siginfo_t, &mut libc::ucontext_t);

/// Installs a handler that runs with every signal blocked, and returns the old action.
pub fn handle(signal: i32, handler: Handler, flags: i32) -> libc::sigaction {
    // SAFETY: zero bytes are a valid action, and the handler has the form that SA_SIGINFO calls.
    unsafe {
        let [mut new, mut old]: [libc::sigaction; 2] = mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        libc::sigfillset(&mut new.sa_mask);
        assert_eq!(libc::sigaction(signal, &new, &mut old), 0);
        old
    }
}

fn is_blocked(signal: i32) -> bool {
    // SAFETY: the calls write only to the set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut set);
        libc::sigismember(&set, signal) == 1
    }
}

#[test]
fn handlers_can_be_installed_at_any_time() {
    static MASKED_RUNS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32, _: &libc::siginfo_t, _: &mut libc::ucontext_t) {
        MASKED_RUNS.fetch_add(is_blocked(SIGUSR2).into(), SeqCst);
    }
    with_library(&[], || {
        let _device = enclave::start();
        assert_eq!(visit(), 4);
        for signal in [SIGILL, SIGTRAP, SIGUSR1] {
            assert_eq!(handle(signal, count, 0).sa_sigaction, libc::SIG_DFL);
            let old = handle(signal, count, libc::SA_RESETHAND);
            assert_eq!(old.sa_sigaction, count as Handler as usize);
            assert_eq!(old.sa_flags, libc::SA_SIGINFO);
            assert_eq!(visit(), 4);
            // SAFETY: the signal has a handler, and is ignored afterwards.
            unsafe {
                libc::raise(signal);
                assert_eq!(libc::signal(signal, libc::SIG_IGN), libc::SIG_DFL);
                libc::raise(signal);
            }
            assert_eq!(
                (MASKED_RUNS.swap(0, SeqCst), is_blocked(SIGUSR2), visit()),
                (1, false, 4)
            );
        }
        for signal in [-1, 0, libc::SIGKILL, 65] {
            // SAFETY: the call is refused.
            let old = unsafe { libc::signal(signal, libc::SIG_IGN) };
            assert_eq!((old, errno()), (libc::SIG_ERR, libc::EINVAL));
        }
    });
}

#[test]
fn a_thread_that_blocks_every_signal_still_has_the_machine() {
    with_library(&[], || {
        let _device = enclave::start();
        // SAFETY: the calls write only to the set.
        unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, ptr::null_mut());
        }
        assert!(is_blocked(SIGUSR1));
        assert_eq!(
            (std::arch::x86_64::__cpuid_count(0x12, 0).eax, visit()),
            (3, 4)
        );
    });
}

#[test]
fn a_signal_without_a_handler_still_ends_the_process() {
    let status = preloaded("/bin/sh")
        .args(["-c", "ulimit -c 0; kill -SEGV $$"])
        .status();
    assert_eq!(status.unwrap().signal(), Some(SIGSEGV));
}
