//! The layout of an ELF, checked so that the rest of the rewriter can trust it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::elf::{DF_TEXTREL, DT_FLAGS, DT_TEXTREL, SHF_ALLOC, SHF_EXECINSTR};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSegment};

use super::functions::Functions;
use super::{MAX_ELF_LEN, may_hold_syscall};

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Nothing loads at or past this address, so sums of addresses and lengths cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;

pub struct Program<'a> {
    /// The executable segments that are not writable, in order and disjoint.
    pub segments: Vec<Segment>,
    /// The loaded sections, in order and disjoint.
    pub sections: Vec<Section<'a>>,
    /// From the first byte of code to the last.
    pub code_span: Range<u64>,
    /// Whether it loads at a fixed address, so that a constant in an instruction can be a pointer.
    pub is_fixed: bool,
    pub functions: Functions,
}

pub struct Segment {
    pub addresses: Range<u64>,
    /// Its bytes in the file.
    pub extent: Range<u64>,
}

pub struct Section<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    pub is_code: bool,
}

impl Segment {
    pub fn holds(&self, range: &Range<u64>) -> bool {
        self.addresses.start <= range.start && range.end <= self.addresses.end
    }

    /// Where `address` would be in the file if the segment went on both ways, wrapping.
    pub fn offset_of(&self, address: u64) -> u64 {
        let distance = address.wrapping_sub(self.addresses.start);
        self.extent.start.wrapping_add(distance)
    }
}

impl Section<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

impl<'a> Program<'a> {
    /// `None` if the file is malformed, cannot be patched or has nothing to patch.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let elf = Elf::parse(file).ok()?;
        let is_loadable = matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic);
        if elf.architecture() != Architecture::X86_64 || !is_loadable || relocates_code(&elf)? {
            return None;
        }
        let segments = segments(&elf)?;
        let sections = sections(&elf, &segments)?;
        let code = || sections.iter().filter(|section| section.is_code);
        let code_span = code().next()?.address..code().next_back()?.addresses().end;
        if code_span.end - code_span.start > MAX_ELF_LEN
            || !code().any(|s| may_hold_syscall(s.bytes))
        {
            return None;
        }
        Some(Self {
            functions: Functions::find(&elf, &code_span)?,
            is_fixed: elf.kind() == ObjectKind::Executable,
            segments,
            sections,
            code_span,
        })
    }

    pub fn section_at(&self, address: u64) -> Option<&Section<'a>> {
        let next = self.sections.partition_point(|s| s.address <= address);
        let section = self.sections[..next].last()?;
        section.addresses().contains(&address).then_some(section)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.section_at(address).is_some_and(|s| s.is_code)
    }

    /// The bytes of `range`, as far as they are in the section where it starts.
    pub fn bytes(&self, range: Range<u64>) -> &'a [u8] {
        let bytes = self.section_at(range.start).and_then(|section| {
            let index = |address| usize::try_from(address - section.address).ok();
            let end = range.end.clamp(range.start, section.addresses().end);
            section.bytes.get(index(range.start)?..index(end)?)
        });
        bytes.unwrap_or_default()
    }

    pub fn decoder(&self, range: Range<u64>) -> Decoder<'a> {
        let start = range.start;
        Decoder::with_ip(64, self.bytes(range), start, DecoderOptions::NONE)
    }

    pub fn instruction_at(&self, address: u64) -> Instruction {
        self.decoder(address..u64::MAX).decode()
    }
}

/// Whether the loader writes to the code, where it could hit a displaced instruction.
fn relocates_code(elf: &Elf) -> Option<bool> {
    let table = elf.elf_dynamic_table().ok()?;
    Some(table.iter().any(|entry| {
        entry.tag == DT_TEXTREL || (entry.tag == DT_FLAGS && entry.val & DF_TEXTREL.0 != 0)
    }))
}

fn segments(elf: &Elf) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    for segment in elf.segments() {
        if segment.permissions().executable() && !segment.permissions().writable() {
            let len = segment.data().ok()?.len();
            segments.push(Segment {
                addresses: checked_range(segment.address(), len)?,
                extent: checked_range(segment.file_range().0, len)?,
            });
        }
    }
    let in_order = |a: &Segment, b: &Segment| {
        a.addresses.end <= b.addresses.start && a.extent.end <= b.extent.start
    };
    segments.is_sorted_by(in_order).then_some(segments)
}

fn sections<'a>(elf: &Elf<'a>, segments: &[Segment]) -> Option<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    for section in elf.sections() {
        let flags = section.elf_section_header().sh_flags(LittleEndian);
        let bytes = section.data().ok()?;
        if !flags.contains(SHF_ALLOC) || bytes.is_empty() {
            continue;
        }
        let addresses = checked_range(section.address(), bytes.len())?;
        let is_code = flags.contains(SHF_EXECINSTR);
        if is_code {
            // The loader goes by segments, so the section must show the bytes that will run.
            let next = segments.partition_point(|s| s.addresses.start <= addresses.start);
            let segment = segments[..next].last().filter(|s| s.holds(&addresses))?;
            if segment.offset_of(addresses.start) != section.file_range()?.0 {
                return None;
            }
        }
        sections.push(Section {
            address: addresses.start,
            bytes,
            is_code,
        });
    }
    sections.sort_by_key(|section| section.address);
    let fits = sections.iter().map(|s| s.bytes.len()).sum::<usize>() <= elf.data().len();
    (fits && sections.is_sorted_by(|a, b| a.addresses().end <= b.address)).then_some(sections)
}

fn checked_range(start: u64, len: usize) -> Option<Range<u64>> {
    let end = start.checked_add(len as u64)?;
    (end < ADDRESS_LIMIT).then_some(start..end)
}
