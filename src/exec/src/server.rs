//! The server's main thread: it boots the enclave, waits for a reason to stop, and ends it.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::call::Job;
use bellows_instance::commands::Terms;
use bellows_instance::{Built, Folder, Occupant, Presence};
use bellows_pal::{FatalSignals, Server, Target};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, c_int};
use parking_lot::RwLock;

use crate::protocol::{Connection, Greeting, Reply};
use crate::signals::Blocked;
use crate::stop::DEFAULT_GRACE;
use crate::{peer, session, socket};

/// How often a stopping server looks for processes, and retries a failed `accept`.
const PAUSE: Duration = Duration::from_millis(5);
/// How long killed processes may take to go.
const KILL_TIME: Duration = Duration::from_secs(20);
/// How long clients are given to learn how their programs ended.
const REPLY_TIME: Duration = Duration::from_secs(2);

/// What the main thread waits for.
pub(crate) enum Event {
    /// A request to stop, with the client that waits for the end.
    Stop(Duration, Option<Connection>),
    /// The enclave has stopped itself.
    Died,
}

/// What every connection uses.
pub(crate) struct Shared {
    pub(crate) enclave: Server,
    pub(crate) greeting: Greeting,
    pub(crate) events: Sender<Event>,
    /// Held shared while a program is being started, so that none starts after the last signal.
    pub(crate) is_stopping: RwLock<bool>,
    /// Held shared by each connection that owes its client a program's status.
    pub(crate) replies_due: RwLock<()>,
}

/// A server whose enclave is ready.
pub(crate) struct Service {
    shared: Arc<Shared>,
    events: Receiver<Event>,
    name: socket::Name,
    presence: Presence,
}

impl Service {
    pub(crate) fn boot(instance: &Folder, built: Built) -> Result<Self> {
        let signals = Blocked::new([SIGTERM, SIGINT, SIGHUP]);
        let fatal_signals = FatalSignals::catch();
        let presence = Occupant::Server.enter(instance)?;
        let (listener, name) = socket::listen(instance)?;
        let greeting = Greeting {
            instance: socket::identity(instance.root())?,
            variables: built.untrusted_variables().to_vec(),
            signals: built.enclave.manifest().config.host_rights.signals.clone(),
            terms: Terms::of(&built.enclave),
        };
        let (launch, image) = (built.launch_for(Job::Serve), &built.image_file);
        let enclave = Server::start(
            &built.enclave,
            built.machine,
            instance.root(),
            image,
            launch,
        )?;
        let (sender, events) = mpsc::channel();
        let shared = Arc::new(Shared {
            enclave,
            greeting,
            events: sender,
            is_stopping: RwLock::new(false),
            replies_due: RwLock::new(()),
        });
        spawn("signals", &shared, move |shared| {
            loop {
                signals.next();
                _ = shared.events.send(Event::Stop(DEFAULT_GRACE, None));
            }
        })?;
        fatal_signals.hold_back();
        spawn("fatal-signals", &shared, move |shared| {
            fatal_signals.wait();
            _ = shared.events.send(Event::Stop(Duration::ZERO, None));
        })?;
        spawn("watcher", &shared, |shared| {
            if shared.enclave.join().is_err() {
                _ = shared.events.send(Event::Died);
            }
        })?;
        spawn("listener", &shared, move |shared| accept(&listener, shared))?;
        Ok(Self {
            shared,
            events,
            name,
            presence,
        })
    }

    pub(crate) fn ask_to_stop(&self) {
        _ = self.shared.events.send(Event::Stop(DEFAULT_GRACE, None));
    }

    /// Serves until asked to stop. Whoever asked is answered once a new server could start.
    pub(crate) fn run(self, instance: &Folder) -> Result<()> {
        let mut clients = Vec::new();
        let emptied = self.end_processes(&mut clients);
        drop(self.shared.replies_due.try_write_for(REPLY_TIME));
        let ended = emptied.and_then(|()| match self.shared.enclave.shut_down()?.loss {
            Some(loss) => bail!(loss),
            None => Ok(()),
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

fn accept(listener: &UnixListener, shared: &Arc<Shared>) {
    for stream in listener.incoming() {
        match stream {
            Ok(stream) if peer::is_same_user(&stream) => {
                // Without a thread the connection closes, and its client says so.
                _ = spawn("session", shared, |shared| {
                    _ = session::serve(shared, Connection(stream));
                });
            }
            Ok(_) => {}
            // Out of descriptors, until some program ends.
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Arc<Shared>) + Send + 'static,
) -> Result<()> {
    let shared = Arc::clone(shared);
    let builder = thread::Builder::new().name(name.into());
    builder
        .spawn(move || work(&shared))
        .context("cannot start a thread")?;
    Ok(())
}
