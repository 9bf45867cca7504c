//! The socket to gdb. It adds the one event that `gdbstub` cannot express, which is `execve`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::mem;
use std::os::unix::net::UnixStream;

use gdbstub::conn::Connection;

pub struct Link {
    stream: BufReader<UnixStream>,
    /// What has been written since the last flush: perhaps an acknowledgement, and one packet.
    output: Vec<u8>,
    /// What the next packet gets at its end.
    addition: String,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            output: Vec::new(),
            addition: String::new(),
        }
    }

    /// `None` once gdb has gone.
    pub fn read(&mut self) -> Option<u8> {
        // A request that is answered only by a stop must be acknowledged before that.
        self.flush().ok()?;
        let mut byte = [0];
        self.stream.read_exact(&mut byte).ok().map(|()| byte[0])
    }

    /// Whether [`Self::read`] would not wait.
    pub fn has_input(&mut self) -> bool {
        let mut look = || {
            self.flush()?;
            self.stream.get_ref().set_nonblocking(true)?;
            let filled = self.stream.fill_buf().map(drop);
            self.stream.get_ref().set_nonblocking(false).and(filled)
        };
        !look().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Makes the next stop one for `execve`.
    pub fn announce_exec(&mut self, path: &[u8]) {
        self.addition = format!("exec:{};", hex::encode(path));
    }
}

impl Connection for Link {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut output = mem::take(&mut self.output);
        if let Some(start) = output
            .iter()
            .position(|&byte| byte == b'$')
            .map(|at| at + 1)
        {
            if output[start..].starts_with(b"PacketSize=") {
                self.addition = ";exec-events+".into();
            }
            if !self.addition.is_empty() {
                output.truncate(output.len() - "#00".len());
                output.extend(mem::take(&mut self.addition).bytes());
                let checksum = output[start..]
                    .iter()
                    .fold(0, |sum: u8, &byte| sum.wrapping_add(byte));
                output.extend(format!("#{checksum:02x}").bytes());
            }
        }
        self.stream.get_ref().write_all(&output)
    }
}
