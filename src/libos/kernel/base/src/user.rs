//! Addresses that programs give.

/// The end of the addresses that Linux gives to programs.
pub const USER_END: usize = (1 << 47) - 4096;

/// The address in a register.
pub fn address_in(register: u64) -> UserAddr {
    UserAddr(usize::try_from(register).unwrap_or(usize::MAX))
}

/// The 32-bit register within a 64-bit one.
pub fn low_half(register: u64) -> u32 {
    (register & 0xffff_ffff) as u32
}

/// An address that a program gave. It proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserAddr(pub usize);

impl UserAddr {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// An address further on. One that would wrap is never mapped.
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}
