//! The alternate stack for handlers.

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use linux_raw_sys::general::{MINSIGSTKSZ, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `stack_t`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct AltStack {
    base: u64,
    flags: u32,
    padding: u32,
    size: u64,
}

impl AltStack {
    pub const DISABLED: Self = Self {
        base: 0,
        flags: SS_DISABLE,
        padding: 0,
        size: 0,
    };

    /// Whether a stack pointer lies in it.
    pub fn holds(self, pointer: u64) -> bool {
        pointer > self.base && pointer - self.base <= self.size
    }

    /// Whether it is given up for as long as a handler runs.
    pub fn disarms(self) -> bool {
        self.flags & SS_AUTODISARM != 0
    }

    pub fn is_in_use(self, pointer: u64) -> bool {
        !self.disarms() && self.holds(pointer)
    }

    /// Its top, if a thread at `pointer` can switch to it.
    pub fn entry(self, pointer: u64) -> Option<u64> {
        (self.size != 0 && !self.is_in_use(pointer)).then(|| self.base.wrapping_add(self.size))
    }

    /// What `sigaltstack` tells a thread at `pointer`.
    pub fn report(self, pointer: u64) -> Self {
        let mode = match self.size {
            0 => SS_DISABLE,
            _ if self.is_in_use(pointer) => SS_ONSTACK,
            _ => 0,
        };
        Self {
            flags: mode | self.flags & SS_AUTODISARM,
            ..self
        }
    }

    /// Changes it for a thread at `pointer`.
    pub fn set(&mut self, new: Self, pointer: u64) -> Result<()> {
        ensure!(
            !self.is_in_use(pointer),
            EPERM,
            "the alternate stack is in use"
        );
        *self = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => Self {
                flags: new.flags,
                ..Self::DISABLED
            },
            0 | SS_ONSTACK => {
                ensure!(
                    new.size >= MINSIGSTKSZ.into(),
                    ENOMEM,
                    "the stack is too small"
                );
                Self { padding: 0, ..new }
            }
            _ => return Err(error!(EINVAL, "unknown flags")),
        };
        Ok(())
    }
}
