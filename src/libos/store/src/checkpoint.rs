//! Checkpoints, which keep changes when the process is killed, and take no sync.
//!
//! A checkpoint is the root of a tree that has been written since the last commit, in one block
//! that the head names. The host keeps those writes if the process dies, but after a power failure
//! it may have any part of them. So a checkpoint counts only once `recovery` has found it whole.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute};

use crate::cipher::{Cipher, Pointer, Seal};
use crate::{BLOCK_LEN, Host, Page, Result};

/// The associated data, which no other kind of block has.
const SUBJECT: &[u8] = b"checkpoint";
const BODY_LEN: usize = BLOCK_LEN - size_of::<Seal>();

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Sealed {
    seal: Seal,
    body: [u8; BODY_LEN],
}

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Checkpoint {
    pub next_id: u64,
    pub root: Pointer,
    /// The seals of the heads that it may follow: the last commit's, and that of one under way.
    /// None of their blocks had been reused when it was written.
    pub bases: [Seal; 2],
    /// The length of the file.
    pub blocks: u32,
    pub zero: u32,
}

impl Checkpoint {
    pub fn write(&self, host: &impl Host, cipher: &mut Cipher, block: u32) -> Result<()> {
        let mut body = [0; BODY_LEN];
        body[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let seal = cipher.seal(SUBJECT, &mut body);
        let page: Page = transmute!(Sealed { seal, body });
        host.write(block, &page)
    }

    /// The one in `block`, unless that is blank.
    pub fn read(host: &impl Host, cipher: &Cipher, block: u32) -> Result<Option<Self>> {
        let mut sealed = Sealed::new_zeroed();
        host.read(block, sealed.as_mut_bytes())?;
        if sealed.as_bytes() == [0; BLOCK_LEN] {
            return Ok(None);
        }
        cipher.open(&sealed.seal, SUBJECT, &mut sealed.body)?;
        let (this, _) = Self::read_from_prefix(&sealed.body).expect("it fits its block");
        Ok(Some(this))
    }

    pub fn erase(host: &impl Host, block: u32) -> Result<()> {
        host.write(block, &[0; BLOCK_LEN])
    }
}
