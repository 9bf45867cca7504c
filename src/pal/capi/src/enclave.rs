//! The process's one enclave. No lock is held while a program runs.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{self, Path};
use std::sync::Arc;

use bellows_abi::call::{Ending, Job, Program};
use bellows_instance::commands::Terms;
use bellows_instance::{Built, Emulation, Folder, Occupant, Presence, launch};
use bellows_pal::{Server, Target};
use libc::{EEXIST, EINVAL, EIO, ENOENT, ENOEXEC, ESRCH, c_int};
use parking_lot::{Mutex, RwLock};

use crate::failure::{Failure, Result};
use crate::host::{has_fixed_address, keeping_actions, without_signals};

const SIGKILL: u8 = 9;
const LAST_SIGNAL: u8 = 64;

static STATE: Mutex<State> = Mutex::new(State::Absent);

enum State {
    Absent,
    Running(Arc<Enclave>),
    Destroyed,
}

struct Enclave {
    server: Server,
    folder: Folder,
    terms: Terms,
    /// Its `env.untrusted`.
    variables: Vec<String>,
    /// Held shared while a program is loaded, so that `destroy` misses none.
    is_closing: RwLock<bool>,
    /// The processes that are loaded, and that no `exec` has taken.
    unstarted: Mutex<HashSet<u32>>,
    _presence: Option<Presence>,
}

fn running() -> Result<Arc<Enclave>> {
    match &*STATE.lock() {
        State::Running(enclave) => Ok(Arc::clone(enclave)),
        State::Absent => Err(Failure::new(
            ENOENT,
            "there is no enclave; call occlum_pal_init first",
        )),
        State::Destroyed => Err(destroyed()),
    }
}

fn destroyed() -> Failure {
    Failure::new(ENOENT, "occlum_pal_destroy has been called")
}

pub(crate) fn init(instance: &Path, log_level: &str) -> Result<()> {
    let mut state = STATE.lock();
    if !matches!(*state, State::Absent) {
        return Err(Failure::new(
            EEXIST,
            "a process can have only one enclave in its life",
        ));
    }
    if has_fixed_address() {
        return Err(Failure::new(
            ENOEXEC,
            "this program is not position-independent (PIE), so it lies where the enclave must; \
             build it with -fPIE -pie",
        ));
    }
    let open = || Folder::open(path::absolute(instance)?);
    let folder = open().map_err(Failure::or(ENOENT))?;
    folder.output().map_err(Failure::or(ENOENT))?;
    let mut built =
        Built::open(&folder, &Emulation::default(), None).map_err(Failure::or(EINVAL))?;
    built.launch.log_level = launch::log_level(log_level);
    let variables = built.untrusted_variables().to_vec();
    let presence = Occupant::Run.enter(&folder).ok();
    let terms = Terms::of(&built.enclave);
    let (launch, image) = (built.launch_for(Job::Serve), &built.image_file);
    let boot = || Server::start(&built.enclave, built.machine, folder.root(), image, launch);
    *state = State::Running(Arc::new(Enclave {
        server: without_signals(|| keeping_actions(boot))?,
        folder,
        terms,
        variables,
        is_closing: RwLock::new(false),
        unstarted: Mutex::default(),
        _presence: presence,
    }));
    Ok(())
}

pub(crate) fn create(mut program: Program, streams: [Option<OwnedFd>; 3]) -> Result<u32> {
    let enclave = running()?;
    program.env.retain(|entry| {
        let name = entry.split(|&byte| byte == b'=').next();
        enclave
            .variables
            .iter()
            .any(|allowed| name == Some(allowed.as_bytes()))
    });
    (enclave.terms.endorse(&enclave.folder, None, &mut program)).map_err(Failure::or(EINVAL))?;
    let is_closing = enclave.is_closing.read();
    if *is_closing {
        return Err(destroyed());
    }
    let pid = without_signals(|| enclave.server.create(program, streams))?;
    enclave.unstarted.lock().insert(pid);
    Ok(pid)
}

/// Returns a status as `wait` gives it.
pub(crate) fn exec(pid: c_int) -> Result<c_int> {
    let enclave = running()?;
    let claim = |pid: &u32| enclave.unstarted.lock().remove(pid);
    let pid = u32::try_from(pid).ok().filter(claim).ok_or_else(|| {
        Failure::new(
            ESRCH,
            format_args!("process {pid} is not waiting to be started"),
        )
    })?;
    // One that was killed as it waited cannot be resumed, but has a status all the same.
    if without_signals(|| enclave.server.resume(pid)).is_err() {
        _ = enclave.server.kill(Target::Process(pid), SIGKILL);
    }
    Ok(match enclave.server.wait(pid)? {
        Ending::Exited(code) => libc::W_EXITCODE(code.into(), 0),
        Ending::Killed(signal) => libc::W_EXITCODE(0, signal.into()),
        Ending::NotStarted => libc::W_EXITCODE(127, 0),
    })
}

pub(crate) fn kill(pid: c_int, signal: c_int) -> Result<()> {
    let enclave = running()?;
    let target = match pid {
        -1 => Target::All,
        1.. => Target::Process(pid.cast_unsigned()),
        _ => return Err(Failure::new(EINVAL, "pid must be positive, or -1 for all")),
    };
    let signal = u8::try_from(signal)
        .ok()
        .filter(|&signal| signal <= LAST_SIGNAL)
        .ok_or_else(|| Failure::new(EINVAL, format_args!("{signal} is not a signal")))?;
    Ok(enclave.server.kill(target, signal)?)
}

/// Other threads can still signal the processes that it waits for.
pub(crate) fn destroy() -> Result<()> {
    let enclave = running()?;
    if std::mem::replace(&mut *enclave.is_closing.write(), true) {
        return Err(destroyed());
    }
    for pid in enclave.unstarted.lock().drain() {
        // It may have been killed already.
        _ = enclave.server.kill(Target::Process(pid), SIGKILL);
    }
    let outcome = enclave.server.shut_down();
    *STATE.lock() = State::Destroyed;
    outcome?
        .loss
        .map_or(Ok(()), |loss| Err(Failure::new(EIO, loss)))
}
