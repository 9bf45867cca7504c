//! Processor state that Rust reads only through `unsafe`. None of the reads has a side effect.

#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid_count, _mm_lfence, _rdtsc, _xgetbv, CpuidResult};

use bellows_abi::layout::XFRM_ALLOWED;
use sgx_isa::AttributesFlags;

/// The attribute, which `sgx_isa` has no name for.
// SAFETY: the type is a plain word, and nothing relies on its bits having names.
pub(crate) const AEX_NOTIFY: AttributesFlags =
    unsafe { AttributesFlags::from_bits_unchecked(1 << 10) };

const SGX_LEAF: u32 = 0x12;
/// The subleaves that can list EPC sections. Linux takes at most eight.
const EPC_SUBLEAVES: std::ops::Range<u32> = 2..10;

/// What CPUID says of SGX, once the firmware or the hypervisor has turned it on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SgxLeaves {
    pub(crate) sgx2: bool,
    /// Whether an SSA frame can hold the address of a page fault.
    pub(crate) exinfo: bool,
    /// Whether there is both the AEXNOTIFY attribute and EDECCSSA.
    pub(crate) aex_notify: bool,
    /// Whether there is key separation and sharing.
    pub(crate) kss: bool,
    /// An enclave is smaller than 2 to this power.
    pub(crate) size_bits: u8,
    /// The XSAVE features that an enclave may have.
    pub(crate) xfrm: u64,
    pub(crate) epc_bytes: u64,
}

impl SgxLeaves {
    pub(crate) fn read() -> Option<Self> {
        Self::decode(|subleaf| cpuid(SGX_LEAF, subleaf))
    }

    fn decode(subleaf: impl Fn(u32) -> [u32; 4]) -> Option<Self> {
        let pair = |low, high| u64::from(high) << 32 | u64::from(low);
        let [eax, ebx, _, edx] = subleaf(0);
        if eax & 1 == 0 {
            return None;
        }
        let [attributes, _, xfrm_low, xfrm_high] = subleaf(1);
        let sections = EPC_SUBLEAVES.map(&subleaf);
        let sizes = sections
            .take_while(|[kind, ..]| kind & 0xf == 1)
            .map(|[.., low, high]| pair(low & !0xfff, high & 0xf_ffff));
        Some(Self {
            sgx2: eax & 2 != 0,
            exinfo: ebx & 1 != 0,
            aex_notify: eax & 1 << 11 != 0 && u64::from(attributes) & AEX_NOTIFY.bits() != 0,
            kss: u64::from(attributes) & AttributesFlags::KSS.bits() != 0,
            size_bits: edx.to_le_bytes()[1],
            xfrm: pair(xfrm_low, xfrm_high),
            epc_bytes: sizes.sum(),
        })
    }
}

/// EAX, EBX, ECX and EDX; zeros past the last leaf, where Intel's processors repeat that leaf.
pub(crate) fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    if leaf > __cpuid_count(leaf & 0x8000_0000, 0).eax {
        return [0; 4];
    }
    let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(leaf, subleaf);
    [eax, ebx, ecx, edx]
}

/// SECS.XFRM: the features that the LibOS, the kernel and the processor's SGX all allow.
pub fn xfrm() -> u64 {
    XFRM_ALLOWED & xcr0() & SgxLeaves::read().map_or(u64::MAX, |sgx| sgx.xfrm)
}

/// Whether the kernel has enabled RDFSBASE and its kin, which every entry runs.
pub(crate) fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: `getauxval` has no precondition.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

/// The XSAVE features that the host's kernel has enabled; none, on a processor without XSAVE.
fn xcr0() -> u64 {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sgx_leaves_are_decoded_and_the_epc_sections_summed() {
        let leaves = [
            [3, 1, 0, 0x381f],
            [0xb6, 0, 0x2e7, 0],
            [0x7000_0001, 0x30, 0x0780_0002, 1],
            [0x7000_0001, 0x70, 0x1002, 0],
            [0; 4],
            [1, 0, 0x1000, 0],
        ];
        let sgx = SgxLeaves::decode(|subleaf| leaves[subleaf as usize]).unwrap();
        assert!(sgx.sgx2 && sgx.exinfo && sgx.kss && !sgx.aex_notify);
        for (words, has) in [
            ([0x803, 0x4b6], true),
            ([0x803, 0xb6], false),
            ([3, 0x4b6], false),
        ] {
            let sgx = SgxLeaves::decode(|subleaf| [*words.get(subleaf as usize).unwrap_or(&0); 4]);
            assert_eq!(sgx.unwrap().aex_notify, has);
        }
        assert_eq!((sgx.size_bits, sgx.xfrm), (56, 0x2e7));
        assert_eq!(sgx.epc_bytes, 0x1_0780_1000);
        assert!(!SgxLeaves::decode(|_| [1, 0, 0, 0]).unwrap().sgx2);
        assert!(SgxLeaves::decode(|_| [0; 4]).is_none());
    }
}
