//! Mapping the segments of an ELF file.

use alloc::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms, page_floor};
use bellows_base::errno::Result;
use bellows_mm::{AddressSpace, Backing, Content, Map};
use bellows_vm::{Kind, Placement};
use linux_raw_sys::errno::ENOMEM;
use rangemap::RangeSet;

use super::elf::{Elf, Position, Segment};
use super::{Cause, elf};

/// Where a file's parts are in memory.
pub struct Mapped {
    /// What was added to its addresses, wrapping.
    pub bias: usize,
    pub entry: usize,
    /// The address of its program headers, or 0.
    pub headers: usize,
    pub header_count: usize,
    /// The address after its last byte.
    pub end: usize,
}

pub fn map(
    memory: &Arc<AddressSpace>,
    elf: &Elf,
    content: &Arc<dyn Content>,
) -> core::result::Result<Mapped, Cause> {
    let span = elf.span;
    let wanted = match elf.position {
        Position::Fixed => Placement::Exactly(span.start()),
        Position::Independent { .. } => Placement::Anywhere,
    };
    let kept = memory.hold_kept(Some(content), span.len(), wanted);
    let (held, bias) = match elf.position {
        _ if let Some(held) = kept => (held, held.start().wrapping_sub(span.start())),
        Position::Fixed => match hold(memory, span.len(), wanted) {
            Ok(held) => (held, 0),
            // More user memory would help only a file that starts inside it.
            Err(error) if error.errno == ENOMEM && memory.span().contains(span.start()) => {
                return Err(error.into());
            }
            Err(_) => return Err(Cause::FixedAddress(span)),
        },
        Position::Independent { alignment } => {
            let held = hold(
                memory,
                span.len() + (alignment - PAGE_SIZE),
                Placement::Anywhere,
            )?;
            let least = held.start().wrapping_sub(span.start());
            (held, least.wrapping_add(alignment - 1) & !(alignment - 1))
        }
    };
    let mut used = RangeSet::new();
    for segment in &elf.segments {
        let pages = map_segment(memory, segment, bias, content)?;
        used.insert(pages.start()..pages.end());
    }
    for hole in used.gaps(&(held.start()..held.end())) {
        memory.unmap(PageRange::new(hole.start, hole.end))?;
    }
    let extent = PageRange::sized(span.start().wrapping_add(bias), span.len());
    memory.note_extent(extent, Some(content));
    Ok(Mapped {
        bias,
        entry: elf.entry.wrapping_add(bias),
        headers: elf
            .headers_address()
            .map_or(0, |address| address.wrapping_add(bias)),
        header_count: elf.header_count(),
        end: elf.end.wrapping_add(bias),
    })
}

/// Keeps addresses for later mappings.
pub fn hold(memory: &Arc<AddressSpace>, len: usize, placement: Placement) -> Result<PageRange> {
    let perms = Perms::empty();
    memory.map(Map {
        len,
        placement,
        perms,
        kind: Kind::Held,
        backing: Backing::Zero,
    })
}

fn map_segment(
    memory: &Arc<AddressSpace>,
    segment: &Segment,
    bias: usize,
    content: &Arc<dyn Content>,
) -> Result<PageRange> {
    let replace = |range: PageRange, backing| {
        let placement = Placement::Replace(range.start());
        let perms = segment.perms;
        memory.map(Map {
            len: range.len(),
            placement,
            perms,
            kind: Kind::Dense,
            backing,
        })
    };
    let address = segment.address.wrapping_add(bias);
    let all = elf::pages(address, segment.len);
    let mut zeros = all;
    if segment.file_len > 0 {
        let from_file = elf::pages(address, segment.file_len);
        let has_bss = segment.file_len < segment.len;
        let backing = Backing::File {
            content: content.clone(),
            offset: segment.offset - (address - page_floor(address)) as u64,
            zero_from: has_bss.then(|| segment.offset + segment.file_len as u64),
        };
        replace(from_file, backing)?;
        zeros = PageRange::new(from_file.end(), all.end());
    }
    if !zeros.is_empty() {
        replace(zeros, Backing::Zero)?;
    }
    Ok(all)
}
