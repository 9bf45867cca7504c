//! What an enclave and its owner's key server say to each other, through the host.
//!
//! A connection carries the server's challenge, one request and one answer. `docs/attestation.md`
//! has the protocol.

#![no_std]

extern crate alloc;

mod session;

use alloc::string::String;
use alloc::vec::Vec;

use bellows_abi::config::ApplicationId;
use bellows_abi::seal::{Progress, VersionKey};
use serde::{Deserialize, Serialize};

pub use self::session::{Client, Incoming, REPORT_TAG, ServerKey, is_public_key};
pub use hpke::rand_core;

/// The most secrets in one request.
pub const MAX_SECRETS: usize = 64;
/// The most bytes in them together.
pub const MAX_SECRETS_LEN: usize = 512 << 10;
/// Each claim of a store starts its generations this far above those of the claim before.
pub const GENERATIONS_PER_CLAIM: u64 = 1 << 40;

/// Whether a secret may have this name, which is that of a file in the server's folder.
#[must_use]
pub fn is_secret_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (1..=128).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain)
}

/// One store of one application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreName {
    /// The application.
    pub application: ApplicationId,
    /// The mount point.
    pub target: String,
}

/// What an enclave asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives [`Answer::Secrets`].
    Fetch {
        /// The secrets.
        names: Vec<String>,
        /// The application whose stores' key is wanted too.
        stores_of: Option<ApplicationId>,
    },
    /// Asks to use this copy of a store, in place of any enclave that has one. Gives
    /// [`Answer::Claimed`].
    Claim(StoreName, Progress),
    /// Tells how far a store has come. Gives [`Answer::Recorded`] or [`Answer::Superseded`].
    Record {
        /// The store.
        store: StoreName,
        /// What its claim gave.
        claim: u64,
        /// How far.
        progress: Progress,
        /// Whether the enclave is ending.
        is_last: bool,
    },
}

/// What the server says.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The secrets, in order, and the stores' key for the enclave's version.
    Secrets(Vec<Vec<u8>>, Option<VersionKey>),
    /// The least generation of the commits to come.
    Claimed(u64),
    /// It is on record.
    Recorded,
    /// Another enclave has claimed the store since.
    Superseded,
    /// The cause and its remedy.
    Refused(String),
}
