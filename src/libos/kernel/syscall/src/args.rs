//! The arguments of a system call, read as Linux reads them.

use bellows_base::user::UserAddr;

/// The six argument registers.
#[derive(Clone, Copy, Debug)]
pub struct Args(pub [u64; 6]);

#[expect(
    clippy::cast_possible_truncation,
    reason = "Linux ignores the upper half of an int"
)]
impl Args {
    pub fn int(&self, index: usize) -> i32 {
        self.0[index] as i32
    }

    pub fn uint(&self, index: usize) -> u32 {
        self.0[index] as u32
    }

    pub fn long(&self, index: usize) -> i64 {
        self.0[index].cast_signed()
    }

    pub fn size(&self, index: usize) -> usize {
        self.0[index] as usize
    }

    pub fn addr(&self, index: usize) -> UserAddr {
        UserAddr(self.size(index))
    }
}
