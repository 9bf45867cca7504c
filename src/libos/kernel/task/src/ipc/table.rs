//! What the three kinds of System V object have in common: keys, ids, owners and modes.

use alloc::collections::BTreeMap;

use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, ensure, error};
use bellows_rt::heap;
use linux_raw_sys::general::{CAP_IPC_OWNER, CAP_SYS_ADMIN};
use zerocopy::{FromBytes, Immutable, IntoBytes};
pub const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const MODE_BITS: u32 = 0o777;
/// An id has its index in these low bits, and above them a count that tells it from earlier ones.
const INDEX_BITS: u32 = 15;
pub const NO_SUCH_OBJECT: Error = error!(EINVAL, "no such object");
pub const REMOVED: Error = error!(EIDRM, "the object was removed");

/// `struct ipc64_perm`.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct IpcPermissions {
    pub key: i32,
    pub owner: [u32; 2],
    pub creator: [u32; 2],
    pub mode: u32,
    pub sequence: u32,
    unused: [u32; 5],
}

impl IpcPermissions {
    /// `wanted` is a sum of `R_OK`, `W_OK` and `X_OK`.
    pub fn check(&self, by: &FsCredentials, wanted: u32) -> Result<()> {
        let user = if self.creator[0] == by.user {
            by.user
        } else {
            self.owner[0]
        };
        let group = if by.is_in(self.creator[1]) {
            self.creator[1]
        } else {
            self.owner[1]
        };
        ensure!(
            by.is_granted([user, group], self.mode, wanted) || by.has(CAP_IPC_OWNER),
            EACCES,
            "the object's mode forbids it"
        );
        Ok(())
    }

    pub fn check_owner(&self, by: &FsCredentials, capability: u32) -> Result<()> {
        ensure!(
            [self.owner[0], self.creator[0]].contains(&by.user) || by.has(capability),
            EPERM,
            "the object is another user's"
        );
        Ok(())
    }
}

pub struct IpcObject<T> {
    pub id: i32,
    pub permissions: IpcPermissions,
    pub changed: u64,
    pub body: T,
}

impl<T> IpcObject<T> {
    /// What `IPC_SET` does to every kind.
    pub fn set(&mut self, new: &IpcPermissions) -> Result<()> {
        ensure!(
            !new.owner.contains(&u32::MAX),
            EINVAL,
            "no such user or group"
        );
        self.permissions.owner = new.owner;
        self.permissions.mode = self.permissions.mode & !MODE_BITS | new.mode & MODE_BITS;
        self.changed = super::now();
        Ok(())
    }
}

/// By index.
pub struct Objects<T> {
    pub all: BTreeMap<i32, IpcObject<T>>,
    sequence: u16,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self {
            all: BTreeMap::new(),
            sequence: 0,
        }
    }
}

fn index_of(id: i32) -> i32 {
    id & ((1 << INDEX_BITS) - 1)
}

impl<T> Objects<T> {
    /// The id of the object with a key, if it `suits`, or of a new one. There may be `limit`.
    pub fn get_or_make(
        &mut self,
        by: &FsCredentials,
        (key, flags): (i32, u32),
        limit: usize,
        suits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        if key != IPC_PRIVATE {
            if let Some(found) = self.all.values().find(|it| it.permissions.key == key) {
                ensure!(
                    flags & (IPC_CREAT | IPC_EXCL) != IPC_CREAT | IPC_EXCL,
                    EEXIST,
                    "the key is taken"
                );
                ensure!(suits(&found.body), EINVAL, "the object is smaller");
                found
                    .permissions
                    .check(by, (flags >> 6 | flags >> 3 | flags) & 7)?;
                return Ok(found.id);
            }
            ensure!(flags & IPC_CREAT != 0, ENOENT, "no object has the key");
        }
        ensure!(self.all.len() < limit, ENOSPC, "too many objects");
        let index = (0..)
            .zip(self.all.keys())
            .take_while(|(index, key)| index == *key)
            .last()
            .map_or(0, |(index, _)| index + 1);
        let (id, owner) = (
            i32::from(self.sequence) << INDEX_BITS | index,
            [by.user, by.group],
        );
        let permissions = IpcPermissions {
            key,
            owner,
            creator: owner,
            mode: flags & MODE_BITS,
            sequence: self.sequence.into(),
            unused: [0; _],
        };
        let body = lasting(0, make)?;
        let object = IpcObject {
            id,
            permissions,
            changed: super::now(),
            body,
        };
        heap::charging(Some(heap::lasting()), || self.all.insert(index, object));
        self.sequence = self.sequence.wrapping_add(1);
        Ok(id)
    }

    pub fn find(&mut self, id: i32) -> Result<&mut IpcObject<T>> {
        self.all
            .get_mut(&index_of(id))
            .filter(|it| it.id == id)
            .ok_or(NO_SUCH_OBJECT)
    }

    /// The same, if `by` may use it so.
    pub fn checked(
        &mut self,
        id: i32,
        by: &FsCredentials,
        wanted: u32,
    ) -> Result<&mut IpcObject<T>> {
        let object = self.find(id)?;
        object.permissions.check(by, wanted).map(|()| object)
    }

    /// The same, if `by` may change or remove it.
    pub fn owned(&mut self, id: i32, by: &FsCredentials) -> Result<&mut IpcObject<T>> {
        let object = self.find(id)?;
        object
            .permissions
            .check_owner(by, CAP_SYS_ADMIN)
            .map(|()| object)
    }

    pub fn remove(&mut self, id: i32, by: &FsCredentials) -> Result<T> {
        self.owned(id, by)?;
        self.all
            .remove(&index_of(id))
            .map(|it| it.body)
            .ok_or(NO_SUCH_OBJECT)
    }

    pub fn highest_index(&self) -> i32 {
        self.all.last_key_value().map_or(0, |(index, _)| *index)
    }
}

/// Runs `make`, which allocates about `len` bytes that outlast their process. Together with files in
/// memory, such bytes may take half of the heap.
pub fn lasting<T>(len: usize, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let has_room = heap::lasting().bytes() + len < heap::capacity() / 2 && heap::check_room(len);
    ensure!(
        has_room,
        ENOMEM,
        "lasting objects have filled their half of the LibOS heap"
    );
    heap::charging(Some(heap::lasting()), make)
}
