//! Pseudo-terminals: `/dev/ptmx`, and the names in `/dev/pts`.

mod discipline;
pub mod ends;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::{Arc, Weak};

use bellows_abi::file_call::Removal;
use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::wait::WaitQueue;
use bellows_fs::inode::{Device, Directory, Inode};
use bellows_fs::memory::MemoryNode;
use bellows_fs::{Caller, Channel, FileOwner};
use bellows_rt::Mutex;
use bellows_task::signal::Signal;
use bellows_task::terminal::{Terminal, signal_group};
use bellows_task::{Kernel, Task};
use linux_raw_sys::general::{O_ACCMODE, O_NOCTTY, O_WRONLY};
use spin::Once;

pub use self::discipline::TERMIO_LEN;
pub use self::ends::PtyEnd;
use crate::alloc::string::ToString;
use crate::pty::discipline::Discipline;

/// Linux's `pty/max`.
pub const MAX_PTYS: u32 = 4096;
const FIRST_SLAVE_DEVICE: u64 = 136 << 8;
const SLAVE_MODE: u32 = 0o620;
/// The group `tty` of the usual distributions.
const SLAVE_GROUP: u32 = 5;

/// `/dev/ptmx`.
#[derive(Clone)]
pub struct Multiplexer {
    directory: Arc<MemoryNode>,
    numbers: Arc<Mutex<BTreeSet<u32>>>,
}

pub struct Pty {
    kernel: &'static Kernel,
    multiplexer: Multiplexer,
    pub number: u32,
    pub terminal: Arc<Terminal>,
    pub node: Once<Weak<dyn Inode>>,
    state: Mutex<State>,
    for_master: WaitQueue,
    for_slaves: WaitQueue,
}

#[derive(Default)]
struct State {
    discipline: Discipline,
    /// `struct winsize`.
    window: [u8; 8],
    is_unlocked: bool,
    is_master_closed: bool,
    slaves: usize,
    has_had_slave: bool,
}

/// A name in `/dev/pts`.
struct SlaveDevice(Weak<Pty>, u64);

impl Multiplexer {
    /// Its terminals appear in `directory`.
    pub fn new(directory: Arc<MemoryNode>) -> Self {
        Self {
            directory,
            numbers: Arc::default(),
        }
    }
}

impl Device for Multiplexer {
    fn number(&self) -> u64 {
        0x502
    }

    fn open(&self, caller: &dyn Caller, _flags: u32) -> Result<Arc<dyn Channel>> {
        let mut numbers = self.numbers.lock();
        let number = (0..MAX_PTYS)
            .find(|it| !numbers.contains(it))
            .ok_or(error!(ENOSPC, "too many terminals"))?;
        let device =
            FIRST_SLAVE_DEVICE + u64::from(number & 0xff) + (u64::from(number & !0xff) << 12);
        let pty = Arc::new_cyclic(|this: &Weak<Pty>| {
            let slave = SlaveDevice(this.clone(), device);
            Pty {
                kernel: Task::of(caller).kernel,
                multiplexer: self.clone(),
                number,
                terminal: Terminal::new(device, Box::new(move || Ok(slave.end()?))),
                node: Once::new(),
                state: Mutex::default(),
                for_master: WaitQueue::new(),
                for_slaves: WaitQueue::new(),
            }
        });
        let owner = FileOwner {
            user: caller.credentials().user,
            group: SLAVE_GROUP,
        };
        let node = self.directory.add_device(
            &number.to_string(),
            SLAVE_MODE,
            owner,
            Box::new(SlaveDevice(Arc::downgrade(&pty), device)),
        )?;
        pty.node.call_once(|| Arc::downgrade(&node));
        numbers.insert(number);
        Ok(Arc::new(PtyEnd {
            pty,
            is_master: true,
        }))
    }
}

impl SlaveDevice {
    fn end(&self) -> Result<Arc<PtyEnd>> {
        const CLOSED: Error = error!(EIO, "the terminal is locked or closed");
        let pty = self.0.upgrade().ok_or(CLOSED)?;
        let mut state = pty.state.lock();
        if !state.is_unlocked || state.is_master_closed {
            return Err(CLOSED);
        }
        (state.slaves, state.has_had_slave) = (state.slaves + 1, true);
        drop(state);
        Ok(Arc::new(PtyEnd {
            pty,
            is_master: false,
        }))
    }
}

impl Device for SlaveDevice {
    fn number(&self) -> u64 {
        self.1
    }

    fn open(&self, caller: &dyn Caller, flags: u32) -> Result<Arc<dyn Channel>> {
        let end = self.end()?;
        if flags & O_NOCTTY == 0 && flags & O_ACCMODE != O_WRONLY {
            // Only a session leader without a terminal gets one this way.
            _ = end.pty.terminal.acquire(Task::of(caller), false);
        }
        Ok(end)
    }
}

impl Pty {
    /// Changes the state, and tells both ends.
    fn change<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let value = action(&mut self.state.lock());
        self.for_master.notify_all();
        self.for_slaves.notify_all();
        value
    }

    fn signal_foreground(&self, signal: Signal) {
        signal_group(self.kernel, self.terminal.foreground(), signal);
    }

    fn close_master(&self) {
        self.terminal.hang_up(self.kernel);
        self.change(|state| state.is_master_closed = true);
        let mut numbers = self.multiplexer.numbers.lock();
        // Root may have removed the name.
        _ = self
            .multiplexer
            .directory
            .clone()
            .remove(self.number.to_string().as_bytes(), Removal::File);
        numbers.remove(&self.number);
    }
}
