//! Memory outside the enclave, in which a program does its own paging or meets other enclaves.
//!
//! Areas are in no map, so every call but their own refuses their addresses.

use alloc::vec::Vec;

use bellows_abi::file_call::Handle;
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_base::rt::Mutex;
use bellows_base::rt::host::HostArea;
use bellows_base::{ensure, error};

/// In one address space.
const MAX_AREAS: usize = 64;
/// The areas of one address space. The lock is a leaf, and is not held across a host call.
#[derive(Default)]
pub struct HostAreas(Mutex<Vec<HostArea>>);

impl HostAreas {
    /// Maps zeros, or a host file.
    pub fn map(&self, len: usize, file: Option<Handle>) -> Result<usize> {
        ensure!(len > 0, EINVAL, "the length is zero");
        let len = len.checked_next_multiple_of(PAGE_SIZE);
        let len = len.ok_or(error!(ENOMEM, "the length is too great"))?;
        let area = HostArea::map(len, file).map_err(|_| error!(ENOMEM, "the host gave no area"))?;
        let address = area.address();
        // Declared after the area, so that it is unlocked before a refused one is given back.
        let mut areas = self.0.lock();
        ensure!(areas.len() < MAX_AREAS, ENOMEM, "too many host areas");
        areas.push(area);
        Ok(address)
    }

    /// The start of the area that holds `address`.
    pub fn find(&self, address: usize) -> Result<usize> {
        let areas = self.0.lock();
        let area = areas
            .iter()
            .find(|it| address.wrapping_sub(it.address()) < it.size());
        area.map(HostArea::address)
            .ok_or(error!(EINVAL, "that is in no area"))
    }

    pub fn unmap(&self, address: usize, len: usize) -> Result<()> {
        let len = len.checked_next_multiple_of(PAGE_SIZE);
        let is_named = |area: &HostArea| area.address() == address && Some(area.size()) == len;
        let mut areas = self.0.lock();
        let index = areas.iter().position(is_named);
        let area = areas.swap_remove(index.ok_or(error!(EINVAL, "that is no whole area"))?);
        drop(areas);
        drop(area);
        Ok(())
    }
}
