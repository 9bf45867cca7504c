//! Host directories. The enclave remembers how it reached each, so `..` never asks the host.

use alloc::sync::Arc;

use bellows_abi::file_call::{
    Access, FileCall, LIST_LEN, NewKind, Record, Removal, RenameMode, Status, is_plain_name,
};
use bellows_abi::untrusted;
use bellows_base::buffer::{at_most, zeroed};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::rt::violation;
use linux_raw_sys::errno::ENOENT;
use zerocopy::FromBytes;

use super::fd;
use super::fd::HostFd;
use super::node::{HostNode, is_format};
use crate::Vfs;
use crate::inode::{
    Directory, Inode, Kind, MAX_NAME_LEN, New, Node, OTHER_MOUNT, Place, ancestry, downcast, same,
};
use crate::listing::Listing;

/// The root of the mount with this index in the manifest.
pub fn root(vfs: &'static Vfs, mount: usize) -> Result<Arc<dyn Directory>> {
    let (fd, status) = HostFd::open(vfs.io, |new| FileCall::Root { mount, new }, &[])?;
    check_kind(&status, Kind::Directory);
    Ok(HostNode::intern(vfs, fd, &status, mount, None))
}

/// The same for a folder that a program mounts, absolute or relative to the instance.
pub fn root_at(vfs: &'static Vfs, folder: &str) -> Result<Arc<dyn Directory>> {
    let request = |new| FileCall::RootAt {
        new,
        len: folder.len(),
    };
    let (fd, status) = HostFd::open(vfs.io, request, folder.as_bytes())?;
    check_kind(&status, Kind::Directory);
    // Handles are never reused, so this number is no other mount's.
    let mount = usize::MAX - at_most(fd.0, usize::MAX);
    Ok(HostNode::intern(vfs, fd, &status, mount, None))
}

fn check_kind(status: &Status, kind: Kind) {
    if Kind::of(status.mode) != kind {
        violation(format_args!(
            "the host gave another type of file for a {kind:?}"
        ));
    }
}

impl HostNode {
    /// The node of a file that was just opened by `name` in this directory.
    fn child(
        self: Arc<Self>,
        name: &[u8],
        fd: HostFd,
        status: &Status,
        access: Option<Access>,
    ) -> Result<Node> {
        let mount = self.identity.mount.expect("a directory has a mount");
        let child = Self::intern(self.vfs, fd, status, mount, access);
        if child.kind() == Kind::Directory {
            let _moving = self.vfs.host_nodes.moving.lock();
            let is_above = ancestry(self.clone()).any(|above| same(&above, &child));
            ensure!(!is_above, ELOOP, "a host directory lies inside itself");
            child.place.set(self, name);
        } else if !name.is_empty() {
            child.place.set(self, name);
        }
        Ok(child)
    }
}

impl Directory for HostNode {
    fn place(&self) -> &Place {
        &self.place
    }

    fn lookup(self: Arc<Self>, name: &[u8]) -> Result<Option<Node>> {
        let (directory, len) = (self.fd.0, name.len());
        match HostFd::open(
            self.vfs.io,
            |new| FileCall::Lookup {
                directory,
                new,
                len,
            },
            name,
        ) {
            Ok((fd, status)) => self.child(name, fd, &status, None).map(Some),
            Err(error) if error.errno == ENOENT => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn list(self: Arc<Self>, into: &mut Listing) -> Result<()> {
        let mut buffer = zeroed(LIST_LEN)?;
        let mut cursor = 0;
        loop {
            let len = fd::fetch(
                FileCall::List {
                    directory: self.fd.0,
                    cursor,
                },
                &mut buffer,
            )?;
            if len == 0 {
                return Ok(());
            }
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let (record, name) = take_record(&mut rest).unwrap_or_else(|| {
                    violation(format_args!("the host gave a malformed directory entry"))
                });
                untrusted::fence();
                into.push(record.inode, record.format, name)?;
                cursor = record.next;
            }
        }
    }

    fn create(
        self: Arc<Self>,
        name: &[u8],
        New {
            kind, mode, target, ..
        }: New<'_>,
    ) -> Result<Node> {
        let input = [name, target].join(&0);
        let (directory, len) = (self.fd.0, input.len());
        let (fd, status) = HostFd::open(
            self.vfs.io,
            |new| FileCall::Create {
                directory,
                new,
                kind,
                mode,
                len,
            },
            &input,
        )?;
        // Only a regular file is made and opened in one step. Another process may replace the rest.
        let access = (!matches!(kind, NewKind::Directory | NewKind::Symlink)).then(|| {
            check_kind(&status, Kind::Regular);
            Access::Both
        });
        self.child(name, fd, &status, access)
    }

    fn add_link(self: Arc<Self>, name: &[u8], file: Node) -> Result<()> {
        let file = downcast::<Self>(file)?;
        fd::call(
            FileCall::Link {
                handle: file.fd.0,
                directory: self.fd.0,
                len: name.len(),
            },
            name,
        )
    }

    fn remove(self: Arc<Self>, name: &[u8], removal: Removal) -> Result<()> {
        fd::call(
            FileCall::Remove {
                directory: self.fd.0,
                removal,
                len: name.len(),
            },
            name,
        )
    }

    fn rename(
        self: Arc<Self>,
        name: &[u8],
        to: Node,
        new_name: &[u8],
        mode: RenameMode,
    ) -> Result<()> {
        let to = downcast::<Self>(to)?;
        if to.identity.mount != self.identity.mount {
            return Err(OTHER_MOUNT);
        }
        let input = [name, new_name].join(&0);
        fd::call(
            FileCall::Rename {
                from: self.fd.0,
                to: to.fd.0,
                mode,
                len: input.len(),
            },
            &input,
        )?;
        // A lookup tells a directory in use its new place. The rename stands whatever it finds.
        _ = to.lookup(new_name);
        if mode == RenameMode::Exchange {
            _ = self.lookup(name);
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.fd.sync()
    }
}

fn take_record<'a>(bytes: &mut &'a [u8]) -> Option<(Record, &'a [u8])> {
    let (record, rest) = Record::read_from_prefix(bytes).ok()?;
    let (name, rest) = rest.split_at_checked(record.name_len as usize)?;
    *bytes = rest;
    let is_possible = is_plain_name(name)
        && name.len() <= MAX_NAME_LEN
        && (record.format == 0 || is_format(record.format));
    is_possible.then_some((record, name))
}
