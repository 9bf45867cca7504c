//! The processors that a thread may use.

use crate::machine::MAX_CPUS;

/// `cpu_set_t`.
#[derive(Clone, Copy)]
pub struct CpuSet(pub [u8; MAX_CPUS / 8]);

impl CpuSet {
    pub fn all(cpus: usize) -> Self {
        let mut bits = [0; MAX_CPUS / 8];
        for index in 0..cpus {
            bits[index / 8] |= 1 << (index % 8);
        }
        Self(bits)
    }

    pub fn first(&self) -> Option<u32> {
        let (index, byte) = (0..).zip(self.0).find(|&(_, byte)| byte != 0)?;
        Some(index * 8 + byte.trailing_zeros())
    }
}
