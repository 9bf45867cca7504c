//! When the program is to move.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Request;
use super::pressure::Reading;
use crate::control::{Cause, Control, Place};

/// For how long the pressure must have passed.
const CALM: Duration = Duration::from_secs(1);
/// The rest after a move that failed or did not last. It doubles each time.
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A program also rests this many times as long as moving out took.
const REST_FACTOR: u32 = 10;
/// A stay of this length ends the doubling.
const LONG_STAY: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Wish {
    Stay,
    Enter,
    Leave(Cause),
}

#[derive(Default)]
pub struct Policy {
    /// What the user has asked for, until it has happened.
    request: Option<Request>,
    /// It stays out until the pressure has passed.
    is_barred: bool,
    entered: Option<Instant>,
    calm_since: Option<Instant>,
    rests_until: Option<Instant>,
    setbacks: u32,
    shortages: usize,
}

impl Policy {
    pub fn obey(&mut self, request: Request) {
        self.request = Some(request);
        self.is_barred = request == Request::Return;
    }

    pub fn is_resting(&self, now: Instant) -> bool {
        self.is_barred || self.rests_until.is_some_and(|end| now < end)
    }

    pub fn has_failed_often(&self) -> bool {
        self.setbacks > 6
    }

    fn rest(&mut self, at_least: Duration, now: Instant) {
        self.rests_until = Some(
            now + (FIRST_REST * (1 << self.setbacks.min(16)))
                .min(LONGEST_REST)
                .max(at_least),
        );
        self.setbacks += 1;
    }

    pub fn note_attempt(&mut self, has_entered: bool, now: Instant) {
        self.request = None;
        if has_entered {
            self.entered = Some(now);
        } else {
            self.rest(Duration::ZERO, now);
        }
    }

    pub fn decide(&mut self, control: &Control, reading: &Reading, now: Instant) -> Wish {
        let is_calm = reading.could_take(control.counts.epc_bytes.load(SeqCst));
        self.calm_since = is_calm.then(|| self.calm_since.unwrap_or(now));
        let has_passed = self.calm_since.is_some_and(|since| now - since >= CALM);
        if control.place() == Place::Inside {
            self.request.take_if(|it| *it == Request::Borrow);
            return match self.request {
                Some(_) => Wish::Leave(Cause::Request),
                None if has_passed && self.entered.is_some_and(|it| now - it >= CALM) => {
                    Wish::Leave(Cause::Relief)
                }
                None => Wish::Stay,
            };
        }
        if let Some(entered) = self.entered.take() {
            if now - entered >= LONG_STAY || control.recall.load(SeqCst) != 0 {
                self.setbacks = 0;
            }
            self.rest(
                REST_FACTOR * Duration::from_nanos(control.counts.return_ns.load(SeqCst) as u64),
                now,
            );
            // It would only run out again.
            let shortages = control.counts.returns[Cause::NoEpc as usize].load(SeqCst);
            self.is_barred |= std::mem::replace(&mut self.shortages, shortages) != shortages;
        }
        self.request.take_if(|it| *it == Request::Return);
        self.is_barred &= !has_passed;
        match self.request.is_some() || reading.room() == 0 && !self.is_resting(now) {
            true => Wish::Enter,
            false => Wish::Stay,
        }
    }
}
