//! From a request for a program to its first instruction.

use alloc::vec::Vec;
use core::fmt::Display;

use bellows_abi::call::{HostCall, Program};
use bellows_abi::serve_call::{MAX_PROGRAM_LEN, ServeCall, Ticket};
use bellows_rt::host::{self, Output};
use bellows_rt::{thread, violation};
use linux_raw_sys::errno::ENOMEM;

use super::{OutOfMemory, Phase, RESUMED, STATE, Template, finish_if_due, refuse, tell};
use crate::errno::{Error, Result, ensure, error};
use crate::launch::{self, Refusal};
use crate::signal::{self, Signal};
use crate::task::Task;
use crate::{exec, fs, process, trap};

/// The pages that are kept for the LibOS are enough to load a request of up to this size.
const SMALL_REQUEST: usize = 8 << 10;
/// How many copies of its arguments a load may hold at once, with their growth.
const COPIES: usize = 8;

/// Hands the program of the last request to a thread of its own.
pub(super) fn begin(template: &Template, ticket: Ticket, len: usize) {
    let spawned = take_program(len).and_then(|asked| {
        let sweeps = admit()?;
        let template = template.clone();
        thread::spawn(move || run(template, ticket, asked, sweeps)).map_err(|_| {
            STATE.lock().owed -= 1;
            error!(EAGAIN, "the enclave can have no more threads")
        })
    });
    if let Err(Error { errno, reason }) = spawned {
        let why: &dyn Display = match errno {
            ENOMEM => &OutOfMemory,
            _ => &reason,
        };
        refuse(ticket, errno, format_args!("cannot run a program: {why}"));
    }
}

fn take_program(len: usize) -> Result<Program> {
    if len > MAX_PROGRAM_LEN {
        violation(format_args!("a request is said to be {len} bytes long"));
    }
    let mut encoded = fs::zeroed(len)?;
    host::require_into(
        HostCall::Serve(ServeCall::Program),
        Output::Whole(&mut encoded),
    );
    if len > SMALL_REQUEST {
        // The copies cannot fail gracefully, and other programs may have used up the memory.
        let mut room = Vec::<u8>::new();
        fs::reserve(&mut room, len * COPIES)?;
        core::hint::black_box(&room);
    }
    Ok(postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| violation(format_args!("bad request for a program: {error}"))))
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

fn run(template: Template, ticket: Ticket, asked: Program, sweeps: u64) {
    let path = launch::text(&asked.path);
    let (task, program) = match load(template, ticket, asked) {
        Ok(loaded) => loaded,
        Err(Refusal { errno, why }) => {
            refuse(ticket, errno, format_args!("cannot run {path}: {why}"));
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
    asked: Program,
) -> core::result::Result<(Task, exec::Program), Refusal> {
    launch::check(&asked, &config)?;
    let program = launch::load(asked, &files, &config)?;
    let files = files.with_streams_of(ticket)?;
    Ok((process::start_hosted(config, files, &program)?, program))
}
