//! Host memory.
//!
//! The host can change it at any moment, so it is either copied once or read as atomics, both
//! as [`untrusted`] has them.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering;

use bellows_abi::entry::{CallBlock, Shared};
use bellows_abi::untrusted;
use spin::Once;

use crate::fatal;
use crate::thread::page::Thread;

const CANONICAL_END: usize = 1 << 47;

static SHARED: Once<&'static Shared> = Once::new();

/// Bytes that are known to lie outside the enclave.
#[derive(Clone, Copy, Debug)]
pub struct HostBytes {
    address: usize,
    len: usize,
}

impl HostBytes {
    pub(super) fn new(address: usize, len: usize) -> Option<Self> {
        let is_outside = address >= Thread::current().header.enclave_size
            && address.checked_add(len)? <= CANONICAL_END;
        is_outside
            .then_some(Self { address, len })
            .inspect(|_| untrusted::fence())
    }

    pub(super) fn of<T>(address: usize) -> Option<Self> {
        Self::new(address, size_of::<T>()).filter(|_| address.is_multiple_of(align_of::<T>()))
    }

    fn at(self, offset: usize, len: usize) -> Option<usize> {
        (offset.checked_add(len)? <= self.len).then(|| self.address + offset)
    }

    /// Fills `into` from `offset`, unless that would pass the end.
    #[must_use]
    pub fn read(self, offset: usize, into: &mut [u8]) -> Option<()> {
        let from = self.at(offset, into.len())?;
        // SAFETY: the bytes lie outside the enclave, whose end is aligned, and so do their words.
        unsafe { untrusted::read(from, into) };
        Some(())
    }

    /// Writes `bytes` at `offset`, unless that would pass the end.
    #[must_use]
    pub(super) fn write(self, offset: usize, bytes: &[u8]) -> Option<()> {
        let to = self.at(offset, bytes.len())?;
        // SAFETY: the bytes lie outside the enclave, whose end is aligned, and so do their words.
        unsafe { untrusted::write(to, bytes) };
        Some(())
    }
}

/// Takes the blocks that a thread entered with, unless one is misaligned or inside the enclave.
/// The first thread's shared block stands for all.
pub(crate) fn attach(call_block: usize, shared: usize) -> Option<()> {
    HostBytes::of::<CallBlock>(call_block)?;
    HostBytes::of::<Shared>(shared)?;
    Thread::current().call_block.set(call_block);
    // SAFETY: it is aligned and outside the enclave, and holds only atomics, for which any change
    // by the host is valid.
    SHARED.call_once(|| unsafe { &*(shared as *const Shared) });
    Some(())
}

pub(crate) fn shared() -> &'static Shared {
    SHARED.wait()
}

/// The host's mapping of the image file.
#[must_use]
pub fn image() -> HostBytes {
    let [address, len] = [&shared().image_address, &shared().image_len]
        .map(|word| usize::try_from(word.load(Ordering::Relaxed)).unwrap_or(usize::MAX));
    HostBytes::new(address, len)
        .unwrap_or_else(|| fatal::violation(format_args!("the image is not in host memory")))
}
