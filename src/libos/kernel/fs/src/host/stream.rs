//! The host's standard streams.

use alloc::format;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use bellows_abi::call::HostCall;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::file_call::{Access, Change, ControlData, FileCall, Handle, Seek, Status, Usage};
use bellows_abi::serve_call::{ServeCall, Ticket};
use bellows_abi::socket_call::{Readiness, SocketCall};
use bellows_base::errno::Result;
use bellows_base::host_io;
use bellows_base::host_io::{Chunk, HostIo, Source, Traffic};
use bellows_base::rt::host;
use bellows_base::rt::host::{HostError, Output};
use bellows_base::wait::WaitQueue;
use linux_raw_sys::errno::{EAGAIN, EBADF};
use linux_raw_sys::general::{
    O_ACCMODE, O_APPEND, O_LARGEFILE, O_NONBLOCK, POLLERR, S_IFCHR, S_IFMT, S_IFREG,
};
use linux_raw_sys::ioctl::TCGETS;

use super::fd;
use super::fd::HostFd;
use crate::inode::{Inode, Kind, Object};
use crate::open_file::OpenFile;
use crate::{Channel, Direction, READABLE, WRITABLE};

struct Stream {
    io: &'static HostIo,
    fd: HostFd,
    is_regular: bool,
    is_terminal: bool,
    /// The host's `O_NONBLOCK`, which other processes share and so is left as it is.
    host_nonblock: u32,
    queue: WaitQueue,
    this: Weak<Self>,
}

/// Opens the stream that came with a request as its descriptor `fd`, unless that is closed.
pub fn adopt_stream(io: &'static HostIo, ticket: Ticket, fd: u8) -> Result<Option<Arc<OpenFile>>> {
    let new = io.new_handle();
    match host::call(HostCall::Serve(ServeCall::Adopt { ticket, fd, new }), &[]) {
        Err(HostError(errno)) if u32::from(errno) == EBADF => Ok(None),
        Err(error) => Err(error.into()),
        Ok(_) => open_stream(io, new),
    }
}

/// Opens a standard stream, unless the host has it closed.
pub fn open_stream(io: &'static HostIo, handle: Handle) -> Result<Option<Arc<OpenFile>>> {
    const KNOWN_FLAGS: u32 = O_ACCMODE | O_APPEND | O_NONBLOCK | O_LARGEFILE;
    let fd = HostFd(handle);
    let flags = match host::call(HostCall::File(FileCall::Flags(handle)), &[]) {
        Err(HostError(errno)) if u32::from(errno) == EBADF => return Ok(None),
        answer => u32::try_from(answer? & u64::from(KNOWN_FLAGS)).expect("the mask has 32 bits"),
    };
    let format = fd.status()?.mode & S_IFMT;
    let is_regular = format == S_IFREG;
    let settings = HostCall::File(FileCall::Control {
        handle,
        request: TCGETS,
    });
    let is_terminal = format == S_IFCHR && host::call(settings, &[]).is_ok();
    let stream = Arc::new_cyclic(|this| Stream {
        io,
        fd,
        is_regular,
        is_terminal,
        host_nonblock: flags & O_NONBLOCK,
        queue: WaitQueue::for_host(),
        this: this.clone(),
    });
    Ok(Some(OpenFile::new(
        stream.clone(),
        Object::Channel(stream),
        flags,
    )))
}

impl Stream {
    /// The host watches a stream only once it has been polled.
    fn watch_if_blocked(&self, result: Result<usize>) -> Result<usize> {
        if result.is_err_and(|error| error.errno == EAGAIN) {
            self.poll();
        }
        result
    }
}

impl Source for Stream {
    fn hear(&self, _readiness: Readiness, _chunk: Option<Chunk>, _traffic: Traffic) {
        self.queue.notify_all();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.io.unwatch(self.fd.0);
    }
}

impl Inode for Stream {
    /// Whatever it is on the host, it is not searched, mapped or run.
    fn kind(&self) -> Kind {
        Kind::Special
    }

    fn status(&self) -> Result<Status> {
        self.fd.status()
    }

    fn usage(&self) -> Result<Usage> {
        self.fd.usage()
    }

    fn change(&self, change: Change) -> Result<()> {
        self.fd.change(change)
    }

    fn open(self: Arc<Self>, _access: Access) -> Result<Object> {
        Ok(Object::Channel(self))
    }

    fn is_on_host(&self) -> bool {
        true
    }

    /// Its path on the host would mean nothing here.
    fn label(&self) -> Option<Vec<u8>> {
        Some(format!("host:[{}]", self.status().ok()?.inode).into())
    }
}

impl Channel for Stream {
    fn read(&self, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        if self.is_regular {
            return self.fd.read(offset, into);
        }
        let request = SocketCall::ReadStream(self.fd.0, into.len().min(DATA_SIZE));
        self.watch_if_blocked(
            host::call_for_bytes(HostCall::Socket(request), &[], into).map_err(Into::into),
        )
    }

    fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        if self.is_regular {
            return self.fd.write(offset, bytes);
        }
        self.watch_if_blocked(fd::send(
            |len| HostCall::Socket(SocketCall::WriteStream(self.fd.0, len)),
            bytes,
        ))
    }

    fn seek(&self, to: Seek) -> Result<u64> {
        self.fd.seek(to)
    }

    fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    fn may_block(&self) -> bool {
        !self.is_regular
    }

    /// Another process can take the input, or the room, that the host has just seen.
    fn blocks_in_host(&self, _direction: Direction) -> bool {
        !self.is_regular
    }

    /// Asks each time, since other processes change it.
    fn poll(&self) -> u32 {
        if self.is_regular {
            return READABLE | WRITABLE;
        }
        self.io.watch(self.fd.0, self.this.clone());
        let answer = host::call_short(
            HostCall::Socket(SocketCall::Probe(self.fd.0)),
            &[],
            Output::Nothing,
        );
        let bits = answer.map_or(POLLERR, |bits| u32::try_from(bits).unwrap_or(u32::MAX));
        host_io::check(Readiness {
            bits,
            ..Readiness::default()
        });
        bits
    }

    fn queue(&self) -> Option<&WaitQueue> {
        (!self.is_regular).then_some(&self.queue)
    }

    fn set_flags(&self, flags: u32) -> Result<()> {
        fd::call(
            FileCall::SetFlags {
                handle: self.fd.0,
                flags: flags & !O_NONBLOCK | self.host_nonblock,
            },
            &[],
        )
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        let handle = self.fd.0;
        let call = HostCall::File(FileCall::Control { handle, request });
        match ControlData::of(request) {
            Some(ControlData::Gives(_)) => host::call_into(call, &[], Output::Whole(data)),
            _ => host::call(call, data),
        }?;
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.fd.sync()
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.fd.resize(size)
    }
}
