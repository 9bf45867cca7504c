//! The store: ciphertext outside, and the key, nonces and tags inside.
//!
//! A page is sealed in one or more equal parts. Each write-back takes a new version from one
//! counter, and a part's nonce is that version and the part's number. The tag kept here matches
//! only the latest ciphertext of that part, so old or moved ciphertext fails like any other change.

use std::io;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use crate::sys::{Area, table};
use crate::{Addr, Error, PAGE_SIZE};

/// The version of a page that was never written back. The counter cannot reach it.
const UNWRITTEN: u64 = u64::MAX;

pub struct Sealed {
    pub area: Area,
    key: LessSafeKey,
    part_size: usize,
    next_version: u64,
    versions: Vec<u64>,
    tags: Vec<Tag>,
}

impl Sealed {
    pub fn new(area: Area, pages: usize, part_size: usize) -> Result<Self, Error> {
        let mut key = [0; 16];
        let key = SystemRandom::new()
            .fill(&mut key)
            .and_then(|()| UnboundKey::new(&AES_128_GCM, &key))
            .map_err(|_| Error::System("a random key", io::Error::last_os_error()))?;
        Ok(Self {
            area,
            key: LessSafeKey::new(key),
            part_size,
            next_version: 0,
            versions: table(pages, UNWRITTEN)?,
            tags: table(pages * (PAGE_SIZE / part_size), Tag::from([0xff; 16]))?,
        })
    }

    pub fn holds(&self, page: usize) -> bool {
        self.versions
            .get(page)
            .is_some_and(|&version| version != UNWRITTEN)
    }

    /// Stores a page. It is sealed where it lies, so `bytes` is left as ciphertext.
    pub fn put(&mut self, page: usize, bytes: &mut [u8]) {
        let version = self.next_version;
        self.next_version = version
            .checked_add(1)
            .expect("2^64 write-backs take millennia");
        let first = page * PAGE_SIZE / self.part_size;
        for (part, bytes) in (first..).zip(bytes.chunks_exact_mut(self.part_size)) {
            self.tags[part] = self
                .key
                .seal_in_place_separate_tag(nonce(version, part), Aad::empty(), bytes)
                .expect("a page is within GCM's limit of length");
        }
        self.versions[page] = version;
        self.area.write(page * PAGE_SIZE, bytes);
    }

    /// Reads whole parts of one page, from `offset` in it. After an error `into` is meaningless.
    pub fn get(&self, page: usize, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        if !self.holds(page) {
            into.fill(0);
            return Ok(());
        }
        let start = page * PAGE_SIZE + offset;
        self.area.read(start, into);
        for (part, bytes) in (start / self.part_size..).zip(into.chunks_mut(self.part_size)) {
            let nonce = nonce(self.versions[page], part);
            self.key
                .open_in_place_separate_tag(nonce, Aad::empty(), self.tags[part], bytes, 0..)
                .map_err(|_| Error::Tampered(Addr((page * PAGE_SIZE) as u64)))?;
        }
        Ok(())
    }

    /// Reads any bytes of one page, opening only the parts that hold them.
    pub fn get_bytes(&self, page: usize, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let start = offset - offset % self.part_size;
        let end = (offset + into.len()).next_multiple_of(self.part_size);
        let mut buffer = [0; PAGE_SIZE];
        self.get(page, start, &mut buffer[start..end])?;
        into.copy_from_slice(&buffer[offset..][..into.len()]);
        Ok(())
    }
}

fn nonce(version: u64, part: usize) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&version.to_le_bytes());
    bytes[8..].copy_from_slice(&part.to_le_bytes()[..4]);
    Nonce::assume_unique_for_key(bytes)
}
