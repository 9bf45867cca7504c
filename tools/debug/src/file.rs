//! A file in an enclave, open for reading.

use std::io::{self, Read, Seek, SeekFrom};

use bellows_abi::file_call::Status;
use bellows_abi::inspect::FileQuery;
use bellows_pal::{Inspect, Refusal};

pub struct EnclaveFile<'a> {
    enclave: &'a dyn Inspect,
    pub status: Status,
    position: u64,
}

fn to_io(refusal: Refusal) -> io::Error {
    io::Error::from_raw_os_error(refusal.errno)
}

impl<'a> EnclaveFile<'a> {
    pub fn open(enclave: &'a dyn Inspect, path: &[u8]) -> io::Result<Self> {
        let status = enclave
            .file(FileQuery::Resolve(path.into()))
            .map_err(to_io)?;
        Ok(Self {
            enclave,
            status,
            position: 0,
        })
    }

    pub fn read_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.enclave
            .read((self.status.device, self.status.inode), offset, len)
            .map_err(to_io)
    }
}

impl Read for EnclaveFile<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = self.read_at(self.position, into.len())?;
        into[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for EnclaveFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.status.size.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
