//! FUSE's operations as queries. Programs may change the files meanwhile, so nothing is cached.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bellows_abi::file_call::{Change, NewKind, Removal, RenameMode, Status, Usage};
use bellows_abi::inspect::{FileId, FileQuery, MAX_TRANSFER, Name};
use bellows_pal::{Inspect, Refusal};
use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyData, ReplyDirectory,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use parking_lot::Mutex;
use rustix::fs::{FileType as Format, OFlags};
use serde::de::DeserializeOwned;

use super::attributes::{self, PERMISSIONS, narrow, new_time};
use super::inodes::{Inodes, id};

const MAX_NAME_LEN: u32 = 255;

type Result<T> = std::result::Result<T, Errno>;
type Listing = Vec<(INodeNo, FileType, OsString)>;

pub struct EnclaveFiles {
    enclave: Arc<dyn Inspect>,
    inodes: Mutex<Inodes>,
    /// Each open directory as it was when it was opened, by its handle.
    listings: Mutex<BTreeMap<u64, Listing>>,
}

fn errno(refusal: Refusal) -> Errno {
    Errno::from_i32(refusal.errno)
}

fn give_entry(reply: ReplyEntry, entry: Result<FileAttr>) {
    match entry {
        Ok(attributes) => reply.entry(&Duration::ZERO, &attributes, Generation(0)),
        Err(errno) => reply.error(errno),
    }
}

fn give_attributes(reply: ReplyAttr, attributes: Result<FileAttr>) {
    match attributes {
        Ok(attributes) => reply.attr(&Duration::ZERO, &attributes),
        Err(errno) => reply.error(errno),
    }
}

fn give_bytes(reply: ReplyData, bytes: Result<Vec<u8>>) {
    match bytes {
        Ok(bytes) => reply.data(&bytes),
        Err(errno) => reply.error(errno),
    }
}

fn give_nothing(reply: ReplyEmpty, result: Result<()>) {
    match result {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

impl EnclaveFiles {
    pub fn new(enclave: Arc<dyn Inspect>, root: FileId) -> Self {
        let mut inodes = Inodes::default();
        inodes.number(root, 1);
        Self {
            enclave,
            inodes: Mutex::new(inodes),
            listings: Mutex::default(),
        }
    }

    fn id(&self, number: INodeNo) -> Result<FileId> {
        self.inodes.lock().id(number)
    }

    fn name(&self, directory: INodeNo, name: &OsStr) -> Result<Name> {
        Ok((self.id(directory)?, name.as_bytes().into()))
    }

    fn ask<T: DeserializeOwned>(&self, query: Result<FileQuery>) -> Result<T> {
        self.enclave.file(query?).map_err(errno)
    }

    /// Asks for a file's status, which the kernel is given `lookups` times.
    fn attributes(&self, query: Result<FileQuery>, lookups: u64) -> Result<FileAttr> {
        let status: Status = self.ask(query)?;
        Ok(attributes::of(
            self.inodes.lock().number(id(&status), lookups),
            &status,
        ))
    }

    fn make(
        &self,
        name: Result<Name>,
        kind: NewKind,
        mode: u32,
        target: &[u8],
    ) -> Result<FileAttr> {
        self.attributes(
            name.map(|name| FileQuery::Create {
                name,
                kind,
                mode,
                target: target.into(),
            }),
            1,
        )
    }

    fn list(&self, number: INodeNo) -> Result<Listing> {
        let directory = self.id(number)?;
        let mut listing =
            Vec::from([".", ".."].map(|name| (number, FileType::Directory, name.into())));
        loop {
            let skipped = listing.len() as u64 - 2;
            let records: Vec<u8> = self.ask(Ok(FileQuery::List { directory, skipped }))?;
            let mut inodes = self.inodes.lock();
            let entries = attributes::entries(&records);
            listing.extend(
                entries.map(|(inode, kind, name)| {
                    (inodes.number((directory.0, inode), 0), kind, name)
                }),
            );
            if records.len() < MAX_TRANSFER / 2 {
                return Ok(listing);
            }
        }
    }

    fn sync(&self, number: INodeNo) -> Result<()> {
        self.ask(self.id(number).map(FileQuery::Sync))
    }
}

impl Filesystem for EnclaveFiles {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        give_entry(
            reply,
            self.attributes(self.name(parent, name).map(FileQuery::Lookup), 1),
        );
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        if let Some(file) = self.inodes.lock().forget(number, lookups) {
            // It fails only if the enclave has ended.
            _ = self.ask::<()>(Ok(FileQuery::Forget(file)));
        }
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        give_attributes(
            reply,
            self.attributes(self.id(number).map(FileQuery::Status), 0),
        );
    }

    fn setattr(
        &self,
        _: &Request,
        number: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let changes = [
            user.or(group).map(|_| Change::Owner(user, group)),
            mode.map(|mode| Change::Mode(mode & PERMISSIONS)),
            accessed
                .or(modified)
                .map(|_| Change::Times(new_time(accessed), new_time(modified))),
        ];
        let change = |file| {
            let resizing = size.map(|size| FileQuery::Resize(file, size));
            let others = changes
                .into_iter()
                .flatten()
                .map(|it| FileQuery::Change(file, it));
            resizing
                .into_iter()
                .chain(others)
                .try_for_each(|query| self.ask(Ok(query)))?;
            self.attributes(Ok(FileQuery::Status(file)), 0)
        };
        give_attributes(reply, self.id(number).and_then(change));
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        give_bytes(reply, self.ask(self.id(number).map(FileQuery::ReadLink)));
    }

    /// The kernel makes regular files by this too, since there is no `create`.
    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        if Format::from_raw_mode(mode) != Format::RegularFile {
            return reply.error(Errno::EPERM);
        }
        give_entry(
            reply,
            self.make(self.name(parent, name), NewKind::File, mode & !umask, b""),
        );
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        give_entry(
            reply,
            self.make(
                self.name(parent, name),
                NewKind::Directory,
                mode & !umask,
                b"",
            ),
        );
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        give_entry(
            reply,
            self.make(
                self.name(parent, name),
                NewKind::Symlink,
                0o777,
                target.as_os_str().as_bytes(),
            ),
        );
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        give_nothing(
            reply,
            self.ask(
                self.name(parent, name)
                    .map(|it| FileQuery::Remove(it, Removal::File)),
            ),
        );
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        give_nothing(
            reply,
            self.ask(
                self.name(parent, name)
                    .map(|it| FileQuery::Remove(it, Removal::Directory)),
            ),
        );
    }

    fn rename(
        &self,
        _: &Request,
        from: INodeNo,
        name: &OsStr,
        to: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let mode = match flags {
            RenameFlags::RENAME_NOREPLACE => RenameMode::NoReplace,
            RenameFlags::RENAME_EXCHANGE => RenameMode::Exchange,
            _ if flags.is_empty() => RenameMode::Replace,
            _ => return reply.error(Errno::EINVAL),
        };
        let query = || {
            Ok(FileQuery::Rename(
                self.name(from, name)?,
                self.name(to, new_name)?,
                mode,
            ))
        };
        give_nothing(reply, self.ask(query()));
    }

    fn link(&self, _: &Request, number: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let link = |file| {
            self.ask::<()>(
                self.name(parent, name)
                    .map(|name| FileQuery::Link(file, name)),
            )?;
            self.attributes(Ok(FileQuery::Status(file)), 1)
        };
        give_entry(reply, self.id(number).and_then(link));
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        give_bytes(
            reply,
            self.id(number)
                .and_then(|file| self.enclave.read(file, offset, len as usize).map_err(errno)),
        );
    }

    /// A short count makes the writer go on with the rest.
    fn write(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        // The kernel's idea of the end may be behind a program's.
        let offset = Some(offset).filter(|_| flags.0.cast_unsigned() & OFlags::APPEND.bits() == 0);
        let bytes = bytes[..bytes.len().min(MAX_TRANSFER)].to_vec();
        match self.ask(self.id(number).map(|file| FileQuery::Write {
            file,
            offset,
            bytes,
        })) {
            Ok(count) => reply.written(narrow(count)),
            Err(errno) => reply.error(errno),
        }
    }

    fn fsync(&self, _: &Request, number: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        give_nothing(reply, self.sync(number));
    }

    fn fsyncdir(&self, _: &Request, number: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        give_nothing(reply, self.sync(number));
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let listing = match self.list(number) {
            Ok(listing) => listing,
            Err(errno) => return reply.error(errno),
        };
        let mut listings = self.listings.lock();
        let handle = listings.last_key_value().map_or(0, |(last, _)| last + 1);
        listings.insert(handle, listing);
        reply.opened(FileHandle(handle), FopenFlags::empty());
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listings = self.listings.lock();
        let rest = listings
            .get(&handle.0)
            .and_then(|it| it.get(usize::try_from(offset).ok()?..));
        for ((number, kind, name), next) in rest.unwrap_or_default().iter().zip(offset + 1..) {
            if reply.add(*number, next, *kind, name) {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.listings.lock().remove(&handle.0);
        reply.ok();
    }

    fn statfs(&self, _: &Request, number: INodeNo, reply: ReplyStatfs) {
        match self.ask(self.id(number).map(FileQuery::Usage)) {
            Ok(Usage {
                block_size,
                blocks,
                free_blocks,
                available_blocks,
                files,
                free_files,
                ..
            }) => {
                let size = narrow(block_size);
                reply.statfs(
                    blocks,
                    free_blocks,
                    available_blocks,
                    files,
                    free_files,
                    size,
                    MAX_NAME_LEN,
                    size,
                );
            }
            Err(errno) => reply.error(errno),
        }
    }
}
