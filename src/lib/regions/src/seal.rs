//! Sealing one page.
//!
//! Every sealing has a new key, so no key opens an earlier or a later page. Whoever knows a key can
//! forge a GCM tag, and readers and former holders do. So a page is known by a hash of its ciphertext.

use std::iter::zip;

use blake3::Hash;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::types::Result;
use crate::{Error, PAGE_SIZE, hash};

pub type Page = [u8; PAGE_SIZE];
pub type Key = [u8; 16];
pub const ENTRY_LEN: usize = 64;

/// What it takes to open a page: its key, its tag and its hash. All zeros stand for a page of zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry(pub [[u8; 16]; 4]);

impl Entry {
    pub fn of(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|index| bytes.as_chunks().0[index]))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }
}

fn cipher(key: &Key) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&AES_128_GCM, key).expect("the key has the cipher's length");
    (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; _]))
}

/// Encrypts up to [`hash::LANES`] pages where they lie, each with the key that its entry starts with.
pub fn seal(pages: &mut [Page], entries: &mut [Entry]) {
    for (page, Entry([key, tag, ..])) in zip(&mut *pages, &mut *entries) {
        let (cipher, nonce) = cipher(key);
        let made = cipher.seal_in_place_separate_tag(nonce, Aad::empty(), page);
        tag.copy_from_slice(made.expect("a page is short").as_ref());
    }
    for (entry, hash) in zip(entries, hash::each(&Vec::from_iter(&*pages))) {
        entry.0[2..]
            .as_flattened_mut()
            .copy_from_slice(hash.as_bytes());
    }
}

/// Decrypts one, if it has the hash of its entry. Otherwise it is meaningless afterwards.
pub fn open(entry: &Entry, page: &mut Page, hash: Hash) -> bool {
    let (cipher, nonce) = cipher(&entry.0[0]);
    hash == *entry.0[2..].as_flattened()
        && cipher
            .open_in_place_separate_tag(nonce, Aad::empty(), Tag::from(entry.0[1]), page, 0..)
            .is_ok()
}

/// A stream of keys from one random seed.
pub struct Keys(blake3::OutputReader);

impl Keys {
    pub fn new() -> Result<Self> {
        let mut seed = [0; _];
        SystemRandom::new()
            .fill(&mut seed)
            .map_err(|_| Error::System("make a key", std::io::Error::last_os_error()))?;
        Ok(Self(blake3::Hasher::new_keyed(&seed).finalize_xof()))
    }

    pub fn take(&mut self, count: usize) -> Vec<Key> {
        let mut keys = vec![[0; _]; count];
        self.0.fill(keys.as_flattened_mut());
        keys
    }
}
