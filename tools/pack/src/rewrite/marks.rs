//! What is known about each byte of code.

use std::ops::Range;

use bitflags::bitflags;

bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Mark: u8 {
        /// The linear decoding has a valid instruction start here.
        const DECODED = 1 << 0;
        /// Control flows from a function's start to an instruction that starts here.
        const REACHED = 1 << 1;
        /// Control may arrive here other than from the instruction before.
        const TARGET = 1 << 2;
        /// The program may hold this address as a value.
        const POINTED_AT = 1 << 3;
        /// A function starts here.
        const ENTRY = 1 << 4;
        /// A function ends before this byte.
        const END = 1 << 5;
        /// Control may arrive at any instruction of this function.
        const OPAQUE = 1 << 6;
        /// The byte must not move: it is data, or another window has it.
        const PINNED = 1 << 7;
    }
}

/// The marks of a span of addresses. All other addresses have none, and take none.
pub struct Marks {
    start: u64,
    bytes: Vec<u8>,
}

impl Marks {
    pub fn new(span: Range<u64>) -> Self {
        Self {
            start: span.start,
            bytes: vec![0; span.count()],
        }
    }

    pub fn get(&self, address: u64) -> Mark {
        Mark::from_bits_retain(self.index(address).map_or(0, |index| self.bytes[index]))
    }

    /// Whether the byte has any of `marks`.
    pub fn has(&self, address: u64, marks: Mark) -> bool {
        self.get(address).intersects(marks)
    }

    /// Whether any byte of the range has any of `marks`.
    pub fn any(&self, mut range: Range<u64>, marks: Mark) -> bool {
        range.any(|address| self.has(address, marks))
    }

    pub fn set(&mut self, address: u64, marks: Mark) {
        if let Some(index) = self.index(address) {
            self.bytes[index] |= marks.bits();
        }
    }

    pub fn set_all(&mut self, range: Range<u64>, marks: Mark) {
        let end = self.start + self.bytes.len() as u64;
        for address in range.start.max(self.start)..range.end.min(end) {
            self.set(address, marks);
        }
    }

    fn index(&self, address: u64) -> Option<usize> {
        let index = usize::try_from(address.checked_sub(self.start)?).ok()?;
        (index < self.bytes.len()).then_some(index)
    }
}
