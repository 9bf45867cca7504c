//! `oom_score_adj`, the one file here that can be written.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::file_call::Seek;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::{Caller, Channel};
use bellows_task::Kernel;
use bellows_task::oom::MAX_ADJUSTMENT;
use bellows_task::process::{Process, table};
use linux_raw_sys::general::CAP_SYS_RESOURCE;

use super::text::line;

pub struct Adjustment {
    process: Arc<Process>,
    position: AtomicU64,
}

impl Adjustment {
    pub fn of(kernel: &Kernel, id: u32) -> Result<Self> {
        Ok(Self {
            process: table::find(kernel, id)?,
            position: AtomicU64::new(0),
        })
    }
}

impl Channel for Adjustment {
    fn read(&self, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let text = line(self.process.oom_adjustment.load(Relaxed))?;
        let rest = &text[at_most(
            offset.unwrap_or_else(|| self.position.load(Relaxed)),
            text.len(),
        )..];
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        self.position
            .fetch_add(if offset.is_none() { len as u64 } else { 0 }, Relaxed);
        Ok(len)
    }

    fn write_as(&self, caller: &dyn Caller, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        let new = str::from_utf8(bytes)
            .ok()
            .and_then(|text| text.trim().parse::<i32>().ok());
        let new = new
            .filter(|it| (-MAX_ADJUSTMENT..=MAX_ADJUSTMENT).contains(it))
            .ok_or(error!(EINVAL, "not a number from -1000 to 1000"))?;
        let least = self.process.oom_adjustment.load(Relaxed).min(0);
        ensure!(
            new >= least || caller.credentials().has(CAP_SYS_RESOURCE),
            EACCES,
            "it takes CAP_SYS_RESOURCE"
        );
        self.process.oom_adjustment.store(new, Relaxed);
        Ok(bytes.len())
    }

    fn seek(&self, to: Seek) -> Result<u64> {
        let position = match to {
            Seek::Start(distance) => u64::try_from(distance).ok(),
            Seek::Current(distance) => self.position.load(Relaxed).checked_add_signed(distance),
            _ => None,
        };
        position
            .inspect(|&it| self.position.store(it, Relaxed))
            .ok_or(error!(EINVAL, "a bad offset"))
    }

    /// For `O_TRUNC`, which has nothing to do.
    fn resize(&self, _size: u64) -> Result<()> {
        Ok(())
    }
}
