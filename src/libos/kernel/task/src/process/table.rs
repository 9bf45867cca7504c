//! Every process and thread by id, and how they are related.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::call::Ending;
use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error};
use linux_raw_sys::general::{CAP_SYS_ADMIN, CAP_SYS_RESOURCE};

use super::thread::{Thread, Usage};
use super::{FIRST_PID, INIT_PID, Process};
use crate::process::ids::Credentials;
use crate::signal::Signal;
use crate::terminal::Terminal;
use crate::{Kernel, Task};

/// Ids run up to Linux's default limit, and then start again where Linux does.
pub const ID_END: u32 = 32768;
const FIRST_REUSED_ID: u32 = 300;

pub const NO_PROCESS: Error = error!(ESRCH, "no such process");

#[derive(Default)]
pub struct Table {
    /// From birth until they are reaped.
    processes: BTreeMap<u32, Entry>,
    /// The process of each thread that has not ended.
    pub owners: BTreeMap<u32, u32>,
    /// The members of each process group.
    groups: BTreeMap<u32, BTreeSet<u32>>,
    /// How many members each session has.
    sessions: BTreeMap<u32, usize>,
    /// It is among no others, and only a search by id finds it.
    pub(super) init: Option<Entry>,
    /// The controlling terminals, by session.
    pub(crate) terminals: BTreeMap<u32, Arc<Terminal>>,
    /// The processes that the host created, for as long as they or their groups exist.
    pub hosted: BTreeSet<u32>,
    /// How many processes are not zombies.
    living: usize,
    /// How many of those are guests.
    living_guests: usize,
    /// Set as a run ends. No process or thread is made afterwards.
    pub(super) is_closed: bool,
    last_id: u32,
    pub first_ending: Option<Ending>,
}

pub struct Entry {
    pub process: Arc<Process>,
    pub threads: BTreeMap<u32, Arc<Thread>>,
    /// Its first thread, which keeps its name after it ends.
    pub leader: Arc<Thread>,
    /// It changes only through the table, as do `children`, `group`, `session` and `ending`.
    pub parent: u32,
    pub children: BTreeSet<u32>,
    /// The thread of its parent that made or adopted it.
    pub parent_thread: u32,
    pub group: u32,
    pub session: u32,
    /// What its parent gets when it ends.
    pub exit_signal: Option<Signal>,
    /// What it gets when `parent_thread` ends.
    pub death_signal: Option<Signal>,
    pub is_subreaper: bool,
    pub has_executed: bool,
    /// That of its threads that have ended.
    pub spent: Usage,
    /// That of the descendants that have been waited for.
    pub children_spent: Usage,
    /// Set when it becomes a zombie.
    pub ending: Option<Ending>,
}

impl Entry {
    /// A child of `init` that leads a group.
    pub fn new(process: &Arc<Process>, leader: &Arc<Thread>) -> Self {
        Self {
            process: process.clone(),
            threads: BTreeMap::new(),
            leader: leader.clone(),
            parent: INIT_PID,
            children: BTreeSet::new(),
            parent_thread: INIT_PID,
            group: process.pid,
            session: INIT_PID,
            exit_signal: Some(Signal::CHLD),
            death_signal: None,
            is_subreaper: false,
            has_executed: false,
            spent: Usage::default(),
            children_spent: Usage::default(),
            ending: None,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.ending.is_none()
    }
}

impl Table {
    pub fn add_first(&mut self, process: &Arc<Process>, thread: &Arc<Thread>) {
        self.insert(Entry::new(process, thread));
        self.add_thread(FIRST_PID, FIRST_PID, thread);
    }

    pub fn add_thread(&mut self, pid: u32, tid: u32, thread: &Arc<Thread>) {
        self.entry(pid).threads.insert(tid, thread.clone());
        self.owners.insert(tid, pid);
    }

    pub fn remove_thread(&mut self, pid: u32, tid: u32) {
        self.entry(pid).threads.remove(&tid);
        self.owners.remove(&tid);
    }

    pub fn insert(&mut self, entry: Entry) {
        let Entry {
            parent,
            group,
            session,
            ..
        } = entry;
        let pid = entry.process.pid;
        self.living_guests += usize::from(entry.process.is_guest());
        self.processes.insert(pid, entry);
        self.living += 1;
        self.join(pid, group, session);
        self.set_parent(pid, parent);
    }

    /// Forgets a process, if there is one with this id.
    pub fn remove(&mut self, pid: u32) {
        let Some(entry) = self.processes.remove(&pid) else {
            return;
        };
        self.living -= usize::from(entry.is_alive());
        self.living_guests -= usize::from(entry.is_alive() && entry.process.is_guest());
        self.leave(pid, entry.group, entry.session);
        if let Some(parent) = self.processes.get_mut(&entry.parent) {
            parent.children.remove(&pid);
        }
    }

    pub fn set_parent(&mut self, pid: u32, parent: u32) {
        let old = core::mem::replace(&mut self.entry(pid).parent, parent);
        if let Some(old) = self.processes.get_mut(&old) {
            old.children.remove(&pid);
        }
        if let Some(new) = self.processes.get_mut(&parent) {
            new.children.insert(pid);
        }
    }

    pub fn set_group(&mut self, pid: u32, group: u32, session: u32) {
        let entry = self.entry(pid);
        let (old_group, old_session) = (entry.group, entry.session);
        (entry.group, entry.session) = (group, session);
        // Counted twice meanwhile, so that a session that it stays in is never empty.
        *self.sessions.entry(old_session).or_default() += 1;
        self.leave(pid, old_group, old_session);
        self.join(pid, group, session);
        self.leave_session(old_session);
    }

    fn join(&mut self, pid: u32, group: u32, session: u32) {
        self.groups.entry(group).or_default().insert(pid);
        *self.sessions.entry(session).or_default() += 1;
    }

    fn leave(&mut self, pid: u32, group: u32, session: u32) {
        let members = self.groups.entry(group).or_default();
        members.remove(&pid);
        if members.is_empty() {
            self.groups.remove(&group);
        }
        for id in [pid, group] {
            if !self.processes.contains_key(&id) && !self.groups.contains_key(&id) {
                self.hosted.remove(&id);
            }
        }
        self.leave_session(session);
    }

    fn leave_session(&mut self, session: u32) {
        let count = self.sessions.get_mut(&session).expect("it has a member");
        *count -= 1;
        if *count == 0 {
            self.sessions.remove(&session);
            self.terminals.remove(&session);
        }
    }

    /// Makes a process a zombie.
    pub fn set_ending(&mut self, pid: u32, ending: Ending) {
        self.entry(pid).ending = Some(ending);
        self.living -= 1;
        self.living_guests -= usize::from(self.entry(pid).process.is_guest());
    }

    /// Whether a user has as many threads as `limit` lets it have.
    pub fn has_too_many_threads(&self, by: &Credentials, limit: u64) -> bool {
        let is_exempt = by.real_user() == 0 || by.has(CAP_SYS_RESOURCE) || by.has(CAP_SYS_ADMIN);
        if is_exempt || (self.owners.len() as u64) < limit {
            return false;
        }
        let threads = self.all().flat_map(|entry| entry.threads.values());
        threads
            .filter(|it| it.credentials().real_user() == by.real_user())
            .count() as u64
            >= limit
    }

    pub fn living(&self) -> usize {
        self.living
    }

    /// Whether the first process and all its descendants have ended.
    pub(super) fn is_run_over(&self) -> bool {
        self.first_ending.is_some() && self.living == self.living_guests
    }

    pub fn get(&self, pid: u32) -> Option<&Entry> {
        self.processes.get(&pid)
    }

    /// Every process, by id.
    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.processes.values()
    }

    pub fn children(&self, pid: u32) -> impl Iterator<Item = &Entry> {
        let children = self.get(pid).into_iter().flat_map(|it| &it.children);
        children.filter_map(|&child| self.get(child))
    }

    pub fn members(&self, group: u32) -> impl Iterator<Item = &Entry> {
        let members = self.groups.get(&group).into_iter().flatten();
        members.filter_map(|&pid| self.get(pid))
    }

    /// Runs `change` on each child of a process.
    pub fn change_children(&mut self, pid: u32, mut change: impl FnMut(&mut Entry)) {
        let children = core::mem::take(&mut self.entry(pid).children);
        children.iter().for_each(|&child| change(self.entry(child)));
        self.entry(pid).children = children;
    }

    /// An id that names no thread, process, group or session.
    pub fn free_id(&mut self) -> Result<u32> {
        ensure!(!self.is_closed, EAGAIN, "the enclave is stopping");
        let last = self.last_id.max(FIRST_PID);
        let mut ids = (last + 1..ID_END).chain(FIRST_REUSED_ID..=last);
        let is_free = |id: &u32| {
            !(self.owners.contains_key(id)
                || self.processes.contains_key(id)
                || self.groups.contains_key(id)
                || self.sessions.contains_key(id))
        };
        self.last_id = ids
            .find(is_free)
            .ok_or(error!(EAGAIN, "every process id is in use"))?;
        Ok(self.last_id)
    }

    /// The entry of a process that is known to be alive.
    pub fn entry(&mut self, pid: u32) -> &mut Entry {
        let entry = self.processes.get_mut(&pid);
        entry.expect("a process is in the table until it is reaped")
    }

    /// The process with this id, or with a thread that has it.
    pub fn find(&self, id: u32) -> Result<&Entry> {
        let pid = self.owners.get(&id).unwrap_or(&id);
        let init = self.init.as_ref().filter(|_| id == INIT_PID);
        self.processes.get(pid).or(init).ok_or(NO_PROCESS)
    }

    pub fn thread(&self, tid: u32) -> Result<&Arc<Thread>> {
        let entry = self.find(tid)?;
        Ok(entry.threads.get(&tid).unwrap_or(&entry.leader))
    }
}

/// The id in an argument where 0 stands for the calling thread.
pub fn id_or_own(task: &Task, id: u32) -> u32 {
    if id == 0 { task.tid } else { id }
}

/// The thread that such an argument names.
pub fn named_thread(task: &Task, id: u32) -> Result<Arc<Thread>> {
    task.kernel
        .processes
        .lock()
        .thread(id_or_own(task, id))
        .cloned()
}

/// The process with this id, or with a thread that has it. It may be a zombie.
pub fn find(kernel: &Kernel, id: u32) -> Result<Arc<Process>> {
    Ok(kernel.processes.lock().find(id)?.process.clone())
}

/// The process of a thread that has not ended.
pub fn owner(kernel: &Kernel, tid: u32) -> Option<u32> {
    kernel.processes.lock().owners.get(&tid).copied()
}

pub fn thread_usage(kernel: &Kernel, tid: u32) -> Option<Usage> {
    let thread = kernel.processes.lock().thread(tid).ok()?.clone();
    Some(thread.usage())
}

pub fn process_usage(kernel: &Kernel, pid: u32) -> Option<Usage> {
    let table = kernel.processes.lock();
    let entry = table.processes.get(&pid)?;
    let (spent, threads): (_, Vec<_>) = (entry.spent, entry.threads.values().cloned().collect());
    drop(table);
    Some(threads.iter().fold(spent, |sum, one| sum + one.usage()))
}

pub fn children_usage(task: &Task) -> Usage {
    task.kernel
        .processes
        .lock()
        .entry(task.pid())
        .children_spent
}

/// Those of a process's first thread.
pub fn credentials(process: &Process) -> Result<Credentials> {
    Ok(process
        .kernel
        .processes
        .lock()
        .thread(process.pid)?
        .credentials())
}
