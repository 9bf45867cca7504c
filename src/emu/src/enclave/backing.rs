//! The memory behind an enclave: a sparse file, mapped at the enclave's addresses and once more,
//! always writable, for the emulator's own use.
//!
//! Every access checks that it lies within the second mapping. Other threads change that memory at
//! will, so it is only copied to and from, or accessed atomically.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use super::epcm::Epcm;
use crate::arch::PAGE;
use crate::sys::{self, Region};

/// Removed memory stays resident up to this much, since it is likely to be added again.
const RETAINED_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Removed {
    oldest_first: VecDeque<Range<usize>>,
    bytes: usize,
}

pub struct Backing {
    base: usize,
    file: File,
    alias: Region,
    removed: Mutex<Removed>,
}

impl Backing {
    pub fn new(range: &Range<usize>) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"sgx_enclave".as_ptr(), libc::MFD_CLOEXEC) };
        sys::check(fd)?;
        // SAFETY: the descriptor is new and has no other owner.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(range.len() as u64)?;
        let alias = Region::new(range.len(), Some(fd))?;
        sys::exclude_from_dumps(&alias.0);
        Ok(Self {
            base: range.start,
            file,
            alias,
            removed: Mutex::default(),
        })
    }

    /// Maps part of the enclave at its own address, inaccessible.
    ///
    /// # Safety
    /// The range must be one that the device's user has mapped the device at.
    pub unsafe fn map(&self, range: &Range<usize>) -> io::Result<()> {
        let file = Some((self.file.as_raw_fd(), range.start - self.base));
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the range belongs to the device.
        unsafe { sys::mmap(range.start, range.len(), libc::PROT_NONE, flags, file) }?;
        sys::exclude_from_dumps(range);
        Ok(())
    }

    fn locate(&self, address: usize, len: usize) -> *mut u8 {
        let offset = address.wrapping_sub(self.base);
        let size = self.alias.0.len();
        assert!(
            offset < size && len <= size - offset,
            "{address:#x} is outside the enclave"
        );
        sys::pointer(self.alias.0.start + offset).cast()
    }

    pub fn read_into(&self, address: usize, buffer: &mut [u8]) {
        let source = self.locate(address, buffer.len());
        // SAFETY: `locate` checked the bounds, and no slice points into the alias.
        unsafe { ptr::copy_nonoverlapping(source, buffer.as_mut_ptr(), buffer.len()) };
    }

    pub fn read<const N: usize>(&self, address: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.read_into(address, &mut bytes);
        bytes
    }

    pub fn write(&self, address: usize, bytes: &[u8]) {
        let target = self.locate(address, bytes.len());
        // SAFETY: `locate` checked the bounds, and no slice points into the alias.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
    }

    pub fn atomic(&self, address: usize) -> &AtomicUsize {
        assert!(address.is_multiple_of(8));
        // SAFETY: the word is aligned, within the alias, and mapped for as long as `self` lives.
        unsafe { AtomicUsize::from_ptr(self.locate(address, 8).cast()) }
    }

    /// Writes a whole page and makes it resident, without a page fault.
    pub fn fill(&self, address: usize, content: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(content, (address - self.base) as u64)
    }

    /// Notes removed pages, and gives the oldest back to the system. The caller holds the driver's
    /// mutex, so that no page is added meanwhile.
    pub fn retire(&self, range: Range<usize>, epcm: &Epcm) {
        let mut removed = self.removed.lock();
        removed.bytes += range.len();
        removed.oldest_first.push_back(range);
        while removed.bytes > RETAINED_BYTES
            && let Some(oldest) = removed.oldest_first.pop_front()
        {
            removed.bytes -= oldest.len();
            let mut hole = oldest.start;
            for (added_again, _) in epcm.pages(oldest.clone()) {
                self.punch(hole..added_again);
                hole = added_again + PAGE;
            }
            self.punch(hole..oldest.end);
        }
    }

    fn punch(&self, range: Range<usize>) {
        if !range.is_empty() {
            let start = self.locate(range.start, range.len());
            // SAFETY: the range is within the alias and holds no valid page. A failure only leaves
            // it resident, and EAUG zeroes a page in any case.
            unsafe { libc::madvise(start.cast(), range.len(), libc::MADV_REMOVE) };
        }
    }
}
