//! The processes that the host creates by request. Like the first process of a run, each leads a
//! group in a session of its own that it does not lead.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Arguments;

use bellows_abi::call::HostCall;
use bellows_abi::serve_call::{ServeCall, Target};
use bellows_base::errno::Result;
use bellows_fs::Files;
use bellows_mm::Turn;
use bellows_rt::{host, logging};

use super::table::Entry;
use super::{Process, assemble};
use crate::exec::Program;
use crate::process::FIRST_PID;
use crate::{Kernel, Task};

/// Makes the calling thread a new process, whose turn it has yet to take.
pub fn start_hosted(kernel: &'static Kernel, files: Arc<Files>, program: &Program) -> Result<Task> {
    let mut table = kernel.processes.lock();
    let (session, pid) = (table.free_id()?, table.free_id()?);
    let (process, thread) = assemble(pid, kernel, &files, program);
    let entry = Entry {
        session,
        ..Entry::new(&process, &thread)
    };
    table.insert(entry);
    table.add_thread(pid, pid, &thread);
    table.hosted.insert(pid);
    drop(table);
    crate::terminal::adopt_from_host(kernel, session, pid, &files);
    let turn = Turn::new(program.memory.clone());
    Ok(Task::new(pid, process, thread, turn, files))
}

/// The living processes that the host means. It cannot single out any that it did not create.
pub fn targets(kernel: &Kernel, target: Target) -> Vec<Arc<Process>> {
    let table = kernel.processes.lock();
    let is_meant = |entry: &&Entry| match target {
        Target::Process(pid) => entry.process.pid == pid && table.hosted.contains(&pid),
        Target::Group(pid) => entry.group == pid && table.hosted.contains(&pid),
        Target::All => true,
    };
    let living = table.all().filter(|entry| entry.is_alive());
    let meant = living.filter(is_meant);
    meant.map(|entry| entry.process.clone()).collect()
}

/// How many processes have not ended.
pub fn living(kernel: &Kernel) -> usize {
    kernel.processes.lock().living()
}

/// Prints a line for whoever had the host start process `pid`, if anyone did. It must hold no
/// secret.
pub fn tell_owner(kernel: &Kernel, pid: u32, text: Arguments<'_>) {
    if pid == FIRST_PID {
        logging::tell_user(text);
    } else if kernel.processes.lock().hosted.contains(&pid) {
        let line = logging::line(text);
        let remark = ServeCall::Remark {
            pid,
            len: line.len(),
        };
        _ = host::call(HostCall::Serve(remark), line.as_bytes());
    }
}
