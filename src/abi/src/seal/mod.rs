//! The label of a store: which key it has, and who may have that.
//!
//! The label lies in the open, so `occlum build` can read it too. To the enclave it is the host's
//! word: [`Label::decode`] takes only what the enclave itself could have written.

mod given;
mod label;
mod opener;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::given::{from_given_key, given_key_for};
pub use self::label::{Binding, Label, Place, Sealer};
pub use self::opener::{Mismatch, Opener};

/// The bytes in an encoded label.
pub const LABEL_LEN: usize = 640;
/// The bit of ATTRIBUTES that lets the host read an enclave.
pub const ATTRIBUTE_DEBUG: u64 = 2;

const SEAL_KEY: u16 = 4;
const BY_SIGNER: u16 = 2;
/// INIT, DEBUG and MODE64BIT. AEX-Notify, XFRM and MISCSELECT vary with the settings and the
/// machine, and only the signer can allow the other attributes.
const ATTRIBUTE_MASK: [u64; 2] = [1 | ATTRIBUTE_DEBUG | 4, 0];

/// KEYREQUEST.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "Intel's manual describes the fields")]
pub struct KeyRequest {
    pub name: u16,
    pub policy: u16,
    pub isv_svn: u16,
    pub reserved: [u8; 2],
    pub cpu_svn: [u8; 16],
    pub attribute_mask: [u64; 2],
    pub key_id: [u8; 32],
    pub misc_mask: u32,
    pub config_svn: u16,
    pub reserved_end: [u8; 434],
}

impl KeyRequest {
    /// The request for a store's key, which every enclave of one [`Sealer`] can have.
    #[must_use]
    pub fn for_store(isv_svn: u16, cpu_svn: [u8; 16], key_id: [u8; 32]) -> Self {
        Self {
            name: SEAL_KEY,
            policy: BY_SIGNER,
            isv_svn,
            cpu_svn,
            attribute_mask: ATTRIBUTE_MASK,
            key_id,
            ..Self::new_zeroed()
        }
    }
}

/// A value that identifies a key and does not reveal it.
#[must_use]
pub fn fingerprint(key: &[u8; 16]) -> [u8; 32] {
    blake3::derive_key("Bellows store key fingerprint", key)
}

/// What a key server gives for the stores of one version of an application.
pub type VersionKey = [u8; 32];

/// The key of the version that is `steps` lower. There is no way back.
#[must_use]
pub fn earlier_version_key(key: VersionKey, steps: u16) -> VersionKey {
    (0..steps).fold(key, |key, _| {
        blake3::keyed_hash(&key, b"Bellows earlier version").into()
    })
}

/// How far a store has come. A key server refuses one that is behind in either part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The version whose [`VersionKey`] it has, unless it has none.
    pub version: Option<u16>,
    /// The generation of its last commit.
    pub generation: u64,
}
