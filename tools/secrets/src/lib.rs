//! The owner's key server. It gives secrets and store keys to enclaves that meet a policy, and
//! remembers how far each store has come.

mod answers;
mod audit;
mod limits;
mod listener;
mod records;
mod state;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bellows_channel::ServerKey;
use bellows_verify::{Collateral, Policy};

use self::audit::Audit;
use self::limits::Limits;
pub use self::state::State;

/// What a server is started with.
pub struct Settings {
    /// The folder that has one file for each secret.
    pub secrets: PathBuf,
    /// The policy's file, which is read anew for each request.
    pub policy: PathBuf,
    /// Where Intel's collateral comes from.
    pub collateral: Collateral,
    /// The most connections that one address may make in a minute.
    pub rate: u32,
}

/// A key server.
pub struct Server {
    settings: Settings,
    state: State,
    key: ServerKey,
    audit: Audit,
    limits: Limits,
}

impl Server {
    /// What enclaves pin, in hex.
    #[must_use]
    pub fn public_key(&self) -> String {
        self.state.public_key()
    }

    /// Checks the settings, and opens or makes the state in that folder.
    pub fn new(settings: Settings, state: &Path) -> Result<Self> {
        Policy::read(&settings.policy)?;
        ensure!(
            settings.secrets.is_dir(),
            "{} is not a folder; make one with a file for each secret",
            settings.secrets.display()
        );
        let state = State::create(state)?;
        Ok(Self {
            key: state.server_key(),
            audit: Audit::open(&state.audit_file())?,
            limits: Limits::new(settings.rate),
            settings,
            state,
        })
    }
}
