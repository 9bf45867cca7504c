//! Controlling terminals and job control.
//!
//! A terminal's session and foreground group change under the lock of the table of processes.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use bellows_base::errno::{Error, RESTART, Result};
use bellows_base::{ensure, error};
use bellows_fs::{Channel, Files};
use bellows_rt::host_signals;
use linux_raw_sys::general::CAP_SYS_ADMIN;

use crate::process::groups::Recipients;
use crate::process::table::{Entry, NO_PROCESS};
use crate::signal::state::with_state;
use crate::signal::{Event, Signal};
use crate::{Kernel, Task, process, signal};
pub const NOT_CONTROLLING: Error = error!(ENOTTY, "not the caller's controlling terminal");
/// The device number that stands for the host's terminal: that of `/dev/console`.
const HOST_DEVICE: u64 = 0x501;

/// Gives another open file of a terminal, for `/dev/tty`.
pub type Reopen = Box<dyn Fn() -> Result<Arc<dyn Channel>> + Send + Sync>;

/// What job control knows of a terminal.
pub struct Terminal {
    pub device: u64,
    pub reopen: Reopen,
    /// Both are 0 while no session has it.
    session: AtomicU32,
    foreground: AtomicU32,
}

impl Terminal {
    pub fn new(device: u64, reopen: Reopen) -> Arc<Self> {
        Arc::new(Self {
            device,
            reopen,
            session: AtomicU32::new(0),
            foreground: AtomicU32::new(0),
        })
    }

    pub fn is_hosts(&self) -> bool {
        self.device == HOST_DEVICE
    }

    pub fn session(&self) -> u32 {
        self.session.load(Relaxed)
    }

    pub fn foreground(&self) -> u32 {
        self.foreground.load(Relaxed)
    }

    fn assign(&self, session: u32, foreground: u32) {
        self.session.store(session, Relaxed);
        self.foreground.store(foreground, Relaxed);
    }

    /// The caller's controlling terminal.
    pub fn of(task: &Task) -> Option<Arc<Self>> {
        let table = task.kernel.processes.lock();
        table
            .terminals
            .get(&table.get(task.pid())?.session)
            .cloned()
    }

    pub fn controls(self: &Arc<Self>, task: &Task) -> bool {
        Self::of(task).is_some_and(|own| Arc::ptr_eq(&own, self))
    }

    /// Makes it the controlling terminal of the session that the caller leads.
    pub fn acquire(self: &Arc<Self>, task: &Task, steals: bool) -> Result<()> {
        let (may_steal, mut table) = (
            steals && task.has(CAP_SYS_ADMIN),
            task.kernel.processes.lock(),
        );
        let &mut Entry { session, group, .. } = table.entry(task.pid());
        if session == task.pid() && session == self.session() {
            return Ok(());
        }
        ensure!(
            session == task.pid() && !table.terminals.contains_key(&session),
            EPERM,
            "the caller leads no session, or has a terminal"
        );
        ensure!(
            self.session() == 0 || may_steal,
            EPERM,
            "another session has the terminal"
        );
        table.terminals.remove(&self.session());
        table.terminals.insert(session, self.clone());
        self.assign(session, group);
        Ok(())
    }

    /// Takes it from its session. Returns that and its foreground group.
    fn release(&self, kernel: &Kernel) -> (u32, u32) {
        let mut table = kernel.processes.lock();
        let old = (self.session(), self.foreground());
        let gone = table.terminals.remove(&old.0);
        self.assign(0, 0);
        drop(table);
        drop(gone);
        old
    }

    /// Tells the leader of its session that the other end has closed.
    pub fn hang_up(&self, kernel: &Kernel) {
        let (session, foreground) = self.release(kernel);
        for signal in [Signal::HUP, Signal::CONT] {
            process::find(kernel, session)
                .inspect(|it| signal::notify(it, Event::from_kernel(signal)))
                .ok();
            if foreground != session {
                signal_group(kernel, foreground, signal);
            }
        }
    }

    pub fn set_foreground(self: &Arc<Self>, task: &Task, group: u32) -> Result<()> {
        ensure!(group.cast_signed() >= 0, EINVAL, "a negative process group");
        self.controls(task).then_some(()).ok_or(NOT_CONTROLLING)?;
        let table = task.kernel.processes.lock();
        let member = table.members(group).next().ok_or(NO_PROCESS)?;
        ensure!(
            member.session == self.session(),
            EPERM,
            "the group is in another session"
        );
        self.foreground.store(group, Relaxed);
        if self.is_hosts() {
            host_signals::set_job_control(true);
        }
        Ok(())
    }

    /// Stops a background job that uses its terminal, with SIGTTIN or SIGTTOU, and has it try again.
    pub fn check_background(self: &Arc<Self>, task: &Task, signal: Signal) -> Result<()> {
        let group = task.kernel.processes.lock().entry(task.pid()).group;
        if [0, group].contains(&self.foreground()) || !self.controls(task) {
            return Ok(());
        }
        let is_unheard = with_state(task, |state| {
            state.blocked().contains(signal) || state.action(signal).is_set_to_ignore()
        });
        if is_unheard && signal == Signal::TTOU {
            return Ok(());
        }
        ensure!(
            !is_unheard && !process::is_orphaned(task),
            EIO,
            "a background job cannot use its terminal"
        );
        signal_group(task.kernel, group, signal);
        Err(RESTART)
    }
}

pub fn signal_group(kernel: &Kernel, group: u32, signal: Signal) {
    for process in process::recipients(kernel, Recipients::Group(group)) {
        signal::notify(&process, Event::from_kernel(signal));
    }
}

/// Gives a session that the host starts the first of its standard streams that is a terminal.
pub(crate) fn adopt_from_host(kernel: &Kernel, session: u32, group: u32, files: &Files) {
    let mut streams = (0..3).filter_map(|fd| files.get(fd).ok()?.channel().cloned());
    if let Some(stream) = streams.find(|it| it.is_terminal()) {
        // Weak, since the stream must close with its last descriptor, and never under the table's lock.
        let stream = Arc::downgrade(&stream);
        let reopen = move || {
            stream
                .upgrade()
                .ok_or(error!(ENXIO, "the host's terminal is closed"))
        };
        let terminal = Terminal::new(HOST_DEVICE, Box::new(reopen));
        terminal.assign(session, group);
        kernel.processes.lock().terminals.insert(session, terminal);
    }
}

/// A session loses its terminal with its leader, and the foreground group hears of that.
pub fn hang_up_if_leader(kernel: &Kernel, pid: u32) {
    let terminal = kernel.processes.lock().terminals.get(&pid).cloned();
    if let Some(terminal) = terminal {
        signal_group(kernel, terminal.release(kernel).1, Signal::HUP);
    }
}
