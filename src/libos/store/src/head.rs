//! The head, from which everything else is reached.
//!
//! Blocks 0 and 1 each hold a copy, and every commit writes both. A crash can spoil only one, and
//! putting one old copy back changes nothing, since the newer of the two counts.

use alloc::boxed::Box;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute};

use crate::cipher::{Cipher, Key, Pointer, Seal};
use crate::records::ROOT;
use crate::space::{CHECKPOINT_PLACE, Map};
use crate::{BLOCK_LEN, Error, Event, Host, Page, Result};

/// The length of a [`Label`].
pub const LABEL_LEN: usize = 640;
/// What the owner of a store needs to find its key. It is authenticated but not encrypted.
pub type Label = [u8; LABEL_LEN];

const MAGIC: [u8; 12] = *b"BELLOWS-SEFS";
const VERSION: u32 = 3;
const BODY_LEN: usize = BLOCK_LEN - size_of::<Preamble>() - size_of::<Seal>();

/// Why a store does not open.
#[derive(Debug, PartialEq, Eq)]
pub enum OpenError<E> {
    /// The file is something else, or has lost its start.
    NotAStore,
    /// It has this format, which is not ours.
    Version(u32),
    /// There is no key for its label.
    Key(E),
    /// The key for this label is wrong, or both heads are damaged.
    Unauthentic(Box<Label>),
    /// It could not be read.
    Store(Error),
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Preamble {
    magic: [u8; 12],
    version: u32,
    label: Label,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Sealed {
    preamble: Preamble,
    seal: Seal,
    body: [u8; BODY_LEN],
}

/// What one commit consists of.
#[derive(Clone, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Head {
    pub generation: u64,
    pub next_id: u64,
    pub root: Pointer,
    pub map: Map,
    /// The block for checkpoints. Format 1 has zeros here.
    pub checkpoint: u32,
    pub zero: u32,
}

/// The newest head in a file.
pub struct Found {
    pub head: Head,
    /// What tells this head from every other.
    pub seal: Seal,
    pub label: Label,
    pub cipher: Cipher,
    /// The block of the other copy, if that differs.
    pub stale: Option<u32>,
}

impl Head {
    pub fn empty() -> Self {
        Self {
            next_id: ROOT + 1,
            checkpoint: CHECKPOINT_PLACE,
            ..Self::new_zeroed()
        }
    }

    pub fn checkpoint_block(&self) -> Option<u32> {
        (self.checkpoint != 0).then_some(self.checkpoint)
    }

    pub fn seal(&self, label: &Label, cipher: &mut Cipher) -> (Page, Seal) {
        let preamble = Preamble {
            magic: MAGIC,
            version: VERSION,
            label: *label,
        };
        let mut body = [0; BODY_LEN];
        body[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let seal = cipher.seal(preamble.as_bytes(), &mut body);
        let sealed = Sealed {
            preamble,
            seal,
            body,
        };
        (transmute!(sealed), seal)
    }
}

pub fn find<E>(
    host: &impl Host,
    mut key_for: impl FnMut(&Label) -> Result<Key, E>,
) -> Result<Found, OpenError<E>> {
    let [first, second] = [0, 1].map(|block| read(host, block, &mut key_for));
    let (found, stale) = match (first, second) {
        // A copy that cannot be read now may be the newer, and readable later.
        (Err(OpenError::Store(error)), _) | (_, Err(OpenError::Store(error))) => {
            return Err(OpenError::Store(error));
        }
        (Ok(first), Ok(second)) if first.seal == second.seal => {
            return Ok(first);
        }
        (Ok(first), Ok(second)) if first.head.generation < second.head.generation => (second, 0),
        (Ok(first), _) => (first, 1),
        (_, Ok(second)) => (second, 0),
        (Err(OpenError::NotAStore), Err(error)) | (Err(error), _) => return Err(error),
    };
    host.tell(Event::StaleHead { block: stale });
    Ok(Found {
        stale: Some(stale),
        ..found
    })
}

fn read<E>(
    host: &impl Host,
    block: u32,
    key_for: &mut impl FnMut(&Label) -> Result<Key, E>,
) -> Result<Found, OpenError<E>> {
    let mut sealed = Sealed::new_zeroed();
    match host.read(block, sealed.as_mut_bytes()) {
        Err(Error::Damaged) => return Err(OpenError::NotAStore),
        result => result.map_err(OpenError::Store)?,
    }
    let label = sealed.preamble.label;
    match (sealed.preamble.magic, sealed.preamble.version) {
        (MAGIC, 1..=VERSION) => {}
        (MAGIC, other) => return Err(OpenError::Version(other)),
        _ => return Err(OpenError::NotAStore),
    }
    let cipher = Cipher::new(host, &key_for(&label).map_err(OpenError::Key)?);
    cipher
        .open(&sealed.seal, sealed.preamble.as_bytes(), &mut sealed.body)
        .map_err(|_| OpenError::Unauthentic(Box::new(label)))?;
    let (head, _) = Head::read_from_prefix(&sealed.body).expect("a head fits its block");
    Ok(Found {
        head,
        seal: sealed.seal,
        label,
        cipher,
        stale: None,
    })
}
