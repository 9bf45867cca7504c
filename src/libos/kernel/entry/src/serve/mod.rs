//! Starting programs on request, for as long as the host wants.
//!
//! One thread takes the requests, and does only what is quick. Each program is loaded by the thread
//! that will run it. A run of one program takes requests too, but only its programs can end it.
//!
//! The state's lock is a leaf.

mod create;
mod inspect;
mod payload;
mod tell;

use alloc::collections::BTreeSet;
use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::call::{Ending, HostCall};
use bellows_abi::entry::FORWARDED_SIGNALS;
use bellows_abi::serve_call::{Ask, REQUEST_LEN, Request, ServeCall, Target};
use bellows_base::errno::Result;
use bellows_base::wait::WaitQueue;
use bellows_base::{ensure, error};
use bellows_inspect::Sessions;
use bellows_rt::{Mutex, gauges, host, thread, violation};
use bellows_task::signal::Signal;
use bellows_task::{Kernel, process, signal};

pub use self::tell::refuse;

#[derive(Default)]
pub struct Server {
    state: Mutex<State>,
    /// Notified when a process leaves `State::held_back`.
    resumed: WaitQueue,
    /// Whether a run has a thread for requests.
    has_thread: AtomicBool,
    sessions: Sessions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Open,
    Closing,
    Closed,
}

#[derive(Default)]
pub struct State {
    phase: Phase,
    /// The programs asked for whose refusal or end the host has yet to hear.
    owed: usize,
    /// The processes that wait to be resumed.
    held_back: BTreeSet<u32>,
    /// How often every process has been signalled.
    sweeps: u64,
}

fn next_request() -> Request {
    let encoded: [u8; REQUEST_LEN] = host::query(HostCall::Serve(ServeCall::Next));
    postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| violation(format_args!("bad request: {error}")))
}

impl Server {
    /// Has a thread of its own take requests, unless one does. After a failure the host asks again.
    pub fn serve_aside(&'static self, kernel: &'static Kernel) {
        if !self.has_thread.swap(true, Relaxed)
            && thread::spawn(move || self.serve(kernel)).is_err()
        {
            self.has_thread.store(false, Relaxed);
        }
    }

    /// Takes requests until the enclave ends.
    pub fn serve(&'static self, kernel: &'static Kernel) -> ! {
        loop {
            gauges::publish();
            let Request { ticket, ask } = next_request();
            let answer = match ask {
                Ask::Create(len) => {
                    self.create(kernel, ticket, len);
                    continue;
                }
                Ask::Inspect(len) => {
                    self.inspect(kernel, ticket, len);
                    continue;
                }
                Ask::Commit => {
                    inspect::commit(kernel, ticket);
                    continue;
                }
                Ask::ShutDown | Ask::Kill(Target::All, _) if !kernel.is_serving() => {
                    Err(error!(EPERM, "a run ends with its own programs"))
                }
                Ask::Resume(pid) => self.resume(pid).map(|()| 0),
                Ask::Kill(target, signal) => self.kill(kernel, target, signal.into()).map(|()| 0),
                Ask::Count => Ok(u32::try_from(process::living(kernel)).unwrap_or(u32::MAX)),
                Ask::ShutDown => {
                    self.close();
                    Ok(0)
                }
            };
            match answer {
                Ok(value) => tell::notice(ServeCall::Done { ticket, value }),
                Err(error) => refuse(ticket, error.errno, format_args!("{}", error.reason)),
            }
            self.finish_if_due(kernel);
        }
    }

    fn resume(&self, pid: u32) -> Result<()> {
        let was_held = self.state.lock().held_back.remove(&pid);
        ensure!(was_held, ESRCH, "no such process waits to be started");
        self.resumed.notify_all();
        Ok(())
    }

    fn kill(&self, kernel: &Kernel, target: Target, number: u32) -> Result<()> {
        if let Target::Group(pid) = target {
            let table = kernel.processes.lock();
            let session = table
                .get(pid)
                .filter(|_| table.hosted.contains(&pid))
                .map(|it| it.session);
            drop(table);
            if session.is_some_and(|it| {
                Signal::new(number)
                    .and_then(|signal| signal::signal_terminal(kernel, it, signal))
                    .is_ok()
            }) {
                return Ok(());
            }
        }
        ensure!(
            FORWARDED_SIGNALS.contains(&number)
                || number == Signal::KILL.number()
                || signal::is_listed(kernel, number),
            EPERM,
            "the host may send only SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGKILL and process.host_signals"
        );
        if target == Target::All {
            self.state.lock().sweeps += 1;
        }
        let processes = process::targets(kernel, target);
        ensure!(
            target == Target::All || !processes.is_empty(),
            ESRCH,
            "the host has created no such process, or it has ended"
        );
        for process in &processes {
            let is_stop = number == Signal::TERM.number()
                && kernel.processes.lock().hosted.contains(&process.pid);
            let signal = if is_stop {
                signal::stop_signal(kernel)
            } else {
                Signal::new(number)?
            };
            signal::send_from_host(core::slice::from_ref(process), signal);
        }
        Ok(())
    }

    fn close(&self) {
        let mut state = self.state.lock();
        if state.phase == Phase::Open {
            state.phase = Phase::Closing;
        }
    }

    /// To be called when a process has become a zombie, with its ending if the host created it.
    pub fn note_end(&self, kernel: &Kernel, pid: u32, hosted: Option<Ending>) {
        gauges::publish();
        if let Some(ending) = hosted {
            kernel.io.send_queued();
            tell::notice(ServeCall::Ended { pid, ending });
            self.state.lock().owed -= 1;
        }
        self.finish_if_due(kernel);
    }

    fn finish_if_due(&self, kernel: &Kernel) {
        let is_settled = |state: &State| state.phase == Phase::Closing && state.owed == 0;
        // Once settled, only a living process can make another.
        let is_due = is_settled(&self.state.lock());
        if is_due && process::living(kernel) == 0 {
            let was = mem::replace(&mut self.state.lock().phase, Phase::Closed);
            if was == Phase::Closing {
                process::finish(kernel, Ending::Exited(0));
            }
        }
    }
}
