//! The program's parent, which decides when it moves.

mod inject;
mod policy;
mod pressure;
mod requests;
mod stop;
mod sys;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bellows_pal::BareEnclave;
use rustix::fs::MemfdFlags;
use serde_json::{Value, json};

use self::policy::{Policy, Wish};
use self::pressure::Gauge;
use self::requests::Desk;
pub use self::requests::{Request, request};
use self::sys::{Event, Thread};
use crate::control::{Cause, Control, Place};
use crate::{layout, runtime};

/// The bounds of the time between looks at the memory.
const QUICKEST: Duration = Duration::from_millis(1);
const SLOWEST: Duration = Duration::from_millis(20);
/// How quickly a program is taken to grow, at the most.
const BYTES_PER_MICROSECOND: usize = 4000;

/// Whose EPC is lent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    /// The processor's.
    Hardware,
    /// The emulator's.
    Emulator {
        /// Whether each event is padded to its cost.
        is_timed: bool,
    },
}

/// The flags of `occlum lend`.
pub struct Options {
    /// What it runs on.
    pub machine: Machine,
    /// The ordinary memory that the program may have.
    pub after: Option<usize>,
    /// The most EPC.
    pub limit: Option<usize>,
    /// Tells the user why the program does not move.
    pub warn: fn(&str),
}

/// How the program ended.
pub struct Outcome {
    /// As `wait` gives it.
    pub status: std::process::ExitStatus,
    /// The statistics of `docs/lend.md`.
    pub stats: Value,
}

struct Supervisor {
    options: Options,
    program: Thread,
    control: &'static Control,
    control_file: File,
    /// While the program is outside its first thread is traced, so that an `exec` is seen.
    is_traced: bool,
    /// Threads that were asked to stop, and have yet to.
    stragglers: Vec<Thread>,
    is_stopped: bool,
    ending: Option<i32>,
    is_signed: bool,
    /// The program's memory, as of its last `exec` that was seen.
    memory: Option<File>,
    pauses: Vec<(Duration, Duration)>,
    ordinary_peak: usize,
    last_warning: String,
}

/// Runs a command to its end. The calling process must have one thread, and gives up its input and output.
pub fn run(command: &[OsString], mut options: Options) -> Result<Outcome> {
    if options.machine == Machine::Hardware {
        let Some(epc) = BareEnclave::usable_epc(layout::SIZE) else {
            (options.warn)(
                "this machine cannot run an enclave, so the program just runs; `occlum doctor` says why",
            );
            return Ok(Outcome {
                status: sys::Child::start(command, false)?.wait(),
                stats: json!({"version": 1, "moves_in": 0}),
            });
        };
        options.limit = Some(options.limit.map_or(epc, |limit| limit.min(epc)));
    }
    let child = sys::Child::start(command, true)?;
    let control_file = File::from(
        rustix::fs::memfd_create("lend", MemfdFlags::CLOEXEC)
            .context("cannot make the control block")?,
    );
    control_file.set_len(size_of::<Control>() as u64)?;
    let control = Control::map(&control_file)?;
    control
        .is_emulated
        .store((options.machine != Machine::Hardware).into(), SeqCst);
    control.is_timed.store(
        (options.machine == Machine::Emulator { is_timed: true }).into(),
        SeqCst,
    );
    control.limit.store(options.limit.unwrap_or(0), SeqCst);
    control.set_obstacle(if child.is_traced {
        "it has not started"
    } else {
        "this machine forbids ptrace"
    });
    let supervisor = Supervisor {
        options,
        program: child.thread,
        control,
        control_file,
        is_traced: child.is_traced,
        stragglers: Vec::new(),
        is_stopped: false,
        ending: None,
        is_signed: false,
        memory: None,
        pauses: Vec::new(),
        ordinary_peak: 0,
        last_warning: String::new(),
    };
    supervisor.supervise(&child)
}

impl Supervisor {
    fn supervise(mut self, child: &sys::Child) -> Result<Outcome> {
        let mut desk = Desk::open().context("cannot listen for `occlum lend --return`")?;
        let gauge = Gauge::new(Path::new("/"), self.program.0, self.options.after);
        let mut policy = Policy::default();
        loop {
            let reading = gauge.read();
            self.control.room.store(reading.room(), SeqCst);
            self.ordinary_peak = self.ordinary_peak.max(reading.ordinary);
            self.release_stragglers();
            let is_free = !self.stragglers.contains(&self.program);
            while let Some(event) = (is_free && self.ending.is_none())
                .then(|| self.program.poll())
                .flatten()
            {
                self.handle(self.program, event);
            }
            if let Some(status) = self.ending {
                return Ok(Outcome {
                    status: sys::exit_status(status),
                    stats: self.stats(),
                });
            }
            if !self.is_signed && self.control.place() == Place::Outside {
                self.control
                    .sigstruct
                    .set(&BareEnclave::sign(&runtime::blueprint())?);
                self.is_signed = true;
            }
            if self.control.place() == Place::Outside && self.control.is_followed.load(SeqCst) == 0
            {
                self.is_traced = self.is_traced || self.program.seize().is_ok();
                self.control.is_followed.store(1, SeqCst);
            }
            desk.accept()
                .into_iter()
                .for_each(|request| policy.obey(request));
            let mut attempt = None;
            match policy.decide(self.control, &reading, Instant::now()) {
                Wish::Stay => {}
                Wish::Leave(cause) => self.control.recall.store(cause as usize + 1, SeqCst),
                Wish::Enter
                    if self.is_stopped
                        || !self.stragglers.is_empty()
                        || self.control.departing.load(SeqCst) != 0 => {}
                Wish::Enter => {
                    self.control.recall.store(0, SeqCst);
                    let outcome = self.move_in().map_err(|error| format!("{error:#}"));
                    policy.note_attempt(outcome.is_ok(), Instant::now());
                    attempt = Some(outcome);
                }
            }
            desk.answer(self.control.place(), attempt.as_ref());
            // A program that is starting, or has just ended, is no news.
            if let Some(failure) = attempt.and_then(Result::err).filter(|it| {
                *it != self.last_warning && self.ending.is_none() && policy.has_failed_often()
            }) {
                (self.options.warn)(&format!("the program stays in ordinary memory: {failure}"));
                self.last_warning = failure;
            }
            let pause = match self.control.place() {
                _ if desk.is_busy() => QUICKEST,
                Place::Inside => SLOWEST / 2,
                _ if reading.room() == 0 && policy.is_resting(Instant::now()) => SLOWEST,
                _ => Duration::from_micros((reading.room() / BYTES_PER_MICROSECOND) as u64)
                    .clamp(QUICKEST, SLOWEST),
            };
            child.pass_on_signal(pause);
        }
    }

    /// Lets a thread go on as if it were not traced.
    fn handle(&mut self, thread: Thread, event: Event) {
        let is_program = thread == self.program;
        match event {
            Event::Ended(status) => self.ending = self.ending.or(is_program.then_some(status)),
            Event::Exec => {
                self.control.set_place(Place::Fixed);
                self.control.departing.store(0, SeqCst);
                self.control.set_obstacle("it has not started");
                if let Err(error) = self.inject() {
                    self.control.set_obstacle(&format!("{error:#}"));
                }
                self.program.resume(0);
            }
            Event::Signal(signal) => {
                stop::hide_if_ignored(thread, signal);
                thread.resume(signal);
            }
            Event::Stopped(signal) => {
                self.is_stopped = true;
                thread.listen();
                sys::follow_stop(signal);
            }
            Event::Trapped | Event::Continued => {
                self.is_stopped = false;
                thread.resume(0);
            }
        }
    }

    fn stats(&self) -> Value {
        let counts = &self.control.counts;
        let returns = Cause::ALL.map(|(cause, name)| {
            (
                name.to_owned(),
                Value::from(counts.returns[cause as usize].load(SeqCst)),
            )
        });
        let longest = |of: fn(&(Duration, Duration)) -> Duration| {
            self.pauses
                .iter()
                .map(of)
                .max()
                .unwrap_or_default()
                .as_secs_f64()
        };
        let mut stats = json!({
            "version": 1,
            "emulated": self.options.machine != Machine::Hardware,
            "moves_in": self.pauses.len(),
            "moves_out": serde_json::Map::from_iter(returns),
            "pause_seconds": longest(|it| it.0),
            "forwarded_calls": counts.forwarded_calls.load(SeqCst),
            "ordinary_peak_bytes": self.ordinary_peak,
            "epc_peak_bytes": counts.epc_peak_bytes.load(SeqCst),
            "epc_bytes": counts.epc_bytes.load(SeqCst),
        });
        if self.options.machine != Machine::Hardware {
            stats["modelled_pause_seconds"] = longest(|it| it.1).into();
        }
        if counts.returns[Cause::Call as usize].load(SeqCst) > 0 {
            stats["last_unforwarded_call"] = counts.last_unforwarded_call.load(SeqCst).into();
        }
        stats
    }
}

fn gone() -> io::Error {
    io::Error::other("the program has ended")
}
