//! Heap buffers whose size a program or the host chose.

use alloc::vec::Vec;

use crate::errno::Result;
use crate::error;
use crate::rt::heap;

/// A buffer whose size a program or the host chose.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reserve(&mut bytes, len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    heap::refusable(|| items.try_reserve(more))
        .map_err(|_| error!(ENOMEM, "the LibOS heap is full"))
}

/// The smaller of a distance in a file and the length of a buffer.
pub fn at_most(distance: u64, len: usize) -> usize {
    usize::try_from(distance).map_or(len, |distance| distance.min(len))
}
