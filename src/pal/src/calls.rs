//! Serves the enclave's host calls, on the threads that make them.
//!
//! No call carries a pointer. Each length, slot and range is checked, and an impossible one ends
//! the run.

use crate::resctrl;

use bellows_abi::ring::Ring;
use bellows_abi::store_call::{Operation, StoreCall};
use bellows_abi::untrusted::futex_half;
use std::arch::x86_64::__cpuid_count;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bellows_abi::call::{HostCall, Report};
use bellows_abi::entry::CallBlock;
use bellows_abi::file_call::FileCall;
use bellows_abi::layout::InitialThread;
use bellows_abi::page::PageRange;
use bellows_abi::policy::AddPages;
use bellows_emu::Role;
use bellows_worker::{Worker, futex};
use zerocopy::IntoBytes;

use crate::areas::Areas;
use crate::attest::Attestation;
use crate::call_workers::CallWorkers;
use crate::clock::Clock;
use crate::enclave::Enclave;
use crate::error::Error;
use crate::files::Files;
use crate::hook::Hook;
use crate::host_memory::Common;
use crate::loss::Loss;
use crate::run::Outcome;
use crate::server::RequestQueue;
use crate::sockets::Sockets;
use crate::stats::Recorder;
use crate::stores::Stores;
use crate::tcs_threads::TcsThreads;
use crate::thread::Thread;

/// Everything that the threads of one run share.
pub struct Host {
    pub enclave: Enclave,
    pub common: Common,

    pub(crate) areas: Areas,
    pub(crate) attestation: Attestation,
    pub(crate) files: Files,
    pub(crate) stores: Stores,
    pub tcs_threads: TcsThreads,
    pub worker: Worker,
    pub(crate) ring_count: usize,
    pub sockets: Sockets,
    pub(crate) call_workers: CallWorkers,

    pub(crate) requests: RequestQueue,
    pub(crate) clock: Clock,
    pub(crate) recorder: Recorder,
    /// The encoded `Launch`, which fits a call block.
    pub(crate) launch: Vec<u8>,
    pub(crate) add_pages: AddPages,
    pub(crate) commit_limit: Option<usize>,
    /// The most that [`Self::counts`] has found.
    pub(crate) added_pages: AtomicU64,
    pub(crate) background_started: AtomicBool,
    pub(crate) hook: Arc<dyn Hook>,
    /// The first message ends the run.
    pub end: mpsc::Sender<Result<Outcome, Error>>,
}

/// The end of the run, if a call brings it.
pub type End = Option<Result<Outcome, Error>>;

/// What follows a host call.
enum Reply {
    Return(io::Result<u64>),
    Exit(Report),
}

impl Host {
    /// Starts a host thread on one of the TCSs that the loader made.
    pub(crate) fn start_thread(self: &Arc<Self>, which: InitialThread) -> Result<(), Error> {
        let (name, role) = match which {
            InitialThread::Main => ("program", Role::App),
            InitialThread::Background => ("background", Role::Background),
        };
        let tcs = self.enclave.layout.threads[which as usize].tcs;
        self.start_on(tcs, name, role)
            .map_err(Error::during("start a thread"))
    }

    pub fn start_on(
        self: &Arc<Self>,
        tcs: PageRange,
        name: &'static str,
        role: Role,
    ) -> io::Result<()> {
        let tcs_thread = self.tcs_threads.add(tcs);
        let own = tcs_thread.clone();
        let started = self.spawn(name, role, move |host| {
            own.arrive();
            let thread = Thread::new(&host.enclave, &host.common.shared, &own);
            let end = thread.and_then(|mut thread| host.hook.serve_thread(host, &mut thread));
            host.tcs_threads.remove(&own, &*host.enclave.driver);
            end.transpose()
        });
        started.inspect_err(|_| self.tcs_threads.remove(&tcs_thread, &*self.enclave.driver))
    }

    /// Starts a thread. What it returns, if anything, is the end of the run.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        role: Role,
        body: impl FnOnce(&Arc<Self>) -> Option<Result<Outcome, Error>> + Send + 'static,
    ) -> io::Result<()> {
        let host = Arc::clone(self);
        let spawned = thread::Builder::new().name(name.into()).spawn(move || {
            let end = panic::catch_unwind(AssertUnwindSafe(|| {
                host.enclave.set_thread_role(role);
                if role == Role::Worker
                    && let Err(error) = resctrl::join()
                {
                    return Some(Err(error.into()));
                }
                body(&host)
            }));
            if let Some(end) = end.unwrap_or(Some(Err(Error::Panicked(name)))) {
                // Nobody listens if another thread has ended the run.
                let _ = host.end.send(end);
            }
        });
        spawned.map(drop)
    }

    /// Serves a thread until it ends, or ends the run.
    pub(crate) fn serve_thread(
        self: &Arc<Self>,
        thread: &mut Thread<'_>,
    ) -> Result<Option<Outcome>, Error> {
        loop {
            let block = thread.next_call()?;
            let call = decode(block)?;
            if call == HostCall::EndThread {
                return Ok(None);
            }
            if let Some(end) = self.answer(call, block) {
                return end.map(Some);
            }
        }
    }

    /// Puts a call's answer in its block, or else gives the end of the run.
    pub fn answer(self: &Arc<Self>, call: HostCall, block: &mut CallBlock) -> End {
        self.recorder.count(&call);
        block.result = match self.serve(call, &mut block.data) {
            Ok(Reply::Return(Ok(value))) => value.cast_signed(),
            Ok(Reply::Return(Err(error))) => -i64::from(error.raw_os_error().unwrap_or(libc::EIO)),
            Ok(Reply::Exit(Report {
                ending,
                has_lost_files,
                counters,
            })) => {
                let loss = Loss::of(has_lost_files, self.sockets.backlog_len());
                let stats = self.recorder.finish(self.enclave.driver.stats(), counters);
                return Some(Ok(Outcome {
                    ending,
                    loss,
                    stats,
                }));
            }
            Err(error) => return Some(Err(error)),
        };
        None
    }

    fn serve(self: &Arc<Self>, call: HostCall, data: &mut [u8]) -> Result<Reply, Error> {
        let enclave = &self.enclave;
        let mut result = Ok(());
        match call {
            HostCall::Launch => {
                give(data, &self.launch);
                return Ok(Reply::Return(Ok(self.launch.len() as u64)));
            }
            HostCall::CpuTime { tcs } => {
                return Ok(Reply::Return(
                    self.tcs_threads
                        .get(tcs)
                        .and_then(|tcs_thread| tcs_thread.cpu_time()),
                ));
            }
            HostCall::StartThread { tcs, is_helper } => {
                let tcs = PageRange::covering(tcs, 1).unwrap_or_default();
                enclave.dynamic(tcs)?;
                result = match is_helper {
                    true => self.start_on(tcs, "background", Role::Background),
                    false => self.start_on(tcs, "program", Role::App),
                };
            }
            HostCall::EndThread => unreachable!("the thread's own loop serves it"),
            HostCall::JoinThread { tcs } => self.tcs_threads.join(tcs),
            HostCall::Interrupt { tcs } => {
                result = self
                    .tcs_threads
                    .get(tcs)
                    .and_then(|tcs_thread| tcs_thread.block(&*enclave.driver));
            }
            HostCall::MakeTcs(range) => result = enclave.make_tcs(enclave.dynamic(range)?),
            HostCall::Serve(call) => result = self.serve_request_call(call, data),
            HostCall::File(call) => {
                if let FileCall::Close(handle) = call {
                    self.sockets.forget_stream(handle);
                }
                return Ok(Reply::Return(
                    match self.stores.guard(&self.files, call, data) {
                        Ok(()) => self.files.serve(call, data),
                        Err(errno) => Err(errno.into()),
                    },
                ));
            }
            HostCall::Socket(call) => return Ok(Reply::Return(self.sockets.serve(call, data))),
            HostCall::Store(StoreCall {
                store,
                operation: Operation::Attach { len },
            }) => {
                return Ok(Reply::Return(self.stores.attach(
                    &self.files,
                    store,
                    take(data, len)?,
                )));
            }
            HostCall::Store(call) => return Ok(Reply::Return(self.stores.serve(call, data))),
            HostCall::Attest(call) => return Ok(Reply::Return(self.attestation.serve(call, data))),
            HostCall::MapArea { len } => return Ok(Reply::Return(self.areas.map(len))),
            HostCall::Area(call) => return Ok(Reply::Return(self.areas.serve(&self.files, call))),
            HostCall::UnmapArea { address } => result = self.areas.unmap(address),
            HostCall::WakeCallWorker { slot } => result = self.wake_call_worker(slot),
            HostCall::Exit { len } => {
                return postcard::from_bytes(take(data, len)?)
                    .map(Reply::Exit)
                    .map_err(undecodable);
            }
            HostCall::Abort { cause, len } => {
                let reason = String::from_utf8_lossy(take(data, len)?).into_owned();
                return Err(Error::Aborted { cause, reason });
            }
            HostCall::StartBackground => self.start_background()?,
            HostCall::Started => self.recorder.start(enclave.driver.stats().as_ref()),
            HostCall::Log { len } => {
                result = io::stderr().write_all(&[take(data, len)?, b"\n"].concat())
            }
            HostCall::Clock => give(data, self.clock.sample().as_bytes()),
            HostCall::Cpuid { leaf, subleaf } => {
                let words = __cpuid_count(leaf, subleaf);
                give(
                    data,
                    [words.eax, words.ebx, words.ecx, words.edx].as_bytes(),
                );
            }
            HostCall::Yield => thread::yield_now(),
            HostCall::Wait {
                slot,
                seen,
                timeout_ns,
            } => {
                futex::wait(
                    self.parking(slot)?,
                    seen,
                    timeout_ns.map(Duration::from_nanos),
                );
            }
            HostCall::Wake { slot } => futex::wake(self.parking(slot)?),
            HostCall::WakeWorker => self.worker.wake(),
            HostCall::DrainRing => self.worker.drain(self.rings(), |page| enclave.add(page))?,
            HostCall::Populate(range) => enclave.populate(enclave.dynamic(range)?),
            HostCall::Restrict(range, perms) => {
                result = enclave.restrict(enclave.dynamic(range)?, perms)
            }
            HostCall::Trim(range) => result = enclave.trim(enclave.dynamic(range)?),
            HostCall::Remove(range) => result = enclave.remove(enclave.dynamic(range)?),
            HostCall::AllowExec(range) => result = enclave.allow_exec(enclave.user(range)?),
            HostCall::Close(range) => result = enclave.close(enclave.user(range)?),
            HostCall::Open(range) => result = enclave.open(enclave.user(range)?),
            HostCall::OpenForTrim(range) => result = enclave.open_for_trim(enclave.dynamic(range)?),
        }
        Ok(Reply::Return(result.map(|()| 0)))
    }

    fn start_background(self: &Arc<Self>) -> Result<(), Error> {
        if self.background_started.swap(true, Ordering::Relaxed) {
            return Err(Error::BadRequest(
                "the background thread is started twice".into(),
            ));
        }
        if self.add_pages == AddPages::Worker && self.hook.has_workers() {
            self.spawn("edmm-worker", Role::Worker, |host| {
                let delay = || {
                    host.hook.before_work();
                    Ok(())
                };
                let Err(error) = host
                    .worker
                    .work(host.rings(), delay, |page| host.enclave.add(page));
                Some(Err(error))
            })
            .map_err(Error::during("start a thread"))?;
        }
        self.start_thread(InitialThread::Background)
    }

    fn rings(&self) -> &[Ring] {
        &self.common.shared.rings[..self.ring_count]
    }

    fn parking(&self, slot: usize) -> Result<&AtomicU32, Error> {
        let word = self.common.shared.parking.get(slot).map(futex_half);
        word.ok_or_else(|| Error::BadRequest(format!("there is no parking slot {slot}")))
    }
}

pub fn decode(block: &CallBlock) -> Result<HostCall, Error> {
    postcard::from_bytes(&block.request).map_err(undecodable)
}

fn take(data: &[u8], len: usize) -> Result<&[u8], Error> {
    data.get(..len)
        .ok_or_else(|| Error::BadRequest(format!("{len} bytes exceed a call block")))
}

fn give(data: &mut [u8], bytes: &[u8]) {
    data[..bytes.len()].copy_from_slice(bytes);
}

fn undecodable(error: postcard::Error) -> Error {
    Error::BadRequest(format!("it cannot be decoded: {error}"))
}
