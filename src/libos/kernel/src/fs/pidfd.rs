//! A file that stands for a process, and becomes readable when that has exited.

use alloc::sync::Arc;

use super::OpenFile;
use super::channel::{Channel, READABLE, bits_if};
use crate::errno::{Result, ensure, error};
use crate::process::{self, ExitWatch, Process};
use crate::wait::WaitQueue;

pub struct PidFd {
    pub pid: u32,
    pub exit: Arc<ExitWatch>,
}

impl Channel for PidFd {
    fn poll(&self) -> u32 {
        bits_if(self.exit.has_exited(), READABLE)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.exit.queue)
    }
}

impl OpenFile {
    /// The process that a pidfd, or a directory in `/proc`, stands for.
    pub fn process(&self) -> Result<Arc<Process>> {
        let Some(PidFd { pid, exit }) = self.channel_as() else {
            let pid = self.node.process_id();
            return process::find(pid.ok_or(error!(EBADF, "the file is not a process"))?);
        };
        let process = process::find(*pid)?;
        ensure!(
            Arc::ptr_eq(&process.exit, exit),
            ESRCH,
            "another process has the id now"
        );
        Ok(process)
    }
}
