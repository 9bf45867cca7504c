//! Lies in the memory that all threads share: the rings, parking words, signals and image.
//!
//! [`Shared`] holds nothing but atomics and their padding, all of which the enclave may write at
//! any time, so it can be taken as atomic words whatever its fields are.

#![allow(unsafe_code)]

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, ptr, slice, thread};

use bellows_abi::entry::signal_bit;
use bellows_abi::entry::{ENDING_SIGNAL, EXECUTOR_SLOT, Shared};
use bellows_abi::ring::Consumer;
use bellows_abi::untrusted::futex_half;
use bellows_worker::futex;
use fastrand::Rng;
use memmap2::MmapOptions;
use zerocopy::IntoBytes;

use super::{Hostile, Misdeed, leaks, odd_number, pick};
use bellows_pal::Error;
use bellows_pal::calls::Host;

/// The most pages that one lie about progress covers.
const MAX_FALSE_PAGES: usize = 1 << 14;

fn words(shared: &Shared) -> &[AtomicU32] {
    let len = size_of::<Shared>() / size_of::<AtomicU32>();
    // SAFETY: see the module's note. On x86, aligned atomics of different sizes may overlap.
    unsafe { slice::from_raw_parts(ptr::from_ref(shared).cast(), len) }
}

/// Fails if the shared block holds a leak.
pub(super) fn watch(shared: &Shared) -> Result<(), Error> {
    let copy: Vec<u32> = words(shared)
        .iter()
        .map(|word| word.load(Relaxed))
        .collect();
    leaks::watch("the shared block", copy.as_bytes())
}

pub(super) fn odd_word(rng: &mut Rng) -> u32 {
    u32::try_from(odd_number(rng) & u64::from(u32::MAX)).unwrap_or_default()
}

impl Hostile {
    pub(super) fn meddle_with_shared(&self, host: &Arc<Host>) -> Result<(), Error> {
        let shared = &host.common.shared;
        if let Some(mut rng) = self.chance(Misdeed::FalseProgress) {
            let mut liar = Consumer::default();
            for _ in 0..rng.usize(1..MAX_FALSE_PAGES) {
                liar.serve_page(&shared.rings[0], |_| {});
            }
        }
        if self.chance(Misdeed::SleepFlag).is_some() && !shared.rings[0].take_sleeper() {
            shared.rings[0].announce_sleep();
        }
        if let Some(mut rng) = self.chance(Misdeed::ParkingWords) {
            for word in &shared.parking {
                word.store(odd_number(&mut rng), Relaxed);
            }
        }
        if let Some(rng) = self.chance(Misdeed::Scribble) {
            let host = Arc::clone(host);
            // The runtime's own end of the ring must not believe the junk.
            thread::spawn(move || {
                host.worker
                    .paused(|| scribble_widely(&host.common.shared, rng))
            });
        }
        // A program yields to show that it has its handlers.
        let has_yielded = self.calls.lock().contains_key("Yield");
        if has_yielded && let Some(mut rng) = self.chance(Misdeed::ForgedSignals) {
            // To end the run is any host's right, and would leave the other bits untried.
            shared
                .signals
                .store(odd_number(&mut rng) & !signal_bit(ENDING_SIGNAL), Relaxed);
            futex::wake(futex_half(&shared.parking[EXECUTOR_SLOT]));
        }
        if let Some(mut rng) = self.chance(Misdeed::ImageInside) {
            let layout = &host.enclave.layout;
            let places = [layout.user.added.start(), layout.size - 8, usize::MAX - 8];
            let address = pick(&mut rng, &places);
            shared.image_address.store(address as u64, Relaxed);
        }
        for misdeed in [Misdeed::AlterImageBefore, Misdeed::AlterImageLater] {
            if let Some(rng) = self.chance(misdeed) {
                self.alter_image(shared, rng)
                    .map_err(Error::during("copy the image"))?;
            }
        }
        Ok(())
    }

    /// Flips a bit in a private copy of the image, and shows the enclave that.
    fn alter_image(&self, shared: &Shared, mut rng: Rng) -> io::Result<()> {
        let mut image = self.image.lock();
        let copy = match &mut *image {
            Some(copy) => copy,
            // SAFETY: the bytes are only flipped, so a change to the file misleads nobody.
            None => image
                .insert(unsafe { MmapOptions::new().map_copy(&File::open(&self.image_file)?) }?),
        };
        let at = rng.usize(..copy.len().max(1));
        if let Some(byte) = copy.get_mut(at) {
            *byte ^= 1 << rng.u8(..8);
        }
        let address = copy.as_ptr().expose_provenance();
        shared.image_address.store(address as u64, Relaxed);
        Ok(())
    }
}

fn is_within<T>(word: &AtomicU32, field: &T) -> bool {
    word.as_ptr()
        .addr()
        .wrapping_sub(ptr::from_ref(field).addr())
        < size_of::<T>()
}

/// Scribbles on all but the words that have misdeeds of their own.
fn scribble_widely(shared: &Shared, rng: Rng) {
    scribble(shared, rng, |word| {
        let image = [&shared.image_address, &shared.image_len];
        !image.iter().any(|field| is_within(word, *field))
            && !is_within(word, &shared.calls)
            && !is_within(word, &shared.signals)
    });
}

/// Scribbles on a slot whose call the caller has claimed.
pub(super) fn scribble_on_slot(shared: &Shared, slot: usize, rng: Rng) {
    scribble(shared, rng, |word| is_within(word, &shared.calls[slot]));
}

/// Puts junk in half of the chosen words for a moment, and then mends those that the enclave has
/// not written.
fn scribble(shared: &Shared, mut rng: Rng, is_chosen: impl Fn(&AtomicU32) -> bool) {
    let mut changes = Vec::new();
    for word in words(shared) {
        if rng.bool() && is_chosen(word) {
            // The enclave writes no word like this, so one that still holds it is unwritten.
            let junk = odd_word(&mut rng) | 0x8000_0fff;
            changes.push((word, junk, word.swap(junk, Relaxed)));
        }
    }
    thread::sleep(Duration::from_micros(rng.u64(100..2000)));
    for (word, junk, before) in changes {
        _ = word.compare_exchange(junk, before, Relaxed, Relaxed);
    }
}
