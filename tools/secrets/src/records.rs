//! How far each store has come, and which enclave has it.
//!
//! Each claim starts the store's generations above all that earlier claims can reach. So of two
//! copies that have gone separate ways, that of the later claim is ahead, however long the other
//! has run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bellows_abi::seal::Progress;
use bellows_channel::{GENERATIONS_PER_CLAIM, StoreName};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::State;
use crate::audit::Audit;

const FILE: &str = "stores.json";

/// By the application's id in hex, and then by mount point.
#[derive(Default, Serialize, Deserialize)]
struct Records {
    applications: BTreeMap<String, BTreeMap<String, Record>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// What the last claim gave.
    claim: u64,
    progress: Progress,
}

impl State {
    /// Nothing is saved if `change` fails.
    fn change<T>(&self, change: impl FnOnce(&mut Records) -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        let mut records = self.read(FILE)?.unwrap_or_default();
        let value = change(&mut records)?;
        self.write(FILE, records).map(|()| value)
    }

    /// Gives the store to the enclave of this version, unless that or its copy is behind.
    pub(crate) fn claim(&self, store: &StoreName, offered: Progress, version: u16) -> Result<u64> {
        self.change(|records| {
            let record = records.of(store);
            let known = record.progress;
            ensure!(
                Some(version) >= known.version,
                "a higher metadata.version_number has used the store; run that version"
            );
            ensure!(
                offered.generation >= known.generation && offered.version >= known.version,
                "this copy of the store at {0} is missing, or older than one that was used since \
                 (generation {1} against {2}); put the latest back, or have the owner run `occlum \
                 secrets allow-rollback FOLDER {0}`",
                store.target,
                offered.generation,
                known.generation
            );
            let claims = record.claim.max(offered.generation) / GENERATIONS_PER_CLAIM + 1;
            let claim = claims.checked_mul(GENERATIONS_PER_CLAIM).context(
                "the store has been opened 16 million times; copy its files to a new application",
            )?;
            *record = Record {
                claim,
                progress: offered,
            };
            Ok(claim)
        })
    }

    /// Says whether `claim` is still the last.
    pub(crate) fn record(&self, store: &StoreName, claim: u64, progress: Progress) -> Result<bool> {
        self.change(|records| {
            let record = records.of(store);
            if record.claim == claim && progress.generation > record.progress.generation {
                record.progress = progress;
            }
            Ok(record.claim == claim)
        })
    }

    /// Has the next claim of the store at `target` succeed, with any copy or none. `application` is
    /// needed only if several have a store there.
    pub fn allow_rollback(&self, target: &str, application: Option<&str>) -> Result<()> {
        let target = Some(target.trim_end_matches('/'))
            .filter(|it| !it.is_empty())
            .unwrap_or("/");
        self.change(|records| {
            let chosen = records.applications.iter_mut().filter(|(id, _)| application.is_none_or(|it| it.eq_ignore_ascii_case(id)));
            let mut found: Vec<_> = chosen.filter_map(|(id, stores)| Some((id, stores.get_mut(target)?))).collect();
            let ids = Vec::from_iter(found.iter().map(|(id, _)| id.as_str())).join(", ");
            ensure!(found.len() <= 1, "several applications have a store at {target}; choose one of {ids} with --application");
            let (id, record) = found.pop().with_context(|| format!("no store at {target} is on record; give its mount point in the enclave, as {FILE} has it"))?;
            let event = json!({"event": "allow-rollback", "application": id, "store": target, "generation": record.progress.generation});
            Audit::open(&self.audit_file())?.write(event)?;
            record.progress = Progress::default();
            Ok(())
        })
    }
}

impl Records {
    fn of(&mut self, store: &StoreName) -> &mut Record {
        let stores = self
            .applications
            .entry(hex::encode(store.application))
            .or_default();
        stores.entry(store.target.clone()).or_default()
    }
}
