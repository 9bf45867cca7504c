//! System V objects and POSIX message queues.
//!
//! Each table's lock is a leaf, and is never held with an address space's.

pub mod messages;
pub mod mqueue;
pub mod segments;
pub mod semaphores;
pub mod table;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_rt::{Mutex, clock};
#[derive(Default)]
pub struct Ipc {
    pub segments: Mutex<table::Objects<segments::Segment>>,
    pub semaphores: Mutex<table::Objects<semaphores::SemaphoreSet>>,
    pub messages: Mutex<table::Objects<messages::MessageQueue>>,
    pub queues: Mutex<BTreeMap<Vec<u8>, Arc<mqueue::PosixQueue>>>,
}

/// The time of a change, in seconds.
pub fn now() -> u64 {
    clock::realtime().as_secs()
}
