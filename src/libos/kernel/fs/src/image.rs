//! Verified reads of the image, which take no exit.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::image::{
    Blob, Cipher, Corrupt, Decrypted, Entry, ImageKey, ImageRoot, KeyError, Reader, Storage,
    read_directory, read_patches,
};
use bellows_abi::patch::PatchTable;
use bellows_base::errno::Error;
use bellows_base::error;
use bellows_base::rt::host;
use bellows_base::rt::logging::tell_user;
use spin::Once;

/// The plain form of the image.
#[derive(Default)]
pub struct Image {
    /// Set before the first read, if the image is encrypted.
    cipher: Once<Cipher>,
    is_reported: AtomicBool,
}

/// The host's mapping of the image file.
struct Mapping;

impl Storage for Image {
    fn copy(&self, offset: u64, into: &mut [u8]) -> Result<(), Corrupt> {
        let file = &Mapping;
        match self.cipher.get() {
            Some(cipher) => Decrypted { cipher, file }.copy(offset, into),
            None => file.copy(offset, into),
        }
    }
}

impl Storage for Mapping {
    fn copy(&self, offset: u64, into: &mut [u8]) -> Result<(), Corrupt> {
        let offset = usize::try_from(offset).map_err(|_| Corrupt)?;
        host::image().read(offset, into).ok_or(Corrupt)
    }
}

impl Image {
    pub fn directory(&self, listing: Blob) -> Result<Vec<Entry>, Error> {
        read_directory(self, listing).map_err(|it| self.altered(it))
    }

    pub fn patches(&self, table: Blob) -> Result<PatchTable, Error> {
        read_patches(self, table).map_err(|it| self.altered(it))
    }

    pub fn read(&self, file: &mut Reader, offset: u64, into: &mut [u8]) -> Result<usize, Error> {
        file.read_at(self, offset, into)
            .map_err(|it| self.altered(it))
    }

    /// Makes it ready to read, and returns its root.
    pub fn unlock(&self, root: ImageRoot, key: Option<ImageKey>) -> Result<ImageRoot, KeyError> {
        let (root, cipher) = root.unlock(key)?;
        if let Some(cipher) = cipher {
            self.cipher.call_once(|| cipher);
        }
        Ok(root)
    }

    /// The error for a read that failed verification. The first one also tells the user.
    fn altered(&self, _: Corrupt) -> Error {
        if !self.is_reported.swap(true, Ordering::Relaxed) {
            tell_user(format_args!(
                "the image was altered after it was built; rebuild it with `occlum build -f`"
            ));
        }
        error!(EIO, "the image was altered")
    }
}
