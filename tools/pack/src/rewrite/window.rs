//! Picks the instructions that make room for the jump at each site.

use std::ops::Range;

use bellows_abi::patch::JUMP_LEN;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::SYSCALL;
use super::elf::Program;
use super::flow::falls_through;
use super::marks::{Mark, Marks};

const MAX_INSTRUCTION_LEN: u64 = 15;

/// `mov eax, 15` and `mov rax, 15`. Unwinders know a signal frame by these and the `syscall`.
const SIGRETURN_LOADS: [&[u8]; 2] = [b"\xb8\x0f\0\0\0", b"\x48\xc7\xc0\x0f\0\0\0"];

/// Consecutive instructions to displace. Either they end at the `syscall` or they include it.
pub struct Window<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// The address of the `syscall`.
    pub site: u64,
}

impl Window<'_> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }
}

/// Returns disjoint windows, in order, for those of `sites` that have one.
pub fn choose<'a>(program: &Program<'a>, marks: &mut Marks, sites: &[u64]) -> Vec<Window<'a>> {
    let mut windows = Vec::new();
    let mut open = sites.to_vec();
    // Every site has its chance of the better form before a neighbour can take its instructions.
    for form in [Site::before, Site::around] {
        open.retain(|&address| {
            let site = Site {
                program,
                marks,
                address,
            };
            let Some(range) = form(&site).filter(|range| site.permits(range)) else {
                return true;
            };
            marks.set_all(range.start..range.end.max(site_end(address)), Mark::PINNED);
            windows.push(Window {
                start: range.start,
                bytes: program.bytes(range),
                site: address,
            });
            false
        });
    }
    windows.sort_unstable_by_key(|window| window.start);
    windows
}

fn site_end(address: u64) -> u64 {
    address + SYSCALL.len() as u64
}

fn has_room(range: &Range<u64>) -> bool {
    range.end - range.start >= JUMP_LEN.into()
}

struct Site<'a> {
    program: &'a Program<'a>,
    marks: &'a Marks,
    address: u64,
}

impl Site<'_> {
    /// A window that leaves the `syscall` in place, so that the call returns to the program's own
    /// code, where unwinders find their way.
    fn before(site: &Site) -> Option<Range<u64>> {
        let mut range = site.previous(site.address)?.ip()..site.address;
        while !has_room(&range) {
            range.start = site.grow_back(range.start)?;
        }
        Some(range)
    }

    /// A window that swallows the `syscall`.
    fn around(site: &Site) -> Option<Range<u64>> {
        let mut range = site.address..site_end(site.address);
        // Thread cancellation compares the interrupted address with a label here.
        if site.marks.has(range.end, Mark::POINTED_AT) {
            return None;
        }
        while !has_room(&range)
            && let Some(start) = site.grow_back(range.start)
        {
            range.start = start;
        }
        while !has_room(&range) {
            let next = site.movable(range.end)?;
            range.end = next.next_ip();
            if !falls_through(&next) {
                break;
            }
        }
        has_room(&range).then_some(range)
    }

    /// The start of a window that begins one instruction before `start`.
    fn grow_back(&self, start: u64) -> Option<u64> {
        let buries = self.marks.has(start, Mark::TARGET);
        self.previous(start).filter(|_| !buries).map(|i| i.ip())
    }

    /// The movable instruction from which control falls to `address`.
    fn previous(&self, address: u64) -> Option<Instruction> {
        let mut starts = address.saturating_sub(MAX_INSTRUCTION_LEN)..address;
        let start = starts.rfind(|&start| self.marks.has(start, Mark::DECODED))?;
        self.movable(start)
            .filter(|i| i.next_ip() == address && falls_through(i))
    }

    fn movable(&self, address: u64) -> Option<Instruction> {
        let instruction = self.program.instruction_at(address);
        let is_free = !self.marks.any(address..instruction.next_ip(), Mark::PINNED);
        (self.marks.has(address, Mark::REACHED) && is_free && is_movable(&instruction))
            .then_some(instruction)
    }

    fn permits(&self, window: &Range<u64>) -> bool {
        let Self {
            program,
            marks,
            address,
        } = *self;
        let end = window.end.max(site_end(address));
        let is_plain = program.bytes(address..site_end(address)) == SYSCALL;
        let is_sigreturn = SIGRETURN_LOADS.contains(&program.bytes(window.start..address));
        let in_one_section = program.bytes(window.start..end).len() as u64 == end - window.start;
        let is_single = program.instruction_at(window.start).next_ip() == window.end;
        let decodings_agree = (window.start.saturating_sub(MAX_INSTRUCTION_LEN)..end)
            .all(|at| marks.has(at, Mark::DECODED) || !marks.has(at, Mark::REACHED));
        is_plain
            && !is_sigreturn
            && in_one_section
            && decodings_agree
            && marks.has(address, Mark::REACHED)
            && !marks.any(window.start..end, Mark::PINNED)
            && !marks.any(window.start + 1..window.end, Mark::TARGET)
            && (is_single || !marks.any(window.clone(), Mark::OPAQUE))
    }
}

/// Whether a stub can run the instruction. It must not fault there, short of a stack overflow: a
/// handler would not recognise the address.
fn is_movable(instruction: &Instruction) -> bool {
    use Mnemonic::{
        Add, And, Cdqe, Cmp, Dec, Inc, Lea, Mov, Movsx, Movsxd, Movzx, Neg, Nop, Not, Or, Pop,
        Push, Sar, Shl, Shr, Sub, Test, Xchg, Xor,
    };
    let is_branch = instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near();
    let is_ordinary = matches!(
        instruction.mnemonic(),
        Add | And
            | Cdqe
            | Cmp
            | Dec
            | Inc
            | Lea
            | Mov
            | Movsx
            | Movsxd
            | Movzx
            | Neg
            | Nop
            | Not
            | Or
            | Pop
            | Push
            | Sar
            | Shl
            | Shr
            | Sub
            | Test
            | Xchg
            | Xor
    );
    // Of the conditional instructions, `cmovcc` and `setcc` are those with no branch operand.
    let is_select = instruction.condition_code() != ConditionCode::None
        && instruction.op0_kind() == OpKind::Register;
    let is_harmless = |operand| match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).is_gpr(),
        OpKind::Memory if matches!(instruction.mnemonic(), Lea | Nop) => {
            instruction.memory_base() != Register::EIP
        }
        OpKind::Memory => {
            let place = (instruction.segment_prefix(), instruction.memory_base());
            instruction.memory_index() == Register::None
                && matches!(
                    place,
                    (Register::None, Register::RSP | Register::RIP)
                        | (Register::FS, Register::None)
                )
        }
        _ => true,
    };
    (is_branch || is_ordinary || is_select || instruction.code() == Code::Retnq)
        && (0..instruction.op_count()).all(is_harmless)
}
