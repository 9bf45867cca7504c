//! An enclave that stays, and starts programs on request.

mod requests;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use bellows_abi::call::{Ending, Job, Launch, Program};
use bellows_abi::layout::InitialThread;
use bellows_abi::serve_call::{Ask, MAX_PROGRAM_LEN, Target};

pub(crate) use self::requests::RequestQueue;
use crate::blueprint::encode;
use crate::calls::Host;
use crate::driver::Machine;
use crate::error::Error;
use crate::run::Outcome;
use crate::signed::SignedEnclave;
use crate::timeline::MemoryUse;

/// Why a request was not carried out. If the enclave has ended, the errno is EIO.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What a system call would have failed with.
    pub errno: i32,
    /// The line for the user.
    pub message: String,
}

/// A serving enclave. Any number of threads may use it at once.
///
/// The enclave and its threads stay until the process ends, so a process starts one. This
/// process's signals are left to the caller, except that SIGPIPE and SIGXFSZ are ignored.
pub struct Server {
    host: Arc<Host>,
}

impl Server {
    /// Loads an enclave, and returns once it has mounted its file systems. `launch.job` and
    /// `launch.cpus` are filled in here.
    pub fn start(
        enclave: &SignedEnclave,
        machine: Machine,
        instance: &Path,
        image_file: &Path,
        launch: Launch,
    ) -> Result<Self, Error> {
        let job = Job::Serve;
        let launch = Launch { job, ..launch };
        let (host, ended) = Host::load(enclave, machine, instance, image_file, launch, None)?;
        let booted = host.requests.expect_boot();
        let watched = host.clone();
        let watch = move || {
            let end = ended.recv().expect("the host holds a sender");
            watched.hook.finish();
            watched.stores.release();
            watched.requests.close(end);
            // Other threads may still be inside.
            std::mem::forget(watched);
        };
        (thread::Builder::new().name("end".into()).spawn(watch))
            .map_err(Error::during("start a thread"))?;
        host.start_thread(InitialThread::Main)?;
        match booted.recv() {
            Ok(Ok(_)) => Ok(Self { host }),
            Ok(Err(refusal)) => Err(Error::NotServing(refusal)),
            Err(_) => Err(host.requests.why_closed()),
        }
    }

    /// Loads a program as a new process, which leads a session and does not run until it is
    /// resumed. Its descriptors 0 to 2 are `streams`, each of which is closed when the last
    /// process that has it closes it. Call [`Self::wait`] for every process that this returns.
    pub fn create(&self, program: Program, streams: [Option<OwnedFd>; 3]) -> Result<u32, Refusal> {
        let encoded = encode(&program);
        drop(program);
        if encoded.len() > MAX_PROGRAM_LEN {
            return Err(Refusal {
                errno: libc::E2BIG,
                message: Error::LaunchTooLarge.to_string(),
            });
        }
        let requests = &self.host.requests;
        requests.ask_with(Ask::Create(encoded.len()), encoded, streams)
    }

    /// Starts a process that was created. It fails with ESRCH if that was killed meanwhile.
    pub fn resume(&self, pid: u32) -> Result<(), Refusal> {
        self.host.requests.ask(Ask::Resume(pid)).map(drop)
    }

    /// Waits for a process that was created to end, and then forgets it.
    pub fn wait(&self, pid: u32) -> Result<Ending, Error> {
        self.host.requests.wait(pid)
    }

    /// Sends SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGKILL or one of `process.host_signals`, and
    /// continues a stopped process. As on
    /// Linux, a child that is being forked can miss a signal for a group or for all.
    pub fn kill(&self, target: Target, signal: u8) -> Result<(), Refusal> {
        self.host.requests.ask(Ask::Kill(target, signal)).map(drop)
    }

    /// How many processes are alive, orphans included.
    #[must_use]
    pub fn processes(&self) -> usize {
        (self.host.requests.ask(Ask::Count)).map_or(0, |count| count as usize)
    }

    /// The enclave's memory now. Asking does not wake it.
    #[must_use]
    pub fn memory_use(&self) -> MemoryUse {
        self.host.memory_use()
    }

    /// Refuses new programs, waits for every process, commits the stores and ends the enclave.
    /// Other threads can still resume and kill meanwhile. The caller reports [`Outcome::loss`].
    pub fn shut_down(&self) -> Result<Outcome, Error> {
        // It fails only if the enclave has ended, which `join` reports.
        _ = self.host.requests.ask(Ask::ShutDown);
        self.join()
    }

    /// Waits for the enclave to end, by [`Self::shut_down`] or by failing. After a failure its
    /// threads may spin, so the process should exit.
    pub fn join(&self) -> Result<Outcome, Error> {
        self.host.requests.join()
    }
}
