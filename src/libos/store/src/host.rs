//! What a store needs from outside.

use core::fmt;

use crate::Result;

/// One untrusted file, and the services of the enclave around it.
///
/// A power failure may drop or tear any write since the last [`Host::sync`]. Blocks are numbered
/// from the start of the file. `sync` and `write` may be called while another thread is in any
/// method.
pub trait Host {
    /// The lock that threads wait on.
    type Lock: lock_api::RawMutex;

    /// Makes the file, atomically and durably.
    fn create(&self, content: &[u8]) -> Result<()>;

    /// Fills `into`. A file that ends sooner is [`crate::Error::Damaged`].
    fn read(&self, block: u32, into: &mut [u8]) -> Result<()>;

    /// Writes all of `bytes`.
    fn write(&self, block: u32, bytes: &[u8]) -> Result<()>;

    /// Makes the file at least this long, and sets disk space aside for it.
    fn reserve(&self, blocks: u32) -> Result<()>;

    /// Makes every earlier write durable.
    fn sync(&self) -> Result<()>;

    /// Makes a sealed head, and all that was written before it, the state of the store.
    fn publish(&self, head: &[u8]) -> Result<()> {
        self.sync()?;
        self.write(0, head)?;
        self.sync()?;
        // The next commit's first sync makes this copy durable before the other is touched.
        self.write(1, head)
    }

    /// Starts a file that is to take this one's place. Until then, only `read` acts on the old one.
    fn stage(&self) -> Result<()>;

    /// Puts that file in place, atomically and durably.
    fn replace(&self) -> Result<()>;

    /// Gives bytes that the host can neither choose nor predict.
    fn fill_random(&self, bytes: &mut [u8]);

    /// Whether the cache may grow by this much beyond its least size.
    fn has_memory_for(&self, bytes: usize) -> bool;

    /// Passes on what the user should know.
    fn tell(&self, event: Event);
}

/// Something for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A block failed authentication, or is missing.
    Damaged {
        /// Its number.
        block: u32,
    },
    /// One copy of the head is old or damaged, and the other is in use. A crash can do that.
    StaleHead {
        /// The number of the bad copy.
        block: u32,
    },
    /// The checkpoint is not whole, and the last commit is in use. A power failure can do that.
    BrokenCheckpoint,
    /// A change failed half-way, or the host could not make one durable.
    Stopped,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged { block } => write!(
                f,
                "block {block} was altered or is missing, so what it holds gives EIO; restore the \
                 store from a backup"
            ),
            Self::StaleHead { block } => write!(
                f,
                "the head in block {block} is old or altered, as after a crash; the other copy is \
                 in use, and the next change repairs this one"
            ),
            Self::BrokenCheckpoint => f.write_str(
                "its last changes are incomplete or altered, as after a power failure, and are \
                 left out; all that was synced is kept",
            ),
            Self::Stopped => f.write_str(
                "a change could not be completed, so no more are taken; what was synced is \
                 intact: check the host's disk and run again",
            ),
        }
    }
}
