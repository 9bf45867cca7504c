//! The LibOS holds no instruction that an enclave refuses, and none that would spoil a program's
//! state: a trap saves only XMM0-15, and leaves the rest of the vector state in the processor.

use bellows_abi::page::Perms;
use bellows_test::Instance;
use iced_x86::{
    CpuidFeature, Decoder, DecoderError, DecoderOptions, EncodingKind, Instruction, Mnemonic,
};

/// ENCLU, RET and the text that marks them for the emulator.
const THUNK: &[u8] = b"\x0f\x01\xd7\xc3ENCLUTHK";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offence {
    Undecodable,
    IllegalInAnEnclave,
    WideVectors,
    X87OrMmx,
    FloatArithmetic,
}

fn offence(instruction: &Instruction) -> Option<Offence> {
    use CpuidFeature::{FPU, FPU287, FPU387, MMX};
    use Mnemonic::{Cpuid, In, Int, Iretq, Out, Rdpmc, Sgdt, Sidt, Syscall, Sysenter, Wait};
    /// The floating-point instructions that only move bits, and so leave MXCSR alone.
    const MOVES: [&str; 8] = [
        "Mov", "And", "Or", "Xor", "Blend", "Shuf", "Unpck", "Insert",
    ];

    let mnemonic = instruction.mnemonic();
    let name = format!("{mnemonic:?}");
    let registers = || (0..instruction.op_count()).map(|index| instruction.op_register(index));
    let mut features = instruction.cpuid_features().iter();
    let on_floats = registers().any(|register| register.is_xmm())
        && !name.starts_with('P')
        && ["ps", "pd", "ss", "sd"]
            .iter()
            .any(|end| name.ends_with(end));
    let only_moves = MOVES.iter().any(|start| name.starts_with(start)) || name == "Extractps";

    if instruction.is_invalid() {
        Some(Offence::Undecodable)
    } else if matches!(
        mnemonic,
        Syscall | Sysenter | Int | Cpuid | In | Out | Iretq | Rdpmc | Sgdt | Sidt
    ) {
        Some(Offence::IllegalInAnEnclave)
    } else if instruction.encoding() != EncodingKind::Legacy {
        Some(Offence::WideVectors)
    } else if mnemonic == Wait
        || features.any(|feature| matches!(feature, FPU | FPU287 | FPU387 | MMX))
        || registers().any(|register| register.is_mm())
    {
        Some(Offence::X87OrMmx)
    } else {
        (name.starts_with("Cvt") || on_floats && !only_moves).then_some(Offence::FloatArithmetic)
    }
}

/// The vDSO's ELF tables lie before its code, and end with the name of its last function.
fn vdso_tables_len(code: &[u8]) -> Option<usize> {
    const LAST_NAME: &[u8] = b"__vdso_time\0";
    let tables = code.get(..1024).filter(|it| it.starts_with(b"\x7fELF"))?;
    let name = tables
        .windows(LAST_NAME.len())
        .position(|it| it == LAST_NAME)?;
    Some(name + LAST_NAME.len())
}

/// Decodes from the first byte to the last, and gives each offence with its offset.
fn offences(code: &[u8]) -> Vec<(usize, Offence)> {
    let mut found = Vec::new();
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.can_decode() {
        let at = decoder.position();
        if code[at..].starts_with(THUNK) {
            decoder.set_position(at + THUNK.len()).unwrap();
            continue;
        }
        if let Some(len) = vdso_tables_len(&code[at..]) {
            decoder.set_position(at + len).unwrap();
            continue;
        }
        let instruction = decoder.decode();
        let is_last_byte_of_padding =
            decoder.last_error() == DecoderError::NoMoreBytes && code[at..] == [0];
        if !is_last_byte_of_padding {
            found.extend(offence(&instruction).map(|offence| (at, offence)));
        }
    }
    found
}

/// Each run of executable pages in a built enclave.
fn libos_code() -> Vec<Vec<u8>> {
    let enclave = Instance::new([]).build().signed_enclave();
    let executable = enclave
        .initial_pages()
        .filter(|pages| pages.perms.is_some_and(|perms| perms.contains(Perms::EXEC)));
    executable.filter_map(|pages| pages.measured).collect()
}

#[test]
fn the_libos_has_no_forbidden_instruction() {
    let code = libos_code();
    assert!(code.iter().map(Vec::len).sum::<usize>() > 100_000);
    for run in code {
        assert_eq!(offences(&run), []);
    }
}

#[test]
fn each_kind_is_found_when_it_is_planted_in_the_libos() {
    let code = libos_code().concat();
    let thunk = code.windows(THUNK.len()).position(|bytes| bytes == THUNK);
    // The thunk's padding is decoded like any other code.
    let at = thunk.unwrap() + THUNK.len();
    let planted: [(&str, &[u8], Offence); 14] = [
        ("syscall", b"\x0f\x05", Offence::IllegalInAnEnclave),
        ("sysenter", b"\x0f\x34", Offence::IllegalInAnEnclave),
        ("int 0x80", b"\xcd\x80", Offence::IllegalInAnEnclave),
        ("cpuid", b"\x0f\xa2", Offence::IllegalInAnEnclave),
        ("vzeroupper", b"\xc5\xf8\x77", Offence::WideVectors),
        (
            "vpxord zmm",
            b"\x62\xf1\x7d\x48\xef\xc0",
            Offence::WideVectors,
        ),
        ("fld1", b"\xd9\xe8", Offence::X87OrMmx),
        ("pxor mm", b"\x0f\xef\xc0", Offence::X87OrMmx),
        ("addsd", b"\xf2\x0f\x58\xc1", Offence::FloatArithmetic),
        ("mulps", b"\x0f\x59\xc1", Offence::FloatArithmetic),
        ("ucomisd", b"\x66\x0f\x2e\xc1", Offence::FloatArithmetic),
        ("cvttsd2si", b"\xf2\x0f\x2c\x00", Offence::FloatArithmetic),
        (
            "roundss",
            b"\x66\x0f\x3a\x0a\xc1\x00",
            Offence::FloatArithmetic,
        ),
        ("push es", b"\x06", Offence::Undecodable),
    ];
    for (name, bytes, expected) in planted {
        let mut code = code.clone();
        code[at..][..bytes.len()].copy_from_slice(bytes);
        assert_eq!(offences(&code), [(at, expected)], "{name}");
    }
}
