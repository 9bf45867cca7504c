//! The arguments of a system call, read as Linux reads them.

use alloc::vec;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_task::Task;
use zerocopy::{FromBytes, IntoBytes};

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

/// Reads a structure that has grown over time, of which the caller has `len` bytes and must have
/// `least`. What the caller lacks is zero, and what is unknown here must be.
pub fn read_extensible<T: FromBytes + IntoBytes>(
    task: &Task,
    from: UserAddr,
    len: usize,
    least: usize,
) -> Result<T> {
    ensure!(len >= least, EINVAL, "the structure is too small");
    ensure!(len <= PAGE_SIZE, E2BIG, "the structure is too large");
    let (mut bytes, mut value) = (vec![0; len.max(size_of::<T>())], T::new_zeroed());
    task.memory().read(from, &mut bytes[..len])?;
    let (known, rest) = bytes.split_at(size_of::<T>());
    ensure!(
        rest.iter().all(|&byte| byte == 0),
        E2BIG,
        "the structure has unknown fields"
    );
    value.as_mut_bytes().copy_from_slice(known);
    Ok(value)
}
