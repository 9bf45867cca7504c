//! The host's standard streams.

use alloc::sync::Arc;

use bellows_abi::call::HostCall;
use bellows_abi::file_call::{Access, Change, ControlData, FileCall, Handle, Seek, Status, Usage};
use bellows_rt::host::{self, HostError};
use linux_raw_sys::errno::EBADF;
use linux_raw_sys::general::{O_ACCMODE, O_APPEND, O_LARGEFILE, O_NONBLOCK};

use super::held::{self, Held};
use crate::errno::Result;
use crate::fs::inode::{Channel, Inode, Kind, Object};
use crate::fs::open_file::OpenFile;

struct Stream {
    held: Held,
    is_regular: bool,
}

/// Opens a standard stream, unless the host has it closed.
pub fn open_stream(handle: Handle) -> Result<Option<Arc<OpenFile>>> {
    const KNOWN_FLAGS: u32 = O_ACCMODE | O_APPEND | O_NONBLOCK | O_LARGEFILE;
    let flags = match host::call(HostCall::File(FileCall::Flags(handle)), &[]) {
        Err(HostError(errno)) if u32::from(errno) == EBADF => return Ok(None),
        answer => u32::try_from(answer? & u64::from(KNOWN_FLAGS)).expect("the mask has 32 bits"),
    };
    let held = Held(handle);
    let is_regular = Kind::of(held.status()?.mode) == Kind::Regular;
    let stream = Arc::new(Stream { held, is_regular });
    Ok(Some(OpenFile::new(
        stream.clone(),
        Object::Channel(stream),
        flags,
    )))
}

impl Inode for Stream {
    /// Whatever it is on the host, it is not searched, mapped or run.
    fn kind(&self) -> Kind {
        Kind::Special
    }

    fn status(&self) -> Result<Status> {
        self.held.status()
    }

    fn usage(&self) -> Result<Usage> {
        self.held.usage()
    }

    fn change(&self, change: Change) -> Result<()> {
        self.held.change(change)
    }

    fn open(self: Arc<Self>, _access: Access) -> Result<Object> {
        Ok(Object::Channel(self))
    }

    fn is_on_host(&self) -> bool {
        true
    }
}

impl Channel for Stream {
    fn read(&self, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        self.held.read(offset, into)
    }

    fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        self.held.write(offset, bytes)
    }

    fn seek(&self, to: Seek) -> Result<u64> {
        self.held.seek(to)
    }

    fn may_block(&self) -> bool {
        !self.is_regular
    }

    fn host_handle(&self) -> Option<Handle> {
        Some(self.held.0)
    }

    fn set_flags(&self, flags: u32) -> Result<()> {
        held::call(
            FileCall::SetFlags {
                handle: self.held.0,
                flags,
            },
            &[],
        )
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        held::call(
            FileCall::Control {
                handle: self.held.0,
                request,
            },
            data,
        )?;
        if let Some(ControlData::Gives(_)) = ControlData::of(request) {
            host::take_output(data);
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.held.sync()
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.held.resize(size)
    }
}
