//! Host memory that programs ask for. The host never looks at it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use bellows_abi::area_call::{AreaCall, SEATS};
use memmap2::{MmapMut, MmapOptions, MmapRaw};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

use crate::files::Files;

/// The areas of one run, by address.
#[derive(Default)]
pub(crate) struct Areas(Mutex<HashMap<usize, Arc<Area>>>);

struct Area {
    memory: MmapRaw,
    /// An open description of its own. A seat is a lock of that on the byte with the seat's number.
    file: Option<OwnedFd>,
}

impl Area {
    fn word(&self, offset: usize) -> io::Result<&AtomicU32> {
        if !offset.is_multiple_of(8) || offset >= self.memory.len() {
            return Err(Errno::INVAL.into());
        }
        // SAFETY: the word is aligned and mapped for as long as `self` lives. Only the kernel reads it.
        Ok(unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) })
    }

    /// Takes or tests a seat, and says whether the answer names a lock.
    fn control(&self, command: libc::c_int, seat: u32) -> io::Result<bool> {
        let file = self.file.as_ref().ok_or(Errno::INVAL)?;
        let [exclusive, absent] =
            [libc::F_WRLCK, libc::F_UNLCK].map(|kind| kind.try_into().unwrap_or_default());
        let mut lock = libc::flock {
            l_type: exclusive,
            l_whence: 0,
            l_start: seat.into(),
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a `flock`, and touch no other memory.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(lock.l_type != absent)
    }
}

impl Areas {
    /// Returns the address of a new area. The enclave's addresses are reserved, so it lies outside.
    pub(crate) fn map(&self, len: usize) -> io::Result<u64> {
        Ok(self.add(MmapMut::map_anon(len)?.into(), None))
    }

    fn add(&self, memory: MmapRaw, file: Option<OwnedFd>) -> u64 {
        let address = memory.as_mut_ptr().expose_provenance();
        self.0
            .lock()
            .insert(address, Arc::new(Area { memory, file }));
        address as u64
    }

    pub(crate) fn unmap(&self, address: usize) -> io::Result<()> {
        let area = self.0.lock().remove(&address);
        Ok(area.map(drop).ok_or(Errno::INVAL)?)
    }

    pub(crate) fn serve(&self, files: &Files, call: AreaCall) -> io::Result<u64> {
        let find = |area| self.0.lock().get(&area).cloned().ok_or(Errno::INVAL);
        match call {
            AreaCall::MapFile { handle, len } => {
                let file = files.reopen_writable(handle)?;
                return Ok(self.add(MmapOptions::new().len(len).map_raw(&file)?, Some(file)));
            }
            AreaCall::TakeSeat { area, seat } => {
                _ = find(area)?.control(libc::F_OFD_SETLK, seat)?
            }
            AreaCall::Seats { area, seats } => {
                let (area, asked) = (
                    find(area)?,
                    (0..SEATS).filter(|seat| seats >> seat & 1 != 0),
                );
                return asked
                    .map(|seat| Ok(u64::from(area.control(libc::F_OFD_GETLK, seat)?) << seat))
                    .sum();
            }
            AreaCall::Wait {
                area,
                offset,
                seen,
                timeout_ns,
            } => {
                let timeout = Timespec::try_from(Duration::from_nanos(timeout_ns)).ok();
                // A changed word, a signal and a timeout all mean the same: look again.
                _ = futex::wait(
                    find(area)?.word(offset)?,
                    Flags::empty(),
                    seen,
                    timeout.as_ref(),
                );
            }
            AreaCall::Wake { area, offset } => {
                futex::wake(
                    find(area)?.word(offset)?,
                    Flags::empty(),
                    i32::MAX.unsigned_abs(),
                )?;
            }
        }
        Ok(0)
    }
}
