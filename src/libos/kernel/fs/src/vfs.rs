//! What all files share.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering};

use bellows_base::host_io::HostIo;
use bellows_base::rt::Mutex;
use bellows_mm::Memory;
use spin::Once;

use crate::async_io::HostPolling;
use crate::attributes::UNNAMED_DEVICE;
use crate::image::Image;
use crate::inotify::Watches;
use crate::locks::LockTable;
use crate::scratch::ScratchPool;
use crate::union::Stores;
use crate::uses::Uses;
use crate::{Mounts, epoll, host};

/// The inode number of the root of a file system in memory.
pub(crate) const ROOT_INODE: u64 = 1;

pub struct Vfs {
    pub io: &'static HostIo,
    pub memory: &'static Memory,
    pub image: Image,
    pub stores: Stores,
    pub locks: LockTable,
    pub uses: Uses,
    pub watches: Watches,
    pub scratch: ScratchPool,
    pub(crate) attached: crate::union::Attached,
    pub(crate) epolls: epoll::Registry,
    pub(crate) host_polling: HostPolling,
    pub(crate) host_nodes: host::Nodes,
    pub(crate) host_name: Mutex<Option<Vec<u8>>>,
    mounts: Once<Mounts>,
    next_device: AtomicU64,
    next_inode: AtomicU64,
}

impl Vfs {
    /// It lasts as long as the enclave.
    pub fn new(io: &'static HostIo, memory: &'static Memory) -> &'static Self {
        Box::leak(Box::new(Self {
            io,
            memory,
            image: Image::default(),
            stores: Stores::default(),
            attached: Default::default(),
            locks: LockTable::default(),
            uses: Uses::default(),
            watches: Watches::default(),
            host_polling: HostPolling::default(),
            scratch: ScratchPool::default(),
            epolls: epoll::Registry::default(),
            host_nodes: host::Nodes::default(),
            host_name: Mutex::default(),
            mounts: Once::new(),
            next_device: AtomicU64::new(UNNAMED_DEVICE + 1),
            next_inode: AtomicU64::new(ROOT_INODE + 1),
        }))
    }

    /// Only the first call counts.
    pub fn set_mounts(&self, mounts: Mounts) {
        self.mounts.call_once(|| mounts);
    }

    /// # Panics
    /// Before [`Self::set_mounts`].
    pub fn mounts(&self) -> &Mounts {
        self.mounts
            .get()
            .expect("the file systems are mounted at boot")
    }

    /// A device number that no other file system has.
    pub fn new_device(&self) -> u64 {
        self.next_device.fetch_add(1, Ordering::Relaxed)
    }

    /// A number for a file that lasts no longer than the enclave.
    pub(crate) fn new_inode(&self) -> u64 {
        self.next_inode.fetch_add(1, Ordering::Relaxed)
    }
}
