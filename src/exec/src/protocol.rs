//! What a client and the server say to each other.
//!
//! Each side starts with [`MAGIC`] and its [`VERSION`], the server first. Every later message is a
//! length of four bytes and that much postcard: the server's [`Greeting`], one [`Request`], any
//! number of [`Forward`]s, and one [`Reply`]. After [`Request::Inspect`], queries and replies alternate.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bellows_abi::call::Ending;
use bellows_abi::call::Program;
use bellows_instance::commands::Terms;
use bellows_instance::{Built, Folder};
use bellows_pal::{Counts, PageUse, Refusal, StoreCopy};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::socket;

const MAGIC: [u8; 12] = *b"BELLOWS-EXEC";
const VERSION: u32 = 3;
/// More than Linux lets a command's arguments take, so that the enclave's own limit is the one met.
const MAX_MESSAGE_LEN: usize = 8 << 20;

/// What a client must know before it asks for anything.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    /// The device and inode of the folder that is served.
    pub(crate) instance: (u64, u64),
    /// The `env.untrusted` of the running enclave, which a later build may have changed.
    pub(crate) variables: Vec<String>,
    /// Its `process.host_signals`.
    pub(crate) signals: Vec<u8>,
    /// What it asks of commands.
    pub(crate) terms: Terms,
    pub(crate) is_debuggable: bool,
}

impl Greeting {
    pub(crate) fn of(instance: &Folder, built: &Built) -> Result<Self> {
        Ok(Self {
            instance: socket::identity(instance.root())?,
            variables: built.untrusted_variables().to_vec(),
            signals: built.enclave.manifest().config.host_rights.signals.clone(),
            terms: Terms::of(&built.enclave),
            is_debuggable: built.enclave.identity().debuggable,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The three standard streams follow.
    Exec(Program),
    /// The same, but the program waits for a debugger.
    Hold(Program),
    Stop {
        grace: Duration,
    },
    Figures,
    Inspect,
    /// The folder for the copies follows.
    CopyStores,
}

/// A signal for the connection's own program. It names no process, so it can reach no other.
#[derive(Serialize, Deserialize)]
pub(crate) enum Forward {
    ToProcess(u8),
    ToGroup(u8),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// No shell in the enclave took the client's SIGTSTP, so the client is to stop itself.
    Suspend,
    Ended(Ending),
    /// The enclave would not start the program, for this reason.
    Refused(String),
    Stopped,
    Figures(Figures),
    /// The program waits, with this id.
    Held(u32),
    /// The answer to a query follows, as a message of bare bytes.
    Answer,
    NoAnswer(Refusal),
    Copied(Vec<StoreCopy>),
    Failed(String),
}

/// An enclave at one moment.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    /// Its process on the host.
    pub pid: u32,
    /// The processes in its enclave.
    pub processes: usize,
    /// All EPC, by the emulator's count.
    pub epc_bytes: Option<u64>,
    /// The memory manager's counts, unless the enclave hides them.
    pub pages: Option<PageUse>,
    /// What the host has counted.
    pub counts: Counts,
}

/// One end of a connection.
pub(crate) struct Connection(pub(crate) UnixStream);

impl Connection {
    pub(crate) fn send_version(&self) -> Result<()> {
        Ok((&self.0).write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?)
    }

    pub(crate) fn check_version(&self) -> Result<()> {
        ensure!(self.bytes()? == MAGIC, "it is not a Bellows server");
        let version = u32::from_le_bytes(self.bytes()?);
        ensure!(
            version == VERSION,
            "it speaks version {version} of the protocol, and this command version {VERSION}"
        );
        Ok(())
    }

    pub(crate) fn send(&self, message: &impl Serialize) -> Result<()> {
        self.send_bytes(&postcard::to_allocvec(message)?)
    }

    pub(crate) fn send_bytes(&self, body: &[u8]) -> Result<()> {
        check_len(body.len())?;
        let len = u32::try_from(body.len())?.to_le_bytes();
        Ok((&self.0).write_all(&[&len[..], body].concat())?)
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(postcard::from_bytes(&self.receive_bytes()?)?)
    }

    pub(crate) fn receive_bytes(&self) -> Result<Vec<u8>> {
        let len = u32::from_le_bytes(self.bytes()?).try_into()?;
        check_len(len)?;
        let mut body = vec![0; len];
        (&self.0).read_exact(&mut body)?;
        Ok(body)
    }

    /// Up to three descriptors travel with a byte of their own.
    pub(crate) fn send_files(&self, files: &[BorrowedFd<'_>]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(files));
        let byte = [IoSlice::new(&[0])];
        retry_on_intr(|| sendmsg(&self.0, &byte, &mut rights, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    pub(crate) fn receive_files<const N: usize>(&self) -> Result<[OwnedFd; N]> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let mut byte = [IoSliceMut::new(&mut byte)];
        retry_on_intr(|| recvmsg(&self.0, &mut byte, &mut rights, RecvFlags::CMSG_CLOEXEC))?;
        let streams: Vec<_> = match rights.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
            _ => Vec::new(),
        };
        streams.try_into().map_err(|_| {
            anyhow!("the descriptors did not reach the server, which may have too many open files")
        })
    }

    fn bytes<const N: usize>(&self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        (&self.0).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_MESSAGE_LEN, "a message exceeds the limit of 8MB");
    Ok(())
}
