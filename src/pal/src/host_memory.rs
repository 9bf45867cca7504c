//! Host memory that the enclave reads and writes.
//!
//! All of it is mapped after the enclave's addresses are reserved, so none lies inside the
//! enclave. A [`Block`] is the enclave's only while its thread is inside, and [`Shared`] is atomic.

#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::{array, io};

use bellows_abi::entry::{CallBlock, Gauges, Shared};
use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::call_workers;

/// One thread's [`CallBlock`]. It has a mapping of its own, so that its unused pages cost nothing.
pub(crate) struct Block(MmapRaw);

impl Block {
    pub(crate) fn new() -> io::Result<Self> {
        let mut block = Self(MmapMut::map_anon(size_of::<CallBlock>())?.into());
        call_workers::register_block(block.as_ptr().expose_provenance());
        Ok(block)
    }

    pub(crate) fn as_ptr(&mut self) -> *mut CallBlock {
        self.0.as_mut_ptr().cast()
    }

    pub(crate) fn get(&mut self) -> &mut CallBlock {
        // SAFETY: the mapping is large and aligned enough, any bytes are a `CallBlock`, and its
        // thread cannot enter the enclave during this borrow.
        unsafe { &mut *self.as_ptr() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        call_workers::forget_block(self.as_ptr().addr());
    }
}

/// A shared block with no image.
pub(crate) fn empty_shared() -> Shared {
    Shared {
        has_job_control: 0.into(),
        rings: Default::default(),
        ring_count: AtomicU64::new(1),
        calls: Default::default(),
        parking: array::from_fn(|_| AtomicU64::new(0)),
        signals: AtomicU64::new(0),
        background_reaches_closed: Default::default(),
        image_address: AtomicU64::new(0),
        image_len: AtomicU64::new(0),
        gauges: Gauges::default(),
    }
}

/// What every thread of the enclave sees.
pub struct Common {
    pub shared: Shared,
    _image: MmapRaw,
}

impl Common {
    pub(crate) fn new(image_file: &Path) -> io::Result<Self> {
        let image = MmapOptions::new().map_raw_read_only(&File::open(image_file)?)?;
        let shared = Shared {
            image_address: AtomicU64::new(image.as_ptr().expose_provenance() as u64),
            image_len: AtomicU64::new(image.len() as u64),
            ..empty_shared()
        };
        Ok(Self {
            shared,
            _image: image,
        })
    }
}
