//! The label of a sealed store: which key to ask the processor for, and who may have it.
//!
//! The label lies in the open, so `occlum build` can read it too. To the enclave it is the host's
//! word: [`Label::decode`] takes only a request that the enclave itself could have made.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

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

/// What a store's key depends on, of an enclave's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sealer {
    /// MRSIGNER.
    pub signer: [u8; 32],
    /// ISVPRODID.
    pub product_id: u16,
    /// ISVSVN.
    pub version: u16,
    /// The DEBUG attribute.
    pub debuggable: bool,
}

/// Why an enclave cannot have a store's key. Each holds the store's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Mismatch {
    #[error(
        "it was sealed under another signing key, whose MRSIGNER starts with {0:016x}; build with \
         that key (--sign-key)"
    )]
    Signer(u64),
    #[error("it was sealed with metadata.product_id {0}; build with that value")]
    Product(u16),
    #[error("it was sealed with metadata.debuggable {0}; build with that value")]
    Debuggable(bool),
    #[error(
        "it was sealed with metadata.version_number {0}; build with that value or a higher one"
    )]
    Version(u16),
}

impl Sealer {
    /// Whether the enclave `opener` can have the keys that this one sealed with.
    pub fn admits(&self, opener: &Self) -> Result<(), Mismatch> {
        if self.signer != opener.signer {
            let start = self.signer.as_chunks().0[0];
            Err(Mismatch::Signer(u64::from_be_bytes(start)))
        } else if self.product_id != opener.product_id {
            Err(Mismatch::Product(self.product_id))
        } else if self.debuggable != opener.debuggable {
            Err(Mismatch::Debuggable(self.debuggable))
        } else if self.version > opener.version {
            Err(Mismatch::Version(self.version))
        } else {
            Ok(())
        }
    }
}

/// A store's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The enclave that made the store.
    pub sealer: Sealer,
    /// The CPUSVN that it ran under.
    pub cpu_svn: [u8; 16],
    /// The KEYID, which is random.
    pub key_id: [u8; 32],
    /// The key's [`fingerprint`], which tells another processor from a damaged store.
    pub fingerprint: [u8; 32],
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Encoded {
    request: KeyRequest,
    signer: [u8; 32],
    product_id: u16,
    debuggable: u8,
    reserved: [u8; 29],
    fingerprint: [u8; 32],
    /// BLAKE3 of the rest, so that a flipped bit is not blamed on the signer. It proves nothing.
    checksum: [u8; 32],
}

impl Label {
    /// The request for the store's key.
    #[must_use]
    pub fn request(&self) -> KeyRequest {
        KeyRequest::for_store(self.sealer.version, self.cpu_svn, self.key_id)
    }

    /// The bytes that a store keeps, which start with the whole request.
    #[must_use]
    pub fn encode(&self) -> [u8; LABEL_LEN] {
        let mut encoded = Encoded {
            request: self.request(),
            signer: self.sealer.signer,
            product_id: self.sealer.product_id,
            debuggable: self.sealer.debuggable.into(),
            fingerprint: self.fingerprint,
            ..Encoded::new_zeroed()
        };
        encoded.checksum = blake3::hash(&encoded.as_bytes()[..LABEL_LEN - blake3::OUT_LEN]).into();
        zerocopy::transmute!(encoded)
    }

    /// `None` unless `bytes` are just what [`Self::encode`] gives. With another name, policy or
    /// mask in the request, the host could choose a key that it knows.
    #[must_use]
    pub fn decode(bytes: &[u8; LABEL_LEN]) -> Option<Self> {
        let encoded: Encoded = zerocopy::transmute!(*bytes);
        let label = Self {
            sealer: Sealer {
                signer: encoded.signer,
                product_id: encoded.product_id,
                version: encoded.request.isv_svn,
                debuggable: encoded.debuggable != 0,
            },
            cpu_svn: encoded.request.cpu_svn,
            key_id: encoded.request.key_id,
            fingerprint: encoded.fingerprint,
        };
        (label.encode() == *bytes).then_some(label)
    }
}

/// A value that identifies a key and does not reveal it.
#[must_use]
pub fn fingerprint(key: &[u8; 16]) -> [u8; 32] {
    blake3::derive_key("Bellows store key fingerprint", key)
}

/// Starts the label of a store whose key a program gives. The last byte is the label's version.
const GIVEN_MAGIC: &[u8; 16] = b"BELLOWS-GIVEN\0\0\x01";

/// The label and the key of a store, from the key that a program gives and a random salt.
#[must_use]
pub fn from_given_key(given: &[u8; 16], salt: &[u8; 32]) -> ([u8; LABEL_LEN], [u8; 16]) {
    let derived = blake3::derive_key(
        "Bellows store key from a given key",
        &[&given[..], salt].concat(),
    );
    let [key, _]: [[u8; 16]; 2] = zerocopy::transmute!(derived);
    let (mut label, fields) = (
        [0; LABEL_LEN],
        [&GIVEN_MAGIC[..], salt, &fingerprint(&key)].concat(),
    );
    label[..fields.len()].copy_from_slice(&fields);
    (label, key)
}

/// The key of a store with this label, if [`from_given_key`] made it from `given`.
#[must_use]
pub fn given_key_for(given: &[u8; 16], label: &[u8; LABEL_LEN]) -> Option<[u8; 16]> {
    let (expected, key) = from_given_key(given, label[GIVEN_MAGIC.len()..].first_chunk()?);
    (expected == *label).then_some(key)
}
