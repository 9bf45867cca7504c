//! The devices in `/dev`.

use bellows_abi::file_call::Seek;
use bellows_rt::cpu;

use super::inode::Channel;
use crate::errno::{Result, ensure};
use crate::mm::Mappable;

/// A memory device, with Linux's minor number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 8,
    Urandom = 9,
}

impl Device {
    pub const ALL: [(&str, Self); 5] = [
        ("null", Self::Null),
        ("zero", Self::Zero),
        ("full", Self::Full),
        ("random", Self::Random),
        ("urandom", Self::Urandom),
    ];

    /// Its `st_rdev`.
    pub fn number(self) -> u64 {
        const MAJOR: u64 = 1;
        MAJOR << 8 | self as u64
    }
}

impl Channel for Device {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        match self {
            Self::Null => return Ok(0),
            Self::Zero | Self::Full => into.fill(0),
            Self::Random | Self::Urandom => cpu::fill_random(into),
        }
        Ok(into.len())
    }

    fn write(&self, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        ensure!(*self != Self::Full, ENOSPC, "/dev/full is always full");
        Ok(bytes.len())
    }

    fn seek(&self, _to: Seek) -> Result<u64> {
        Ok(0)
    }

    fn mappable(&self) -> Option<Mappable> {
        (*self == Self::Zero).then_some(Mappable::Zero)
    }
}
