//! Extended attributes: their name spaces, and who may use each.

use alloc::vec::Vec;

use bellows_abi::xattr;
use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, ensure, error, unsupported};
use linux_raw_sys::errno::EOPNOTSUPP;
use linux_raw_sys::general::{CAP_SYS_ADMIN, R_OK, S_ISVTX, W_OK, XATTR_CREATE, XATTR_REPLACE};

use crate::inode::{Inode, Kind};
use crate::permission;

const NO_SUCH_ATTRIBUTE: Error = error!(ENODATA, "no such attribute");

/// `wanted` is `R_OK` or `W_OK`.
fn check(by: &FsCredentials, node: &dyn Inode, name: &[u8], wanted: u32) -> Result<()> {
    let refusal = if wanted == W_OK {
        error!(EPERM, "the file may not have that attribute")
    } else {
        NO_SUCH_ATTRIBUTE
    };
    let (space, rest) = name.split_at(
        name.iter()
            .position(|&byte| byte == b'.')
            .map_or(0, |dot| dot + 1),
    );
    match space {
        b"user." if !matches!(node.kind(), Kind::Regular | Kind::Directory) => return Err(refusal),
        b"user." => {
            if wanted == W_OK
                && node.kind() == Kind::Directory
                && node.status()?.mode & S_ISVTX != 0
            {
                permission::check_owner(by, node)?;
            }
            permission::check(by, node, wanted)?;
        }
        b"security." if wanted == R_OK => {}
        b"trusted." | b"security." if by.has(CAP_SYS_ADMIN) => {}
        b"trusted." | b"security." => return Err(refusal),
        _ => {
            return Err(unsupported!(
                EOPNOTSUPP,
                "name space of attributes, such as that of ACLs"
            ));
        }
    }
    ensure!(!rest.is_empty(), EINVAL, "the name is empty");
    Ok(())
}

pub fn get(by: &FsCredentials, node: &dyn Inode, name: &[u8]) -> Result<Vec<u8>> {
    check(by, node, name, R_OK)?;
    let all = node.xattrs()?;
    let found = xattr::decode(&all).find(|(other, _)| *other == name);
    found
        .map(|(_, value)| value.into())
        .ok_or(NO_SUCH_ATTRIBUTE)
}

/// The names, each with a NUL after it.
pub fn list(by: &FsCredentials, node: &dyn Inode) -> Result<Vec<u8>> {
    let all = node.xattrs().or_else(|error| {
        if error.errno == EOPNOTSUPP {
            Ok(Vec::new())
        } else {
            Err(error)
        }
    })?;
    let names = xattr::decode(&all).map(|(name, _)| name);
    let shown = names.filter(|name| by.has(CAP_SYS_ADMIN) || !name.starts_with(b"trusted."));
    Ok(shown
        .flat_map(|name| name.iter().chain(&[0]))
        .copied()
        .collect())
}

/// Sets an attribute, or with no value removes it. `flags` are `XATTR_*`.
pub fn set(
    by: &FsCredentials,
    node: &dyn Inode,
    name: &[u8],
    value: Option<&[u8]>,
    flags: u32,
) -> Result<()> {
    check(by, node, name, W_OK)?;
    node.change_xattrs(&|old| {
        let exists = xattr::decode(old).any(|(other, _)| other == name);
        ensure!(
            !exists || flags & XATTR_CREATE == 0,
            EEXIST,
            "the attribute exists"
        );
        if !exists && (flags & XATTR_REPLACE != 0 || value.is_none()) {
            return Err(NO_SUCH_ATTRIBUTE);
        }
        let others = xattr::decode(old).filter(|(other, _)| *other != name);
        let new = xattr::encode(others.chain(value.map(|value| (name, value))));
        new.ok_or(error!(ENOSPC, "a file's attributes take at most 4 KiB"))
    })
}
