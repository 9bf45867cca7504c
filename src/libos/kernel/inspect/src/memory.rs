//! What debuggers and core files show of a process.

use alloc::vec::Vec;

use bellows_base::user::UserAddr;
use bellows_mm::AddressSpace;
use bellows_rt::vdso;
use bellows_task::process::Description;
use bellows_task::signal::SELECTORS;
use zerocopy::IntoBytes;

pub const WORD: usize = size_of::<usize>();
/// How far before its selectors a signal frame has the interrupted RIP and RSP.
const RIP_DISTANCE: usize = 2 * WORD;
const RSP_DISTANCE: usize = 3 * WORD;

fn word_at(bytes: &[u8], at: usize) -> Option<usize> {
    bytes
        .get(at..)?
        .first_chunk()
        .copied()
        .map(usize::from_le_bytes)
}

/// The positions of the aligned words in `len` bytes from `address`.
fn words(address: usize, len: usize) -> impl Iterator<Item = usize> {
    (address.wrapping_neg() % WORD..len.saturating_sub(WORD - 1)).step_by(WORD)
}

/// Reads up to the first byte that cannot be read, and returns the count. A signal frame that would
/// return to a stub names the program's own instruction instead, so that it can be unwound.
pub fn read(memory: &AddressSpace, address: usize, into: &mut [u8]) -> usize {
    if let Some(rest) = vdso::bytes().get(address.wrapping_sub(vdso::address())..) {
        let count = rest.len().min(into.len());
        into[..count].copy_from_slice(&rest[..count]);
        return count;
    }
    let count = memory.peek(address, into);
    let bytes = &mut into[..count];
    for at in words(address, count) {
        let marker = bytes.get(at + RIP_DISTANCE..at + RIP_DISTANCE + WORD);
        if marker.is_some_and(|it| it != SELECTORS.as_bytes()) {
            continue;
        }
        let saved = word_at(bytes, at).unwrap_or_default();
        let original = memory.original_address(saved);
        if original != saved
            && memory.read_value(UserAddr(address + at + RIP_DISTANCE)) == Ok(SELECTORS)
        {
            bytes[at..at + WORD].copy_from_slice(&original.to_le_bytes());
        }
    }
    count
}

/// The stack pointers in the signal frames among `bytes`, which were read at `address`.
pub fn interrupted_stacks(address: usize, bytes: &[u8]) -> impl Iterator<Item = usize> {
    let markers =
        words(address, bytes.len()).filter(|&at| bytes[at..].starts_with(SELECTORS.as_bytes()));
    markers.filter_map(|at| word_at(bytes, at.checked_sub(RSP_DISTANCE)?))
}

pub fn auxiliary_vector(process: &Description) -> Vec<u8> {
    let entries = process.auxiliary.iter().chain(&[(0, 0)]);
    let words = entries.flat_map(|&(key, value)| [key as usize, value]);
    words.flat_map(usize::to_le_bytes).collect()
}
