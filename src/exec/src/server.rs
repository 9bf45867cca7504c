//! The server's main thread: it boots the enclave, waits for a reason to stop, and ends it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::call::Job;

use bellows_instance::{Built, Folder, Occupant, Presence};
use bellows_pal::{FatalSignals, Server, Target};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, c_int};

use crate::listener::{REPLY_TIME, Shared};
use crate::metrics::Metrics;
use crate::options::{Options, StatsFile};
use crate::protocol::{Connection, Greeting, Reply};
use crate::signals::Blocked;
use crate::socket;
use crate::stop::DEFAULT_GRACE;

/// How often a stopping server looks for processes.
const PAUSE: Duration = Duration::from_millis(5);
/// How long killed processes may take to go.
const KILL_TIME: Duration = Duration::from_secs(20);

/// What the main thread waits for.
pub(crate) enum Event {
    /// A request to stop, with the client that waits for the end.
    Stop(Duration, Option<Connection>),
    /// The enclave has stopped itself.
    Died,
}

/// A server whose enclave is ready.
pub(crate) struct Service {
    shared: Arc<Shared>,
    events: Receiver<Event>,
    name: socket::Name,
    presence: Presence,
    stats: StatsFile,
}

impl Service {
    pub(crate) fn boot(instance: &Folder, built: Built, options: &Options) -> Result<Self> {
        let signals = Blocked::new([SIGTERM, SIGINT, SIGHUP]);
        let fatal_signals = FatalSignals::catch();
        let presence = Occupant::Server.enter(instance)?;
        let metrics = options.metrics.map(Metrics::bind).transpose()?;
        let stats = StatsFile::create(options)?;
        let (listener, name) = socket::listen(instance, None)?;
        let greeting = Greeting::of(instance, &built)?;
        let (launch, image) = (built.launch_for(Job::Serve), &built.image_file);
        let enclave = Server::start(
            &built.enclave,
            built.machine,
            instance.root(),
            image,
            launch,
        )?;
        options
            .crash_reporter
            .into_iter()
            .for_each(|it| enclave.report_crashes_by(it));
        metrics
            .map(|it| it.serve(enclave.clone()))
            .transpose()
            .context("cannot start a thread")?;
        let (sender, events) = mpsc::channel();
        let shared = Shared::new(enclave, greeting, Some(sender));
        shared.spawn("signals", move |shared| {
            loop {
                signals.next();
                shared.post(Event::Stop(DEFAULT_GRACE, None));
            }
        })?;
        fatal_signals.hold_back();
        shared.spawn("fatal-signals", move |shared| {
            fatal_signals.wait();
            shared.post(Event::Stop(Duration::ZERO, None));
        })?;
        shared.spawn("watcher", |shared| {
            if shared.enclave.join().is_err() {
                shared.post(Event::Died);
            }
        })?;
        shared.accept(listener)?;
        Ok(Self {
            shared,
            events,
            name,
            presence,
            stats,
        })
    }

    pub(crate) fn ask_to_stop(&self) {
        self.shared.post(Event::Stop(DEFAULT_GRACE, None));
    }

    /// Serves until asked to stop. Whoever asked is answered once a new server could start.
    pub(crate) fn run(self, instance: &Folder) -> Result<()> {
        let mut clients = Vec::new();
        let emptied = self.end_processes(&mut clients);
        self.shared.await_replies();
        let ended = emptied.and_then(|()| {
            let outcome = self.shared.enclave.shut_down()?;
            let written = self.stats.write(&outcome.stats);
            match outcome.loss {
                Some(loss) => bail!(loss),
                None => written,
            }
        });
        drop(self.name);
        let _mark = ended
            .is_err()
            .then(|| Occupant::FailedServer.enter(instance));
        drop(self.presence);
        let reply = match &ended {
            Ok(()) => Reply::Stopped,
            Err(error) => Reply::Failed(format!("{error:#}")),
        };
        for event in self.events.try_iter() {
            if let Event::Stop(_, client) = event {
                clients.extend(client);
            }
        }
        for client in clients {
            _ = client.send(&reply);
            // Closed only as this process ends, which is what the client waits for.
            std::mem::forget(client);
        }
        if ended.is_err() {
            linger(instance);
        }
        ended
    }

    /// Waits for the first event, and then until no process is left or the enclave is dead. A
    /// later request can shorten the grace time, but not lengthen it.
    fn end_processes(&self, clients: &mut Vec<Connection>) -> Result<()> {
        let Shared { enclave, .. } = &*self.shared;
        // It fails only if there is no process, or no enclave.
        let signal_all = |signal: c_int| _ = enclave.kill(Target::All, signal.to_le_bytes()[0]);
        let mut event = self.events.recv().ok();
        *self.shared.is_stopping.write() = true;
        signal_all(SIGTERM);
        let (began, mut allowed) = (Instant::now(), Duration::MAX);
        loop {
            match event {
                Some(Event::Stop(grace, client)) => {
                    allowed = allowed.min(began.elapsed().saturating_add(grace));
                    clients.extend(client);
                }
                Some(Event::Died) => return Ok(()),
                None => {}
            }
            if enclave.processes() == 0 {
                return Ok(());
            }
            if let Some(overdue) = began.elapsed().checked_sub(allowed) {
                ensure!(
                    overdue < KILL_TIME,
                    "a process outlived SIGKILL, so the stores were not committed"
                );
                signal_all(SIGKILL);
            }
            event = self.events.recv_timeout(PAUSE).ok();
        }
    }
}

/// Gives a `stop` that has no connection the time to see the mark of a failure.
fn linger(instance: &Folder) {
    let began = Instant::now();
    while began.elapsed() < REPLY_TIME && Occupant::Stopper.is_in(instance).unwrap_or(false) {
        thread::sleep(PAUSE);
    }
}
