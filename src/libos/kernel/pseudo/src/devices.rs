//! The devices in `/dev`.

use alloc::sync::Arc;

use bellows_abi::file_call::Seek;
use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error};
use bellows_fs::inode::Channel;
use bellows_fs::{Caller, inode};
use bellows_rt::cpu;
use bellows_task::Task;
use bellows_task::terminal::Terminal;

const ONLY_REQUESTS: Error = error!(EPERM, "/dev/sgx takes only ioctl");

/// A device, with Linux's `st_rdev`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null = 0x103,
    Zero = 0x105,
    Full = 0x107,
    Random = 0x108,
    Urandom = 0x109,
    /// The caller's controlling terminal.
    Terminal = 0x500,
    /// Occlum's. Its number is one that Linux keeps for local use.
    Sgx = 0xaf0,
}

impl Device {
    pub const ALL: [(&str, Self); 8] = [
        ("null", Self::Null),
        ("zero", Self::Zero),
        ("full", Self::Full),
        ("random", Self::Random),
        ("urandom", Self::Urandom),
        ("arandom", Self::Urandom),
        ("tty", Self::Terminal),
        ("sgx", Self::Sgx),
    ];
}

impl Channel for Device {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        match self {
            Self::Null | Self::Terminal => return Ok(0),
            Self::Sgx => return Err(ONLY_REQUESTS),
            Self::Zero | Self::Full => into.fill(0),
            Self::Random | Self::Urandom => cpu::fill_random(into),
        }
        Ok(into.len())
    }

    fn write(&self, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        ensure!(*self != Self::Full, ENOSPC, "/dev/full is always full");
        (*self != Self::Sgx)
            .then_some(bytes.len())
            .ok_or(ONLY_REQUESTS)
    }

    fn seek(&self, _to: Seek) -> Result<u64> {
        Ok(0)
    }

    fn is_zeros(&self) -> bool {
        *self == Self::Zero
    }
}

impl inode::Device for Device {
    fn number(&self) -> u64 {
        *self as u64
    }

    fn open(&self, caller: &dyn Caller, _flags: u32) -> Result<Arc<dyn Channel>> {
        if *self != Self::Terminal {
            return Ok(Arc::new(*self));
        }
        let terminal =
            Terminal::of(Task::of(caller)).ok_or(error!(ENXIO, "no controlling terminal"))?;
        (terminal.reopen)()
    }
}
