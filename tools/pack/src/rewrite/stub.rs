//! Encodes the stub for a window. What a stub adds changes neither flags nor the stack.

use bellows_abi::patch::{Fixup, JUMP_OPCODE, MOVED_SYSCALL, SegmentPatches, Site};
use iced_x86::{Code, ConditionCode, ConstantOffsets, Decoder, DecoderOptions, Instruction};

use super::SYSCALL;
use super::elf::Segment;
use super::window::Window;

/// `lea rcx, [rip + rel32]`, without its operand.
const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];

/// `jmp gs:[0]`.
const ENTER_LIBOS: [u8; 8] = [0x65, 0xff, 0x24, 0x25, 0, 0, 0, 0];

/// `jo rel32`, without its operand. The other conditions follow it in iced's order.
const JUMP_IF_OVERFLOW: [u8; 2] = [0x0f, 0x80];

/// Adds the site and the stub of `window`.
pub fn emit(patches: &mut SegmentPatches, segment: &Segment, window: &Window) {
    patches.sites.push(Site {
        offset: segment.offset_of(window.start),
        len: u8::try_from(window.bytes.len())
            .expect("a window is four bytes and one instruction at most"),
        stub: patches.stubs.len(),
    });
    let mut stub = Stub { patches, segment };
    let mut decoder = Decoder::with_ip(64, window.bytes, window.start, DecoderOptions::NONE);
    while decoder.can_decode() {
        let start = decoder.position();
        let instruction = decoder.decode();
        let offsets = decoder.get_constant_offsets(&instruction);
        stub.relocate(
            &instruction,
            &window.bytes[start..decoder.position()],
            &offsets,
        );
    }
    let end = window.range().end;
    if end == window.site {
        stub.relative(&LEA_RCX, end + SYSCALL.len() as u64);
        stub.push(&ENTER_LIBOS);
    } else {
        stub.relative(&[JUMP_OPCODE], end);
    }
}

struct Stub<'a> {
    patches: &'a mut SegmentPatches,
    segment: &'a Segment,
}

impl Stub<'_> {
    fn relocate(&mut self, instruction: &Instruction, bytes: &[u8], offsets: &ConstantOffsets) {
        if instruction.code() == Code::Syscall {
            self.push(&MOVED_SYSCALL);
        } else if instruction.is_jcc_short_or_near() {
            let mut opcode = JUMP_IF_OVERFLOW;
            opcode[1] += instruction.condition_code() as u8 - ConditionCode::o as u8;
            self.relative(&opcode, instruction.near_branch_target());
        } else if instruction.is_jmp_short_or_near() {
            self.relative(&[JUMP_OPCODE], instruction.near_branch_target());
        } else if instruction.is_ip_rel_memory_operand() {
            let target = instruction.ip_rel_memory_address();
            self.push_with_field(bytes, offsets.displacement_offset(), target);
        } else {
            self.push(bytes);
        }
    }

    /// Adds an instruction that ends in the distance to `target`.
    fn relative(&mut self, opcode: &[u8], target: u64) {
        self.push_with_field(&[opcode, &[0; 4]].concat(), opcode.len(), target);
    }

    fn push_with_field(&mut self, bytes: &[u8], field: usize, target: u64) {
        let start = self.patches.stubs.len();
        self.patches.fixups.push(Fixup {
            field: start + field,
            next: start + bytes.len(),
            target: self.segment.offset_of(target),
        });
        self.push(bytes);
    }

    fn push(&mut self, bytes: &[u8]) {
        self.patches.stubs.extend_from_slice(bytes);
    }
}
