//! `cpuid` as a program sees it: the host's answer, less what the enclave cannot use.

use bellows_rt::cpu;

const XFRM_AVX: u64 = 0x04;
const XFRM_AVX512: u64 = 0xe0;
/// The legacy area and the header of an XSAVE image.
pub const XSAVE_BASE_SIZE: usize = 576;
const XSAVE_AVX_SIZE: usize = 832;
/// More than any processor's XSAVE image or any part of it, and too little for a sum to wrap.
const XSAVE_MAX_SIZE: u32 = 16 << 10;

/// The bits of EAX, EBX, ECX and EDX in one leaf that depend on more than the processor.
#[derive(Default)]
struct Features {
    /// Privileged, or with state that no SSA frame of ours holds.
    unusable: [u32; 4],
    need_avx: [u32; 4],
    need_avx512: [u32; 4],
}

fn bits(positions: &[u32]) -> u32 {
    positions
        .iter()
        .fold(0, |mask, position| mask | 1 << position)
}

fn features(leaf: u32, subleaf: u32) -> Features {
    match (leaf, subleaf) {
        (1, _) => Features {
            // MONITOR, VMX and SMX.
            unusable: [0, 0, bits(&[3, 5, 6]), 0],
            // FMA, AVX and F16C.
            need_avx: [0, 0, bits(&[12, 28, 29]), 0],
            ..Features::default()
        },
        (7, 0) => Features {
            // MPX; protection keys and shadow stacks; user interrupts, branch tracking and AMX.
            unusable: [0, bits(&[14]), bits(&[3, 4, 7]), bits(&[5, 20, 22, 24, 25])],
            // AVX2; VAES and VPCLMULQDQ.
            need_avx: [0, bits(&[5]), bits(&[9, 10]), 0],
            need_avx512: [
                0,
                bits(&[16, 17, 21, 26, 27, 28, 30, 31]),
                bits(&[1, 6, 11, 12, 14]),
                bits(&[2, 3, 8, 23]),
            ],
        },
        (7, 1) => Features {
            // AMX and APX.
            unusable: [bits(&[21]), 0, 0, bits(&[8, 21])],
            // The VEX forms of SHA512, SM3, SM4, VNNI, IFMA and the conversions.
            need_avx: [bits(&[0, 1, 2, 4, 23]), 0, 0, bits(&[4, 5, 10])],
            // BF16 and AVX10.
            need_avx512: [bits(&[5]), 0, 0, bits(&[19])],
        },
        (0x8000_0001, _) => Features {
            // SVM and LWP.
            unusable: [0, 0, bits(&[2, 15]), 0],
            // XOP and FMA4.
            need_avx: [0, 0, bits(&[11, 16]), 0],
            ..Features::default()
        },
        _ => Features::default(),
    }
}

fn has(state: u64) -> bool {
    cpu::vector_features() & state == state
}

/// The bytes of a standard XSAVE image that this enclave's features fill.
pub fn xsave_size() -> usize {
    if has(XFRM_AVX512) {
        cpu::VECTOR_STATE_SIZE
    } else if has(XFRM_AVX) {
        XSAVE_AVX_SIZE
    } else {
        XSAVE_BASE_SIZE
    }
}

/// Programs size their XSAVE buffers by this leaf, so the host must neither shrink a size nor
/// make one wrap.
fn xsave_answer(subleaf: u32, [eax, ebx, ecx, edx]: [u32; 4]) -> [u32; 4] {
    let least = u32::try_from(xsave_size()).expect("an XSAVE image is under a page");
    let whole = |size: u32| size.clamp(least, XSAVE_MAX_SIZE);
    let size = match subleaf {
        0 => {
            let enabled = cpu::vector_features().to_le_bytes()[0];
            return [enabled.into(), whole(ebx), whole(ecx), 0];
        }
        1 => return [eax, whole(ebx), ecx, edx],
        // The architecture fixes the sizes of the AVX and AVX-512 parts.
        2 if has(XFRM_AVX) => 256,
        5 if has(XFRM_AVX512) => 64,
        6 if has(XFRM_AVX512) => 512,
        7 if has(XFRM_AVX512) => 1024,
        _ => return [eax.min(XSAVE_MAX_SIZE), ebx.min(XSAVE_MAX_SIZE), ecx, edx],
    };
    [size, ebx.min(least - size), 0, 0]
}

/// EAX, EBX, ECX and EDX.
pub fn answer(leaf: u32, subleaf: u32) -> [u32; 4] {
    let mut answer = cpu::cpuid(leaf, subleaf);
    if leaf == 0xd {
        return xsave_answer(subleaf, answer);
    }
    let features = features(leaf, subleaf);
    let hidden = [
        Some(features.unusable),
        (!has(XFRM_AVX)).then_some(features.need_avx),
        (!has(XFRM_AVX512)).then_some(features.need_avx512),
    ];
    for masks in hidden.into_iter().flatten() {
        for (register, mask) in answer.iter_mut().zip(masks) {
            *register &= !mask;
        }
    }
    answer
}
