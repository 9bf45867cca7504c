//! Where requests wait for the enclave, and callers for its answers.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{io, mem};

use bellows_abi::call::Ending;
use bellows_abi::entry::REQUEST_SIGNAL;
use bellows_abi::serve_call::{Ask, BOOT_TICKET, REQUEST_LEN, Request, ServeCall, Ticket};
use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

use super::{CrashReporter, Refusal, Server};
use crate::calls::Host;
use crate::error::Error;
use crate::run::Outcome;
use crate::signals;
use crate::sockets::write_stream;

/// How often, and how far apart, a run is asked to begin taking requests.
const SUMMONS: u32 = 300;
const SUMMONS_PAUSE: Duration = Duration::from_millis(100);

/// What a request gives: a number or bytes.
#[derive(Default)]
pub(super) struct Given {
    pub(super) value: u32,
    pub(super) bytes: Vec<u8>,
}

impl From<u32> for Given {
    fn from(value: u32) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }
}

type Answer = Result<Given, Refusal>;

#[derive(Default)]
pub(crate) struct RequestQueue {
    state: Mutex<State>,
    has_request: Condvar,
    /// Notified when the enclave begins to take requests, and when it ends.
    is_settled: Condvar,
    pub(super) crash_reporter: OnceLock<CrashReporter>,
    /// Set under the state's lock.
    end: OnceLock<Result<Outcome, Arc<Error>>>,
}

#[derive(Default)]
struct State {
    last_ticket: Ticket,
    /// Whether a thread of the enclave has asked for a request.
    is_heard: bool,
    /// Each with its payload, if it has one.
    queue: VecDeque<(Request, Vec<u8>)>,
    /// That of the request that the enclave took last.
    payload: Vec<u8>,
    unanswered: HashMap<Ticket, Caller>,
    /// From their creation until they have been waited for.
    processes: HashMap<u32, Process>,
}

struct Caller {
    answer: Sender<Answer>,
    /// Those that the enclave has not adopted.
    streams: [Option<Arc<OwnedFd>>; 3],
    stderr: Weak<OwnedFd>,
}

struct Process {
    stderr: Weak<OwnedFd>,
    /// `None` if the enclave ended first.
    ending: Arc<OnceLock<Option<Ending>>>,
}

impl State {
    fn enrol(&mut self, ticket: Ticket, streams: [Option<OwnedFd>; 3]) -> Receiver<Answer> {
        let (answer, answered) = mpsc::channel();
        let streams = streams.map(|stream| stream.map(Arc::new));
        let caller = Caller {
            answer,
            stderr: streams[2].as_ref().map(Arc::downgrade).unwrap_or_default(),
            streams,
        };
        self.unanswered.insert(ticket, caller);
        answered
    }
}

impl RequestQueue {
    /// Gives the answer to whether the enclave will serve.
    pub(super) fn expect_boot(&self) -> Receiver<Answer> {
        self.state.lock().enrol(BOOT_TICKET, Default::default())
    }

    /// Repeats `ring` until the enclave takes requests or has ended, and says whether it came to that.
    fn summon(&self, ring: impl Fn()) -> bool {
        let mut state = self.state.lock();
        (0..SUMMONS).any(|_| {
            let is_settled = state.is_heard || self.end.get().is_some();
            if !is_settled {
                ring();
                self.is_settled.wait_for(&mut state, SUMMONS_PAUSE);
            }
            is_settled
        })
    }

    fn ask_with(&self, ask: Ask, data: Vec<u8>, fds: [Option<OwnedFd>; 3]) -> Answer {
        let mut state = self.state.lock();
        let answered = self.end.get().is_none().then(|| {
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            state.queue.push_back((Request { ticket, ask }, data));
            state.enrol(ticket, fds)
        });
        drop(state);
        self.has_request.notify_one();
        let answer = answered.and_then(|answered| answered.recv().ok());
        answer.unwrap_or_else(|| {
            Err(Refusal {
                errno: libc::EIO,
                message: self.why_closed().to_string(),
            })
        })
    }

    pub(super) fn wait(&self, pid: u32) -> Result<Ending, Error> {
        let slot = (self.state.lock().processes.get(&pid)).map(|process| process.ending.clone());
        let slot =
            slot.ok_or_else(|| Error::during("wait for the process")(Errno::CHILD.into()))?;
        let ending = *slot.wait();
        let processes = &mut self.state.lock().processes;
        // Its id may be another's by now.
        if (processes.get(&pid)).is_some_and(|process| Arc::ptr_eq(&process.ending, &slot)) {
            processes.remove(&pid);
        }
        ending.ok_or_else(|| self.why_closed())
    }

    /// Records the end of the enclave, and lets go of every caller.
    pub(crate) fn close(&self, end: Result<Outcome, Error>) {
        let mut state = self.state.lock();
        self.end.get_or_init(|| end.map_err(Arc::new));
        state.queue.clear();
        self.is_settled.notify_all();
        state.unanswered.clear();
        for process in state.processes.values() {
            process.ending.get_or_init(|| None);
        }
    }

    pub(super) fn join(&self) -> Result<Outcome, Error> {
        match self.end.wait() {
            Ok(outcome) if outcome.ending == Ending::Exited(0) => Ok(outcome.clone()),
            // Only a LibOS heap that cannot grow ends it that way.
            Ok(_) => Err(Error::Exhausted),
            Err(error) => Err(Error::Failed(error.clone())),
        }
    }

    pub(super) fn why_closed(&self) -> Error {
        self.join().err().unwrap_or(Error::Stopped)
    }

    fn next(&self, data: &mut [u8]) {
        self.answer(BOOT_TICKET, Ok(Given::default()));
        let mut state = self.state.lock();
        state.is_heard = true;
        self.is_settled.notify_all();
        let (request, bytes) = loop {
            match state.queue.pop_front() {
                Some(next) => break next,
                None => self.has_request.wait(&mut state),
            }
        };
        state.payload = bytes;
        postcard::to_slice(&request, &mut data[..REQUEST_LEN])
            .expect("every request fits its room");
    }

    fn give_payload(&self, data: &mut [u8]) {
        let payload = mem::take(&mut self.state.lock().payload);
        data[..payload.len()].copy_from_slice(&payload);
    }

    fn answer(&self, ticket: Ticket, answer: Answer) {
        let caller = self.state.lock().unanswered.remove(&ticket);
        if let Some(caller) = caller {
            drop(caller.streams);
            // The caller waits for as long as there is a sender.
            _ = caller.answer.send(answer);
        }
    }

    fn take_stream(&self, ticket: Ticket, fd: u8) -> Option<Arc<OwnedFd>> {
        let mut state = self.state.lock();
        let streams = &mut state.unanswered.get_mut(&ticket)?.streams;
        streams.get_mut(usize::from(fd))?.take()
    }

    fn note_process(&self, ticket: Ticket, pid: u32) {
        let mut state = self.state.lock();
        if let Some(stderr) = state.unanswered.get(&ticket).map(|it| it.stderr.clone()) {
            let ending = Arc::default();
            state.processes.insert(pid, Process { stderr, ending });
        }
    }

    /// The line is lost if the stream is closed or full.
    fn remark(&self, pid: u32, line: &[u8]) {
        let stderr = (self.state.lock().processes.get(&pid)).and_then(|it| it.stderr.upgrade());
        if let Some(stderr) = stderr {
            _ = write_stream(stderr.as_fd(), &[line, b"\n"].concat());
        }
    }
}

impl Host {
    pub(super) fn ask(&self, ask: Ask) -> Result<u32, Refusal> {
        let answer = self.ask_with(ask, Vec::new(), Default::default());
        answer.map(|answer| answer.value)
    }

    pub(super) fn ask_with(&self, ask: Ask, data: Vec<u8>, fds: [Option<OwnedFd>; 3]) -> Answer {
        if !self
            .requests
            .summon(|| signals::post(&self.common.shared, REQUEST_SIGNAL))
        {
            return Err(Refusal {
                errno: libc::EAGAIN,
                message: "the enclave takes no requests: it is still starting, or has no memory for a thread".into(),
            });
        }
        self.requests.ask_with(ask, data, fds)
    }

    /// The lines go to whoever started the process's family, or else to this process's own user.
    fn report_crash(self: &Arc<Self>, origin: u32, report: &[u8]) {
        let Some(reporter) = self.requests.crash_reporter.get() else {
            return;
        };
        let lines = reporter(&Server::of(self).session(), report);
        let is_awaited = self.requests.state.lock().processes.contains_key(&origin);
        if is_awaited {
            self.requests.remark(origin, lines.as_bytes());
        } else {
            _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
        }
    }

    /// Serves a call, whose input and output are at the start of `data`.
    pub(crate) fn serve_request_call(
        self: &Arc<Self>,
        call: ServeCall,
        data: &mut [u8],
    ) -> io::Result<()> {
        let requests = &self.requests;
        match call {
            ServeCall::Next => requests.next(data),
            ServeCall::Payload => requests.give_payload(data),
            ServeCall::Adopt { ticket, fd, new } => {
                let stream = requests.take_stream(ticket, fd).ok_or(Errno::BADF)?;
                self.files.adopt(new, stream.clone());
                self.sockets.adopt_stream(new, stream);
            }
            ServeCall::Created { ticket, pid } => {
                requests.note_process(ticket, pid);
                requests.answer(ticket, Ok(pid.into()));
            }
            ServeCall::Done { ticket, value } => requests.answer(ticket, Ok(value.into())),
            ServeCall::Answer { ticket, len } => {
                let bytes = data.get(..len).ok_or(Errno::INVAL)?.to_vec();
                requests.answer(ticket, Ok(Given { value: 0, bytes }));
            }
            ServeCall::Crash { origin, len } => {
                self.report_crash(origin, data.get(..len).ok_or(Errno::INVAL)?)
            }
            ServeCall::Refuse { ticket, errno, len } => {
                let refusal = Refusal {
                    errno: errno.cast_signed(),
                    message: String::from_utf8_lossy(data.get(..len).ok_or(Errno::INVAL)?).into(),
                };
                requests.answer(ticket, Err(refusal));
            }
            ServeCall::Remark { pid, len } => {
                requests.remark(pid, data.get(..len).ok_or(Errno::INVAL)?);
            }
            ServeCall::Ended { pid, ending } => {
                if let Some(process) = requests.state.lock().processes.get(&pid) {
                    process.ending.get_or_init(|| Some(ending));
                }
            }
        }
        Ok(())
    }
}
