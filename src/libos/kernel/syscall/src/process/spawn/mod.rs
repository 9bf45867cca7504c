//! Occlum's spawn calls, which are `posix_spawn` as one system call.
//!
//! The child is made as by `vfork`, so nothing is copied. It runs no code of the parent's: the
//! LibOS applies the attributes and file actions in it, and then loads the program.

mod actions;
mod attributes;

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::call::Ending;
use bellows_abi::page::Perms;
use bellows_base::ensure;
use bellows_base::errno::{Error, Result};
use bellows_rt::Mutex;
use bellows_rt::user::Context;
use bellows_task::process::Process;
use bellows_task::{Task, signal};

use self::actions::Action;
use self::attributes::Attributes;
use crate::args::Args;
use crate::process::{clone, execve};

/// Whose layout the file actions have.
#[derive(Clone, Copy)]
pub enum Library {
    Glibc,
    Musl,
}

/// What a child does before its program starts. Its addresses are the parent's.
pub struct Plan {
    attributes: Attributes,
    actions: Vec<Action>,
    /// The arguments of `execve`.
    command: Args,
    failure: Mutex<Option<Error>>,
}

impl Plan {
    /// Leaves the child about to switch programs, or else about to end.
    pub(super) fn carry_out(&self, child: &Task) {
        let done = (self.attributes.apply(child))
            .and_then(|()| self.actions.iter().try_for_each(|it| it.apply(child)))
            .and_then(|()| execve::execve(child, &self.command));
        if let Err(error) = done {
            *self.failure.lock() = Some(error);
            // The parent never learns this id, so it gets no SIGCHLD and `wait` passes it over.
            child.kernel.processes.lock().entry(child.pid()).exit_signal = None;
            signal::end_process(child, Ending::Exited(127));
        }
    }
}

/// Takes the place for the id, the path, `argv`, `envp`, the file actions and the attributes.
/// All but the path may be null. A failure leaves no child.
pub fn spawn(task: &Task, context: &Context, library: Library, args: &Args) -> Result<u64> {
    let (id_at, id_len) = (args.addr(0), size_of::<u32>());
    ensure!(
        id_at.is_null() || task.memory().accessible(id_at, id_len, Perms::WRITE) == id_len,
        EFAULT,
        "the child's id cannot be stored"
    );
    let plan = Arc::new(Plan {
        attributes: Attributes::read(task, args.addr(5))?,
        actions: match library {
            Library::Glibc => actions::from_glibc(task, args.addr(4))?,
            Library::Musl => actions::from_musl(task, args.addr(4))?,
        },
        command: Args([args.0[1], args.0[2], args.0[3], 0, 0, 0]),
        failure: Mutex::new(None),
    });
    let child = clone::vfork_with(task, context, plan.clone())?;
    let failure = plan.failure.lock().take();
    if let Some(error) = failure {
        reap(task, &child);
        return Err(error);
    }
    task.write_optional(id_at, &child.pid).map(|()| 0)
}

/// If the caller is killed meanwhile, the child is left to whoever adopts it.
fn reap(task: &Task, child: &Arc<Process>) {
    let exit = &child.exit;
    if (task.wait_killably(&exit.queue, || exit.has_exited())).is_ok() {
        let mut table = task.kernel.processes.lock();
        if (table.find(child.pid)).is_ok_and(|entry| Arc::ptr_eq(&entry.process, child)) {
            table.remove(child.pid);
        }
    }
}
