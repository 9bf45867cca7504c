//! The queries of a debugger.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bellows_abi::inspect::{DebugQuery, Traced};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::time::Deadline;
use bellows_base::wait::WaiterExt;
use bellows_rt::{Mutex, vdso};
use bellows_task::debug::Tracee;
use bellows_task::process::table::NO_PROCESS;
use bellows_task::signal::{Event, Signal};
use bellows_task::{Kernel, process, signal};

use crate::inspector::Inspector;
use crate::memory;
use crate::sessions::{buffer, encode};

/// How long one query waits for a stop. The host looks for an interrupt between two.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Debugger(Mutex<Option<Arc<Tracee>>>);

impl Debugger {
    fn replace(&self, new: Option<Arc<Tracee>>) {
        let old = core::mem::replace(&mut *self.0.lock(), new);
        old.inspect(|it| it.detach());
    }

    pub fn detach(&self) {
        self.replace(None);
    }

    pub fn answer(
        &self,
        kernel: &'static Kernel,
        inspector: &Inspector,
        query: DebugQuery,
    ) -> Result<Vec<u8>> {
        let tracee = self
            .0
            .lock()
            .clone()
            .ok_or(error!(ESRCH, "no process is traced"));
        match query {
            DebugQuery::Attach(pid) => self.replace(Some(Tracee::attach(kernel, pid)?)),
            DebugQuery::Detach => self.detach(),
            DebugQuery::Kill => {
                signal::notify(&*tracee?.process()?, Event::from_kernel(Signal::KILL))
            }
            DebugQuery::Interrupt => tracee?.interrupt()?,
            DebugQuery::Wait => {
                let (tracee, deadline) = (tracee?, Some(Deadline::after(WAIT)));
                return encode(
                    &inspector
                        .wait_for(&[&tracee.changes], deadline, || tracee.take_stop())
                        .ok(),
                );
            }
            DebugQuery::Describe => return encode(&describe(kernel, &*tracee?)?),
            DebugQuery::Registers(tid) => return encode(&tracee?.registers(tid)?),
            DebugQuery::SetRegisters(tid, registers) => tracee?.set_registers(tid, registers)?,
            DebugQuery::Read { address, len } => {
                let mut bytes = buffer(len)?;
                let count = tracee?.read(address, &mut bytes, memory::read)?;
                bytes.truncate(count);
                return encode(&bytes);
            }
            DebugQuery::Write { address, bytes } => tracee?.write(address, bytes)?,
            DebugQuery::SetBreakpoint(address) => tracee?.set_breakpoint(address)?,
            DebugQuery::ClearBreakpoint(address) => tracee?.clear_breakpoint(address)?,
            DebugQuery::FollowChild(follows) => tracee?.follow_child(follows),
            DebugQuery::Resume(resume) => tracee?.resume(&resume)?,
        }
        Ok(Vec::new())
    }
}

fn describe(kernel: &Kernel, tracee: &Tracee) -> Result<Traced> {
    let process = process::describe(kernel, tracee.process()?.pid).ok_or(NO_PROCESS)?;
    let named = |tid| {
        let thread = kernel.processes.lock().thread(tid).ok()?.clone();
        let name = thread.attributes.lock().name;
        Some((
            tid,
            name.into_iter().take_while(|&byte| byte != 0).collect(),
        ))
    };
    Ok(Traced {
        pid: process.pid,
        path: kernel
            .vfs
            .mounts()
            .name_of(process.executable.as_ref().ok_or(NO_PROCESS)?)?,
        auxiliary: memory::auxiliary_vector(&process),
        threads: tracee.threads().into_iter().filter_map(named).collect(),
        vdso: vdso::address()..vdso::address() + vdso::bytes().len(),
    })
}
