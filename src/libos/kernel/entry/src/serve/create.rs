//! From a request for a program to its first instruction.

use alloc::string::ToString;
use alloc::sync::Arc;

use core::fmt::Display;

use bellows_abi::call::Program;
use bellows_abi::serve_call::{ServeCall, Ticket};

use bellows_base::errno::{Error, Result};
use bellows_base::wait::WaiterExt;
use bellows_base::{ensure, error};
use bellows_fs::Files;
use bellows_rt::heap::Account;

use bellows_rt::memory::LimitReached;
use bellows_rt::{heap, thread};
use bellows_task::signal::Signal;
use bellows_task::{Kernel, Task, exec, process, signal};
use linux_raw_sys::errno::ENOMEM;

use super::payload::check_room;
use super::{Phase, Server, payload, refuse, tell};
use crate::launch::Refusal;
use crate::permit;
use crate::{launch, trap};

fn load(
    kernel: &'static Kernel,
    ticket: Ticket,
    asked: Arc<Program>,
) -> core::result::Result<(Task, exec::Program), Refusal> {
    let (config, files) = (&kernel.config, Files::new(kernel.vfs));
    permit::check(&asked, config)?;
    let strings = asked.args.iter().chain(&asked.env);
    let len: usize = strings.map(|it| size_of_val(it) + it.len()).sum();
    let program = kernel.memory.retrying(|| {
        check_room(len).map_err(|Error { errno, .. }| Refusal {
            errno,
            why: LimitReached.to_string(),
        })?;
        launch::load(Program::clone(&asked), &files, config)
    })?;
    drop(asked);
    let files = files.with_streams_of(ticket)?;
    Ok((process::start_hosted(kernel, files, &program)?, program))
}

impl Server {
    /// Hands the program of the last request to a thread of its own.
    pub(super) fn create(&'static self, kernel: &'static Kernel, ticket: Ticket, len: usize) {
        let spawned = payload::take::<Program>(kernel, len).and_then(|asked| {
            let sweeps = self.admit()?;
            let asked = Arc::new(asked);
            let spawn = || {
                let asked = asked.clone();
                thread::spawn(move || self.run(kernel, ticket, asked, sweeps))
            };
            kernel.memory.retrying(spawn).map_err(|_| {
                self.state.lock().owed -= 1;
                error!(EAGAIN, "the enclave can have no more threads")
            })
        });
        if let Err(Error { errno, reason }) = spawned {
            let why: &dyn Display = match errno {
                ENOMEM => &LimitReached,
                _ => &reason,
            };
            refuse(ticket, errno, format_args!("cannot run a program: {why}"));
        }
    }

    /// Counts a program as owed, and returns the sweeps so far.
    fn admit(&self) -> Result<u64> {
        let mut state = self.state.lock();
        ensure!(
            state.phase == Phase::Open,
            ESHUTDOWN,
            "the enclave is stopping"
        );
        state.owed += 1;
        Ok(state.sweeps)
    }

    fn run(&self, kernel: &'static Kernel, ticket: Ticket, asked: Arc<Program>, sweeps: u64) {
        heap::set_payer(Some(Account::new(None)));
        let path = launch::text(&asked.path);
        let (task, program) = match load(kernel, ticket, asked) {
            Ok(loaded) => loaded,
            Err(Refusal { errno, why }) => {
                refuse(ticket, errno, format_args!("cannot run {path}: {why}"));
                heap::set_payer(None);
                self.state.lock().owed -= 1;
                return self.finish_if_due(kernel);
            }
        };
        let pid = task.pid();
        log::info!("process {pid} starts: {path}");
        drop(path);

        let mut state = self.state.lock();
        state.held_back.insert(pid);
        let was_missed = state.sweeps != sweeps;
        drop(state);
        // A signal for every process was meant for this one too, which could not have caught it.
        if was_missed {
            signal::send_from_host(core::slice::from_ref(&task.process), Signal::KILL);
        }
        tell::notice(ServeCall::Created { ticket, pid });
        // It has no handlers yet, so whatever ends the wait is a debugger, or ends the process.
        let is_resumed = || (!self.state.lock().held_back.contains(&pid)).then_some(());
        if task.wait_for(&[&self.resumed], None, is_resumed).is_err() {
            self.state.lock().held_back.remove(&pid);
        }
        task.turn.take();
        trap::run(task, program.begin());
    }
}
