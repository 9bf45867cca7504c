//! Threads of the test's own process.

use std::time::Duration;

use crate::{Host, thread};

#[derive(Clone)]
pub struct Handle(thread::Thread);

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }
}

impl Handle {
    pub fn unpark(&self) {
        self.0.unpark();
    }

    /// No thread runs a program, so each is already where an interrupt would bring it.
    pub fn interrupt(&self) {}
}

pub fn current() -> Handle {
    Handle(thread::current())
}

pub fn park(timeout: Option<Duration>) {
    match timeout {
        None => thread::park(),
        // Shuttle has no timeouts.
        Some(_) if cfg!(feature = "shuttle") => thread::yield_now(),
        Some(timeout) => thread::park_timeout(timeout),
    }
}

pub fn park_movably(timeout: Option<Duration>, successor: &mut Option<Handle>) {
    successor.take().iter().for_each(Handle::unpark);
    park(timeout);
}

pub fn park_with(sleep: impl FnOnce(), _wake: fn()) {
    sleep();
}

#[derive(Debug)]
pub struct NoThread;

pub fn spawn(job: impl FnOnce() + Send + 'static) -> Result<(), NoThread> {
    drop(Host::current().spawn(job));
    Ok(())
}

pub enum Moment {
    Resumed,
    Unparked,
    Wrote,
}

/// There are no carriers to hand over, so nothing is left until a park.
pub fn parks_soon_after(_: Moment) -> bool {
    false
}

pub fn has_ready() -> bool {
    false
}

pub fn shard() -> usize {
    0
}
