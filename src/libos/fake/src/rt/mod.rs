//! What the kernel's lower layers use of `bellows_rt`, under the same names. That crate says what
//! each item is for.
//!
//! There is no background thread and no image. The heap refuses nothing.

#![allow(missing_docs, reason = "each item stands for one of `bellows_rt`")]

pub mod executor;
pub mod heap;
pub mod host;
pub mod keys;
pub mod thread;

use std::fmt::Arguments;

pub use bellows_vm::sync::{Mutex, Padded, RwLock, SHARDS, acquisitions};

pub fn violation(what: Arguments<'_>) -> ! {
    panic!("violation: {what}")
}

pub mod clock {
    use std::time::Duration;

    pub use self::uptime as monotonic;

    /// Under shuttle each look takes a millisecond, so that a schedule can be repeated.
    #[cfg(feature = "shuttle")]
    pub fn uptime() -> Duration {
        use std::sync::atomic::{AtomicU64, Ordering};
        shuttle::lazy_static! {
            static ref LOOKS: AtomicU64 = AtomicU64::new(0);
        }
        Duration::from_millis(LOOKS.fetch_add(1, Ordering::Relaxed))
    }

    #[cfg(not(feature = "shuttle"))]
    pub fn uptime() -> Duration {
        static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
        START.get_or_init(std::time::Instant::now).elapsed()
    }

    pub fn realtime() -> Duration {
        Duration::from_secs(1_700_000_000) + uptime()
    }
}

pub mod cpu {
    pub fn fill_random(bytes: &mut [u8]) {
        fastrand::fill(bytes);
    }
}

pub mod logging {
    pub fn tell_user(text: std::fmt::Arguments<'_>) {
        println!("{text}");
    }
}

pub mod memory {
    use std::fmt;

    pub struct NoAddresses(pub usize);

    impl fmt::Display for NoAddresses {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "no addresses for {} bytes", self.0)
        }
    }

    pub struct LimitReached;

    impl fmt::Display for LimitReached {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("commit_limit is reached")
        }
    }
}

pub mod park {
    use std::sync::atomic::AtomicU32;
    use std::time::Duration;

    /// It returns early, as the real one may.
    pub fn wait(_: &AtomicU32, _: u32, _: Option<Duration>) {
        crate::thread::yield_now();
    }
}

pub mod stall {
    pub fn measure<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}
