//! Copies to and from a process's memory.
//!
//! Each checks the mappings first, since a hostile host could leave freed pages open. It
//! then copies with no lock held, and resolves the faults that the copy meets.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{AddressSpace, Interrupted};

/// Most strings are paths, and most paths are shorter than this.
const STRING_STEP: usize = 256;

const WORD: usize = size_of::<u32>();

/// What identifies a futex among all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FutexKey {
    Private { space: u64, address: usize },
    Shared { file: usize, offset: u64 },
}

impl AddressSpace {
    /// How many of the `len` bytes at `address` come before the first that lacks `perms`.
    pub fn accessible(&self, address: UserAddr, len: usize, perms: Perms) -> usize {
        let maps = self.inner.maps.read();
        let mut reached = address.0;
        while reached - address.0 < len {
            match maps.areas.get_key_value(&reached) {
                Some((range, area)) if area.perms.contains(perms) => reached = range.end,
                _ => break,
            }
        }
        let len = len.min(reached - address.0);
        let pages = PageRange::covering(address.0, len).filter(|_| !maps.absent.is_empty());
        let absent = pages.and_then(|pages| maps.absent.within(pages).next());
        absent.map_or(len, |absent| absent.start().saturating_sub(address.0))
    }

    /// Runs `copy_from(done)` until all `len` bytes are copied.
    fn transfer(
        &self,
        address: UserAddr,
        len: usize,
        access: Perms,
        mut copy_from: impl FnMut(usize) -> core::result::Result<(), Interrupted>,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let is_mapped = self.accessible(address.offset(done), len - done, access) == len - done;
            ensure!(is_mapped, EFAULT, "the buffer is not mapped");
            let Err(interrupted) = copy_from(done) else {
                break;
            };
            done += interrupted.done;
            let resolved = self.fault(interrupted.address, access);
            ensure!(resolved.is_ok(), EFAULT, "the buffer cannot be brought in");
        }
        Ok(())
    }

    /// Reads a word in one piece, unless that would fault.
    pub fn try_read_u32(&self, address: UserAddr) -> Option<u32> {
        let is_mapped = self.accessible(address, WORD, Perms::READ) == WORD;
        is_mapped
            .then(|| self.inner.memory.access.load(address.0).ok())
            .flatten()
    }

    /// Atomically replaces a word if it is `old`, and returns what it was.
    pub fn compare_exchange_u32(&self, address: UserAddr, old: u32, new: u32) -> Result<u32> {
        let mut found = old;
        self.transfer(address, WORD, Perms::WRITE, |_| {
            self.inner
                .memory
                .access
                .compare_exchange(address.0, old, new)
                .map(|word| found = word)
        })?;
        Ok(found)
    }

    pub fn private_futex_key(&self, address: UserAddr) -> FutexKey {
        FutexKey::Private {
            space: self.inner.number,
            address: address.0,
        }
    }

    pub fn futex_key(&self, address: UserAddr) -> Result<FutexKey> {
        // Like Linux, it brings the page in, and so fails past the end of a file.
        if self.try_read_u32(address).is_none() {
            self.read_value::<u32>(address)?;
        }
        let maps = self.inner.maps.read();
        let area = maps
            .areas
            .get(&address.0)
            .filter(|area| !area.perms.is_empty());
        let file = area
            .ok_or(error!(EFAULT, "the futex is not mapped"))?
            .shared_file();
        Ok(
            file.map_or(self.private_futex_key(address), |file| FutexKey::Shared {
                file: Arc::as_ptr(&file.content).addr(),
                offset: file.offset_of(address.0),
            }),
        )
    }

    pub fn read(&self, address: UserAddr, into: &mut [u8]) -> Result<()> {
        self.transfer(address, into.len(), Perms::READ, |done| {
            self.inner
                .memory
                .access
                .read(address.0 + done, &mut into[done..])
        })
        .or_else(|error| self.read_saved(address, into).ok_or(error))
    }

    /// Hears where a thread's list of robust futexes starts, which must stay readable if the
    /// process is killed while a sibling runs.
    pub fn note_robust_list(&self, head: UserAddr) {
        if self.inner.maps.read().contended.contains(&head.0) {
            self.inner.lock(|maps| {
                let slots = maps.group.slots.within(PageRange::page_of(head.0));
                slots.for_each(|(block, mask)| block.anchored |= mask);
            });
        }
    }

    /// A process that is out of memory ends with its pages out of place, and must still find its robust futexes.
    fn read_saved(&self, address: UserAddr, into: &mut [u8]) -> Option<()> {
        self.is_out_of_memory().then_some(())?;
        self.inner.lock(|maps| {
            for (index, byte) in into.iter_mut().enumerate() {
                *byte = maps.peek(address.offset(index).0)?;
            }
            Some(())
        })
    }

    pub fn write(&self, address: UserAddr, bytes: &[u8]) -> Result<()> {
        self.transfer(address, bytes.len(), Perms::WRITE, |done| {
            self.inner
                .memory
                .access
                .write(address.0 + done, &bytes[done..])
        })
    }

    pub fn read_value<T: FromBytes + IntoBytes>(&self, address: UserAddr) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn write_value<T: IntoBytes + Immutable>(
        &self,
        address: UserAddr,
        value: &T,
    ) -> Result<()> {
        self.write(address, value.as_bytes())
    }

    /// Reads a string of at most `max_len` bytes, without its NUL.
    pub fn read_c_string(&self, address: UserAddr, max_len: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() <= max_len {
            let next = address.offset(string.len());
            let mut buffer = [0; STRING_STEP];
            let piece = &mut buffer[..STRING_STEP.min(PAGE_SIZE - next.0 % PAGE_SIZE)];
            self.read(next, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() && string.len() <= max_len {
                return Ok(string);
            }
        }
        Err(error!(ENAMETOOLONG, "the string is too long"))
    }
}
