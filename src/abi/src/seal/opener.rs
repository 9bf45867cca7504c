//! Which stores an enclave opens.

use alloc::string::String;

use super::{Binding, Label, Place, Sealer};
use crate::config::Application;

/// An enclave that is about to mount a store.
#[derive(Clone, Copy, Debug)]
pub struct Opener {
    /// Its identity.
    pub sealer: Sealer,
    /// Its application.
    pub application: Application,
    /// Where the store is to be mounted.
    pub place: Place,
    /// Whether a key server gives it the store's key.
    pub is_served: bool,
}

/// Why an enclave does not open a store. Each holds the store's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
    #[error(
        "it belongs to metadata.application_id \"{0:032x}\"; if that is this application, build with that value"
    )]
    Application(u128),
    #[error(
        "it belongs to no application; if it is this one's, set metadata.adopt_stores to true for one build and run"
    )]
    NoApplication,
    #[error("it was made for {0}; mount it there")]
    Place(String),
    #[error("its key is a key server's; name that in attestation.key_server, with store_keys true")]
    KeyServer,
}

impl Opener {
    /// What it writes in a new label.
    #[must_use]
    pub fn binding(&self) -> Binding {
        Binding {
            application: self.application.id,
            place: self.place,
            is_served: self.is_served,
        }
    }

    /// Whether it may open the store. A label that lies about any of this gives another key.
    pub fn admits(&self, label: &Label) -> Result<(), Mismatch> {
        let (own, stored) = (&self.sealer, &label.sealer);
        // For a key server's store, its policy judges the signer and the product.
        let is_sealed = !label.is_served();
        let id = label.binding.and_then(|binding| binding.application);
        let place = label.binding.map_or(self.place, |binding| binding.place);
        let adopts = self.application.id.is_none() || self.application.adopts_stores;
        Err(match id {
            _ if is_sealed && stored.signer != own.signer => {
                Mismatch::Signer(u64::from_be_bytes(stored.signer.as_chunks().0[0]))
            }
            _ if is_sealed && stored.product_id != own.product_id => {
                Mismatch::Product(stored.product_id)
            }
            _ if stored.debuggable != own.debuggable => Mismatch::Debuggable(stored.debuggable),
            _ if stored.version > own.version => Mismatch::Version(stored.version),
            Some(id) if Some(id) != self.application.id => {
                Mismatch::Application(u128::from_be_bytes(id))
            }
            None if !adopts => Mismatch::NoApplication,
            _ if place != self.place => Mismatch::Place(place.name()),
            _ if !is_sealed && !self.is_served => Mismatch::KeyServer,
            _ => return Ok(()),
        })
    }

    /// Whether a store that it admits must get a new key before it is changed.
    #[must_use]
    pub fn renews(&self, label: &Label) -> bool {
        label.binding != Some(self.binding()) || label.sealer.version != self.sealer.version
    }
}
