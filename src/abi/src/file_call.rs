//! Host calls on files.
//!
//! No call takes a path: each names one component in a directory that the host holds open, and
//! none follows a symbolic link. The enclave numbers the handles, so the host cannot confuse two.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Something that the host holds open. 0, 1 and 2 are its standard streams.
pub type Handle = u64;

/// The number of standard streams, and so the first handle that the enclave may give out.
pub const STREAMS: Handle = 3;

/// The most bytes that [`FileCall::List`] gives.
pub const LIST_LEN: usize = 64 << 10;

/// A host call on a file. Where there is data to take, `len` is its length. Two strings in the
/// data have a zero byte between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each call's text covers its fields")]
pub enum FileCall {
    /// Holds the source of the mount with this index as `new`. Gives its [`Status`].
    Root { mount: usize, new: Handle },
    /// The same for the folder whose path it takes, absolute or relative to the instance.
    RootAt { new: Handle, len: usize },
    /// Takes a name and holds what it stands for as `new`. Gives its [`Status`].
    Lookup {
        directory: Handle,
        new: Handle,
        len: usize,
    },
    /// Takes a free name and a link's target, makes the file and holds it as `new`. A regular
    /// file is then open for reading and writing. Gives its [`Status`].
    Create {
        directory: Handle,
        new: Handle,
        kind: NewKind,
        mode: u32,
        len: usize,
    },
    /// Makes a regular file's handle good for `access`, in place of what it was good for.
    Open { handle: Handle, access: Access },
    /// Forgets a handle.
    Close(Handle),
    /// Gives a [`Status`].
    Status(Handle),
    /// Gives the [`Usage`] of the file system that holds the file.
    Usage(Handle),
    /// Gives a link's target and returns its length.
    ReadLink(Handle),
    /// Gives [`Record`]s from `cursor` on, without `.` and `..`, and returns their length. The
    /// first cursor is 0, and so is the length at the end.
    List { directory: Handle, cursor: u64 },
    /// Takes a free name and gives it to the file.
    Link {
        handle: Handle,
        directory: Handle,
        len: usize,
    },
    /// Takes a name and removes it.
    Remove {
        directory: Handle,
        removal: Removal,
        len: usize,
    },
    /// Takes the old name and the new.
    Rename {
        from: Handle,
        to: Handle,
        mode: RenameMode,
        len: usize,
    },
    /// Changes an attribute.
    Change { handle: Handle, change: Change },
    /// Gives up to `len` bytes, from `offset` or else the current position. Returns the count.
    Read {
        handle: Handle,
        offset: Option<u64>,
        len: usize,
    },
    /// Takes bytes to write at `offset` or else the current position. Returns the count.
    Write {
        handle: Handle,
        offset: Option<u64>,
        len: usize,
    },
    /// Takes bytes to write at the end, and moves the position past them. Returns the count.
    Append { handle: Handle, len: usize },
    /// `lseek`.
    Seek { handle: Handle, to: Seek },
    /// `ftruncate`.
    Resize { handle: Handle, size: u64 },
    /// `fallocate`.
    Allocate {
        handle: Handle,
        mode: Allocation,
        offset: u64,
        len: u64,
    },
    /// `fsync`.
    Sync(Handle),
    /// Returns a stream's status flags.
    Flags(Handle),
    /// Sets a stream's `O_APPEND` and `O_NONBLOCK` as they are in `flags`.
    SetFlags { handle: Handle, flags: u32 },
    /// An `ioctl` on a stream, which takes or gives what [`ControlData::of`] says.
    Control { handle: Handle, request: u32 },
}

/// Whether `name` is one path component other than `.` and `..`.
pub fn is_plain_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, 0 | b'/'))
}

/// What to create.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NewKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A regular file with no name, which may get one later.
    Unnamed,
    /// A regular file that never gets a name.
    Unnameable,
}

/// What a file is open for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Reading.
    Read,
    /// Writing.
    Write,
    /// Reading and writing.
    Both,
}

/// What a name must stand for to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    /// Anything but a directory.
    File,
    /// An empty directory.
    Directory,
}

/// What a rename does to a file that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RenameMode {
    /// It loses the name.
    Replace,
    /// It makes the rename fail.
    NoReplace,
    /// It gets the old name.
    Exchange,
}

/// What `fallocate` does to its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allocation {
    /// Sets room aside, and grows the file to cover it.
    Extend,
    /// Only sets room aside.
    KeepSize,
    /// Zeroes it and gives its room back.
    PunchHole,
}

/// Where `lseek` goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seek {
    /// `SEEK_SET`.
    Start(i64),
    /// `SEEK_CUR`.
    Current(i64),
    /// `SEEK_END`.
    End(i64),
    /// `SEEK_DATA`.
    Data(i64),
    /// `SEEK_HOLE`.
    Hole(i64),
}

/// A change of attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The permission bits.
    Mode(u32),
    /// The user and the group, where given.
    Owner(Option<u32>, Option<u32>),
    /// The times of last access and last modification.
    Times(NewTime, NewTime),
}

/// What to set a time to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NewTime {
    /// What it is.
    Keep,
    /// The present.
    Now,
    /// This.
    At(Time),
}

/// A `struct timespec`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    Immutable,
    IntoBytes,
)]
#[repr(C)]
pub struct Time {
    /// Seconds, since 1970 for a moment.
    pub seconds: i64,
    /// Nanoseconds past them.
    pub nanos: i64,
}

impl Time {
    /// Whether the nanoseconds are those of one second.
    pub fn is_valid(&self) -> bool {
        (0..1_000_000_000).contains(&self.nanos)
    }
}

/// The `struct stat` of x86-64 Linux.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "stat(2) describes the fields")]
pub struct Status {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub padding: u32,
    pub special_device: u64,
    pub size: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub reserved: [u64; 3],
}

/// The fields that start a `struct statfs`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "statfs(2) describes the fields")]
pub struct Usage {
    pub magic: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
}

/// An entry of a directory. Its name follows it.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Record {
    /// The cursor of the next entry.
    pub next: u64,
    /// The inode number.
    pub inode: u64,
    /// The type bits of the mode, or 0 if they are not known.
    pub format: u32,
    /// The length of the name.
    pub name_len: u32,
}

/// What the argument of an `ioctl` points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlData {
    /// This many bytes to read.
    Takes(usize),
    /// This many bytes to fill.
    Gives(usize),
}

impl ControlData {
    /// The most bytes of any request.
    pub const MAX_LEN: usize = 44;

    /// The data of `request`, if it is one that passes through to a stream.
    pub fn of(request: u32) -> Option<Self> {
        match request {
            0x5401 => Some(Self::Gives(36)),                    // TCGETS
            0x5402..=0x5404 => Some(Self::Takes(36)),           // TCSETS, TCSETSW, TCSETSF
            0x5413 => Some(Self::Gives(8)),                     // TIOCGWINSZ
            0x5414 => Some(Self::Takes(8)),                     // TIOCSWINSZ
            0x541b => Some(Self::Gives(4)),                     // FIONREAD
            0x802c_542a => Some(Self::Gives(44)),               // TCGETS2
            0x402c_542b..=0x402c_542d => Some(Self::Takes(44)), // TCSETS2, TCSETSW2, TCSETSF2
            _ => None,
        }
    }
}
