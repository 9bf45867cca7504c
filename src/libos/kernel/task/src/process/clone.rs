//! Making threads and processes.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering;

use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::Files;
use bellows_mm::{AddressSpace, Turn};
use bellows_rt::cpu::VectorState;
use bellows_rt::heap::Account;
use bellows_rt::user::Context;
use bellows_rt::{cpu, heap, thread};
use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT, CLONE_PARENT_SETTID, CLONE_THREAD,
    CLONE_VFORK, CLONE_VM, CSIGNAL, RLIMIT_NPROC, SCHED_RESET_ON_FORK,
};

use super::table::Entry;
use super::{Image, Process, Thread, own_account};
use crate::debug::Breakpoints;
use crate::signal::{Inherited, Signal};
use crate::{Task, debug, signal};

/// What a child does in place of returning from the call.
pub type Prologue = Arc<dyn Fn(&Task) + Send + Sync>;

/// The checked arguments of `clone`.
pub struct Request {
    pub flags: u32,
    pub stack: u64,
    pub parent_tid: UserAddr,
    pub child_tid: UserAddr,
    pub fs_base: usize,
    /// `CLONE_CLEAR_SIGHAND`.
    pub clears_handlers: bool,
    pub prologue: Option<Prologue>,
}

impl Request {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// As on Linux, a bad address is no error.
    fn store_tid(&self, task: &Task, flag: u32, to: UserAddr, tid: u32) {
        if self.has(flag) {
            _ = task.memory().write_value(to, &tid);
        }
    }
}

/// A thread that is in the table and has yet to run.
struct Child {
    tid: u32,
    process: Arc<Process>,
    thread: Arc<Thread>,
    memory: Arc<AddressSpace>,
    files: Arc<Files>,
    account: Arc<Account>,
    context: Context,
    vectors: VectorState,
    request: Arc<Request>,
    /// Those that it has copied from a traced parent, and must remove.
    breakpoints: Breakpoints,
}

impl Child {
    fn run(mut self: Box<Self>) {
        heap::set_payer(Some(self.account));
        let turn = Turn::new(self.memory);
        turn.take();
        let task = Task::new(self.tid, self.process, self.thread, turn, self.files);
        self.breakpoints.remove_all(task.kernel, task.memory());
        let request = self.request;
        request.store_tid(&task, CLONE_CHILD_SETTID, request.child_tid, task.tid);
        if request.has(CLONE_CHILD_CLEARTID) {
            task.clear_tid.set(request.child_tid);
        }
        self.context.registers.rax = 0;
        if request.stack != 0 {
            self.context.registers.rsp = request.stack;
        }
        cpu::set_fs_base(request.fs_base);
        self.vectors.install(&mut self.context);
        if !request.has(CLONE_THREAD) {
            task.process.follow_limits();
        }
        if request.clears_handlers {
            signal::reset_for_spawn(&task, 0, None);
        }
        if let Some(prologue) = &request.prologue {
            prologue(&task);
        }
        drop(request);
        task.kernel.supervisor.run(task, self.context);
    }
}

/// Makes a thread or a process, and returns its id and its process.
pub fn make(task: &Task, context: &Context, request: Request) -> Result<(u32, Arc<Process>)> {
    let request = Arc::new(request);
    let files = task.files().for_child(request.flags)?;
    let memory = match request.has(CLONE_VM) {
        true => task.memory().clone(),
        false => task.turn.fork()?,
    };
    let started = start(task, context, &request, memory, files);
    if request.has(CLONE_VFORK) {
        if let Ok((_, process)) = &started {
            let departure = &process.departure;
            // A parent that is killed never sees the result.
            _ = task.wait_killably(&departure.queue, || departure.has_exited());
        }
        if request.has(CLONE_VM) {
            debug::note_vfork_end(task);
        }
    }
    started
}

fn start(
    task: &Task,
    context: &Context,
    request: &Arc<Request>,
    memory: Arc<AddressSpace>,
    files: Arc<Files>,
) -> Result<(u32, Arc<Process>)> {
    let mut attributes = task.thread.attributes.lock().clone();
    attributes.default_timer_slack_ns = attributes.timer_slack_ns;
    attributes.policy &= !SCHED_RESET_ON_FORK;
    let thread = Thread::new(attributes);
    let account = match request.has(CLONE_THREAD) {
        true => own_account(),
        false => Account::new(Some(&own_account())),
    };
    let (tid, process) = register(task, request, &thread, &memory, &files, &account)?;
    request.store_tid(task, CLONE_PARENT_SETTID, request.parent_tid, tid);
    let breakpoints = match (request.has(CLONE_VM), request.has(CLONE_VFORK)) {
        (false, _) => debug::note_fork(task, &process),
        (true, true) => debug::note_vfork(task, &process),
        (true, false) => Breakpoints::default(),
    };
    let child = Box::new(Child {
        breakpoints,
        tid,
        process: process.clone(),
        thread,
        memory,
        files,
        account,
        context: context.clone(),
        vectors: VectorState::capture(context),
        request: request.clone(),
    });
    if thread::spawn(move || child.run()).is_err() {
        unregister(task, &process, tid);
        return Err(error!(EAGAIN, "the enclave can have no more threads"));
    }
    Ok((tid, process))
}

fn register(
    task: &Task,
    request: &Request,
    thread: &Arc<Thread>,
    memory: &Arc<AddressSpace>,
    files: &Arc<Files>,
    account: &Arc<Account>,
) -> Result<(u32, Arc<Process>)> {
    let parent = &task.process;
    let mut inherited = Inherited::from(task);
    if request.has(CLONE_VM) && !request.has(CLONE_VFORK) {
        inherited.drop_alt_stack();
    }
    let mut table = task.kernel.processes.lock();
    ensure!(
        !table.has_too_many_threads(&thread.credentials(), parent.limits.soft(RLIMIT_NPROC)),
        EAGAIN,
        "RLIMIT_NPROC is reached"
    );
    let tid = table.free_id()?;
    let process = if request.has(CLONE_THREAD) {
        parent.clone()
    } else {
        let layout = parent.image.lock().as_ref().map(|it| it.layout.clone());
        let image = Image {
            memory: memory.clone(),
            files: files.clone(),
            layout: layout.expect("a process has an image while a thread of it runs"),
            account: account.clone(),
        };
        let (limits, signals) = (parent.limits.duplicate(), parent.signals.duplicate());
        let process = Process::new(
            [tid, parent.origin],
            parent.kernel,
            limits,
            signals,
            Some(image),
        );
        let is_dumpable = parent.is_dumpable.load(Ordering::Relaxed);
        process.is_dumpable.store(is_dumpable, Ordering::Relaxed);
        process.personality.store(
            parent.personality.load(Ordering::Relaxed),
            Ordering::Relaxed,
        );
        process.oom_adjustment.store(
            parent.oom_adjustment.load(Ordering::Relaxed),
            Ordering::Relaxed,
        );
        process.uses_barriers.store(
            parent.uses_barriers.load(Ordering::Relaxed),
            Ordering::Relaxed,
        );
        let own = table.entry(parent.pid);
        let (group, session) = (own.group, own.session);
        let (parent, parent_thread, exit_signal) = match request.has(CLONE_PARENT) {
            true => (own.parent, own.parent_thread, own.exit_signal),
            false => (
                parent.pid,
                task.tid,
                Signal::new(request.flags & CSIGNAL).ok(),
            ),
        };
        let entry = Entry {
            parent,
            parent_thread,
            group,
            session,
            exit_signal,
            ..Entry::new(&process, thread)
        };
        table.insert(entry);
        process
    };
    process.signals.add_thread(tid, thread, inherited);
    table.add_thread(process.pid, tid, thread);
    Ok((tid, process))
}

fn unregister(task: &Task, process: &Process, tid: u32) {
    signal::remove_thread(process, tid);
    let mut table = task.kernel.processes.lock();
    table.remove_thread(process.pid, tid);
    table.remove(tid);
    drop(table);
    if tid == process.pid {
        debug::note_exit(process, Signal::KILL.ending());
        let image = process.image.lock().take();
        drop(image);
        process.exit.announce();
    }
    task.process.changes.notify_all();
}
