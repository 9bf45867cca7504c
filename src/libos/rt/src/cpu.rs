//! Processor state and instructions that Rust cannot express.

#![allow(unsafe_code)]

use alloc::collections::BTreeMap;
use core::arch::asm;
use core::arch::x86_64::{_rdrand64_step, _rdtsc};
use core::ops::Range;

use bellows_abi::call::HostCall;
use bellows_abi::layout::XFRM_ALLOWED;
use zerocopy::IntoBytes;

use crate::user::Context;
use crate::{Mutex, host};

/// The size of the standard XSAVE image of every feature that the enclave may use.
pub const VECTOR_STATE_SIZE: usize = 2688;

const MXCSR: Range<usize> = 24..28;
const XMM: Range<usize> = 160..416;
const HEADER: Range<usize> = 512..576;
const X87_AND_SSE: u8 = 0b11;
const SSE: u8 = 0b10;
/// Intel's advice: ten failures in a row mean a broken generator.
const RDRAND_TRIES: usize = 10;
const MAX_CACHED_LEAVES: usize = 1024;

/// A program's x87, SSE and AVX state, as a standard XSAVE image.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct VectorState(pub [u8; VECTOR_STATE_SIZE]);

/// What Linux starts a program with.
pub(crate) const PROGRAM_MXCSR: u32 = 0x1f80;
/// What the LibOS runs with. Under any other value, Intel says, the time of some vector
/// multiplications can depend on their data.
pub(crate) static LIBOS_MXCSR: u32 = 0x1fbf;

pub(crate) static INITIAL_VECTORS: VectorState = VectorState::INITIAL;

impl VectorState {
    /// What a new program and a signal handler start with.
    pub const INITIAL: Self = {
        let mut image = [0; VECTOR_STATE_SIZE];
        // FCW 0x037f and MXCSR 0x1f80.
        (image[0], image[1]) = (0x7f, 0x03);
        (image[MXCSR.start], image[MXCSR.start + 1]) = (0x80, 0x1f);
        Self(image)
    };

    /// The state of the program that trapped into `context` on this thread.
    #[must_use]
    pub fn capture(context: &Context) -> Self {
        let mut state = Self::INITIAL;
        // SAFETY: the image is aligned, and large enough for these features.
        unsafe {
            asm!("xsave64 [{}]", in(reg) &raw mut state, in("rax") XFRM_ALLOWED, in("rdx") 0_u64);
        }
        state.0[XMM].copy_from_slice(context.xmm.as_bytes());
        state.0[MXCSR].copy_from_slice(context.mxcsr.as_bytes());
        state.0[HEADER.start] |= X87_AND_SSE;
        state
    }

    /// Makes this the state that `context` resumes with on this thread. Bits that the processor
    /// would refuse are dropped.
    pub fn install(mut self, context: &mut Context) {
        let present = self.0[HEADER.start] & vector_features().to_le_bytes()[0];
        self.0[HEADER].fill(0);
        self.0[HEADER.start] = present;
        context.mxcsr = u16::from_le_bytes([self.0[MXCSR.start], self.0[MXCSR.start + 1]]).into();
        self.0[MXCSR].copy_from_slice(LIBOS_MXCSR.as_bytes());
        if present & SSE == 0 {
            self.0[XMM].fill(0);
        }
        context.xmm.as_mut_bytes().copy_from_slice(&self.0[XMM]);
        // SAFETY: the header and MXCSR are now valid. No Rust code in the enclave does
        // floating-point arithmetic, so none depends on the control words.
        unsafe {
            asm!(
                "xrstor64 [{}]",
                in(reg) &raw const self,
                in("rax") XFRM_ALLOWED,
                in("rdx") 0_u64,
                clobber_abi("C"),
            );
        }
    }
}

/// The XSAVE features that a [`VectorState`] holds on this processor.
#[must_use]
pub fn vector_features() -> u64 {
    let low: u32;
    // SAFETY: every SGX processor has XGETBV, which only reads XCR0.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack)) };
    u64::from(low) & XFRM_ALLOWED
}

/// The program's thread pointer.
#[must_use]
pub fn fs_base() -> usize {
    let base;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// Sets the program's thread pointer.
///
/// # Panics
/// Unless `base` is below 2^47.
pub fn set_fs_base(base: usize) {
    assert!(base < 1 << 47, "FS base is not canonical");
    // SAFETY: the LibOS has no thread-local storage, so FS is the program's alone.
    unsafe { asm!("wrfsbase {}", in(reg) base, options(nomem, nostack, preserves_flags)) };
}

/// The TSC. The host can set it, so it may jump either way.
#[must_use]
pub fn ticks() -> u64 {
    // SAFETY: RDTSC is legal in an SGX2 enclave.
    unsafe { _rdtsc() }
}

/// Fills `bytes` from the processor's generator, which the host cannot see or steer.
pub fn fill_random(bytes: &mut [u8]) {
    for piece in bytes.chunks_mut(8) {
        let mut word = 0;
        // SAFETY: every SGX processor has RDRAND.
        let worked = (0..RDRAND_TRIES).any(|_| unsafe { _rdrand64_step(&mut word) } == 1);
        assert!(worked, "RDRAND keeps failing");
        piece.copy_from_slice(&word.to_le_bytes()[..piece.len()]);
    }
}

/// EAX, EBX, ECX and EDX of `cpuid`, which an enclave cannot run: this is the host's word, and
/// its first word stands.
#[must_use]
pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    static ANSWERS: Mutex<BTreeMap<(u32, u32), [u32; 4]>> = Mutex::new(BTreeMap::new());
    // Programs leave junk in ECX for leaves that ignore it, which would defeat the cache.
    let ignores_subleaf = matches!(leaf, 0..=3 | 5 | 6 | 0x8000_0000..=0x8000_0008);
    let subleaf = if ignores_subleaf { 0 } else { subleaf };
    let mut answers = ANSWERS.lock();
    if let Some(answer) = answers.get(&(leaf, subleaf)) {
        return *answer;
    }
    let answer = host::query(HostCall::Cpuid { leaf, subleaf });
    if answers.len() < MAX_CACHED_LEAVES {
        answers.insert((leaf, subleaf), answer);
    }
    answer
}
