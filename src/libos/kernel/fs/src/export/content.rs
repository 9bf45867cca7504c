//! Copying the bytes of one file, and leaving its holes as holes.

use alloc::sync::Arc;

use bellows_abi::file_call::Access;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_mm::{FilePages, Position};
use linux_raw_sys::errno::ENXIO;

use super::notes::{Failure, Outcome};
use crate::inode::{Extent, Node, Object, Regular};

/// Fills the empty file `to`.
pub fn copy(from: Node, to: Node, buffer: &mut [u8]) -> Outcome<()> {
    let from = open(from, Access::Read)?;
    let to = open(to, Access::Write).map_err(Failure::Write)?;
    let size = from.size()?;
    let mut offset = 0;
    while offset < size {
        offset = match from.find(Extent::Data, offset) {
            Err(error) if error.errno == ENXIO => {
                return to.pages().resize(size).map_err(Failure::Write);
            }
            found => found?,
        };
        let end = from.find(Extent::Hole, offset)?;
        while offset < end {
            let len = at_most(end - offset, buffer.len());
            let piece = &mut buffer[..len];
            if from.pages().read(offset, piece)? < len {
                return Err(error!(EIO, "it is shorter than its size").into());
            }
            write_all(to.pages(), offset, piece).map_err(Failure::Write)?;
            offset += len as u64;
        }
    }
    Ok(())
}

fn open(node: Node, access: Access) -> Result<Arc<dyn Regular>> {
    match node.open(access)? {
        Object::Regular(file) => Ok(file),
        _ => Err(error!(EINVAL, "not a regular file")),
    }
}

/// A short write hides its cause, which the next one gives.
fn write_all(file: FilePages<'_>, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let written = file.write(Position::At(offset), bytes)?;
        let written = at_most(written.end - offset, bytes.len());
        ensure!(written > 0, EIO, "the host wrote nothing");
        offset += written as u64;
        bytes = &bytes[written..];
    }
    Ok(())
}
