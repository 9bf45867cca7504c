//! A socket as an open file.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::Mutex;
use bellows_base::wait::WaitQueue;
use bellows_fs::{Caller, Channel, Direction, OpenFile, Vfs};
use linux_raw_sys::general::{O_NONBLOCK, O_RDWR, S_IFSOCK};
use linux_raw_sys::net::SOCK_STREAM;

use crate::socket::{Ancillary, Outgoing, Socket};

pub struct Endpoint {
    pub socket: Arc<dyn Socket>,
    /// By direction.
    timeouts: Mutex<[Option<Duration>; 2]>,
}

impl Endpoint {
    /// Of `flags`, it takes `SOCK_NONBLOCK`. A connection has the timeouts of its `listener`.
    pub fn open(
        vfs: &Vfs,
        socket: Arc<dyn Socket>,
        flags: u32,
        listener: Option<&Self>,
    ) -> Arc<OpenFile> {
        let timeouts = Mutex::new(listener.map_or([None; 2], |listener| *listener.timeouts.lock()));
        let endpoint = Arc::new(Self { socket, timeouts });
        bellows_fs::anonymous(
            vfs,
            endpoint,
            S_IFSOCK | 0o777,
            "socket",
            O_RDWR | flags & O_NONBLOCK,
        )
    }

    pub fn of(file: &OpenFile) -> Result<&Self> {
        file.channel_as().ok_or(error!(ENOTSOCK, "not a socket"))
    }

    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        self.timeouts.lock()[direction as usize] = timeout;
    }
}

impl Channel for Endpoint {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        Ok(self.socket.receive(into, 0)?.len.min(into.len()))
    }

    fn write_as(&self, caller: &dyn Caller, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        self.socket.send(
            caller,
            Outgoing {
                bytes,
                to: None,
                flags: 0,
                ancillary: &Ancillary::default(),
            },
        )
    }

    fn poll(&self) -> u32 {
        self.socket.poll()
    }

    fn queue(&self) -> Option<&WaitQueue> {
        self.socket.queue()
    }

    fn keeps_records(&self) -> bool {
        self.socket.identity().kind != SOCK_STREAM
    }

    fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.timeouts.lock()[direction as usize]
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        self.socket.control(request, data)
    }
}
