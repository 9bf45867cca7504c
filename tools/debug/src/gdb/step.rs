//! Where a thread can be after one instruction. An enclave has no trap flag, so it stops there by
//! breakpoints.

use std::ops::Range;

use bellows_abi::inspect::Registers;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

const LONGEST_INSTRUCTION: usize = 15;
const RT_SIGRETURN: usize = 15;
/// Where a `ucontext_t` has RIP.
const SAVED_RIP: usize = 168;

/// Reads memory, as far as it can be read.
type Read<'a> = &'a dyn Fn(usize, usize) -> Vec<u8>;

fn word(read: Read<'_>, address: usize) -> Option<usize> {
    read(address, 8).try_into().ok().map(usize::from_le_bytes)
}

fn value(registers: &Registers, register: Register) -> Option<usize> {
    match register {
        Register::FS => Some(registers.fs_base),
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        _ => register
            .is_gpr()
            .then(|| registers.general[register.full_register().number()]),
    }
}

fn indirect_target(
    instruction: &Instruction,
    registers: &Registers,
    read: Read<'_>,
) -> Option<usize> {
    if instruction.op0_kind() == OpKind::Register {
        return value(registers, instruction.op0_register());
    }
    let address = instruction.virtual_address(0, 0, |register, _, _| {
        Some(value(registers, register)? as u64)
    });
    word(read, address?.try_into().ok()?)
}

/// A function of the vDSO counts as one instruction, since its code cannot be changed.
pub fn targets(registers: &Registers, vdso: &Range<usize>, read: Read<'_>) -> Vec<usize> {
    let [rax, rsp, rip] = [0, Registers::RSP, Registers::RIP].map(|index| registers.general[index]);
    let code = read(rip, LONGEST_INSTRUCTION);
    let instruction = Decoder::with_ip(64, &code, rip as u64, DecoderOptions::NONE).decode();
    let [next, near] = [instruction.next_ip(), instruction.near_branch_target()]
        .map(|it| usize::try_from(it).ok());
    let indirect =
        || indirect_target(&instruction, registers, read).filter(|it| !vdso.contains(it));
    let targets = match instruction.flow_control() {
        _ if vdso.contains(&rip) => [word(read, rsp), None],
        _ if instruction.code() == Code::Syscall && rax == RT_SIGRETURN => {
            [word(read, rsp.wrapping_add(SAVED_RIP)), None]
        }
        _ if instruction.code() == Code::Syscall => [next, None],
        FlowControl::Call | FlowControl::UnconditionalBranch => [near, None],
        FlowControl::ConditionalBranch => [near, next],
        FlowControl::Return => [word(read, rsp), None],
        FlowControl::IndirectCall => [indirect().or(next), None],
        FlowControl::IndirectBranch => [indirect().or_else(|| word(read, rsp)), None],
        _ => [next, None],
    };
    targets.into_iter().flatten().collect()
}
