//! Host files and the standard streams.

use std::io;
use std::path::Path;

use bellows_abi::config::Mount;
use bellows_abi::file_call::FileCall;

/// The host's side of every [`FileCall`].
pub struct Files;

/// Why a mount cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum FilesError {}

impl Files {
    /// Opens the host directories that `mounts` name.
    pub fn new(_instance: &Path, _mounts: &[Mount]) -> Result<Files, FilesError> {
        Ok(Files)
    }

    /// Serves one call.
    pub fn serve(&self, _call: FileCall, _data: &mut [u8]) -> io::Result<u64> {
        Err(io::Error::from_raw_os_error(libc::ENOSYS))
    }
}
