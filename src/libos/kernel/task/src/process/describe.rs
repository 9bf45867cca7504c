//! What `/proc` and process descriptors can learn.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;
use core::time::Duration;

use bellows_abi::page::PageRange;
use bellows_fs::uses::Running;
use bellows_fs::{Files, Node};
use bellows_mm::AddressSpace;

use super::{ExitWatch, table};
use crate::Kernel;
use crate::exec::Layout;
use crate::process::thread::Attributes;
use crate::process::{INIT_PID, Process};

/// A process, or one of its threads, at one moment.
pub struct Description {
    pub pid: u32,
    pub tid: u32,
    pub ppid: u32,
    pub pgid: u32,
    pub sid: u32,
    pub name: Vec<u8>,
    /// `R`, `S`, `T` or `Z`.
    pub state: u8,
    pub threads: Vec<u32>,
    pub cpu_time: Duration,
    /// On the monotonic clock.
    pub started: Duration,
    pub executable: Option<Node>,
    /// Strings that each end with a NUL, as they were when the program started.
    pub command_line: Vec<u8>,
    pub environment: Vec<u8>,
    pub stack: PageRange,
    pub stack_pointer_at_start: usize,
    pub memory: Option<Arc<AddressSpace>>,
    pub files: Option<Arc<Files>>,
    pub process: Arc<Process>,
    pub attributes: Attributes,
    pub faults: u64,
    pub auxiliary: Vec<(u32, usize)>,
    /// The device number and the foreground group of its controlling terminal.
    pub terminal: Option<(u64, u32)>,
    /// Pending, blocked, ignored and caught.
    pub signals: [u64; 4],
}

pub fn pids(kernel: &Kernel) -> Vec<u32> {
    let table = kernel.processes.lock();
    iter::once(INIT_PID)
        .chain(table.all().map(|entry| entry.process.pid))
        .collect()
}

pub fn exit_watch(kernel: &Kernel, pid: u32) -> Option<Arc<ExitWatch>> {
    let process = table::find(kernel, pid).ok().filter(|it| it.pid == pid)?;
    Some(process.exit.clone())
}

pub fn describe(kernel: &Kernel, id: u32) -> Option<Description> {
    let table = kernel.processes.lock();
    let (entry, thread) = (table.find(id).ok()?, table.thread(id).ok()?.clone());
    let process = entry.process.clone();
    let (ppid, pgid, sid) = (entry.parent, entry.group, entry.session);
    let mut threads: Vec<u32> = entry.threads.keys().copied().collect();
    let terminal = table
        .terminals
        .get(&sid)
        .map(|it| (it.device, it.foreground()));
    drop(table);

    let state = if id == INIT_PID {
        b'S'
    } else if !threads.contains(&id) {
        b'Z'
    } else if process.signals.is_stopped() {
        b'T'
    } else if thread.is_blocked() {
        b'S'
    } else {
        b'R'
    };
    if !threads.contains(&process.pid) {
        threads.insert(0, process.pid);
    }
    let usage = table::process_usage(kernel, id).unwrap_or_else(|| thread.usage());
    let attributes = thread.attributes.lock().clone();
    let name = attributes.name;
    let image = process.image.lock().clone();
    let nothing = Layout::empty();
    let layout = image.as_ref().map_or(&nothing, |image| &image.layout);
    Some(Description {
        pid: process.pid,
        tid: id,
        ppid,
        pgid,
        sid,
        name: name.into_iter().take_while(|&byte| byte != 0).collect(),
        state,
        threads,
        cpu_time: usage.time,
        started: process.started,
        executable: layout.executable.as_ref().map(Running::node),
        command_line: layout.command_line.clone(),
        environment: layout.environment.clone(),
        stack: layout.stack,
        auxiliary: layout.auxiliary.clone(),
        stack_pointer_at_start: layout.stack_pointer,
        memory: image.as_ref().map(|image| image.memory.clone()),
        files: image.as_ref().map(|image| image.files.clone()),

        signals: process.signals.summary(id),
        attributes,
        faults: usage.faults,
        terminal,
        process,
    })
}
