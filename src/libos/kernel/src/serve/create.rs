//! From a request for a program to its first instruction.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec;
use core::fmt::Display;

use bellows_abi::call::{HostCall, Program};
use bellows_abi::serve_call::{MAX_PROGRAM_LEN, ServeCall, Ticket};
use bellows_rt::heap::{self, Account};
use bellows_rt::host::{self, Output};
use bellows_rt::memory::LimitReached;
use bellows_rt::{thread, violation};
use linux_raw_sys::errno::ENOMEM;

use super::{Phase, RESUMED, STATE, Template, finish_if_due, refuse, tell};
use crate::errno::{Error, Result, ensure, error};
use crate::launch::{self, Refusal};
use crate::signal::{self, Signal};
use crate::task::Task;
use crate::{exec, oom, process, trap};

/// How many copies of its arguments a load may hold at once, with their growth.
const COPIES: usize = 8;

/// Hands the program of the last request to a thread of its own.
pub(super) fn begin(template: &Template, ticket: Ticket, len: usize) {
    let spawned = take_program(len).and_then(|asked| {
        let sweeps = admit()?;
        let asked = Arc::new(asked);
        let spawn = || {
            let (template, asked) = (template.clone(), asked.clone());
            thread::spawn(move || run(template, ticket, asked, sweeps))
        };
        oom::retrying(spawn).map_err(|_| {
            STATE.lock().owed -= 1;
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

fn take_program(len: usize) -> Result<Program> {
    if len > MAX_PROGRAM_LEN {
        violation(format_args!("a request is said to be {len} bytes long"));
    }
    oom::retrying(|| check_room(len))?;
    let mut encoded = vec![0; len];
    host::require_into(
        HostCall::Serve(ServeCall::Program),
        Output::Whole(&mut encoded),
    );
    Ok(postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| violation(format_args!("bad request for a program: {error}"))))
}

/// Fails unless the copies of `len` bytes of arguments will fit, since they cannot fail gracefully.
fn check_room(len: usize) -> Result<()> {
    ensure!(
        heap::check_room(len * COPIES),
        ENOMEM,
        "the LibOS heap is full"
    );
    Ok(())
}

/// Counts a program as owed, and returns the sweeps so far.
fn admit() -> Result<u64> {
    let mut state = STATE.lock();
    ensure!(
        state.phase == Phase::Open,
        ESHUTDOWN,
        "the enclave is stopping"
    );
    state.owed += 1;
    Ok(state.sweeps)
}

fn run(template: Template, ticket: Ticket, asked: Arc<Program>, sweeps: u64) {
    heap::set_payer(Some(Account::new(None)));
    let path = launch::text(&asked.path);
    let (task, program) = match load(template, ticket, asked) {
        Ok(loaded) => loaded,
        Err(Refusal { errno, why }) => {
            refuse(ticket, errno, format_args!("cannot run {path}: {why}"));
            heap::set_payer(None);
            STATE.lock().owed -= 1;
            return finish_if_due();
        }
    };
    let pid = task.pid();
    log::info!("process {pid} starts: {path}");
    drop(path);

    let mut state = STATE.lock();
    state.held_back.insert(pid);
    let was_missed = state.sweeps != sweeps;
    drop(state);
    // A signal for every process was meant for this one too, which could not have caught it.
    if was_missed {
        signal::send_from_host(core::slice::from_ref(&task.process), Signal::KILL);
    }
    tell::notice(ServeCall::Created { ticket, pid });
    // It has no handlers yet, so a signal that ends the wait ends the process.
    let is_resumed = || (!STATE.lock().held_back.contains(&pid)).then_some(());
    if task.wait_for(&[&RESUMED], None, is_resumed).is_err() {
        STATE.lock().held_back.remove(&pid);
    }
    task.turn.take();
    trap::run(task, program.begin());
}

fn load(
    Template { config, files }: Template,
    ticket: Ticket,
    asked: Arc<Program>,
) -> core::result::Result<(Task, exec::Program), Refusal> {
    launch::check(&asked, &config)?;
    let strings = asked.args.iter().chain(&asked.env);
    let len: usize = strings.map(|it| size_of_val(it) + it.len()).sum();
    let program = oom::retrying(|| {
        check_room(len).map_err(|Error { errno, .. }| Refusal {
            errno,
            why: LimitReached.to_string(),
        })?;
        launch::load(Program::clone(&asked), &files, &config)
    })?;
    drop(asked);
    let files = files.with_streams_of(ticket)?;
    Ok((process::start_hosted(config, files, &program)?, program))
}
