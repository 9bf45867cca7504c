//! The seals of a file in memory.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error};
use linux_raw_sys::general::{
    F_SEAL_FUTURE_WRITE, F_SEAL_GROW, F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_WRITE,
};

use crate::OpenFile;
use crate::inode::{Object, Regular};
const KNOWN: u32 = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
const SEALED: Error = error!(EPERM, "the file is sealed");
const NO_SEALS: Error = error!(EINVAL, "the file is not in memory");

impl dyn Regular {
    fn has_seal(&self, any: u32) -> bool {
        self.seals()
            .is_some_and(|seals| seals.load(SeqCst) & any != 0)
    }

    pub(crate) fn is_sealed_against_writes(&self) -> bool {
        self.has_seal(F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)
    }

    /// Checks a change of its bytes that reaches `end`.
    pub(crate) fn check_write(&self, end: impl FnOnce() -> Result<u64>) -> Result<()> {
        let is_sealed = self.is_sealed_against_writes()
            || (self.has_seal(F_SEAL_GROW) && end()? > self.size()?);
        if is_sealed { Err(SEALED) } else { Ok(()) }
    }

    pub(crate) fn check_resize(&self, size: u64) -> Result<()> {
        let is_sealed = (self.has_seal(F_SEAL_GROW) && size > self.size()?)
            || (self.has_seal(F_SEAL_SHRINK) && size < self.size()?);
        if is_sealed { Err(SEALED) } else { Ok(()) }
    }
}

impl OpenFile {
    fn seal_word(&self) -> Result<(&Arc<dyn Regular>, &AtomicU32)> {
        let Object::Regular(file) = &self.object else {
            return Err(NO_SEALS);
        };
        Ok((file, file.seals().ok_or(NO_SEALS)?))
    }

    pub fn seals(&self) -> Result<u32> {
        Ok(self.seal_word()?.1.load(SeqCst))
    }

    /// The caller holds the file's write gate.
    pub fn add_seals(&self, new: u32) -> Result<()> {
        ensure!(self.is_writable(), EPERM, "not open for writing");
        ensure!(new & !KNOWN == 0, EINVAL, "unknown seals");
        let (file, seals) = self.seal_word()?;
        let old = seals.load(SeqCst);
        if old & F_SEAL_SEAL != 0 {
            return Err(SEALED);
        }
        ensure!(
            new & !old & F_SEAL_WRITE == 0 || !file.cache().is_shared(),
            EBUSY,
            "the file is mapped shared"
        );
        seals.fetch_or(new, SeqCst);
        Ok(())
    }
}
