//! Gramine's `/dev/attestation`. Each file's content is made when it is opened.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use bellows_abi::file_call::Seek;
use bellows_abi::seal::KeyRequest;
use bellows_attest::quote;
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::inode::Device;
use bellows_fs::{Caller, Channel, FileOwner, MemoryNode};
use bellows_rt::{Mutex, keys};
use bellows_task::Task;
use bellows_task::process::Process;
use linux_raw_sys::general::{O_ACCMODE, O_RDONLY};
use zerocopy::IntoBytes;

use crate::sgx;

const DATA_LEN: usize = 64;
const TARGET_LEN: usize = 512;
/// The bits of KEYPOLICY.
const BY_MEASUREMENT: u16 = 1;
const BY_SIGNER: u16 = 2;

#[derive(Clone, Copy)]
enum File {
    /// A process's own value of this length, which starts as zeros.
    Input(usize),
    Output(fn(&Process) -> Result<Vec<u8>>),
}

const FILES: [(&str, File); 6] = [
    (
        "attestation_type",
        File::Output(|_| {
            Ok(if quote::is_available() {
                b"dcap"
            } else {
                b"none"
            }
            .into())
        }),
    ),
    ("user_report_data", File::Input(DATA_LEN)),
    ("target_info", File::Input(TARGET_LEN)),
    (
        "my_target_info",
        File::Output(|_| Ok(keys::own_report().as_target().into())),
    ),
    (
        "report",
        File::Output(|process| {
            Ok(keys::report(&input(process), &input(process))
                .as_bytes()
                .into())
        }),
    ),
    ("quote", File::Output(|process| sgx::quote(&input(process)))),
];
const KEYS: [(&str, File); 2] = [
    ("_sgx_mrenclave", File::Output(|_| seal_key(BY_MEASUREMENT))),
    ("_sgx_mrsigner", File::Output(|_| seal_key(BY_SIGNER))),
];

/// Makes the folder in `/dev`.
pub fn add_to(dev: &MemoryNode) -> Result<()> {
    let folder = dev.add_directory("attestation", 0o555)?;
    let keys = folder.add_directory("keys", 0o555)?;
    for (folder, files) in [(folder, &FILES[..]), (keys, &KEYS)] {
        for &(name, file) in files {
            let mode = if matches!(file, File::Input(_)) {
                0o666
            } else {
                0o444
            };
            folder.add_device(name, mode, FileOwner::ROOT, Box::new(file))?;
        }
    }
    Ok(())
}

fn input<const LEN: usize>(process: &Process) -> [u8; LEN] {
    let written = process.attestation.lock();
    written
        .get(&LEN)
        .and_then(|bytes| bytes.first_chunk().copied())
        .unwrap_or([0; LEN])
}

fn seal_key(policy: u16) -> Result<Vec<u8>> {
    let own = keys::own_report();
    let request = KeyRequest::for_store(own.isv_svn, own.cpu_svn, [0; _]);
    sgx::derive(&KeyRequest { policy, ..request }).map(Vec::from)
}

impl Device for File {
    /// One that Linux keeps for local use.
    fn number(&self) -> u64 {
        0xaf1
    }

    fn open(&self, caller: &dyn Caller, flags: u32) -> Result<Arc<dyn Channel>> {
        let (process, only_reads) = (&Task::of(caller).process, flags & O_ACCMODE == O_RDONLY);
        let bytes = match *self {
            Self::Input(len) => {
                let written = process
                    .attestation
                    .lock()
                    .get(&len)
                    .filter(|_| only_reads)
                    .cloned();
                written.unwrap_or_else(|| vec![0; len])
            }
            Self::Output(make) => {
                ensure!(only_reads, EACCES, "the file is read-only");
                make(process)?
            }
        };
        Ok(Arc::new(Opened(Mutex::new(Cursor { bytes, position: 0 }))))
    }
}

/// Its lock comes before a process's `attestation`.
struct Opened(Mutex<Cursor>);

struct Cursor {
    bytes: Vec<u8>,
    position: u64,
}

impl Cursor {
    /// The bytes that a transfer of up to `len` covers. The position moves unless one is given.
    fn take(&mut self, offset: Option<u64>, len: usize) -> &mut [u8] {
        let end = self.bytes.len();
        let start = usize::try_from(offset.unwrap_or(self.position)).map_or(end, |it| it.min(end));
        let len = len.min(end - start);
        if offset.is_none() {
            self.position += len as u64;
        }
        &mut self.bytes[start..][..len]
    }
}

impl Channel for Opened {
    fn read(&self, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let mut cursor = self.0.lock();
        let part = cursor.take(offset, into.len());
        into[..part.len()].copy_from_slice(part);
        Ok(part.len())
    }

    fn write_as(&self, caller: &dyn Caller, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        let mut cursor = self.0.lock();
        let room = (cursor.bytes.len() as u64).saturating_sub(offset.unwrap_or(cursor.position));
        ensure!(bytes.len() as u64 <= room, EFBIG, "the value is too long");
        cursor.take(offset, bytes.len()).copy_from_slice(bytes);
        let mut written = Task::of(caller).process.attestation.lock();
        written.insert(cursor.bytes.len(), cursor.bytes.clone());
        Ok(bytes.len())
    }

    fn seek(&self, to: Seek) -> Result<u64> {
        let mut cursor = self.0.lock();
        let position = match to {
            Seek::Start(offset) => offset.try_into().ok(),
            Seek::Current(offset) => cursor.position.checked_add_signed(offset),
            Seek::End(offset) => (cursor.bytes.len() as u64).checked_add_signed(offset),
            Seek::Data(_) | Seek::Hole(_) => None,
        };
        let position = position.filter(|&it| i64::try_from(it).is_ok());
        cursor.position = position.ok_or(error!(EINVAL, "no such offset"))?;
        Ok(cursor.position)
    }
}
