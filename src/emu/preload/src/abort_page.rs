//! Host accesses to the EPC on a processor that lets them complete: reads give all ones, and
//! writes are dropped.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use libc::{
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
    REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
};

/// Where a signal frame keeps each register, by the register's number.
const FRAME_SLOTS: [i32; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

fn decode(code: &[u8]) -> Instruction {
    Decoder::new(64, code, DecoderOptions::NONE).decode()
}

/// Builds the decoder's tables, which a signal handler has no room for.
pub fn prepare() {
    std::hint::black_box(decode(&[]));
}

/// Finishes the instruction at the start of `code` if it is an integer move, and says whether so.
pub fn finish_access(code: &[u8], context: &mut libc::mcontext_t) -> bool {
    let instruction = decode(code);
    let value = match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movsx | Mnemonic::Movsxd => -1,
        Mnemonic::Movzx => ones(instruction.memory_size().size()),
        _ => return false,
    };
    if instruction.op0_kind() == OpKind::Register {
        let target = instruction.op0_register();
        if !target.is_gpr() {
            return false;
        }
        let slot = FRAME_SLOTS[target.full_register().number()];
        let register = &mut context.gregs[slot.unsigned_abs() as usize];
        let written = match target {
            Register::AH | Register::CH | Register::DH | Register::BH => 0xff00,
            _ => ones(target.size()),
        };
        // A 32-bit write clears the upper half.
        let kept = if target.is_gpr32() { 0 } else { !written };
        *register = *register & kept | value & written;
    }
    context.gregs[REG_RIP as usize] += instruction.len() as i64;
    true
}

fn ones(bytes: usize) -> i64 {
    (u64::MAX >> (64 - 8 * bytes)).cast_signed()
}
