//! A crash report, as [`bellows_abi::crash`] defines it.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::crash::HEAD_LEN;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::inspect::Registers;
use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::buffer::{reserve, zeroed};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_mm::{AddressSpace, FilePages, MappingInfo};
use bellows_task::Task;
use bellows_task::debug::Crash;

use super::elf::{self, Segment};
use crate::memory;

/// The most of each stack that is kept, from its pointer up.
const STACK_LEN: usize = 256 << 10;
/// The most files whose first bytes are kept.
const MAX_HEADS: usize = 256;

/// Bytes of memory, and their address.
type Piece = (usize, Vec<u8>);

/// After an overflow, the pointer lies below the stack.
fn stack(memory: &AddressSpace, mappings: &[MappingInfo], pointer: usize) -> Option<Piece> {
    let stack = mappings
        .iter()
        .find(|it| it.range.end() > pointer && it.perms.contains(Perms::WRITE))?;
    let start = stack.range.start().max(pointer - pointer % PAGE_SIZE);
    let end = stack.range.end().min(pointer.saturating_add(STACK_LEN));
    let mut bytes = zeroed(end.checked_sub(start)?).ok()?;
    let count = memory::read(memory, start, &mut bytes);
    bytes.truncate(count);
    Some((start, bytes))
}

fn head(mapping: &MappingInfo) -> Option<Piece> {
    let (content, _) = mapping.file.as_ref().filter(|(_, offset)| *offset == 0)?;
    let mut bytes = zeroed(HEAD_LEN).ok()?;
    let count = FilePages::of(&**content).read(0, &mut bytes).ok()?;
    bytes.truncate(count);
    Some((mapping.range.start(), bytes))
}

pub fn make(task: &Task, crash: &Crash) -> Result<Vec<u8>> {
    let (memory, threads) = (task.memory(), &crash.threads[..1]);
    let mut mappings = memory.mappings();
    let own = stack(memory, &mappings, threads[0].1.general[Registers::RSP]);
    // A handler may have run on a stack of its own.
    let interrupted = own.as_ref().and_then(|(start, bytes)| {
        let mut pointers = memory::interrupted_stacks(*start, bytes);
        let elsewhere = pointers.find(|it| !(*start..start + bytes.len()).contains(it))?;
        stack(memory, &mappings, elsewhere)
    });
    let file_of = |it: &MappingInfo| {
        it.file
            .as_ref()
            .map(|(content, _)| Arc::as_ptr(content).addr())
    };
    let code = mappings.iter().filter(|it| it.perms.contains(Perms::EXEC));
    let code: Vec<_> = code.filter_map(file_of).collect();
    mappings.retain(|it| file_of(it).is_some_and(|file| code.contains(&file)));
    let heads = mappings.iter().filter_map(head).take(MAX_HEADS);
    let pieces: Vec<_> = own.into_iter().chain(interrupted).chain(heads).collect();

    let segment = |(address, bytes): &Piece| Segment {
        address: *address,
        len: bytes.len(),
        perms: Perms::READ,
        kept: bytes.len(),
    };
    let segments: Vec<_> = pieces.iter().map(segment).collect();
    let mut report = elf::head(&elf::notes(task, crash, threads, &mappings)?, &segments)?;
    reserve(&mut report, segments.iter().map(|it| it.kept).sum())?;
    pieces.iter().for_each(|(_, bytes)| report.extend(bytes));
    ensure!(
        report.len() <= DATA_SIZE,
        EFBIG,
        "too many files are mapped"
    );
    Ok(report)
}
