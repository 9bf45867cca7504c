//! A driver that times the ioctls which build an enclave.

use std::ffi::c_void;
use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use crate::driver::{BuildStep, Driver, Request};

/// One ioctl.
pub(super) struct Lap {
    pub(super) step: BuildStep,
    pub(super) time: Duration,
    /// The pages that it finished; 1 if it does not count them.
    pub(super) pages: usize,
}

pub(super) struct Stopwatch {
    pub(super) driver: Box<dyn Driver>,
    pub(super) laps: Sender<Lap>,
}

impl Driver for Stopwatch {
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()> {
        let start = Instant::now();
        self.driver.ioctl(request)?;
        let time = start.elapsed();
        if let Some(step) = request.build_step() {
            let pages = request.count().map_or(1, |bytes| bytes / PAGE_SIZE);
            let lap = Lap { step, time, pages };
            self.laps.send(lap).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.driver.mmap(range, perms)
    }

    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.driver.mprotect(range, perms)
    }

    fn host_read(&self, address: usize) {
        self.driver.host_read(address);
    }

    fn enter_function(&self) -> *const c_void {
        self.driver.enter_function()
    }
}
