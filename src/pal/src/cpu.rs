//! Processor state that Rust reads only through `unsafe`. None of the reads has a side effect.

#![allow(unsafe_code)]

use std::arch::x86_64::{_mm_lfence, _rdtsc, _xgetbv};

/// The XSAVE features that the host's kernel has enabled; none, on a processor without XSAVE.
pub(crate) fn xcr0() -> u64 {
    if !is_x86_feature_detected!("xsave") {
        return 0;
    }
    // SAFETY: the kernel has enabled XSAVE, and with it XGETBV.
    unsafe { _xgetbv(0) }
}

/// The TSC, after every earlier instruction.
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}
