//! The label of a store whose key a program gives.

use super::{LABEL_LEN, fingerprint};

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
