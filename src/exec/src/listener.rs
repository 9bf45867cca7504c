//! Taking connections, for a server or for a run.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_pal::Server;
use parking_lot::RwLock;

use crate::protocol::{Connection, Greeting};
use crate::server::Event;
use crate::{peer, session};

/// How long a failed `accept` waits for some program to end, and free a descriptor.
const PAUSE: Duration = Duration::from_millis(5);
/// How long clients are given to learn how their programs ended.
pub(crate) const REPLY_TIME: Duration = Duration::from_secs(2);

/// What every connection uses.
pub(crate) struct Shared {
    pub(crate) enclave: Server,
    pub(crate) greeting: Greeting,
    /// To a server's main thread. A run cannot be stopped by a request.
    pub(crate) events: Option<Sender<Event>>,
    /// Held shared while a program is being started, so that none starts after the last signal.
    pub(crate) is_stopping: RwLock<bool>,
    /// Held shared by each connection that owes its client a program's status.
    pub(crate) replies_due: RwLock<()>,
}

impl Shared {
    pub(crate) fn new(
        enclave: Server,
        greeting: Greeting,
        events: Option<Sender<Event>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            enclave,
            greeting,
            events,
            is_stopping: RwLock::new(false),
            replies_due: RwLock::new(()),
        })
    }

    pub(crate) fn post(&self, event: Event) {
        if let Some(events) = &self.events {
            _ = events.send(event);
        }
    }

    pub(crate) fn await_replies(&self) {
        drop(self.replies_due.try_write_for(REPLY_TIME));
    }

    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let shared = Arc::clone(self);
        let spawned = thread::Builder::new()
            .name(name.into())
            .spawn(move || work(&shared));
        spawned.map(drop).context("cannot start a thread")
    }

    pub(crate) fn accept(self: &Arc<Self>, listener: UnixListener) -> Result<()> {
        self.spawn("listener", move |shared| {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) if peer::is_same_user(&stream) => {
                        // Without a thread the connection closes, and its client says so.
                        _ = shared.spawn("session", |shared| {
                            _ = session::serve(shared, Connection(stream))
                        });
                    }
                    Ok(_) => {}
                    Err(_) => thread::sleep(PAUSE),
                }
            }
        })
    }
}
