//! The text of a generated file.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{Arguments, Display};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use bellows_abi::file_call::Allocation;
use bellows_base::buffer::{at_most, reserve};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_fs::inode::{Extent, Regular};
use bellows_mm::{Content, PageCache};
use bellows_rt::Mutex;
use bellows_task::Kernel;

use super::node::FIXED;

/// Text that grows only while the heap has room. `write!` works on it.
#[derive(Default)]
pub struct Text(pub Vec<u8>);

impl Text {
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        reserve(&mut self.0, bytes.len())?;
        self.0.extend(bytes);
        Ok(())
    }

    /// Adds `bytes`, with those that are `special` in octal.
    pub fn push_escaped(&mut self, bytes: &[u8], special: &[u8]) -> Result<()> {
        bytes.iter().try_for_each(|byte| {
            if special.contains(byte) {
                write!(self, "\\{byte:03o}")
            } else {
                self.push(&[*byte])
            }
        })
    }

    pub fn write_fmt(&mut self, arguments: Arguments<'_>) -> Result<()> {
        self.push(alloc::fmt::format(arguments).as_bytes())
    }
}

/// A file of one line.
pub fn line(value: impl Display) -> Result<Vec<u8>> {
    Ok(format!("{value}\n").into())
}

/// In units of `USER_HZ`.
pub fn ticks(time: Duration) -> u128 {
    time.as_millis() / 10
}

type Generator = dyn Fn(&Kernel, u32) -> Result<Vec<u8>> + Send + Sync;

/// An open file. Its text is made when it is opened, and again when a later read starts at 0.
pub struct Snapshot {
    kernel: &'static Kernel,
    generate: Box<Generator>,
    id: u32,
    text: Mutex<Vec<u8>>,
    was_read: AtomicBool,
    cache: PageCache,
}

impl Snapshot {
    pub fn take(kernel: &'static Kernel, generate: Box<Generator>, id: u32) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            text: Mutex::new(generate(kernel, id)?),
            generate,
            id,
            was_read: AtomicBool::new(false),
            cache: PageCache::new(kernel.memory),
            kernel,
        }))
    }
}

impl Content for Snapshot {
    fn size(&self) -> Result<u64> {
        Ok(self.text.lock().len() as u64)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        if self.was_read.swap(true, Ordering::Relaxed) && offset == 0 {
            let fresh = (self.generate)(self.kernel, self.id)?;
            *self.text.lock() = fresh;
        }
        let text = self.text.lock();
        let rest = &text[at_most(offset, text.len())..];
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<usize> {
        Err(FIXED)
    }

    fn sync(&self) -> Result<()> {
        Err(error!(EINVAL, "a generated file cannot be synced"))
    }

    fn cache(&self) -> &PageCache {
        &self.cache
    }

    fn append(&self, _bytes: &[u8]) -> Result<Range<u64>> {
        Err(FIXED)
    }

    fn resize(&self, _size: u64) -> Result<()> {
        Err(FIXED)
    }

    fn allocate(&self, _mode: Allocation, _range: Range<u64>) -> Result<()> {
        Err(FIXED)
    }
}

impl Regular for Snapshot {
    /// A read takes an address space's lock, so it must not run in a page fault.
    fn can_be_mapped(&self) -> bool {
        false
    }

    fn find(&self, _extent: Extent, _from: u64) -> Result<u64> {
        Err(error!(EINVAL, "a generated file has no extents"))
    }
}
