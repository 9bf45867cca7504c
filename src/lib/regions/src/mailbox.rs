//! Messages in a seat's slots. A slot holds the count of its messages, a length, and the last one.

use std::sync::atomic::Ordering::SeqCst;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::layout::Slot;
use crate::platform::Area;
use crate::types::Result;

const HEADER_LEN: usize = 16;

pub fn count(area: &dyn Area, seat: usize, slot: Slot) -> u64 {
    area.word(slot.range(seat).start).load(SeqCst)
}

pub fn put(area: &dyn Area, seat: usize, slot: Slot, count: u64, bytes: &[u8]) {
    let range = slot.range(seat);
    assert!(HEADER_LEN + bytes.len() <= range.len());
    area.write(range.start + HEADER_LEN, bytes);
    area.word(range.start + 8).store(bytes.len() as u64, SeqCst);
    area.word(range.start).store(count, SeqCst);
}

pub fn get(area: &dyn Area, seat: usize, slot: Slot) -> Vec<u8> {
    let range = slot.range(seat);
    let len = usize::try_from(area.word(range.start + 8).load(SeqCst)).unwrap_or(usize::MAX);
    let mut bytes = vec![0; len.min(range.len() - HEADER_LEN)];
    area.read(range.start + HEADER_LEN, &mut bytes);
    bytes
}

/// One end of the sealed messages between an accessor and the monitor. Each slot has one writer, and a
/// message's nonce is its slot and its count there, so none can be repeated, skipped or moved.
pub struct Mailbox {
    pub seat: usize,
    key: LessSafeKey,
    /// How many have been sent or taken, by slot.
    counts: [u64; 6],
}

impl Mailbox {
    pub fn new(seat: usize, key: &[u8; 16]) -> Self {
        let key = UnboundKey::new(&AES_128_GCM, key).expect("the key has the cipher's length");
        Self {
            seat,
            key: LessSafeKey::new(key),
            counts: [0; _],
        }
    }

    fn next_nonce(&mut self, slot: Slot) -> Nonce {
        self.counts[slot as usize] += 1;
        let mut nonce = [slot as u8; 12];
        nonce[..8].copy_from_slice(&self.counts[slot as usize].to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }

    pub fn send(&mut self, area: &dyn Area, slot: Slot, message: &impl Serialize) {
        let (mut bytes, nonce) = (
            postcard::to_allocvec(message).expect("a message is plain data"),
            self.next_nonce(slot),
        );
        self.key
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes)
            .expect("a message is short");
        put(area, self.seat, slot, self.counts[slot as usize], &bytes);
    }

    /// The slot's next message, if it has come.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        area: &dyn Area,
        slot: Slot,
    ) -> Result<Option<T>> {
        if count(area, self.seat, slot) == self.counts[slot as usize] {
            return Ok(None);
        }
        let (mut bytes, nonce) = (get(area, self.seat, slot), self.next_nonce(slot));
        let plain = self
            .key
            .open_in_place(nonce, Aad::empty(), &mut bytes)
            .map_err(|_| Error::Tampered)?;
        postcard::from_bytes(plain)
            .map(Some)
            .map_err(|_| Error::Tampered)
    }
}
