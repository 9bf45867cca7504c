//! Copies to and from a process's memory.
//!
//! Each checks the mappings first, since freed pages stay accessible while they are cached. It
//! then copies with no lock held, and resolves the faults that the copy meets.

use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_rt::copy::{self, Interrupted};
use bellows_rt::memory;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::AddressSpace;
use crate::errno::{Result, ensure, error};

/// Most strings are paths, and most paths are shorter than this.
const STRING_STEP: usize = 256;

/// An address that a program gave. It proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserAddr(pub usize);

impl UserAddr {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// An address further on. One that would wrap is never mapped.
    pub fn add(self, offset: usize) -> Self {
        Self(self.0.saturating_add(offset))
    }
}

/// Runs a copy on committed pages until it succeeds, since the host can make any page fault. It
/// needs no look at the maps, so their lock may be held.
pub(super) fn copy_committed(
    mut copy: impl FnMut() -> core::result::Result<(), Interrupted>,
) -> Result<()> {
    while let Err(Interrupted { fault, .. }) = copy() {
        let resolved = memory::user().fault(fault.address, fault.access(), None);
        ensure!(resolved.is_ok(), EFAULT, "a committed page faulted");
    }
    Ok(())
}

impl AddressSpace {
    /// How many of the `len` bytes at `address` come before the first that lacks `perms`.
    pub fn accessible(&self, address: UserAddr, len: usize, perms: Perms) -> usize {
        let maps = self.maps.read();
        let mut reached = address.0;
        while reached - address.0 < len {
            match maps.areas.get_key_value(&reached) {
                Some((range, area)) if area.perms.contains(perms) => reached = range.end,
                _ => return reached - address.0,
            }
        }
        len
    }

    /// Runs `copy_from(done)` until all `len` bytes are copied.
    fn transfer(
        &self,
        address: UserAddr,
        len: usize,
        access: Perms,
        mut copy_from: impl FnMut(usize) -> core::result::Result<(), Interrupted>,
    ) -> Result<()> {
        ensure!(
            self.accessible(address, len, access) == len,
            EFAULT,
            "the buffer is not mapped"
        );
        let mut done = 0;
        while done < len {
            let Err(interrupted) = copy_from(done) else {
                break;
            };
            done += interrupted.done;
            let resolved = self.fault(interrupted.fault.address, access);
            ensure!(resolved.is_ok(), EFAULT, "the buffer cannot be brought in");
        }
        Ok(())
    }

    pub fn read(&self, address: UserAddr, into: &mut [u8]) -> Result<()> {
        self.transfer(address, into.len(), Perms::READ, |done| {
            copy::from_user(address.0 + done, &mut into[done..])
        })
    }

    pub fn write(&self, address: UserAddr, bytes: &[u8]) -> Result<()> {
        self.transfer(address, bytes.len(), Perms::WRITE, |done| {
            copy::to_user(address.0 + done, &bytes[done..])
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
            let next = address.add(string.len());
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
