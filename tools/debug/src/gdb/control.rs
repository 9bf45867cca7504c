//! Starting, resuming and ending a process, and the `monitor` commands.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bellows_abi::inspect::{Cause, DebugQuery, Resume, Stop};
use bellows_abi::text::Escaped;
use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::outputln;
use gdbstub::target::ext::base::multithread::{
    MultiThreadResume, MultiThreadSchedulerLocking, MultiThreadSchedulerLockingOps,
    MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::extended_mode::{
    Args, AttachKind, CurrentActivePid, CurrentActivePidOps, ExtendedMode, ShouldTerminate,
};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd};
use gdbstub::target::{TargetError, TargetResult};

use super::target::{Stub, number};
use super::{signals, step, thread_id};

/// How long a process may take to stop or to die, before gdb is told that it has failed to.
const PATIENCE: Duration = Duration::from_secs(20);

/// The protocol has no room for a reason, so the user is given it beside gdb.
fn explained<T>(result: Result<T>) -> Result<T, TargetError<anyhow::Error>> {
    result.map_err(|error| {
        _ = writeln!(
            io::stderr(),
            "occlum: {}",
            Escaped(format_args!("{error:#}"))
        );
        TargetError::NonFatal
    })
}

impl Stub<'_, '_> {
    fn await_stop(&mut self) -> Result<Stop> {
        let began = Instant::now();
        loop {
            if let Some(stop) = self.wait()? {
                return Ok(stop);
            }
            ensure!(began.elapsed() < PATIENCE, "the process does not stop");
        }
    }

    fn trace(&mut self, pid: u32) -> Result<Pid> {
        self.enclave.debug::<()>(DebugQuery::Attach(pid))?;
        self.enclave
            .debug::<()>(DebugQuery::FollowChild(self.follows_child))?;
        let stop = self.await_stop().inspect_err(|_| self.detach())?;
        if let Cause::Ended(_) = stop.cause {
            self.detach();
            bail!("the process has ended");
        }
        self.known_pid = thread_id(self.traced.pid);
        Ok(self.known_pid)
    }
}

impl ExtendedMode for Stub<'_, '_> {
    fn run(&mut self, path: Option<&[u8]>, args: Args<'_, '_>) -> TargetResult<Pid, Self> {
        self.is_attached = false;
        let loaded = (self.loader)(path, args.map(Vec::from).collect());
        explained(loaded.and_then(|pid| self.trace(pid)))
    }

    fn attach(&mut self, pid: Pid) -> TargetResult<(), Self> {
        self.is_attached = true;
        let traced = self.trace(number(pid));
        explained(
            traced
                .map_err(|error| error.context("cannot attach (`monitor ps` lists the processes)")),
        )?;
        self.known_pid = pid;
        Ok(())
    }

    fn query_if_attached(&mut self, _: Pid) -> TargetResult<AttachKind, Self> {
        Ok(if self.is_attached {
            AttachKind::Attach
        } else {
            AttachKind::Run
        })
    }

    fn kill(&mut self, _: Option<Pid>) -> TargetResult<ShouldTerminate, Self> {
        if self.enclave.debug::<()>(DebugQuery::Kill).is_ok() {
            while self
                .await_stop()
                .is_ok_and(|stop| !matches!(stop.cause, Cause::Ended(_)))
            {}
        }
        self.detach();
        Ok(ShouldTerminate::No)
    }

    fn restart(&mut self) -> Result<()> {
        bail!("this gdb does not start programs by `vRun`; use version 9 or a later one")
    }

    fn support_current_active_pid(&mut self) -> Option<CurrentActivePidOps<'_, Self>> {
        Some(self)
    }
}

impl CurrentActivePid for Stub<'_, '_> {
    fn current_active_pid(&mut self) -> Result<Pid> {
        Ok(self.known_pid)
    }
}

impl MultiThreadResume for Stub<'_, '_> {
    fn resume(&mut self) -> Result<()> {
        Ok(self
            .enclave
            .debug(DebugQuery::Resume(self.resume.clone()))?)
    }

    fn clear_resume_actions(&mut self) -> Result<()> {
        self.resume = Resume {
            others: true,
            ..Resume::default()
        };
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, signal: Option<Signal>) -> Result<()> {
        self.resume
            .threads
            .push((number(tid), signal.and_then(signals::from_gdb)));
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Stub<'_, '_> {
    fn set_resume_action_step(&mut self, tid: Tid, signal: Option<Signal>) -> Result<()> {
        // If the process has been killed, gdb hears of that in place of the step.
        if let Ok(registers) = self.enclave.debug(DebugQuery::Registers(number(tid))) {
            let targets = step::targets(&registers, &self.traced.vdso, &|address, len| {
                self.read(address, len)
            });
            self.resume.step = Some((number(tid), targets));
        }
        self.set_resume_action_continue(tid, signal)
    }
}

impl MultiThreadSchedulerLocking for Stub<'_, '_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<()> {
        self.resume.others = false;
        Ok(())
    }
}

impl MonitorCmd for Stub<'_, '_> {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut out: ConsoleOutput<'_>) -> Result<()> {
        match command.trim_ascii() {
            b"ps" => {
                outputln!(out, "  PID  PPID COMMAND");
                for process in self.enclave.processes()? {
                    let command = Escaped(String::from_utf8_lossy(&process.command));
                    outputln!(out, "{:5} {:5} {command}", process.pid, process.parent);
                }
            }
            mode @ (b"follow-fork-mode parent" | b"follow-fork-mode child") => {
                self.follows_child = mode.ends_with(b"child");
                // With no process, the next one gets it.
                _ = self
                    .enclave
                    .debug::<()>(DebugQuery::FollowChild(self.follows_child));
            }
            _ => outputln!(
                out,
                "The commands are `ps` and `follow-fork-mode parent|child`."
            ),
        }
        Ok(())
    }
}
