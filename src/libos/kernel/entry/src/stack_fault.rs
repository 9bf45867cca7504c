//! Checks the host's word that a program took a #SS, of which the processor keeps no record.
//!
//! Unchecked, it would let the host send SIGBUS at any instruction. A #SS comes of an address that
//! is not canonical and is based on RSP or RBP, so only that much of an instruction is decoded.

use bellows_rt::user::Registers;

const RSP: usize = 4;
const RBP: usize = 5;
const LEAVE: u8 = 0xc9;

/// Whether no displacement could make `address` canonical.
fn is_wild(address: u64) -> bool {
    const DISPLACEMENT: u64 = 1 << 31;
    ((1 << 47) + DISPLACEMENT..(u64::MAX << 47) - DISPLACEMENT).contains(&address)
}

/// Whether the instruction at the start of `code` faults on the stack segment.
pub fn is_certain(code: &[u8], registers: &Registers) -> bool {
    is_wild(registers.rsp) || stack_address(code, registers).is_some_and(is_wild)
}

/// The address that the instruction accesses through RSP or RBP, less its displacement.
fn stack_address(code: &[u8], registers: &Registers) -> Option<u64> {
    let &Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = registers;
    let values = [
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
    ];
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x66 | 0xf0 | 0xf2 | 0xf3);
    let (rex, code) = match &code[code.iter().take_while(is_prefix).count()..] {
        [rex @ 0x40..=0x4f, rest @ ..] => (*rex, rest),
        code => (0, code),
    };
    let (rex, operand) = match code {
        [LEAVE, ..] => return Some(rbp),
        // VZEROUPPER, which has no operand.
        [0xc5, _, 0x77, ..] | [0xc4, _, _, 0x77, ..] => return None,
        [0xc5, _, _, rest @ ..] => (0, rest),
        // Longer VEX and EVEX prefixes hold the bits of REX inverted.
        [0xc4, bits, _, _, rest @ ..] | [0x62, bits, _, _, _, rest @ ..] => (!bits >> 5, rest),
        [0x0f, 0x38 | 0x3a, _, rest @ ..] => (rex, rest),
        [0x0f, opcode, rest @ ..] if escaped_accesses_operand(*opcode) => (rex, rest),
        [opcode, rest @ ..] if accesses_operand(*opcode) => (rex, rest),
        _ => return None,
    };
    let (&modrm, rest) = operand.split_first()?;
    let register = |field: u8, rex_bit: u8| usize::from(field & 7 | (rex >> rex_bit & 1) << 3);
    let (base, scaled) = match (usize::from(modrm & 7), rest) {
        (RSP, &[sib, ..]) => match register(sib >> 3, 1) {
            RSP => (register(sib, 0), 0),
            index => (register(sib, 0), values[index] << (sib >> 6)),
        },
        _ => (register(modrm, 0), 0),
    };
    // Mode 3 is a register, and in mode 0 the number of RBP means that there is no base.
    matches!((modrm >> 6, base), (0..=2, RSP) | (1 | 2, RBP))
        .then(|| values[base].wrapping_add(scaled))
}

/// Whether a one-byte opcode has a ModRM byte, and accesses the memory that it names.
fn accesses_operand(opcode: u8) -> bool {
    (opcode < 0x40 && opcode & 4 == 0)
        || matches!(opcode, 0x63 | 0x69 | 0x6b | 0x80..=0x8c | 0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff)
}

/// The same for an opcode that follows 0x0f.
fn escaped_accesses_operand(opcode: u8) -> bool {
    matches!(opcode, 0x10..=0x17 | 0x28..=0x2f | 0x40..=0x76 | 0x7c..=0x7f | 0x90..=0x9f | 0xa3..=0xa5 | 0xab..=0xc7 | 0xd0..=0xfe)
}
