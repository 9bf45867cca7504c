//! What symbols, unwind tables and Go's function table say about the code.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::elf::Elf;

/// The magics of the function tables of Go 1.18 and of Go 1.20 on.
const GO_MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

#[derive(Default)]
pub struct Functions {
    /// Where functions start.
    pub starts: Vec<u64>,
    /// Their bounds, where known. Like the other ranges, these are in order and disjoint.
    pub bounds: Vec<Range<u64>>,
    /// The bounds of those in which the unwinder may resume.
    pub with_landing_pads: Vec<Range<u64>>,
    /// What is declared to be data among the code.
    pub data: Vec<Range<u64>>,
    /// The addresses of all symbols, of whatever type.
    pub labels: Vec<u64>,
}

impl Functions {
    /// `None` if the unwind tables are malformed, since they may then hide a landing pad.
    pub fn find(elf: &Elf, code_span: &Range<u64>) -> Option<Self> {
        let mut found = Self::default();
        found.add_symbols(elf);
        found.add_frames(elf)?;
        found.bounds.extend(go_functions(elf).unwrap_or_default());
        found.starts.extend(found.bounds.iter().map(|b| b.start));
        found.starts.push(elf.entry());
        for ranges in [
            &mut found.bounds,
            &mut found.with_landing_pads,
            &mut found.data,
        ] {
            ranges.retain(|range| code_span.contains(&range.start) && !range.is_empty());
            merge(ranges);
        }
        Some(found)
    }

    fn add_symbols(&mut self, elf: &Elf) {
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            if symbol.section_index().is_none() || symbol.kind() == SymbolKind::Tls {
                continue;
            }
            let start = symbol.address();
            let range = start..start.saturating_add(symbol.size());
            self.labels.push(start);
            match symbol.kind() {
                SymbolKind::Text => self.bounds.push(range),
                SymbolKind::Data => self.data.push(range),
                _ => {}
            }
        }
    }

    fn add_frames(&mut self, elf: &Elf) -> Option<()> {
        let Some(section) = elf.section_by_name(".eh_frame") else {
            return Some(());
        };
        let frames = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = frames.entries(&bases);
        while let Some(entry) = entries.next().ok()? {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            let frame = partial.parse(EhFrame::cie_from_offset).ok()?;
            let range = frame.initial_address()..frame.end_address();
            if frame.lsda().is_some() {
                self.with_landing_pads.push(range.clone());
            }
            // A signal trampoline's entry starts a byte before its first instruction.
            if !frame.is_signal_trampoline() {
                self.bounds.push(range);
            }
        }
        Some(())
    }
}

/// A stripped Go program has neither symbols nor `.eh_frame`, but its runtime needs this table.
fn go_functions(elf: &Elf) -> Option<Vec<Range<u64>>> {
    let names = [".gopclntab", ".data.rel.ro.gopclntab"];
    let section = names.iter().find_map(|name| elf.section_by_name(name))?;
    let table = section.data().ok()?;
    let word = |index: usize| Some(u64::from_le_bytes(*table.as_chunks().0.get(index)?));
    let (count, text, rows) = (word(1)?, word(3)?, word(8)?);
    // The address of the text is zero where a relocation supplies it.
    if !GO_MAGICS.contains(&u32::from_le_bytes(*table.first_chunk()?)) || text == 0 {
        return None;
    }
    // A row starts with a function's offset in the text; one more row gives the end.
    let rows = table.get(usize::try_from(rows).ok()?..)?.as_chunks().0;
    let offsets = rows
        .iter()
        .step_by(2)
        .take(usize::try_from(count).ok()?.checked_add(1)?);
    let starts: Vec<u64> = offsets
        .map(|offset| text.saturating_add(u32::from_le_bytes(*offset).into()))
        .collect();
    Some(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
}

/// Sorts the ranges and joins those that overlap. Those that only touch stay apart.
fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
}
