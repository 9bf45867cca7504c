//! Lets clients reach a run of one program.

use std::io::{self, Write};
use std::process;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use bellows_instance::{Built, Folder, Occupant, Presence};
use bellows_pal::{Server, Watch};

use crate::listener::Shared;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::protocol::Greeting;
use crate::socket;

/// Marks an instance as running, and listens in it. Drop it once the enclave has ended.
pub struct Reachable {
    shared: Arc<OnceLock<Arc<Shared>>>,
    _name: Option<socket::Name>,
    _presence: Option<Presence>,
}

impl Reachable {
    /// Has `watch` open the ways in. A folder that takes no locks or sockets does not stop the run.
    pub fn new(
        instance: &Folder,
        built: &Built,
        options: &Options,
        watch: &mut Watch,
    ) -> Result<Self> {
        let metrics = options.metrics.map(Metrics::bind).transpose()?;
        if Occupant::Run.is_in(instance).is_ok_and(|is_in| !is_in) {
            socket::remove_stale_runs(instance);
        }
        let presence = Occupant::Run.enter(instance).ok();
        let (listener, name) = socket::listen(instance, Some(process::id())).ok().unzip();
        let (greeting, reporter) = (Greeting::of(instance, built)?, options.crash_reporter);
        let shared = Arc::new(OnceLock::new());
        let slot = shared.clone();
        watch.on_start = Some(Box::new(move |enclave: Server| {
            reporter
                .into_iter()
                .for_each(|it| enclave.report_crashes_by(it));
            let shared: &Arc<Shared> =
                slot.get_or_init(|| Shared::new(enclave.clone(), greeting, None));
            let open = || {
                metrics.map(|it| it.serve(enclave)).transpose()?;
                listener.map(|it| shared.accept(it)).transpose()
            };
            if let Err(error) = open() {
                _ = writeln!(
                    io::stderr(),
                    "occlum: warning: this run cannot be reached: {error:#}"
                );
            }
        }));
        Ok(Self {
            shared,
            _name: name,
            _presence: presence,
        })
    }
}

impl Drop for Reachable {
    fn drop(&mut self) {
        self.shared.get().inspect(|it| it.await_replies());
    }
}
