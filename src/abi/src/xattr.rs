//! A file's extended attributes, as images and stores hold them.
//!
//! Each is the length of its name in one byte, that of its value in two, little-endian, and then the
//! name and the value.

use alloc::vec::Vec;
use core::iter;

/// The most bytes that one file's attributes take.
pub const MAX_LEN: usize = 4096;

/// The bytes for these names and values, unless they are too long.
pub fn encode<'a>(attributes: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for (name, value) in attributes {
        bytes.push(name.len().try_into().ok()?);
        bytes.extend(u16::try_from(value.len()).ok()?.to_le_bytes());
        bytes.extend(name);
        bytes.extend(value);
    }
    (bytes.len() <= MAX_LEN).then_some(bytes)
}

/// The names and values in `bytes`.
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        let (&[name_len, low, high], rest) = bytes.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(name_len.into())?;
        let (value, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        bytes = rest;
        Some((name, value))
    })
}
