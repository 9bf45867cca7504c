//! File systems and open files.
//!
//! A file system is a tree of [`inode::Inode`]s. [`walk`] turns paths into inodes, and opening one
//! gives an [`OpenFile`], which descriptors share. A call that may block is given its [`Caller`].
//!
//! Lock order: the gate that keeps a write whole; an open file's position; the locks of `mm`; a file
//! system's own. Only the first is held across a copy to or from user memory.

#![no_std]
#![allow(missing_docs, reason = "only the kernel uses it")]

extern crate alloc;

mod anonymous;
pub mod async_io;
pub mod attributes;
pub mod channel;
pub mod descriptors;
pub mod epoll;
mod export;
mod files;
pub mod host;
mod image;
pub mod inode;
pub mod inotify;
pub mod listing;
pub mod locks;
pub mod memory;
mod mounts;
mod naming;
mod occlum_etc;
pub mod open_file;
pub mod opening;
pub mod permission;
pub mod pipe;
mod ranges;
mod resolver;
pub mod scratch;
pub mod seals;
mod secret_files;
mod socket_names;
mod store;
pub mod union;
pub mod uses;
pub mod walk;
pub mod xattr;

mod caller;
mod vfs;

pub use self::anonymous::anonymous;
pub use self::attributes::FileOwner;
pub use self::caller::Caller;
pub use self::channel::{
    Channel, Direction, READABLE, WOULD_BLOCK, WRITABLE, bits_if, block_on, give_count,
};
pub use self::files::Files;
pub use self::inode::Node;
pub use self::memory::{MemoryNode, anonymous_file, memory_file, segment_file};
pub use self::mounts::Mounts;
pub use self::open_file::OpenFile;
pub use self::opening::Age;
pub use self::store::KeyServer;
pub use self::vfs::Vfs;
