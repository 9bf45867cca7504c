//! Calls on something that the host holds open, with their answers checked.

use bellows_abi::call::HostCall;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::file_call::{Change, FileCall, Handle, Seek, Status, Usage};
use bellows_abi::untrusted;
use bellows_base::errno::Result;
use bellows_base::host_io::HostIo;
use bellows_base::rt::host::Output;
use bellows_base::rt::{host, violation};
use linux_raw_sys::general::S_IFMT;
use zerocopy::{FromBytes, IntoBytes};

use crate::inode::{MAX_FILE_SIZE, PERMISSIONS};

/// The most that `st_blksize` is let say, since programs size buffers by it.
const MAX_BLOCK_SIZE: u64 = 1 << 20;

/// A handle, which is closed when this is dropped.
pub struct HostFd(pub Handle);

impl HostFd {
    /// Makes a call that opens a new handle and gives its status.
    pub fn open(
        io: &HostIo,
        request: impl FnOnce(Handle) -> FileCall,
        input: &[u8],
    ) -> Result<(Self, Status)> {
        let new = io.new_handle();
        let status = checked(query(request(new), input)?);
        Ok((Self(new), status))
    }

    pub fn status(&self) -> Result<Status> {
        query(FileCall::Status(self.0), &[]).map(checked)
    }

    pub fn usage(&self) -> Result<Usage> {
        query(FileCall::Usage(self.0), &[])
    }

    pub fn change(&self, change: Change) -> Result<()> {
        call(
            FileCall::Change {
                handle: self.0,
                change,
            },
            &[],
        )
    }

    pub fn read(&self, offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let len = into.len().min(DATA_SIZE);
        fetch(
            FileCall::Read {
                handle: self.0,
                offset,
                len,
            },
            into,
        )
    }

    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        send(
            |len| {
                HostCall::File(FileCall::Write {
                    handle: self.0,
                    offset,
                    len,
                })
            },
            bytes,
        )
    }

    pub fn append(&self, bytes: &[u8]) -> Result<usize> {
        send(
            |len| {
                HostCall::File(FileCall::Append {
                    handle: self.0,
                    len,
                })
            },
            bytes,
        )
    }

    /// The answer is at most [`MAX_FILE_SIZE`], since a larger one is an errno.
    pub fn seek(&self, to: Seek) -> Result<u64> {
        Ok(host::call(
            HostCall::File(FileCall::Seek { handle: self.0, to }),
            &[],
        )?)
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        call(
            FileCall::Resize {
                handle: self.0,
                size,
            },
            &[],
        )
    }

    pub fn sync(&self) -> Result<()> {
        call(FileCall::Sync(self.0), &[])
    }
}

impl Drop for HostFd {
    fn drop(&mut self) {
        // The number is never used again, so a refusal costs only the host.
        _ = call(FileCall::Close(self.0), &[]);
    }
}

pub fn call(request: FileCall, input: &[u8]) -> Result<()> {
    host::call(HostCall::File(request), input)?;
    Ok(())
}

/// Makes a call that gives bytes and returns their count.
pub fn fetch(request: FileCall, into: &mut [u8]) -> Result<usize> {
    Ok(host::call_for_bytes(HostCall::File(request), &[], into)?)
}

/// Makes a call that takes bytes and returns how many it wrote.
pub fn send(request: impl FnOnce(usize) -> HostCall, bytes: &[u8]) -> Result<usize> {
    let len = bytes.len().min(DATA_SIZE);
    let claimed = host::call_short(request(len), &bytes[..len], Output::Nothing)?;
    match usize::try_from(claimed) {
        Ok(written) if written <= len => {
            untrusted::fence();
            Ok(written)
        }
        _ => violation(format_args!("the host wrote {claimed} bytes of {len}")),
    }
}

fn query<T: FromBytes + IntoBytes>(request: FileCall, input: &[u8]) -> Result<T> {
    let mut value = T::new_zeroed();
    let output = Output::Whole(value.as_mut_bytes());
    host::call_into(HostCall::File(request), input, output)?;
    Ok(value)
}

fn checked(status: Status) -> Status {
    let is_possible = status.size.max(status.blocks) <= MAX_FILE_SIZE
        && status.mode & !(S_IFMT | PERMISSIONS) == 0
        && [status.device, status.special_device, status.links]
            .iter()
            .all(|&word| u32::try_from(word).is_ok())
        && [status.accessed, status.modified, status.changed]
            .iter()
            .all(|time| time.is_valid());
    if !is_possible {
        violation(format_args!("the host gave a file status that no file has"));
    }
    Status {
        block_size: status.block_size.clamp(512, MAX_BLOCK_SIZE),
        padding: 0,
        reserved: [0; 3],
        ..status
    }
}
