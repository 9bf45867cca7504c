//! The devices in `/dev`.

use bellows_abi::file_call::Seek;
use bellows_rt::cpu;

use super::inode::Channel;
use crate::errno::{Result, ensure};
use crate::mm::Mappable;

/// A device, with Linux's `st_rdev`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null = 0x103,
    Zero = 0x105,
    Full = 0x107,
    Random = 0x108,
    Urandom = 0x109,
    /// The controlling terminal. No process has one, so it never opens.
    Terminal = 0x500,
}

impl Device {
    pub const ALL: [(&str, Self); 6] = [
        ("null", Self::Null),
        ("zero", Self::Zero),
        ("full", Self::Full),
        ("random", Self::Random),
        ("urandom", Self::Urandom),
        ("tty", Self::Terminal),
    ];
}

impl Channel for Device {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        match self {
            Self::Null | Self::Terminal => return Ok(0),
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
