//! A label and its bytes.

use alloc::string::String;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use super::{KeyRequest, LABEL_LEN};
use crate::config::ApplicationId;

/// The last byte is the label's version. An unbound label starts with a KEYREQUEST instead.
const BOUND_MAGIC: [u8; 16] = *b"BELLOWS-BOUND\0\0\x01";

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

/// A mount point, or the folder that a program mounts: its hash, and its start for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Place {
    hash: [u8; 32],
    text: [u8; 160],
}

impl Place {
    /// The place of this name.
    #[must_use]
    pub fn new(name: &str) -> Self {
        let mut text = [0; _];
        let len = name.len().min(size_of_val(&text));
        text[..len].copy_from_slice(&name.as_bytes()[..len]);
        let hash = blake3::hash(name.as_bytes()).into();
        Self { hash, text }
    }

    pub(super) fn name(&self) -> String {
        String::from_utf8_lossy(&self.text)
            .trim_end_matches('\0')
            .into()
    }
}

/// What a store belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The application, if that has an id.
    pub application: Option<ApplicationId>,
    /// Where it is mounted.
    pub place: Place,
    /// Whether its key comes from a key server, and not from the processor.
    pub is_served: bool,
}

/// A store's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The enclave that gave the store its key.
    pub sealer: Sealer,
    /// The CPUSVN that it ran under.
    pub cpu_svn: [u8; 16],
    /// The KEYID, which is random.
    pub key_id: [u8; 32],
    /// The key's [`super::fingerprint`], which tells another processor from a damaged store.
    pub fingerprint: [u8; 32],
    /// A store of format 1 or 2 has none.
    pub binding: Option<Binding>,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Encoded {
    /// A [`Bound`], or the [`KeyRequest`] of an unbound store.
    start: [u8; 512],
    signer: [u8; 32],
    product_id: u16,
    debuggable: u8,
    reserved: [u8; 29],
    fingerprint: [u8; 32],
    /// BLAKE3 of the rest, so that a flipped bit is not blamed on the signer. It proves nothing.
    checksum: [u8; 32],
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Bound {
    magic: [u8; 16],
    version: u16,
    is_served: u8,
    has_application: u8,
    application: ApplicationId,
    cpu_svn: [u8; 16],
    key_id: [u8; 32],
    place: Place,
    reserved: [u8; 236],
}

impl Label {
    /// The request for the processor's key.
    #[must_use]
    pub fn request(&self) -> KeyRequest {
        KeyRequest::for_store(self.sealer.version, self.cpu_svn, self.key_id)
    }

    /// Whether its key comes from a key server.
    #[must_use]
    pub fn is_served(&self) -> bool {
        self.binding.is_some_and(|binding| binding.is_served)
    }

    /// The store's key, from the processor's or the key server's for this version.
    #[must_use]
    pub fn store_key(&self, base: &[u8]) -> [u8; 16] {
        let mut key = [0; 16];
        if self.binding.is_some() {
            let mut hasher = blake3::Hasher::new_derive_key("Bellows bound store key");
            hasher
                .update(&self.start())
                .update(base)
                .finalize_xof()
                .fill(&mut key);
        } else {
            key.copy_from_slice(base);
        }
        key
    }

    fn start(&self) -> [u8; 512] {
        let Some(binding) = self.binding else {
            return transmute!(self.request());
        };
        transmute!(Bound {
            magic: BOUND_MAGIC,
            version: self.sealer.version,
            is_served: binding.is_served.into(),
            has_application: binding.application.is_some().into(),
            application: binding.application.unwrap_or_default(),
            cpu_svn: self.cpu_svn,
            key_id: self.key_id,
            place: binding.place,
            reserved: [0; _],
        })
    }

    /// The bytes that a store keeps.
    #[must_use]
    pub fn encode(&self) -> [u8; LABEL_LEN] {
        let mut encoded = Encoded {
            start: self.start(),
            signer: self.sealer.signer,
            product_id: self.sealer.product_id,
            debuggable: self.sealer.debuggable.into(),
            fingerprint: self.fingerprint,
            ..Encoded::new_zeroed()
        };
        encoded.checksum = blake3::hash(&encoded.as_bytes()[..LABEL_LEN - blake3::OUT_LEN]).into();
        transmute!(encoded)
    }

    /// `None` unless `bytes` are just what [`Self::encode`] gives. With another name, policy or
    /// mask in the request, the host could choose a key that it knows.
    #[must_use]
    pub fn decode(bytes: &[u8; LABEL_LEN]) -> Option<Self> {
        let encoded: Encoded = transmute!(*bytes);
        let (version, cpu_svn, key_id, binding) = if bytes.starts_with(&BOUND_MAGIC) {
            let bound: Bound = transmute!(encoded.start);
            let binding = Binding {
                application: (bound.has_application != 0).then_some(bound.application),
                place: bound.place,
                is_served: bound.is_served != 0,
            };
            (bound.version, bound.cpu_svn, bound.key_id, Some(binding))
        } else {
            let request: KeyRequest = transmute!(encoded.start);
            (request.isv_svn, request.cpu_svn, request.key_id, None)
        };
        let label = Self {
            sealer: Sealer {
                signer: encoded.signer,
                product_id: encoded.product_id,
                version,
                debuggable: encoded.debuggable != 0,
            },
            cpu_svn,
            key_id,
            fingerprint: encoded.fingerprint,
            binding,
        };
        (label.encode() == *bytes).then_some(label)
    }
}
