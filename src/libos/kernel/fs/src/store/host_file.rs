//! A store's file on the host. The store authenticates whatever is read, so only lengths and
//! errnos are checked here.

use alloc::string::String;
use core::fmt::Arguments;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::{AtomicU8, Ordering};

use bellows_abi::call::HostCall;
use bellows_abi::config::StoreConfig;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::store_call;
use bellows_abi::store_call::{Operation, StoreCall};
use bellows_base::rt::host::{HostError, Output};
use bellows_base::rt::logging::tell_user;
use bellows_base::rt::{cpu, host, violation};
use bellows_mm::Memory;
use bellows_store::{BLOCK_LEN, Error, Event, Host, MAX_TRANSFER, Result};
use bellows_vm::sync::RawLock;
use linux_raw_sys::errno::{EDQUOT, EIO, ENOSPC, EROFS};

const _: () = assert!(MAX_TRANSFER <= DATA_SIZE && BLOCK_LEN == store_call::BLOCK_LEN);

/// The most characters of a source that a message shows, so that the remedy still fits the line.
const MAX_NAME_LEN: usize = 150;
/// EROFS.
pub const READ_ONLY: u16 = 30;

/// What the user is told of once for each store, whatever the log level.
#[derive(Clone, Copy)]
enum Topic {
    Damage = 1,
    StaleHead = 2,
    Stopped = 4,
    ReadOnly = 8,
    HostFailure = 16,
    BrokenCheckpoint = 32,
}

pub struct HostFile {
    index: usize,
    name: String,
    is_temporary: bool,
    memory: &'static Memory,
    /// A set of [`Topic`]s.
    told: AtomicU8,
    is_frozen: AtomicBool,
}

impl HostFile {
    pub(super) fn new(index: usize, config: &StoreConfig, memory: &'static Memory) -> Self {
        let shown = config.source.chars().take(MAX_NAME_LEN);
        Self {
            index,
            name: shown
                .map(|c| if c.is_control() { '?' } else { c })
                .collect(),
            is_temporary: config.temporary,
            memory,
            told: AtomicU8::new(0),
            is_frozen: AtomicBool::new(false),
        }
    }

    /// A host that denies a file has rolled the store back to its start, which cannot be detected.
    pub(super) fn exists(&self) -> Result<bool> {
        match self.call(Operation::Exists, &[], Output::Nothing)? {
            answer @ (0 | 1) => Ok(answer == 1),
            other => violation(format_args!(
                "the host answered {other} to whether a store exists"
            )),
        }
    }

    /// Makes it read-only, whatever the host would take.
    pub(super) fn freeze(&self) {
        self.is_frozen.store(true, Ordering::Relaxed);
    }

    /// The blocks that the host's disk has room for.
    pub(super) fn room(&self) -> Result<u64> {
        self.call(Operation::Room, &[], Output::Nothing)
    }

    pub(super) fn say(&self, what: Arguments<'_>) {
        tell_user(format_args!("the store in {} {what}", self.name));
    }

    fn say_once(&self, topic: Topic, what: Arguments<'_>) {
        if self.told.fetch_or(topic as u8, Ordering::Relaxed) & topic as u8 == 0 {
            self.say(what);
        } else {
            log::debug!("the store in {} {what}", self.name);
        }
    }

    fn call(&self, operation: Operation, input: &[u8], output: Output<'_>) -> Result<u64> {
        let store = self.index;
        let changes = !matches!(
            operation,
            Operation::Exists | Operation::Read { .. } | Operation::Room
        );
        let answer = if changes && self.is_frozen.load(Ordering::Relaxed) {
            Err(HostError(READ_ONLY))
        } else {
            host::call_into(
                HostCall::Store(StoreCall { store, operation }),
                input,
                output,
            )
        };
        answer.map_err(|HostError(errno)| match errno.into() {
            ENOSPC | EDQUOT if changes => Error::Full,
            EROFS if changes => {
                let remedy = "make its folder and file writable on the host";
                self.say_once(Topic::ReadOnly, format_args!("is read-only; {remedy}"));
                Error::Host(errno)
            }
            _ => {
                let what = format_args!("failed on the host, with errno {errno}; check the disk");
                self.say_once(Topic::HostFailure, what);
                Error::Host(EIO.try_into().unwrap_or(errno))
            }
        })
    }

    fn change(&self, operation: Operation, input: &[u8]) -> Result<()> {
        self.call(operation, input, Output::Nothing).map(drop)
    }
}

impl Host for HostFile {
    type Lock = RawLock;

    fn create(&self, content: &[u8]) -> Result<()> {
        self.change(Operation::Create { len: content.len() }, content)
    }

    fn read(&self, block: u32, into: &mut [u8]) -> Result<()> {
        let len = into.len();
        let count = self.call(Operation::Read { block, len }, &[], Output::Counted(into))?;
        if count < len as u64 {
            return Err(Error::Damaged);
        }
        Ok(())
    }

    fn write(&self, block: u32, bytes: &[u8]) -> Result<()> {
        let len = bytes.len();
        self.change(Operation::Write { block, len }, bytes)
    }

    fn reserve(&self, blocks: u32) -> Result<()> {
        self.change(Operation::Reserve { blocks }, &[])
    }

    fn sync(&self) -> Result<()> {
        if self.is_temporary {
            return Ok(());
        }
        self.change(Operation::Sync, &[])
    }

    fn publish(&self, head: &[u8]) -> Result<()> {
        if self.is_temporary {
            return (0..2).try_for_each(|block| self.write(block, head));
        }
        self.change(Operation::Publish, head)
    }

    fn stage(&self) -> Result<()> {
        self.change(Operation::Stage, &[])
    }

    fn replace(&self) -> Result<()> {
        self.change(Operation::Replace, &[])
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        cpu::fill_random(bytes);
    }

    fn has_memory_for(&self, bytes: usize) -> bool {
        self.memory
            .settings
            .cache_budget
            .allows(self.memory.manager, bytes)
    }

    fn tell(&self, event: Event) {
        let (topic, state) = match event {
            Event::Damaged { .. } => (Topic::Damage, "is damaged"),
            Event::StaleHead { .. } => (Topic::StaleHead, "has recovered"),
            Event::BrokenCheckpoint => (Topic::BrokenCheckpoint, "has recovered"),
            Event::Stopped => (Topic::Stopped, "has stopped"),
        };
        self.say_once(topic, format_args!("{state}: {event}"));
    }
}

/// Has the host open a folder as the store with this index.
pub fn attach(store: usize, folder: &str) -> core::result::Result<(), HostError> {
    let operation = Operation::Attach { len: folder.len() };
    host::call(
        HostCall::Store(StoreCall { store, operation }),
        folder.as_bytes(),
    )
    .map(drop)
}
