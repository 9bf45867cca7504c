//! Host memory for a program's own use. The LibOS never touches it.

use bellows_abi::area_call::AreaCall;
use bellows_abi::call::HostCall;
use bellows_abi::file_call::Handle;
use bellows_abi::page::PAGE_SIZE;

use super::{HostBytes, HostError, call, hint};
use crate::fatal;

/// Aligned addresses that lie wholly outside the enclave. That they are mapped, zero and apart from
/// other areas is only the host's word. Dropping it makes a host call.
#[derive(Debug)]
pub struct HostArea {
    address: usize,
    len: usize,
}

impl HostArea {
    /// Asks the host for `len` bytes: of a file, or else zeros.
    pub fn map(len: usize, file: Option<Handle>) -> Result<Self, HostError> {
        let of_file = |handle| HostCall::Area(AreaCall::MapFile { handle, len });
        let answer = call(file.map_or(HostCall::MapArea { len }, of_file), &[])?;
        let address = usize::try_from(answer).unwrap_or(usize::MAX);
        if !address.is_multiple_of(PAGE_SIZE) || HostBytes::new(address, len).is_none() {
            fatal::violation(format_args!(
                "the area at {address:#x} is misaligned or not in host memory"
            ));
        }
        Ok(Self { address, len })
    }

    /// Where it starts.
    #[must_use]
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its length, in bytes.
    #[must_use]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for HostArea {
    fn drop(&mut self) {
        hint(HostCall::UnmapArea {
            address: self.address,
        });
    }
}
