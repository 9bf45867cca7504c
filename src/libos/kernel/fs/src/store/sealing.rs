//! A store's key: the signer's seal key or the key server's, bound to an application and a place.

use alloc::string::String;
use core::fmt;

use bellows_abi::config::Application;
use bellows_abi::seal::{
    self, ATTRIBUTE_DEBUG, Label, Mismatch, Opener, Place, Progress, Sealer, VersionKey,
};
use bellows_base::rt::cpu::fill_random;
use bellows_base::rt::keys;
use bellows_store::Key;

/// The owner's key server, as the stores need it.
pub trait KeyServer: Sync {
    /// The stores' key for this enclave's version.
    fn version_key(&self) -> VersionKey;

    /// Asks to use this copy of the store at `target`. It gives the generation after which commits
    /// go on, or else the cause and its remedy.
    fn claim(&self, target: &str, progress: Progress) -> Result<u64, String>;
}

/// Where a store's key comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A program gives it.
    Given(&'a Key),
    /// The store belongs to an application and a place, under the processor's key or the server's.
    Bound(Application, &'a str, Option<&'a dyn KeyServer>),
}

/// Why a label leads to no key.
pub enum NoKey {
    Malformed,
    Enclave(Mismatch),
    Processor,
    Server,
    Given,
}

impl fmt::Display for NoKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Enclave(mismatch) => return mismatch.fmt(f),
            Self::Malformed => "its key request is damaged; restore it from a backup",
            Self::Given => "it was made with another key; give that one",
            Self::Server => {
                "its key is that of another key server, or of the other SGX_MODE; use that one"
            }
            Self::Processor => {
                "it was sealed on another processor, under newer microcode or in the other \
                 SGX_MODE; run it there"
            }
        })
    }
}

fn opener(application: Application, place: &str, server: Option<&dyn KeyServer>) -> Opener {
    let report = keys::own_report();
    Opener {
        sealer: Sealer {
            signer: report.signer,
            product_id: report.product_id,
            version: report.isv_svn,
            debuggable: report.attributes[0] & ATTRIBUTE_DEBUG != 0,
        },
        application,
        place: Place::new(place),
        is_served: server.is_some(),
    }
}

/// The key that an admitted label stands for, if the processor gives one.
fn derive(label: &Label, opener: &Opener, server: Option<&dyn KeyServer>) -> Option<Key> {
    Some(match server.filter(|_| label.is_served()) {
        Some(server) => {
            let steps = opener.sealer.version - label.sealer.version;
            label.store_key(&seal::earlier_version_key(server.version_key(), steps))
        }
        None => label.store_key(&keys::key(&label.request()).ok()?),
    })
}

impl Source<'_> {
    /// A new label, and its key.
    pub fn new_key(self) -> (bellows_store::Label, Key) {
        let mut salt = [0; _];
        fill_random(&mut salt);
        let (opener, server) = match self {
            Self::Given(given) => return seal::from_given_key(given, &salt),
            Self::Bound(application, place, server) => (opener(application, place, server), server),
        };
        let mut label = Label {
            sealer: opener.sealer,
            cpu_svn: keys::own_report().cpu_svn,
            key_id: salt,
            fingerprint: [0; _],
            binding: Some(opener.binding()),
        };
        let key = derive(&label, &opener, server)
            .expect("an enclave may have the key of its own versions");
        label.fingerprint = seal::fingerprint(&key);
        (label.encode(), key)
    }

    /// The key for a label from the host.
    pub fn key_for(self, label: &bellows_store::Label) -> Result<Key, NoKey> {
        let (opener, server) = match self {
            Self::Given(given) => return seal::given_key_for(given, label).ok_or(NoKey::Given),
            Self::Bound(application, place, server) => (opener(application, place, server), server),
        };
        let label = Label::decode(label).ok_or(NoKey::Malformed)?;
        opener.admits(&label).map_err(NoKey::Enclave)?;
        let key = derive(&label, &opener, server)
            .filter(|key| seal::fingerprint(key) == label.fingerprint);
        key.ok_or(if label.is_served() {
            NoKey::Server
        } else {
            NoKey::Processor
        })
    }

    /// Whether the store with this label must get a new key before it is changed.
    pub fn renews(self, label: &bellows_store::Label) -> bool {
        let Self::Bound(application, place, server) = self else {
            return false;
        };
        Label::decode(label).is_some_and(|label| opener(application, place, server).renews(&label))
    }
}
