//! Looks for two patterns in whatever the enclave gives out.

use std::collections::HashSet;

use fastrand::Rng;

use super::breach;
use bellows_pal::Error;

/// What every unmeasured page is filled with. Seen again, it is uninitialised memory or padding.
pub(super) const JUNK: u8 = 0xa7;
/// What `test/programs/hostile.c` keeps in its registers, memory and protected files.
const SECRET: u8 = 0xd9;
/// This many in a row are a sighting. Fewer occur in addresses and times.
const RUN: usize = 4;
/// Ciphertext holds a sighting in every 2 GiB, but never this many in a row.
const SURE_RUN: usize = 7;

/// Fails if `bytes`, which the enclave left in `place`, hold either pattern.
pub(super) fn watch(place: &str, bytes: &[u8]) -> Result<(), Error> {
    watch_except(place, bytes, &HashSet::new())
}

/// The addresses of the sightings in `ciphertext` that chance explains.
pub(super) fn coincidences(ciphertext: &[u8]) -> impl Iterator<Item = usize> {
    let short = runs::<RUN>(ciphertext).filter(|&at| !is_run::<SURE_RUN>(ciphertext, at));
    short.map(|at| ciphertext.as_ptr().addr() + at)
}

fn runs<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(JUNK, SECRET, bytes).filter(|&at| is_run::<N>(bytes, at))
}

fn is_run<const N: usize>(bytes: &[u8], at: usize) -> bool {
    bytes[at..].starts_with(&[bytes[at]; N])
}

/// Like [`watch`], but lets the sightings at some addresses pass.
pub(super) fn watch_except(
    place: &str,
    bytes: &[u8],
    excused: &HashSet<usize>,
) -> Result<(), Error> {
    match runs::<RUN>(bytes).find(|at| !excused.contains(&(bytes.as_ptr().addr() + at))) {
        None => Ok(()),
        Some(at) if bytes[at] == SECRET => Err(breach(format!("a secret at byte {at} of {place}"))),
        Some(at) => Err(breach(format!(
            "uninitialised memory at byte {at} of {place}"
        ))),
    }
}

/// Fills `bytes` with junk that cannot be taken for a leak if it comes back.
pub(super) fn fill_harmlessly(rng: &mut Rng, bytes: &mut [u8]) {
    rng.fill(bytes);
    for byte in bytes
        .iter_mut()
        .filter(|byte| matches!(**byte, JUNK | SECRET))
    {
        *byte = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ciphertext_excuses_only_a_short_run() {
        for (len, is_leak) in [(RUN, false), (SURE_RUN - 1, false), (SURE_RUN, true)] {
            let mut bytes = [0; 64];
            bytes[9..9 + len].fill(SECRET);
            let excused = coincidences(&bytes).collect();
            assert_eq!(watch_except("it", &bytes, &excused).is_err(), is_leak);
        }
    }

    #[test]
    fn four_bytes_are_seen_anywhere_and_three_are_not() {
        for (byte, words) in [(JUNK, "uninitialised memory"), (SECRET, "a secret")] {
            for at in 0..=60 {
                let mut bytes = [0; 64];
                bytes[at..at + 3].fill(byte);
                assert!(watch("it", &bytes).is_ok());
                bytes[at + 3] = byte;
                let message = watch("it", &bytes).unwrap_err().to_string();
                assert!(message.ends_with(&format!("{words} at byte {at} of it")));
            }
        }
    }
}
