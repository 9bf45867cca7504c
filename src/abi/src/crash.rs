//! A crash report: an ELF core file that holds one thread, its stack, and the first bytes of each
//! file that has code mapped. Its note [`NOTE_OWNER`] of type [`NOTE_TYPE`] holds [`VERSION`] in four
//! bytes, and then the thread's name.

/// The owner of the note.
pub const NOTE_OWNER: &[u8] = b"BELLOWS";
/// Its type, to which gdb gives no meaning.
pub const NOTE_TYPE: u32 = 0x4245_4c4c;
/// The version of the format.
pub const VERSION: u32 = 1;
/// How much of each file is kept. That covers its headers and its build id.
pub const HEAD_LEN: usize = 1024;

/// Linux's `struct elf_prstatus`, by offsets.
pub mod status {
    /// Its length.
    pub const LEN: usize = 336;
    /// The signal, in two bytes.
    pub const SIGNAL: usize = 12;
    /// The ids of the thread, the parent, the group and the session.
    pub const IDS: usize = 32;
    /// The registers, each a word.
    pub const REGISTERS: usize = 112;
    /// Which of those words has each of [`crate::inspect::Registers::general`].
    pub const GENERAL: [usize; 18] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0, 18, 16];
    /// Which have CS, SS and the thread pointer.
    pub const SEGMENTS: [usize; 3] = [17, 20, 21];
}

/// Linux's `struct elf_prpsinfo`, by offsets.
pub mod process {
    use core::ops::Range;

    /// Its length.
    pub const LEN: usize = 136;
    /// The ids of the process, the parent, the group and the session.
    pub const IDS: usize = 24;
    /// The name, padded with zeros.
    pub const NAME: Range<usize> = 40..56;
    /// The start of the arguments, likewise.
    pub const ARGUMENTS: Range<usize> = 56..LEN;
}
