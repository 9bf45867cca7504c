//! Numbers and layouts of the architecture (Intel SDM volume 3D).

use std::ops::Range;

pub const PAGE: usize = 4096;
pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

// Permissions have the same bits in SECINFO and in mprotect.
pub const R: u16 = 1;
pub const W: u16 = 2;
pub const X: u16 = 4;
pub const RWX: u16 = R | W | X;
pub const PENDING: u16 = 0x08;
pub const MODIFIED: u16 = 0x10;
pub const PR: u16 = 0x20;
pub const TYPE: u16 = 0xff00;
pub const TCS: u16 = 0x100;
pub const REG: u16 = 0x200;
pub const TRIM: u16 = 0x400;

/// ENCLU leaves, in EAX.
pub mod leaf {
    pub const EREPORT: usize = 0;
    pub const EGETKEY: usize = 1;
    pub const EENTER: usize = 2;
    pub const ERESUME: usize = 3;
    pub const EEXIT: usize = 4;
    pub const EACCEPT: usize = 5;
    pub const EMODPE: usize = 6;
    pub const EACCEPTCOPY: usize = 7;
    pub const EDECCSSA: usize = 9;
}

/// Exception vectors.
pub mod vector {
    pub const DE: u8 = 0;
    pub const DB: u8 = 1;
    pub const BP: u8 = 3;
    pub const BR: u8 = 5;
    pub const UD: u8 = 6;
    pub const SS: u8 = 12;
    pub const GP: u8 = 13;
    pub const PF: u8 = 14;
    pub const MF: u8 = 16;
    pub const AC: u8 = 17;
    pub const XM: u8 = 19;
}

/// Bits of RFLAGS.
pub mod rflags {
    pub const ARITHMETIC: usize = 0x8d5;
    pub const ZF: usize = 0x40;
    pub const TF: usize = 0x100;
    pub const RF: usize = 0x1_0000;
    /// What ERESUME reloads: the arithmetic flags, DF, NT, RF, AC and ID.
    pub const RESUMED: usize = ARITHMETIC | 0x400 | 0x4000 | RF | 0x4_0000 | 0x20_0000;
}

/// Bits of a page fault's error code.
pub mod pf {
    pub const PRESENT: u16 = 1;
    pub const WRITE: u16 = 2;
    pub const USER: u16 = 4;
    pub const FETCH: u16 = 0x10;
    pub const KEY: u16 = 0x20;
    pub const SGX: u16 = 0x8000;
}

/// Offsets in a TCS.
pub mod tcs {
    pub const STATE: usize = 0;
    pub const FLAGS: usize = 8;
    pub const OSSA: usize = 16;
    pub const CSSA: usize = 24;
    pub const NSSA: usize = 28;
    pub const OENTRY: usize = 32;
    pub const AEP: usize = 40;
    pub const OFSBASE: usize = 48;
    pub const OGSBASE: usize = 56;
    pub const RESERVED: usize = 72;
    pub const DBGOPTIN: u8 = 1;
    pub const AEXNOTIFY: u8 = 2;
}

/// A leaf's error code, in RAX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidSigStruct = 1,
    InvalidAttribute = 2,
    InvalidMeasurement = 4,
    EpcPageConflict = 7,
    InvalidSignature = 8,
    NotTracked = 11,
    PageAttributesMismatch = 19,
    PageNotModifiable = 20,
    InvalidCpusvn = 32,
    InvalidIsvsvn = 64,
    InvalidKeyname = 256,
}

/// A kind of memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Fetch,
}

impl Access {
    pub fn from_error_code(code: u16) -> Self {
        if code & pf::FETCH != 0 {
            Self::Fetch
        } else if code & pf::WRITE != 0 {
            Self::Write
        } else {
            Self::Read
        }
    }

    pub fn permission(self) -> u16 {
        match self {
            Self::Read => R,
            Self::Write => W,
            Self::Fetch => X,
        }
    }

    /// The page fault that refuses this access, with `cause` among the error code's bits.
    pub fn fault(self, address: usize, cause: u16) -> Exception {
        let kind = match self {
            Self::Read => 0,
            Self::Write => pf::WRITE,
            Self::Fetch => pf::FETCH,
        };
        Exception {
            vector: vector::PF,
            code: pf::USER | kind | cause,
            address,
        }
    }

    /// The page fault of an access that the page tables allow and the EPCM refuses.
    pub fn epcm_fault(self, address: usize) -> Exception {
        self.fault(address, pf::PRESENT | pf::SGX)
    }
}

/// A processor exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exception {
    pub vector: u8,
    pub code: u16,
    pub address: usize,
}

impl Exception {
    pub const GP: Self = Self::plain(vector::GP);
    pub const UD: Self = Self::plain(vector::UD);

    pub const fn plain(vector: u8) -> Self {
        Self {
            vector,
            code: 0,
            address: 0,
        }
    }

    /// Whether it is a debug trap, which comes after its instruction and bypasses the vDSO.
    pub fn is_trap(self) -> bool {
        matches!(self.vector, vector::DB | vector::BP)
    }
}

/// Raises #GP unless `condition` holds.
pub fn require(condition: bool) -> Result<(), Exception> {
    if condition {
        Ok(())
    } else {
        Err(Exception::GP)
    }
}

/// The flags of a SECINFO, unless it has a reserved bit set.
pub fn secinfo_flags(secinfo: &[u8; 64]) -> Option<u16> {
    let flags = u16::from_le_bytes(field(secinfo, 0));
    (flags & 0xc0 == 0 && is_zero(&secinfo[2..])).then_some(flags)
}

pub fn writes_without_read(permissions: u16) -> bool {
    permissions & (R | W) == W
}

pub fn is_canonical(address: usize) -> bool {
    matches!(address.cast_signed() >> 47, 0 | -1)
}

pub fn page_of(address: usize) -> usize {
    address & !(PAGE - 1)
}

pub fn page_range(address: usize) -> Range<usize> {
    page_of(address)..page_of(address) + PAGE
}

pub fn intersection(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |all, byte| all | byte) == 0
}

pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut value = [0; N];
    value.copy_from_slice(&bytes[offset..offset + N]);
    value
}

/// The 64-bit field at `offset`.
pub fn quad(bytes: &[u8], offset: usize) -> usize {
    usize::from_le_bytes(field(bytes, offset))
}

/// The 32-bit field at `offset`.
pub fn dword(bytes: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(field(bytes, offset)) as usize
}

pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..offset + value.len()].copy_from_slice(value);
}
