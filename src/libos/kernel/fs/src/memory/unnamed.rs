//! Files that are in no directory.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::file_call::Access;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_mm::Content;
use linux_raw_sys::general::{O_LARGEFILE, O_RDWR, S_IFREG};

use super::space::Lifetime;
use super::{Body, MemoryNode, Volume};
use crate::attributes::{UNNAMED_DEVICE, now};
use crate::inode::{Inode, MAX_FILE_SIZE, Object};
use crate::open_file::OpenFile;
use crate::{Vfs, attributes};

/// The file behind shared anonymous memory.
pub fn anonymous_file(vfs: &'static Vfs, size: u64) -> Result<Arc<dyn Content>> {
    zeros(vfs, size, Lifetime::Process)
}

/// The file behind a System V segment.
pub fn segment_file(vfs: &'static Vfs, size: u64) -> Result<Arc<dyn Content>> {
    Lifetime::Enclave.charge(|| zeros(vfs, size, Lifetime::Enclave))
}

fn zeros(vfs: &'static Vfs, size: u64, lifetime: Lifetime) -> Result<Arc<dyn Content>> {
    ensure!(size <= MAX_FILE_SIZE, ENOMEM, "larger than any file");
    let Object::Regular(file) = unnamed(vfs, b"dev/zero", lifetime)?.open(Access::Both)? else {
        unreachable!("a file opens as one");
    };
    file.resize(size)?;
    Ok(file)
}

/// What `memfd_create` gives.
pub fn memory_file(vfs: &'static Vfs, name: &[u8], seals: u32) -> Result<Arc<OpenFile>> {
    let node = unnamed(vfs, &[b"memfd:", name].concat(), Lifetime::Process)?;
    node.seals.store(seals, Relaxed);
    let object = node.clone().open(Access::Both)?;
    Ok(OpenFile::new(node, object, O_RDWR | O_LARGEFILE))
}

/// An empty file that `/proc` calls `label`. Its volume is its own, so nothing can link to it.
fn unnamed(vfs: &'static Vfs, label: &[u8], lifetime: Lifetime) -> Result<Arc<MemoryNode>> {
    lifetime
        .check_room()
        .map_err(|_| error!(ENOMEM, "the LibOS heap is full"))?;
    let mut attributes = attributes::initial(S_IFREG | 0o777, now());
    attributes.links = 0;
    let node = MemoryNode::new(
        Volume::new(vfs, UNNAMED_DEVICE, lifetime),
        vfs.new_inode(),
        attributes,
        Body::file(lifetime),
    );
    node.record.lock().name = label.to_vec();
    Ok(node)
}
