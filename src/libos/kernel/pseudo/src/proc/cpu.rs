//! The processors, as `cpuid` and `sched_getaffinity` show them to a program.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bellows_base::errno::Result;
use bellows_task::Kernel;
use bellows_task::cpuid::answer;
use zerocopy::IntoBytes;

use super::text::Text;

const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const EXTENDED: u32 = 0x8000_0000;

/// A leaf, a register, and Linux's names for its bits from the lowest. `-` skips a bit.
const FLAGS: [(u32, usize, &str); 6] = [
    (
        1,
        EDX,
        "fpu - - - tsc - - - cx8 - - - - - - cmov - - - clflush - - - mmx fxsr sse sse2",
    ),
    (
        EXTENDED + 1,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - - - - - - rdtscp - lm",
    ),
    (
        1,
        ECX,
        "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 - movbe \
              popcnt - aes xsave - avx f16c rdrand hypervisor",
    ),
    (
        EXTENDED + 1,
        ECX,
        "lahf_lm - - - - abm sse4a - 3dnowprefetch",
    ),
    (
        7,
        EBX,
        "fsgsbase - - bmi1 - avx2 - - bmi2 erms - - - - - - avx512f avx512dq rdseed adx - \
              avx512ifma - clflushopt clwb - - - avx512cd sha_ni avx512bw avx512vl",
    ),
    (
        7,
        ECX,
        "- avx512vbmi - - - - avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni avx512_bitalg \
              - avx512_vpopcntdq",
    ),
];

/// Their numbers, as a range.
pub fn list(kernel: &Kernel) -> String {
    match kernel.cpus {
        0 | 1 => "0".into(),
        count => format!("0-{}", count - 1),
    }
}

pub fn cpuinfo(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let [_, ebx, ecx, edx] = answer(0, 0);
    let vendor = printable([ebx, edx, ecx].as_bytes());
    let brand = printable([2, 3, 4].map(|leaf| answer(EXTENDED + leaf, 0)).as_bytes());
    let signature = answer(1, 0)[0];
    let nibble = |index: u32| signature >> (4 * index) & 0xf;
    let family = nibble(2)
        + if nibble(2) == 0xf {
            signature >> 20 & 0xff
        } else {
            0
        };
    let model = nibble(1) + if family >= 6 { nibble(4) << 4 } else { 0 };
    let flags = FLAGS.iter().flat_map(|&(leaf, register, names)| {
        let bits = answer(leaf, 0)[register];
        let named = names.split(' ').enumerate();
        named.filter_map(move |(bit, name)| (name != "-" && bits >> bit & 1 != 0).then_some(name))
    });
    let (flags, stepping) = (flags.collect::<Vec<_>>().join(" "), nibble(0));
    let mut text = Text::default();
    for index in 0..kernel.cpus {
        writeln!(
            text,
            "processor\t: {index}\nvendor_id\t: {vendor}\ncpu family\t: {family}\n\
             model\t\t: {model}\nmodel name\t: {}\nstepping\t: {stepping}\nflags\t\t: {flags}\n",
            brand.trim()
        )?;
    }
    Ok(text.0)
}

/// The host chooses these bytes, and must not add lines with them.
fn printable(bytes: &[u8]) -> String {
    let kept = bytes.iter().filter(|byte| matches!(byte, b' '..=b'~'));
    kept.map(|&byte| char::from(byte)).collect()
}
