//! The stores whose keys and generations the key server holds.
//!
//! An enclave *claims* each as it mounts it, and has its progress recorded once a minute and at the
//! end. A claim ends the one before, so that two copies of a store cannot both go on.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use bellows_abi::config::ApplicationId;
use bellows_abi::seal::{Progress, VersionKey};
use bellows_attest::key_server::{self, Failure};
use bellows_channel::{Answer, Request, StoreName};
use bellows_fs::union::run_aside;
use bellows_rt::logging::tell_user;
use bellows_rt::{Mutex, executor};
use bellows_task::{Kernel, signal};

const PERIOD: Duration = Duration::from_secs(60);

pub struct Claims {
    server: Vec<u8>,
    application: ApplicationId,
    key: VersionKey,
    /// Its lock comes before those of the stores.
    held: Mutex<Vec<Claim>>,
    is_superseded: AtomicBool,
}

struct Claim {
    store: StoreName,
    floor: u64,
    recorded: Progress,
}

impl bellows_fs::KeyServer for Claims {
    fn version_key(&self) -> VersionKey {
        self.key
    }

    fn claim(&self, target: &str, progress: Progress) -> Result<u64, String> {
        let store = StoreName {
            application: self.application,
            target: target.into(),
        };
        match key_server::ask(&self.server, &Request::Claim(store.clone(), progress)) {
            Ok(Answer::Claimed(floor)) => {
                self.held.lock().push(Claim {
                    store,
                    floor,
                    recorded: progress,
                });
                Ok(floor)
            }
            other => Err(failure(other).to_string()),
        }
    }
}

/// Why a request did not get the answer that it calls for.
pub fn failure(result: Result<Answer, Failure>) -> Failure {
    result.err().unwrap_or(Failure::Unauthentic)
}

impl Claims {
    pub fn new(server: Vec<u8>, application: ApplicationId, key: VersionKey) -> Self {
        Self {
            server,
            application,
            key,
            held: Mutex::default(),
            is_superseded: AtomicBool::new(false),
        }
    }

    /// The task that records their progress. It ends the run once that can no longer be kept.
    pub async fn keep_recorded(&'static self, kernel: &'static Kernel) {
        while !self.is_superseded.load(Ordering::Relaxed) {
            executor::sleep(PERIOD).await;
            run_aside(move || self.record(kernel, false)).await;
        }
        signal::end_run(kernel).await;
    }

    /// Tells the server of each store that has changed.
    pub fn record(&self, kernel: &Kernel, is_last: bool) {
        self.held.lock().retain_mut(|claim| {
            let target = &claim.store.target;
            let Some(progress) = kernel
                .vfs
                .stores
                .progress(target)
                .filter(|it| *it != claim.recorded)
            else {
                return true;
            };
            let request = Request::Record {
                store: claim.store.clone(),
                claim: claim.floor,
                progress,
                is_last,
            };
            match key_server::ask(&self.server, &request) {
                Ok(Answer::Recorded) => claim.recorded = progress,
                Ok(Answer::Superseded) => {
                    tell_user(format_args!(
                        "another enclave has opened a copy of the store at {target}, so this one's \
                         changes cannot be kept; run one enclave for each metadata.application_id"
                    ));
                    kernel.vfs.stores.note_lost_changes();
                    self.is_superseded.store(true, Ordering::Relaxed);
                    return false;
                }
                other => tell_user(format_args!(
                    "the latest changes to the store at {target} are saved, but not yet safe from \
                     a rollback, since {}",
                    failure(other)
                )),
            }
            true
        });
    }
}
