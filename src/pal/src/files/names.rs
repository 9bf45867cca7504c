//! Calls on the names in a directory. Each takes one component and follows no link, so none can
//! reach outside the directory.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use bellows_abi::file_call::{LIST_LEN, NewKind, Record, Removal, RenameMode, is_plain_name};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, RenameFlags, SeekFrom};
use rustix::io::{Errno, Result};
use zerocopy::IntoBytes;

use super::{give, pinned_path};

pub fn plain(name: &[u8]) -> Result<&[u8]> {
    is_plain_name(name).then_some(name).ok_or(Errno::INVAL)
}

pub fn two_strings(input: &[u8]) -> Result<(&[u8], &[u8])> {
    let zero = input
        .iter()
        .position(|&byte| byte == 0)
        .ok_or(Errno::INVAL)?;
    Ok((&input[..zero], &input[zero + 1..]))
}

pub fn lookup(directory: &OwnedFd, name: &[u8]) -> Result<OwnedFd> {
    fs::openat(
        directory,
        plain(name)?,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

pub fn open_directory(directory: &OwnedFd) -> Result<OwnedFd> {
    fs::openat(
        directory,
        c".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

pub fn create(
    directory: &OwnedFd,
    kind: NewKind,
    mode: u32,
    name: &[u8],
    target: &[u8],
) -> Result<OwnedFd> {
    let mode = Mode::from_raw_mode(mode);
    let open = |name: &[u8], flags| {
        fs::openat(
            directory,
            name,
            flags | OFlags::RDWR | OFlags::CLOEXEC,
            mode,
        )
    };
    let fd = match kind {
        NewKind::File => open(plain(name)?, OFlags::CREATE | OFlags::EXCL)?,
        NewKind::Unnamed => open(b".", OFlags::TMPFILE)?,
        NewKind::Unnameable => open(b".", OFlags::TMPFILE | OFlags::EXCL)?,
        NewKind::Directory => {
            fs::mkdirat(directory, plain(name)?, mode)?;
            lookup(directory, name)?
        }
        NewKind::Symlink => {
            fs::symlinkat(target, directory, plain(name)?)?;
            return lookup(directory, name);
        }
    };
    // The program's umask is already in `mode`, so this process's must not count. The file is made
    // all the same on a file system that has no modes to set.
    let given = Mode::from_raw_mode(fs::fstat(&fd)?.st_mode);
    if !given.contains(mode) {
        _ = fs::chmod(pinned_path(&fd), given | mode);
    }
    Ok(fd)
}

pub fn link(file: &OwnedFd, directory: &OwnedFd, name: &[u8]) -> Result<()> {
    fs::linkat(
        CWD,
        pinned_path(file),
        directory,
        plain(name)?,
        AtFlags::SYMLINK_FOLLOW,
    )
}

pub fn remove(directory: &OwnedFd, removal: Removal, name: &[u8]) -> Result<()> {
    let flags = match removal {
        Removal::File => AtFlags::empty(),
        Removal::Directory => AtFlags::REMOVEDIR,
    };
    fs::unlinkat(directory, plain(name)?, flags)
}

pub fn rename(
    from: &OwnedFd,
    old: &[u8],
    to: &OwnedFd,
    new: &[u8],
    mode: RenameMode,
) -> Result<()> {
    let flags = match mode {
        RenameMode::Replace => RenameFlags::empty(),
        RenameMode::NoReplace => RenameFlags::NOREPLACE,
        RenameMode::Exchange => RenameFlags::EXCHANGE,
    };
    fs::renameat_with(from, plain(old)?, to, plain(new)?, flags)
}

pub fn list(directory: &OwnedFd, cursor: u64, data: &mut [u8]) -> Result<usize> {
    const NAME_MAX: u32 = 255;
    let fd = open_directory(directory)?;
    fs::seek(&fd, SeekFrom::Start(cursor))?;
    let mut buffer = vec![MaybeUninit::uninit(); LIST_LEN];
    let mut entries = RawDir::new(fd, &mut buffer);
    let mut output = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_bytes();
        if !is_plain_name(name) {
            continue;
        }
        if output.len() + size_of::<Record>() + name.len() > LIST_LEN {
            break;
        }
        let record = Record {
            next: entry.next_entry_cookie(),
            inode: entry.ino(),
            format: match entry.file_type() {
                FileType::Unknown => 0,
                known => known.as_raw_mode(),
            },
            name_len: u32::try_from(name.len())
                .ok()
                .filter(|&len| len <= NAME_MAX)
                .ok_or(Errno::NAMETOOLONG)?,
        };
        output.extend(record.as_bytes());
        output.extend(name);
    }
    give(data, &output)?;
    Ok(output.len())
}
