//! What the host can count while an enclave runs, on any machine and for any build.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::PAGE_SIZE;
use serde::{Deserialize, Serialize};

use crate::calls::Host;

/// An enclave's counts since it was loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// The EPC that it holds now.
    pub held_bytes: u64,
    /// Its `commit_limit`.
    pub limit_bytes: Option<u64>,
    /// The pages that it was given, those of loading included.
    pub pages_added: u64,
    /// The pages that it has given back.
    pub pages_trimmed: u64,
    /// The exceptions that reached the runtime. The kernel deals with others unseen.
    pub exceptions: u64,
    /// Host calls, by name.
    pub host_calls: BTreeMap<String, u64>,
    /// How many of those took no exit.
    pub exitless_calls: u64,
    /// The length of each store's file, by its `source`.
    pub store_bytes: BTreeMap<String, u64>,
}

impl Counts {
    /// The host calls that took an exit.
    #[must_use]
    pub fn call_exits(&self) -> u64 {
        self.host_calls
            .values()
            .sum::<u64>()
            .saturating_sub(self.exitless_calls)
    }
}

impl Host {
    /// Asking does not wake the enclave.
    pub(crate) fn counts(&self) -> Counts {
        let pages_trimmed = self.enclave.removed_pages.load(Relaxed);
        let held = self.common.shared.gauges.held.load(Relaxed);
        // The enclave hears of a removal a moment after the host, and a counter must not fall.
        let added = held.saturating_add(pages_trimmed);
        let (host_calls, exitless_calls) = self.recorder.calls();
        Counts {
            held_bytes: held.saturating_mul(PAGE_SIZE as u64),
            limit_bytes: self.commit_limit.map(|limit| limit as u64),
            pages_added: self.added_pages.fetch_max(added, Relaxed).max(added),
            pages_trimmed,
            exceptions: self.enclave.exceptions.load(Relaxed),
            host_calls: host_calls
                .into_iter()
                .map(|(name, count)| (name.into(), count))
                .collect(),
            exitless_calls,
            store_bytes: self.stores.sizes(),
        }
    }
}
