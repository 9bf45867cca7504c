//! Starting programs on request, for as long as the host wants.
//!
//! The main thread takes the requests, and does only what is quick. Each program is loaded by the
//! thread that will run it.
//!
//! The state's lock is a leaf.

mod create;
mod tell;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::mem;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::call::{Ending, HostCall};
use bellows_abi::config::Config;
use bellows_abi::entry::FORWARDED_SIGNALS;
use bellows_abi::serve_call::{Ask, REQUEST_LEN, Request, ServeCall, Target};
use bellows_rt::{Mutex, gauges, host, violation};

pub use self::tell::{refuse, tell_owner};
use crate::errno::{Result, ensure};
use crate::fs::Files;
use crate::signal::{self, Signal};
use crate::wait::WaitQueue;
use crate::{host_io, process};

static IS_SERVING: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<State> = Mutex::new(State {
    phase: Phase::Open,
    owed: 0,
    held_back: BTreeSet::new(),
    sweeps: 0,
});
/// Notified when a process leaves `State::held_back`.
static RESUMED: WaitQueue = WaitQueue::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Closing,
    Closed,
}

struct State {
    phase: Phase,
    /// The programs asked for whose refusal or end the host has yet to hear.
    owed: usize,
    /// The processes that wait to be resumed.
    held_back: BTreeSet<u32>,
    /// How often every process has been signalled.
    sweeps: u64,
}

/// What every program starts from.
#[derive(Clone)]
struct Template {
    config: Arc<Config>,
    /// It has no descriptors.
    files: Arc<Files>,
}

/// Whether the enclave outlives its processes.
pub fn is_serving() -> bool {
    IS_SERVING.load(Ordering::Relaxed)
}

/// Takes requests until the enclave ends. `files` must have no descriptors.
pub fn serve(config: Config, files: Arc<Files>) -> ! {
    IS_SERVING.store(true, Ordering::Relaxed);
    let config = Arc::new(config);
    let template = Template { config, files };
    loop {
        gauges::publish();
        let Request { ticket, ask } = next_request();
        let answer = match ask {
            Ask::Create(len) => {
                create::begin(&template, ticket, len);
                continue;
            }
            Ask::Resume(pid) => resume(pid).map(|()| 0),
            Ask::Kill(target, signal) => kill(target, signal.into()).map(|()| 0),
            Ask::Count => Ok(u32::try_from(process::living()).unwrap_or(u32::MAX)),
            Ask::ShutDown => {
                close();
                Ok(0)
            }
        };
        match answer {
            Ok(value) => tell::notice(ServeCall::Done { ticket, value }),
            Err(error) => refuse(ticket, error.errno, format_args!("{}", error.reason)),
        }
        finish_if_due();
    }
}

fn next_request() -> Request {
    let encoded: [u8; REQUEST_LEN] = host::query(HostCall::Serve(ServeCall::Next));
    postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| violation(format_args!("bad request: {error}")))
}

fn resume(pid: u32) -> Result<()> {
    let was_held = STATE.lock().held_back.remove(&pid);
    ensure!(was_held, ESRCH, "no such process waits to be started");
    RESUMED.notify_all();
    Ok(())
}

fn kill(target: Target, number: u32) -> Result<()> {
    ensure!(
        FORWARDED_SIGNALS.contains(&number) || number == Signal::KILL.number(),
        EPERM,
        "the host may send only SIGHUP, SIGINT, SIGQUIT, SIGTERM and SIGKILL"
    );
    if target == Target::All {
        STATE.lock().sweeps += 1;
    }
    let processes = process::targets(target);
    ensure!(
        target == Target::All || !processes.is_empty(),
        ESRCH,
        "the host has created no such process, or it has ended"
    );
    signal::send_from_host(&processes, Signal::new(number)?);
    Ok(())
}

fn close() {
    let mut state = STATE.lock();
    if state.phase == Phase::Open {
        state.phase = Phase::Closing;
    }
}

/// To be called when a process has become a zombie, with its ending if the host created it.
pub fn note_end(pid: u32, hosted: Option<Ending>) {
    gauges::publish();
    if let Some(ending) = hosted {
        host_io::send_queued();
        tell::notice(ServeCall::Ended { pid, ending });
        STATE.lock().owed -= 1;
    }
    finish_if_due();
}

fn finish_if_due() {
    let is_settled = |state: &State| state.phase == Phase::Closing && state.owed == 0;
    // Once settled, only a living process can make another.
    let is_due = is_settled(&STATE.lock());
    if is_due && process::living() == 0 {
        let was = mem::replace(&mut STATE.lock().phase, Phase::Closed);
        if was == Phase::Closing {
            process::finish(Ending::Exited(0));
        }
    }
}
