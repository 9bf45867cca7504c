//! Finds a two-byte instruction in a loaded object, and nothing that only looks like it.
//!
//! The unwind tables give the function around each pair of bytes. The pair counts if control flow
//! from the function's start reaches it, and reaches no other instruction that overlaps it.

use std::collections::{BTreeMap, BTreeSet};

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

const OPCODE_BYTES: u64 = 2;
const LONGEST_INSTRUCTION: u64 = 15;

/// Bytes and their address.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Segment<'a> {
    /// The bytes from `address` on, if there are any.
    fn tail(self, address: u64) -> Option<&'a [u8]> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(offset..).filter(|tail| !tail.is_empty())
    }

    fn instructions(self, address: u64) -> impl Iterator<Item = Instruction> {
        let bytes = self.tail(address).unwrap_or_default();
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter()
    }
}

/// The addresses of the instructions `opcode` in `code`. The object's `.eh_frame_hdr` is at `index`,
/// and lies with its `.eh_frame` in `constants`.
pub fn sites(opcode: [u8; 2], code: Segment, index: u64, constants: &[Segment]) -> Vec<u64> {
    memchr::memmem::find_iter(code.bytes, &opcode)
        .map(|offset| code.address + offset as u64)
        .filter(|&site| {
            function_at(site, code, index, constants)
                .is_some_and(|body| starts_instruction(site, body))
        })
        .collect()
}

fn function_at<'a>(
    site: u64,
    code: Segment<'a>,
    index: u64,
    constants: &[Segment],
) -> Option<Segment<'a>> {
    let tail = |address| constants.iter().find_map(|segment| segment.tail(address));
    let bases = BaseAddresses::default().set_eh_frame_hdr(index);
    let header = EhFrameHdr::new(tail(index)?, LittleEndian);
    let header = header.parse(&bases, 8).ok()?;
    let frames_at = header.eh_frame_ptr().direct().ok()?;
    let frames = EhFrame::new(tail(frames_at)?, LittleEndian);
    let bases = bases.set_eh_frame(frames_at);
    let entry = (header.table()?)
        .fde_for_address(&frames, &bases, site, EhFrame::cie_from_offset)
        .ok()?;
    let address = entry.initial_address();
    let bytes = code.tail(address)?.get(..entry.len().try_into().ok()?)?;
    Some(Segment { address, bytes })
}

fn starts_instruction(site: u64, function: Segment) -> bool {
    let mut reached = BTreeMap::new();
    follow(function, vec![function.address], &mut reached);
    // The targets of a jump table are unknown. They are taken to be the instructions of a straight
    // reading of the function, if that is valid and agrees with all that is known.
    if (reached.values()).any(|known| known.flow_control() == FlowControl::IndirectBranch) {
        let straight: Vec<_> = function.instructions(function.address).collect();
        let starts: BTreeSet<_> = straight.iter().map(Instruction::ip).collect();
        if !straight.iter().any(Instruction::is_invalid)
            && reached.keys().all(|known| starts.contains(known))
        {
            follow(function, starts.into_iter().collect(), &mut reached);
        }
    }
    let mut overlapping = reached
        .range(site.saturating_sub(LONGEST_INSTRUCTION)..site + OPCODE_BYTES)
        .filter(|(_, instruction)| instruction.next_ip() > site);
    overlapping
        .next()
        .is_some_and(|(&start, first)| start == site && !first.is_invalid())
        && overlapping.next().is_none()
}

/// Adds to `reached` the instructions of the function that direct control flow gets to.
fn follow(function: Segment, mut starts: Vec<u64>, reached: &mut BTreeMap<u64, Instruction>) {
    while let Some(start) = starts.pop() {
        for instruction in function.instructions(start) {
            if reached.insert(instruction.ip(), instruction).is_some() {
                break;
            }
            // An instruction that has no target gives 0, which is in no function.
            starts.push(instruction.near_branch_target());
            if matches!(
                instruction.flow_control(),
                FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
                    | FlowControl::Return
                    | FlowControl::Exception
            ) {
                break;
            }
        }
    }
}
