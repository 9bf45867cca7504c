//! A file that becomes readable when a process has exited.

use alloc::sync::Arc;

use super::channel::{Channel, READABLE, bits_if};
use crate::process::ExitWatch;
use crate::wait::WaitQueue;

pub struct PidFd(pub Arc<ExitWatch>);

impl Channel for PidFd {
    fn poll(&self) -> u32 {
        bits_if(self.0.has_exited(), READABLE)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }
}
