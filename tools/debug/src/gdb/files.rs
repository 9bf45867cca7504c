//! The enclave's files, from which gdb reads programs, libraries and `/proc`.

use std::io;

use bellows_abi::page::PAGE_SIZE;
use gdbstub::target::ext::host_io::{
    HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps,
    HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps,
    HostIoResult, HostIoStat,
};

use super::target::{Stub, give};
use crate::file::EnclaveFile;

const NOT_OPEN: HostIoError<anyhow::Error> = HostIoError::Errno(HostIoErrno::EBADF);

pub struct OpenFile<'a> {
    file: EnclaveFile<'a>,
    /// All of it, if it is in `/proc` and so would change between two reads.
    text: Option<Vec<u8>>,
}

impl<'a> Stub<'a, '_> {
    /// The file that gdb means, which may know the process by its parent's id.
    fn open_file(&self, path: &[u8]) -> io::Result<OpenFile<'a>> {
        let known = self.known_pid;
        let folders = [
            format!("/proc/{known}/task/{known}/"),
            format!("/proc/{known}/"),
        ];
        let Some(name) = folders
            .iter()
            .find_map(|it| path.strip_prefix(it.as_bytes()))
        else {
            return EnclaveFile::open(self.enclave, path).map(|file| OpenFile { file, text: None });
        };
        let file = EnclaveFile::open(
            self.enclave,
            &[format!("/proc/{}/", self.traced.pid).as_bytes(), name].concat(),
        )?;
        let mut text = file.read_at(0, usize::MAX)?;
        if name == b"maps" {
            // It lies in the LibOS, and is no mapping of the process. gdb would look for its file.
            let (start, end) = (
                self.traced.vdso.start,
                self.traced.vdso.end.next_multiple_of(PAGE_SIZE),
            );
            text.extend(format!("{start:08x}-{end:08x} r-xp 00000000 00:00 0 [vdso]\n").bytes());
        }
        Ok(OpenFile {
            file,
            text: Some(text),
        })
    }
}

impl HostIo for Stub<'_, '_> {
    fn support_open(&mut self) -> Option<HostIoOpenOps<'_, Self>> {
        Some(self)
    }

    fn support_close(&mut self) -> Option<HostIoCloseOps<'_, Self>> {
        Some(self)
    }

    fn support_pread(&mut self) -> Option<HostIoPreadOps<'_, Self>> {
        Some(self)
    }

    fn support_fstat(&mut self) -> Option<HostIoFstatOps<'_, Self>> {
        Some(self)
    }
}

impl HostIoOpen for Stub<'_, '_> {
    fn open(
        &mut self,
        path: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        if flags != HostIoOpenFlags::O_RDONLY {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let fd = self.files.last_key_value().map_or(1, |(last, _)| last + 1);
        self.files.insert(fd, self.open_file(path)?);
        Ok(fd)
    }
}

impl HostIoClose for Stub<'_, '_> {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.files.remove(&fd).map(drop).ok_or(NOT_OPEN)
    }
}

impl HostIoPread for Stub<'_, '_> {
    fn pread(
        &mut self,
        fd: u32,
        len: usize,
        offset: u64,
        into: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        // A byte may take two in a packet, and gdb's buffer is no longer than what it asks for.
        let len = len.min(into.len()).div_ceil(2);
        Ok(match self.files.get(&fd).ok_or(NOT_OPEN)? {
            OpenFile {
                text: Some(text), ..
            } => give(text, offset, len, into),
            OpenFile { file, .. } => give(&file.read_at(offset, len)?, 0, len, into),
        })
    }
}

impl HostIoFstat for Stub<'_, '_> {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let status = self.files.get(&fd).ok_or(NOT_OPEN)?.file.status;
        let low = |value: u64| u32::try_from(value & u64::from(u32::MAX)).unwrap_or_default();
        let [st_atime, st_mtime, st_ctime] = [status.accessed, status.modified, status.changed]
            .map(|it| low(it.seconds.cast_unsigned()));
        Ok(HostIoStat {
            st_dev: low(status.device),
            st_ino: low(status.inode),
            st_mode: HostIoOpenMode::from_bits_truncate(status.mode),
            st_nlink: low(status.links),
            st_uid: status.user,
            st_gid: status.group,
            st_rdev: 0,
            st_size: status.size,
            st_blksize: status.block_size,
            st_blocks: status.blocks,
            st_atime,
            st_mtime,
            st_ctime,
        })
    }
}
