//! Timers, all served by one task of the executor.
//!
//! A timer's setting is locked before the schedule, and neither while it tells of an expiry.

pub mod process;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;

use bellows_rt::{Mutex, clock, executor};

use crate::Kernel;
use crate::time::Clock;

/// Faster timers get several expirations at once, and so cannot take over the executor.
const LEAST_PERIOD: Duration = Duration::from_micros(100);
/// A clock of processor time is sampled no more often than Linux's fastest tick.
const LEAST_SAMPLING_PERIOD: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Schedule {
    /// By monotonic time, and then by the timer's address.
    checks: BTreeMap<(Duration, usize), Arc<Shared>>,
    /// The task, and when it wakes by itself.
    sleeper: Option<(Waker, Duration)>,
}

impl Schedule {
    fn next_check(&self) -> Duration {
        let first = self.checks.first_key_value();
        first.map_or(Duration::MAX, |(&(time, _), _)| time)
    }
}

/// Calls a function when a clock reaches a time. Dropping it disarms it.
pub struct Timer(Arc<Shared>);

pub struct Shared {
    kernel: &'static Kernel,
    clock: Clock,
    on_expiry: Box<dyn Fn(u64) + Send + Sync>,
    setting: Mutex<Setting>,
}

#[derive(Default)]
struct Setting {
    expiry: Option<Duration>,
    interval: Duration,
    /// Its place in the schedule.
    check: Duration,
}

impl Setting {
    /// Moves the expiry past `now`, and counts the expirations on the way.
    fn advance(&mut self, now: Duration) -> u64 {
        let Some(late) = self.expiry.and_then(|expiry| now.checked_sub(expiry)) else {
            return 0;
        };
        let (late, interval) = (late.as_nanos(), self.interval.as_nanos());
        self.expiry = late.checked_rem(interval).map(|into_period| {
            now.saturating_add(Duration::from_nanos_u128(interval - into_period))
        });
        u64::try_from(late.checked_div(interval).unwrap_or(0) + 1).unwrap_or(u64::MAX)
    }
}

impl Timer {
    /// `on_expiry` gets the number of expirations. It runs on the executor, so it must not block.
    pub fn new(
        kernel: &'static Kernel,
        clock: Clock,
        on_expiry: impl Fn(u64) + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            kernel,
            clock,
            on_expiry: Box::new(on_expiry),
            setting: Mutex::new(Setting::default()),
        }))
    }

    pub fn clock(&self) -> Clock {
        self.0.clock
    }

    /// `first` is a time on its clock, and `None` disarms it. With no interval it expires once.
    pub fn set(&self, first: Option<Duration>, interval: Duration) {
        let mut setting = self.0.setting.lock();
        (setting.expiry, setting.interval) = (first, interval);
        self.0.reschedule(&mut setting, Duration::ZERO);
    }

    /// The time to its next expiry, which is zero only if it is disarmed, and its interval.
    pub fn get(&self) -> (Duration, Duration) {
        let setting = self.0.setting.lock();
        let remaining = setting.expiry.map_or(Duration::ZERO, |expiry| {
            let remaining = expiry.saturating_sub(self.0.clock.now(self.0.kernel));
            remaining.max(Duration::from_nanos(1))
        });
        (remaining, setting.interval)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.set(None, Duration::ZERO);
    }
}

impl Shared {
    fn reschedule(self: &Arc<Self>, setting: &mut Setting, least_wait: Duration) {
        let wait = setting.expiry.map(|expiry| {
            let remaining = expiry.saturating_sub(self.clock.now(self.kernel));
            match self.clock {
                Clock::Realtime | Clock::Monotonic => remaining.max(least_wait),
                Clock::Thread(_) => remaining.max(LEAST_SAMPLING_PERIOD),
                Clock::Process(_) => {
                    let speed = u32::try_from(self.kernel.cpus).unwrap_or(u32::MAX);
                    (remaining / speed).max(LEAST_SAMPLING_PERIOD)
                }
            }
        });
        let check = wait.map(|wait| clock::monotonic().saturating_add(wait));
        let address = Arc::as_ptr(self).addr();
        let mut schedule = self.kernel.timers.lock();
        schedule.checks.remove(&(setting.check, address));
        let Some(check) = check else { return };
        setting.check = check;
        schedule.checks.insert((check, address), self.clone());
        let sleeper = schedule.sleeper.take_if(|(_, until)| check < *until);
        drop(schedule);
        if let Some((waker, _)) = sleeper {
            waker.wake();
        }
    }

    fn check(self: &Arc<Self>) {
        let mut setting = self.setting.lock();
        let expirations = setting.advance(self.clock.now(self.kernel));
        self.reschedule(&mut setting, LEAST_PERIOD);
        drop(setting);
        if expirations > 0 {
            (self.on_expiry)(expirations);
        }
    }
}

/// The task that serves every timer.
pub async fn serve(kernel: &'static Kernel) {
    loop {
        let now = clock::monotonic();
        while let Some(timer) = take_due(kernel, now) {
            timer.check();
        }
        let until = kernel.timers.lock().next_check();
        // Never zero, so that the executor's other tasks get to run.
        let wait = until.saturating_sub(clock::monotonic());
        let mut rest = pin!(executor::sleep(wait.max(Duration::from_micros(1))));
        poll_fn(|context| {
            let mut schedule = kernel.timers.lock();
            if schedule.next_check() < until {
                return Poll::Ready(());
            }
            schedule.sleeper = Some((context.waker().clone(), until));
            drop(schedule);
            match until {
                Duration::MAX => Poll::Pending,
                _ => rest.as_mut().poll(context),
            }
        })
        .await;
    }
}

fn take_due(kernel: &Kernel, now: Duration) -> Option<Arc<Shared>> {
    let mut schedule = kernel.timers.lock();
    let first = schedule.checks.first_entry()?;
    (first.key().0 <= now).then(|| first.remove())
}
