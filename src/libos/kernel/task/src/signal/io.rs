//! The owner of an open file, whom its signals go to.

use alloc::sync::{Arc, Weak};

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_fs::async_io::Owner;
use linux_raw_sys::general::{F_OWNER_PGRP, F_OWNER_TID};

use super::{Event, Target, send};
use crate::process::Process;
use crate::process::groups::Recipients;
use crate::process::ids::Credentials;
use crate::process::table::NO_PROCESS;
use crate::signal::Signal;
use crate::{Kernel, Task, process};
pub struct FileOwner {
    kernel: &'static Kernel,
    /// `F_OWNER_*`, and the id of that kind.
    id: [u32; 2],
    /// The process that had the id, so that a later one with it gets nothing.
    process: Weak<Process>,
    /// Those of the thread that named it.
    by: Credentials,
}

impl FileOwner {
    /// `None` if `id` is 0.
    pub fn named(task: &Task, kind: u32, id: u32) -> Result<Option<Arc<dyn Owner>>> {
        ensure!(kind <= F_OWNER_PGRP, EINVAL, "an unknown kind of owner");
        if id == 0 {
            return Ok(None);
        }
        let which = if kind == F_OWNER_PGRP {
            Recipients::Group(id)
        } else {
            Recipients::One(id)
        };
        let process = process::recipients(task.kernel, which)
            .first()
            .map(Arc::downgrade)
            .ok_or(NO_PROCESS)?;
        Ok(Some(Arc::new(Self {
            kernel: task.kernel,
            id: [kind, id],
            process,
            by: task.thread.credentials(),
        })))
    }
}

impl Owner for FileOwner {
    fn id(&self) -> [u32; 2] {
        self.id
    }

    fn signal(&self, number: u32, fd: i32, code: u32, band: u32) {
        let [kind, id] = self.id;
        let target = if kind == F_OWNER_TID {
            Target::Thread(id)
        } else {
            Target::Process
        };
        let processes = match kind {
            F_OWNER_PGRP => process::recipients(self.kernel, Recipients::Group(id)),
            _ => self.process.upgrade().into_iter().collect(),
        };
        let plain = Event::from_kernel(Signal::IO);
        let event =
            Signal::new(number).map_or(plain, |signal| Event::from_file(signal, code, band, fd));
        for process in processes
            .iter()
            .filter(|it| process::credentials(it).is_ok_and(|it| self.by.may_signal(&it)))
        {
            // A full queue gets a plain SIGIO, which says that details are lost.
            _ = send(process, target, event).or_else(|_| send(process, target, plain));
        }
    }
}
