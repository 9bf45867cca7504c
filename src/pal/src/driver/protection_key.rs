//! A protection key of the host's, to which each thread has rights of its own.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::sync::LazyLock;

const DISABLE_ACCESS: c_uint = 1;

unsafe extern "C" {
    safe fn pkey_alloc(flags: c_uint, rights: c_uint) -> c_int;
    fn pkey_set(key: c_int, rights: c_uint) -> c_int;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProtectionKey(c_int);

impl ProtectionKey {
    /// The key of every new mapping, which all threads hold.
    pub(crate) const DEFAULT: Self = Self(0);

    /// The key that this process keeps for its enclave, unless the host has none to give.
    pub(super) fn of_process() -> Option<Self> {
        static KEY: LazyLock<c_int> = LazyLock::new(|| pkey_alloc(0, DISABLE_ACCESS));
        (*KEY > 0).then(|| Self(*KEY))
    }

    pub(super) fn number(self) -> c_int {
        self.0
    }

    /// Sets whether the calling thread holds the key. A new thread starts as its creator is.
    pub(crate) fn set_held(self, is_held: bool) {
        assert_ne!(self, Self::DEFAULT);
        // SAFETY: the key is allocated and lies only on enclave memory, which holds no Rust value.
        unsafe { pkey_set(self.0, if is_held { 0 } else { DISABLE_ACCESS }) };
    }
}
