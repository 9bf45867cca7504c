//! An enclave that takes requests: one that stays for them, or one that runs a program.

mod inspect;
mod requests;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use bellows_abi::call::{Ending, Job, Launch, Program};
use bellows_abi::layout::InitialThread;
use bellows_abi::serve_call::{Ask, MAX_PAYLOAD_LEN, Target};
use serde::{Deserialize, Serialize};

pub use self::inspect::{CrashReporter, Inspect, Session};
pub(crate) use self::requests::RequestQueue;
use crate::blueprint::encode;
use crate::calls::Host;
use crate::counts::Counts;
use crate::driver::Machine;
use crate::error::Error;
use crate::run::Outcome;
use crate::signed::SignedEnclave;
use crate::stores::StoreCopy;
use crate::timeline::MemoryUse;

/// Why a request was not carried out. If the enclave has ended, the errno is EIO.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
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
#[derive(Clone)]
pub struct Server {
    host: Arc<Host>,
}

impl Server {
    pub(crate) fn of(host: &Arc<Host>) -> Self {
        Self { host: host.clone() }
    }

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
        if encoded.len() > MAX_PAYLOAD_LEN {
            return Err(Refusal {
                errno: libc::E2BIG,
                message: Error::LaunchTooLarge.to_string(),
            });
        }
        let answer = self
            .host
            .ask_with(Ask::Create(encoded.len()), encoded, streams);
        answer.map(|answer| answer.value)
    }

    /// Starts a process that was created. It fails with ESRCH if that was killed meanwhile.
    pub fn resume(&self, pid: u32) -> Result<(), Refusal> {
        self.host.ask(Ask::Resume(pid)).map(drop)
    }

    /// Waits for a process that was created to end, and then forgets it.
    pub fn wait(&self, pid: u32) -> Result<Ending, Error> {
        self.host.requests.wait(pid)
    }

    /// Sends SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGKILL or one of `process.host_signals`, and
    /// continues a stopped process. As on
    /// Linux, a child that is being forked can miss a signal for a group or for all.
    pub fn kill(&self, target: Target, signal: u8) -> Result<(), Refusal> {
        self.host.ask(Ask::Kill(target, signal)).map(drop)
    }

    /// How many processes are alive, orphans included.
    #[must_use]
    pub fn processes(&self) -> usize {
        (self.host.ask(Ask::Count)).map_or(0, |count| count as usize)
    }

    /// The enclave's memory now. Asking does not wake it.
    #[must_use]
    pub fn memory_use(&self) -> MemoryUse {
        self.host.memory_use()
    }

    /// What the host has counted. Asking does not wake the enclave.
    #[must_use]
    pub fn counts(&self) -> Counts {
        self.host.counts()
    }

    /// Has the enclave commit its stores.
    pub fn commit(&self) -> Result<(), Refusal> {
        self.host.ask(Ask::Commit).map(drop)
    }

    /// Copies the stores into `folder`, as they all are at one moment. Programs go on meanwhile.
    pub fn copy_stores(&self, folder: &File) -> io::Result<Vec<StoreCopy>> {
        self.host.stores.copy_into(folder)
    }

    /// Refuses new programs, waits for every process, commits the stores and ends the enclave.
    /// Other threads can still resume and kill meanwhile. The caller reports [`Outcome::loss`].
    pub fn shut_down(&self) -> Result<Outcome, Error> {
        // It fails only if the enclave has ended, which `join` reports.
        _ = self.host.ask(Ask::ShutDown);
        self.join()
    }

    /// Waits for the enclave to end, by [`Self::shut_down`] or by failing. After a failure its
    /// threads may spin, so the process should exit.
    pub fn join(&self) -> Result<Outcome, Error> {
        self.host.requests.join()
    }
}
