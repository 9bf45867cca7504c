//! A file that stands for a process, and becomes readable when that has exited.

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_fs::OpenFile;
use bellows_fs::channel::{Channel, READABLE, bits_if};
use bellows_task::process::{ExitWatch, Process};
use bellows_task::{Kernel, process};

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

/// The process that a pidfd, or a directory in `/proc`, stands for.
pub fn process_of(kernel: &Kernel, file: &OpenFile) -> Result<Arc<Process>> {
    let Some(PidFd { pid, exit }) = file.channel_as() else {
        let pid = file.node.process_id();
        return process::find(
            kernel,
            pid.ok_or(error!(EBADF, "the file is not a process"))?,
        );
    };
    let process = process::find(kernel, *pid)?;
    ensure!(
        Arc::ptr_eq(&process.exit, exit),
        ESRCH,
        "another process has the id now"
    );
    Ok(process)
}
