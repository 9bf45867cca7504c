//! The rules for modes, owners and times in the file systems that the enclave keeps itself.

use bellows_abi::file_call::{Change, NewTime, Status, Time};
use bellows_base::FsCredentials;
use bellows_base::rt::clock;
pub use bellows_store::Attributes;
use bellows_store::{BLOCK_LEN, Lower};
use linux_raw_sys::general::{S_IFDIR, S_IFMT, S_ISGID, S_ISUID, S_IXGRP};

pub const BLOCK: u64 = BLOCK_LEN as u64;
/// Above every device number that the host may report.
pub const UNNAMED_DEVICE: u64 = 1 << 44;
const SECTOR: u64 = 512;

pub fn now() -> Time {
    let now = clock::realtime();
    Time {
        seconds: now.as_secs().cast_signed(),
        nanos: now.subsec_nanos().into(),
    }
}

fn is_directory(mode: u32) -> bool {
    mode & S_IFMT == S_IFDIR
}

/// Those of root's file with one name. `mode` has its type bits.
pub fn initial(mode: u32, time: Time) -> Attributes {
    Attributes {
        mode,
        user: 0,
        group: 0,
        links: if is_directory(mode) { 2 } else { 1 },
        accessed: time,
        modified: time,
        changed: time,
        lower: Lower::ByName,
    }
}

/// The user and the group that make a file.
#[derive(Clone, Copy)]
pub struct FileOwner {
    pub user: u32,
    pub group: u32,
}

impl FileOwner {
    pub const ROOT: Self = Self { user: 0, group: 0 };
}

/// Those of a file that is made in the directory that has `parent`.
pub fn inherited(parent: &Attributes, mode: u32, owner: FileOwner, time: Time) -> Attributes {
    let mut attributes = initial(mode, time);
    (attributes.user, attributes.group) = (owner.user, owner.group);
    if parent.mode & S_ISGID != 0 {
        attributes.group = parent.group;
        attributes.mode |= if is_directory(mode) { S_ISGID } else { 0 };
    }
    attributes
}

pub fn apply(attributes: &mut Attributes, change: Change, now: Time) {
    attributes.changed = now;
    match change {
        Change::Mode(permissions) => attributes.mode = attributes.mode & S_IFMT | permissions,
        Change::Owner(user, group) => {
            attributes.user = user.unwrap_or(attributes.user);
            attributes.group = group.unwrap_or(attributes.group);
            if !is_directory(attributes.mode) {
                let runs_as_group = attributes.mode & S_IXGRP != 0;
                attributes.mode &= !(S_ISUID | if runs_as_group { S_ISGID } else { 0 });
            }
        }
        Change::Times(accessed, modified) => {
            for (time, new) in [
                (&mut attributes.accessed, accessed),
                (&mut attributes.modified, modified),
            ] {
                match new {
                    NewTime::Keep => {}
                    NewTime::Now => *time = now,
                    NewTime::At(new) => *time = new,
                }
            }
        }
    }
}

pub fn lose_name(attributes: &mut Attributes, now: Time) {
    attributes.changed = now;
    attributes.links = if is_directory(attributes.mode) {
        0
    } else {
        attributes.links.saturating_sub(1)
    };
}

/// The status of a file that has `size` bytes in `blocks` blocks, but for its device and number.
pub fn status(attributes: &Attributes, size: u64, blocks: u64) -> Status {
    Status {
        links: attributes.links.into(),
        mode: attributes.mode,
        user: attributes.user,
        group: attributes.group,
        size,
        block_size: BLOCK,
        blocks: blocks * (BLOCK / SECTOR),
        accessed: attributes.accessed,
        modified: attributes.modified,
        changed: attributes.changed,
        ..Status::default()
    }
}

/// The inverse of `makedev`.
pub fn major_and_minor(device: u64) -> [u32; 2] {
    let major = (device >> 32) & 0xffff_f000 | (device >> 8) & 0xfff;
    let minor = (device >> 12) & 0xffff_ff00 | device & 0xff;
    [major, minor].map(saturated)
}

pub fn saturated(value: u64) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}

impl From<&FsCredentials> for FileOwner {
    fn from(by: &FsCredentials) -> Self {
        Self {
            user: by.user,
            group: by.group,
        }
    }
}
