//! A store's key: the signer's seal key, under a KEYID of the store's own.

use core::fmt;

use bellows_abi::seal;
use bellows_abi::seal::{ATTRIBUTE_DEBUG, KeyRequest, Label, Mismatch, Sealer};
use bellows_base::rt::cpu::fill_random;
use bellows_base::rt::keys;
use bellows_base::rt::keys::Report;
use bellows_store::Key;

/// Why a label leads to no key.
pub enum NoKey {
    Malformed,
    Enclave(Mismatch),
    Processor,
    /// The key that a program gave is not the store's.
    Given,
}

impl fmt::Display for NoKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("its key request is damaged; restore it from a backup"),
            Self::Given => f.write_str("it was made with another key; give that one"),
            Self::Enclave(mismatch) => mismatch.fmt(f),
            Self::Processor => f.write_str(
                "it was sealed on another processor, under newer microcode or in the other \
                 SGX_MODE; run it there",
            ),
        }
    }
}

fn sealer(report: &Report) -> Sealer {
    Sealer {
        signer: report.signer,
        product_id: report.product_id,
        version: report.isv_svn,
        debuggable: report.attributes[0] & ATTRIBUTE_DEBUG != 0,
    }
}

/// The label and the key for a new store. A program that mounts one may give a key of its own.
pub fn new_key(given: Option<&Key>) -> (bellows_store::Label, Key) {
    if let Some(given) = given {
        let mut salt = [0; _];
        fill_random(&mut salt);
        return seal::from_given_key(given, &salt);
    }
    let report = keys::own_report();
    let (cpu_svn, mut key_id) = (report.cpu_svn, [0; _]);
    fill_random(&mut key_id);
    let key = keys::key(&KeyRequest::for_store(report.isv_svn, cpu_svn, key_id))
        .expect("an enclave may have the seal key of its own versions");
    let label = Label {
        sealer: sealer(&report),
        cpu_svn,
        key_id,
        fingerprint: seal::fingerprint(&key),
    };
    (label.encode(), key)
}

/// The key for a label from the host. The comparisons only explain a failure: it is the processor
/// that keeps the key from other enclaves.
pub fn key_for(label: &bellows_store::Label, given: Option<&Key>) -> Result<Key, NoKey> {
    if let Some(given) = given {
        return seal::given_key_for(given, label).ok_or(NoKey::Given);
    }
    let label = Label::decode(label).ok_or(NoKey::Malformed)?;
    let own = sealer(&keys::own_report());
    label.sealer.admits(&own).map_err(NoKey::Enclave)?;
    let key = keys::key(&label.request()).ok();
    key.filter(|key| seal::fingerprint(key) == label.fingerprint)
        .ok_or(NoKey::Processor)
}
