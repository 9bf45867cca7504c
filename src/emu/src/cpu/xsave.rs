//! Vector and floating-point state, in the standard XSAVE format.
//!
//! Images from the enclave are checked here, so the stubs' XRSTOR never faults.
#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::ops::Range;
use std::sync::LazyLock;

use crate::arch::{Exception, dword, is_zero, put, quad, require, vector};
use crate::enclave::Enclave;

const X87: usize = 1;
const X87_SSE: usize = 3;
const WITH_AVX: usize = 7;
const WITH_AVX512: usize = 0xe7;

const MXCSR: usize = 24;
const X87_STATE: [Range<usize>; 2] = [0..MXCSR, 32..160];
/// The part of the legacy area that the processor uses.
const LEGACY: Range<usize> = 0..416;
const XSTATE_BV: usize = 512;
const HEADER_RESERVED: Range<usize> = 520..536;
const EXTENDED: usize = 576;
const MAX_BYTES: usize = 2688;

struct Host {
    xcr0: u64,
    features: usize,
    avx512_end: usize,
}

static HOST: LazyLock<Host> = LazyLock::new(|| {
    // SAFETY: `prepare_process` checks for XSAVE before anything here is used.
    let xcr0 = unsafe { _xgetbv(0) };
    let features = usize::from(xcr0.to_le_bytes()[0]) & WITH_AVX512;
    let last = __cpuid_count(0xd, 7);
    Host {
        xcr0,
        features,
        avx512_end: (last.ebx + last.eax) as usize,
    }
});

/// The features that an enclave may ask for, which are also all that the emulator saves.
pub fn supported() -> usize {
    HOST.features
}

/// Whether the real processor has features that are not in `xfrm`.
pub fn exceeds(xfrm: usize) -> bool {
    HOST.xcr0 & !(xfrm as u64) != 0
}

pub fn is_legal(xfrm: usize) -> bool {
    matches!(xfrm, X87_SSE | WITH_AVX | WITH_AVX512) && xfrm & !supported() == 0
}

/// The components that an image holds. The rest are in their initial state.
pub fn components(image: &[u8]) -> usize {
    quad(image, XSTATE_BV)
}

/// The size of the image for a legal XFRM.
pub fn size(xfrm: usize) -> usize {
    match xfrm {
        WITH_AVX512 => HOST.avx512_end,
        WITH_AVX => EXTENDED + 256,
        _ => EXTENDED,
    }
}

/// A thread's state. It is always one that XRSTOR takes.
#[repr(C, align(64))]
pub struct Xsave([u8; MAX_BYTES]);

impl Xsave {
    pub fn boxed() -> Box<Self> {
        // SAFETY: the type is an array of bytes.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Takes over the components in `features` from an image that is valid for them.
    pub fn load(&mut self, image: &[u8], features: usize) {
        for part in [LEGACY, EXTENDED..size(features)] {
            self.0[part.clone()].copy_from_slice(&image[part]);
        }
        self.set_in_use(self.in_use() & !features | quad(image, XSTATE_BV) & features);
    }

    /// The save of an AEX.
    pub fn save_to_ssa(&self, enclave: &Enclave, frame: usize) {
        let xfrm = enclave.secs.xfrm;
        let mut header = [0; HEADER_RESERVED.end - XSTATE_BV];
        put(&mut header, 0, &(self.in_use() & xfrm).to_le_bytes());
        enclave.memory.write(frame, &self.0[LEGACY]);
        enclave.memory.write(frame + XSTATE_BV, &header);
        enclave
            .memory
            .write(frame + EXTENDED, &self.0[EXTENDED..size(xfrm)]);
    }

    /// Reads the image for ERESUME, with the checks of XRSTOR.
    pub fn from_ssa(enclave: &Enclave, frame: usize) -> Result<Self, Exception> {
        let xfrm = enclave.secs.xfrm;
        let mut image = Self([0; MAX_BYTES]);
        enclave.memory.read_into(frame, &mut image.0[..size(xfrm)]);
        require(image.in_use() & !xfrm == 0 && is_zero(&image.0[HEADER_RESERVED]))?;
        require(dword(&image.0, MXCSR) >> 16 == 0)?;
        Ok(image)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Sets the synthetic state that the host sees after an AEX.
    pub fn scrub(&mut self, xfrm: usize, vector: Option<u8>) {
        self.set_in_use(self.in_use() & !xfrm);
        let mxcsr: u32 = if vector == Some(vector::XM) {
            0x1f01
        } else {
            0x1fb0
        };
        put(&mut self.0, MXCSR, &mxcsr.to_le_bytes());
        if vector == Some(vector::MF) {
            X87_STATE.into_iter().for_each(|part| self.0[part].fill(0));
            put(&mut self.0, 0, &0x8081_037e_u32.to_le_bytes());
            self.set_in_use(self.in_use() | X87);
        }
    }

    fn in_use(&self) -> usize {
        quad(&self.0, XSTATE_BV)
    }

    fn set_in_use(&mut self, features: usize) {
        put(&mut self.0, XSTATE_BV, &features.to_le_bytes());
    }
}
