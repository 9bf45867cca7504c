//! Redirections of `syscall` instructions, found at build time and applied at `mmap`.
//!
//! A site is overwritten with a jump to its stub. The stub runs the instructions that the jump
//! displaced and enters the LibOS by `jmp gs:[0]`, with the resume address in RCX. The two bytes
//! before every resume address are a real `syscall`, so a call restarts as it does on Linux.
//!
//! Positions are file offsets. A mapping's `bias` is its address minus its file offset, wrapping.

use alloc::vec::Vec;
use core::iter;
use core::ops::Range;

use serde::{Deserialize, Serialize};

/// The length of the `jmp rel32` that starts a patched site.
pub const JUMP_LEN: u8 = 5;

/// The opcode of `jmp rel32`.
pub const JUMP_OPCODE: u8 = 0xe9;

/// What stands for a `syscall` in a stub: `lea rcx, [rip + 10]`, `jmp gs:[0]` and then a `syscall`
/// that runs only when the LibOS steps back two bytes to restart the call.
pub const MOVED_SYSCALL: [u8; 17] = [
    0x48, 0x8d, 0x0d, 10, 0, 0, 0, 0x65, 0xff, 0x24, 0x25, 0, 0, 0, 0, 0x0f, 0x05,
];
/// `int3` fills the rest of a site, so that a stray jump into it stops the program.
const FILLER: u8 = 0xcc;

/// The redirections of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatchTable {
    /// The executable segments that have sites.
    pub segments: Vec<SegmentPatches>,
}

impl PatchTable {
    /// The patches of the executable segment that a mapping of `file_range` overlaps. Segments can
    /// share a page, so one whose sites the mapping covers comes first.
    pub fn segment(&self, file_range: Range<u64>) -> Option<&SegmentPatches> {
        let Range { start, end } = file_range;
        self.segments
            .iter()
            .filter(|patches| patches.extent.start.max(start) < patches.extent.end.min(end))
            .min_by_key(|patches| {
                let sites = patches.file_range();
                sites.start < start || end < sites.end
            })
    }
}

/// The redirections of one executable segment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentPatches {
    /// The segment's bytes in the file.
    pub extent: Range<u64>,
    /// The sites, in order and disjoint.
    pub sites: Vec<Site>,
    /// The code of all stubs, complete but for `fixups`.
    pub stubs: Vec<u8>,
    /// The references from the stubs back to the program.
    pub fixups: Vec<Fixup>,
}

/// Whole instructions that a jump to a stub replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Where they start in the file.
    pub offset: u64,
    /// Their length: at least [`JUMP_LEN`].
    pub len: u8,
    /// Where their stub starts among the stubs.
    pub stub: usize,
}

/// A 32-bit RIP-relative field in a stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fixup {
    /// Where the field is among the stubs.
    pub field: usize,
    /// Where its instruction ends among the stubs.
    pub next: usize,
    /// The address it names, minus the bias, wrapping. It may lie outside the file.
    pub target: u64,
}

impl Site {
    /// Where they end in the file.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.len.into())
    }

    /// The operand of the jump to the stub.
    fn distance(&self, bias: usize, stubs_address: usize) -> Option<[u8; 4]> {
        let address = (bias as u64).wrapping_add(self.offset);
        let stub = stubs_address.wrapping_add(self.stub);
        rel32(address.wrapping_add(JUMP_LEN.into()), stub as u64)
    }
}

impl SegmentPatches {
    /// The bytes of memory that the stubs need.
    pub fn stubs_len(&self) -> usize {
        self.stubs.len()
    }

    /// From the first site to the end of the last. Only a mapping that covers it may be patched.
    pub fn file_range(&self) -> Range<u64> {
        let start = self.sites.first().map_or(0, |site| site.offset);
        start..self.sites.last().map_or(0, Site::end)
    }

    /// Positions among the stubs, each with the position in `original` that it stands for, in order.
    /// `original` is what the file has at `site`. Every instruction's start is among them.
    pub fn positions(&self, site: &Site, original: &[u8]) -> Vec<(usize, usize)> {
        let (mut moved, mut at) = (site.stub, 0);
        let mut positions = Vec::from([(moved, at)]);
        while at < original.len() {
            let has_field = |field| self.fixups.iter().any(|it| it.field == moved + field);
            // No ModRM byte of a RIP-relative operand looks like the opcode of a jump.
            let (len, original_len) = match self.stubs.get(moved..).unwrap_or_default() {
                code if code.starts_with(&MOVED_SYSCALL) => (MOVED_SYSCALL.len(), 2),
                [JUMP_OPCODE, ..] if has_field(1) => (5, jump_len(&original[at..])),
                [0x0f, 0x80..=0x8f, ..] if has_field(2) => (6, jump_len(&original[at..])),
                _ => (1, 1),
            };
            (moved, at) = (moved + len, at + original_len);
            positions.push((moved, at));
        }
        positions
    }

    /// The code to put at `stubs_address`, or `None` if a jump or an operand would be out of reach.
    pub fn link(&self, bias: usize, stubs_address: usize) -> Option<Vec<u8>> {
        for site in &self.sites {
            site.distance(bias, stubs_address)?;
        }
        let mut code = self.stubs.clone();
        for fixup in &self.fixups {
            let next = stubs_address.wrapping_add(fixup.next) as u64;
            let target = (bias as u64).wrapping_add(fixup.target);
            *code.get_mut(fixup.field..)?.first_chunk_mut()? = rel32(next, target)?;
        }
        Some(code)
    }

    /// Overwrites the parts of sites that fall in `bytes`, the file's contents from `offset` on.
    /// The placement must be one that [`link`](Self::link) accepts; a site out of reach stays as
    /// it is.
    pub fn apply(&self, bias: usize, stubs_address: usize, offset: u64, bytes: &mut [u8]) {
        let end = offset.saturating_add(bytes.len() as u64);
        let first = self.sites.partition_point(|site| site.end() <= offset);
        for site in self.sites[first..].iter().take_while(|s| s.offset < end) {
            let Some(distance) = site.distance(bias, stubs_address) else {
                continue;
            };
            let code = iter::once(JUMP_OPCODE)
                .chain(distance)
                .chain(iter::repeat(FILLER));
            for (position, byte) in (site.offset..site.end()).zip(code) {
                let index = position.checked_sub(offset);
                if let Some(slot) = index.and_then(|i| bytes.get_mut(usize::try_from(i).ok()?)) {
                    *slot = byte;
                }
            }
        }
    }
}

/// The length of the direct jump that `code` starts with, prefixes included.
fn jump_len(code: &[u8]) -> usize {
    let len_from = |(prefixes, opcode): (usize, &u8)| match *opcode {
        0x70..=0x7f | 0xeb => Some(prefixes + 2),
        JUMP_OPCODE => Some(prefixes + 5),
        0x0f => Some(prefixes + 6),
        _ => None,
    };
    code.iter()
        .enumerate()
        .find_map(len_from)
        .unwrap_or(code.len())
}

fn rel32(next: u64, target: u64) -> Option<[u8; 4]> {
    let distance = i32::try_from(target.wrapping_sub(next).cast_signed()).ok()?;
    Some(distance.to_le_bytes())
}
