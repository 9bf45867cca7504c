//! The registers as gdb lays them out for x86-64 Linux with SSE.

use bellows_abi::inspect::{FXSAVE_LEN, Registers};
use gdbstub::arch::{self, Arch};

const LEN: usize = 560;
/// Which of [`Registers::general`] the packet starts with, up to RIP.
const GENERAL: [usize; 17] = [
    0,
    3,
    1,
    2,
    6,
    7,
    5,
    4,
    8,
    9,
    10,
    11,
    12,
    13,
    14,
    15,
    Registers::RIP,
];
const RFLAGS: usize = 16;
/// Offsets in the packet.
const RIP: usize = 128;
const EFLAGS: usize = 136;
const CS: usize = 140;
const SS: usize = 144;
const FTAG: usize = 252;
const ORIG_RAX: usize = 536;
const FS_BASE: usize = 544;
/// The offset in an FXSAVE image of a bit for each x87 register that is in use.
const ABRIDGED_TAGS: usize = 4;
const EMPTY_TAG: u16 = 0b11;

/// The parts of an FXSAVE image that the packet has: their offsets there and in it, and their lengths.
fn vector_parts() -> impl Iterator<Item = (usize, usize, usize)> {
    let control = [
        (244, 0, 2),
        (248, 2, 2),
        (256, 12, 4),
        (260, 8, 4),
        (264, 20, 4),
        (268, 16, 4),
        (272, 6, 2),
    ];
    let stack = (0..8).map(|index| (164 + 10 * index, 32 + 16 * index, 10));
    stack.chain(control).chain([(276, 160, 256), (532, 24, 4)])
}

pub enum Amd64 {}

impl Arch for Amd64 {
    type Usize = u64;
    type Registers = Packet;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(
            r#"<target version="1.0"><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi></target>"#,
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Packet([u8; LEN]);

impl Default for Packet {
    fn default() -> Self {
        Self([0; LEN])
    }
}

impl Packet {
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
    }

    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    pub fn of(registers: &Registers) -> Option<Self> {
        let (mut packet, image) = (Self::default(), registers.fxsave.get(..FXSAVE_LEN)?);
        for (index, from) in GENERAL.into_iter().enumerate() {
            packet.put(8 * index, &registers.general[from].to_le_bytes());
        }
        packet.put(EFLAGS, &registers.general[RFLAGS].to_le_bytes()[..4]);
        [packet.0[CS], packet.0[SS]] = Registers::SELECTORS;
        vector_parts().for_each(|(at, from, len)| packet.put(at, &image[from..from + len]));
        let empty = (0..8).filter(|index| image[ABRIDGED_TAGS] >> index & 1 == 0);
        packet.put(
            FTAG,
            &empty
                .map(|index| EMPTY_TAG << (2 * index))
                .sum::<u16>()
                .to_le_bytes(),
        );
        // An interrupted call has been stepped back already, so the thread is in none.
        packet.put(ORIG_RAX, &[0xff; 8]);
        packet.put(FS_BASE, &registers.fs_base.to_le_bytes());
        Some(packet)
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers {
            general: [0; _],
            fs_base: usize::from_le_bytes(self.get(FS_BASE)),
            fxsave: vec![0; FXSAVE_LEN],
        };
        for (index, to) in GENERAL.into_iter().enumerate() {
            registers.general[to] = usize::from_le_bytes(self.get(8 * index));
        }
        registers.general[RFLAGS] = u32::from_le_bytes(self.get(EFLAGS)) as usize;
        for (at, to, len) in vector_parts() {
            registers.fxsave[to..to + len].copy_from_slice(&self.0[at..at + len]);
        }
        let tags = u16::from_le_bytes(self.get(FTAG));
        let used = (0..8).filter(|index| tags >> (2 * index) & EMPTY_TAG != EMPTY_TAG);
        registers.fxsave[ABRIDGED_TAGS] = used.map(|index| 1 << index).sum();
        registers
    }
}

impl arch::Registers for Packet {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        u64::from_le_bytes(self.get(RIP))
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.into_iter().map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.try_into().map_err(drop)?;
        Ok(())
    }
}
