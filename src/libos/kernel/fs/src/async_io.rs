//! Signal-driven I/O: telling an open file's owner that it has become ready.

use alloc::sync::{Arc, Weak};
use bellows_base::host_io::Alone;
use core::mem;
use core::time::Duration;

use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::{Mutex, heap, thread};
use bellows_base::wait::Observer;
use linux_raw_sys::general::{
    FASYNC, POLL_ERR, POLL_IN, POLL_OUT, POLLERR, POLLHUP, POLLIN, POLLOUT, POLLWRBAND,
};

use crate::channel::{READABLE, WRITABLE};
use crate::{Channel, OpenFile, Vfs};
/// How soon the thread that polls the host notices that it is no longer needed.
const POLLING_PERIOD: Duration = Duration::from_secs(1);

/// Whom `F_SETOWN` has named.
pub trait Owner: Send + Sync {
    /// `struct f_owner_ex`.
    fn id(&self) -> [u32; 2];

    /// `number` 0 is a SIGIO with no details. `code` is a `POLL_*`, and `band` has `POLL*` bits.
    fn signal(&self, number: u32, fd: i32, code: u32, band: u32);
}

pub struct AsyncIo {
    channel: Option<Weak<dyn Channel>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    owner: Option<Arc<dyn Owner>>,
    signal: u32,
    fd: i32,
    is_on: bool,
    /// What the channel was ready for when it was last seen.
    bits: u32,
    polling: Option<Polling>,
}

impl AsyncIo {
    pub fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.state.lock().owner.clone()
    }

    pub fn set_owner(&self, owner: Option<Arc<dyn Owner>>) {
        self.state.lock().owner = owner;
    }

    pub fn signal(&self) -> u32 {
        self.state.lock().signal
    }

    pub fn set_signal(&self, signal: u32) {
        self.state.lock().signal = signal;
    }

    /// Sets the descriptor that its signals name.
    pub fn set_descriptor(&self, fd: i32) {
        self.state.lock().fd = fd;
    }

    pub(crate) fn send(&self, code: u32, band: u32) {
        let state = self.state.lock();
        let (owner, signal, fd) = (state.owner.clone(), state.signal, state.fd);
        drop(state);
        owner.inspect(|owner| owner.signal(signal, fd, code, band));
    }
}

impl Observer for AsyncIo {
    fn notify(&self) {
        let Some(channel) = self.channel.as_ref().and_then(Weak::upgrade) else {
            return;
        };
        let bits = channel.poll();
        let gained = bits & !mem::replace(&mut self.state.lock().bits, bits);
        if bits & (POLLIN | POLLHUP) != 0 {
            self.send(POLL_IN, READABLE);
        } else if gained & POLLERR != 0 {
            self.send(POLL_ERR, POLLERR);
        } else if gained & POLLOUT != 0 {
            self.send(POLL_OUT, WRITABLE | POLLWRBAND);
        }
    }
}

impl OpenFile {
    pub fn async_io(&self) -> &Arc<AsyncIo> {
        let channel = self.channel().map(Arc::downgrade);
        self.async_io.call_once(|| {
            Arc::new(AsyncIo {
                channel,
                state: Mutex::default(),
            })
        })
    }

    /// Sets or clears `O_ASYNC`, for which a file that is always ready has no use.
    pub fn set_async(&self, vfs: &'static Vfs, fd: i32, is_on: bool) -> Result<()> {
        let Some((channel, queue)) = self.channel().zip(self.queue()) else {
            return Ok(());
        };
        if !is_on && self.async_io.get().is_none() {
            return Ok(());
        }
        let (async_io, bits) = (self.async_io(), channel.poll());
        let polling = (is_on && queue.hears_host)
            .then(|| Polling::start(vfs))
            .transpose()?;
        let (observer, mut state) = (Arc::<AsyncIo>::downgrade(async_io), async_io.state.lock());
        match (state.is_on, is_on) {
            (false, true) => queue.subscribe(observer),
            (true, false) => queue.unsubscribe(&(observer as Weak<dyn Observer>)),
            _ => {}
        }
        (state.is_on, state.fd, state.bits, state.polling) = (is_on, fd, bits, polling);
        self.set_flag(FASYNC, is_on);
        Ok(())
    }

    /// Hears that a write found no room, so that the next room is news.
    pub(crate) fn note_full(&self) {
        if let Some(async_io) = self.async_io.get() {
            async_io.state.lock().bits &= !POLLOUT;
        }
    }
}

/// The host tells of its sockets only while a thread polls it, and a program that waits for SIGIO
/// does not. So a thread of the LibOS does, while any such file wants that.
#[derive(Default)]
pub struct HostPolling(Mutex<Pollers>);

#[derive(Default)]
struct Pollers {
    files: usize,
    has_thread: bool,
}

struct Polling(&'static HostPolling);

impl Polling {
    fn start(vfs: &'static Vfs) -> Result<Self> {
        let mut pollers = vfs.host_polling.0.lock();
        if !pollers.has_thread {
            let spawned = heap::charging(None, || thread::spawn(move || poll_host(vfs)));
            spawned.map_err(|_| error!(ENOMEM, "the enclave can have no more threads"))?;
        }
        (pollers.files, pollers.has_thread) = (pollers.files + 1, true);
        Ok(Self(&vfs.host_polling))
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        self.0.0.lock().files -= 1;
    }
}

fn poll_host(vfs: &'static Vfs) {
    let is_needed = || {
        let mut pollers = vfs.host_polling.0.lock();
        pollers.has_thread = pollers.files > 0;
        pollers.has_thread
    };
    while is_needed() {
        vfs.io.sleep(&Alone, Some(POLLING_PERIOD));
    }
    vfs.io.hand_over(&Alone);
}
