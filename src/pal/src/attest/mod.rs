//! The host's part in attestation: it gets quotes, and relays to the key server.

pub(crate) mod aesmd;

use std::env;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bellows_abi::attest_call::{AttestCall, Challenge, KEY_SERVER_GREETING, MAX_ANSWER_LEN};
use bellows_abi::config::Config;
use bellows_abi::text::Escaped;
use parking_lot::Mutex;

use self::aesmd::Aesmd;
use crate::Machine;

/// Takes the place of `attestation.key_server.address`.
const ADDRESS_VARIABLE: &str = "BELLOWS_KEY_SERVER";
/// For each step of a connection. The server may have to ask a PCCS first.
const PATIENCE: Duration = Duration::from_secs(30);

enum Quoter {
    Aesmd(Aesmd),
    /// That of the emulated processor with this number.
    Emulated(u8),
}

pub(crate) struct Attestation {
    quoter: Quoter,
    key_server: String,
    connection: Mutex<Option<TcpStream>>,
    /// What the user was told last, since a program may ask again and again.
    told: Mutex<String>,
}

impl Attestation {
    pub(crate) fn new(machine: &Machine, config: &Config) -> Self {
        let configured = config
            .key_server
            .as_ref()
            .map(|server| server.address.clone());
        let given = env::var(ADDRESS_VARIABLE)
            .ok()
            .filter(|address| !address.is_empty());
        Self {
            quoter: match machine {
                Machine::Hardware => Quoter::Aesmd(Aesmd::locate()),
                Machine::Emulator(options) => Quoter::Emulated(options.processor),
            },
            key_server: given.or(configured).unwrap_or_default(),
            connection: Mutex::default(),
            told: Mutex::default(),
        }
    }

    /// Serves a call, whose input and output are at the start of `data`.
    pub(crate) fn serve(&self, call: AttestCall, data: &mut [u8]) -> io::Result<u64> {
        let of_quote = |error| self.tell(format!("cannot get a quote: {error}"), error);
        let of_server = |error| {
            self.tell(
                format!(
                    "cannot reach the key server at {}: {error}",
                    self.key_server
                ),
                error,
            )
        };
        let output = match call {
            AttestCall::HasQuotes => return Ok(self.quoter.target().is_ok().into()),
            AttestCall::Target => self.quoter.target().map_err(of_quote)?,
            AttestCall::Quote => {
                let report = data.first_chunk().expect("a block holds a report");
                self.quoter.quote(report).map_err(of_quote)?
            }
            AttestCall::Connect => self.connect().map_err(of_server)?.into(),
            AttestCall::Relay(len) => {
                let message = data.get(..len).ok_or(io::ErrorKind::InvalidInput)?;
                self.relay(message).map_err(of_server)?
            }
        };
        data[..output.len()].copy_from_slice(&output);
        Ok(output.len() as u64)
    }

    fn tell(&self, line: String, error: io::Error) -> io::Error {
        let is_retried = error.raw_os_error() == Some(libc::EAGAIN);
        let mut told = self.told.lock();
        if !is_retried && *told != line {
            _ = io::stderr().write_all(format!("occlum: {}\n", Escaped(&line)).as_bytes());
            *told = line;
        }
        error
    }

    fn connect(&self) -> io::Result<Challenge> {
        let mut stream = Err(io::Error::other("it has no address"));
        for address in self.key_server.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
        }
        let mut stream = stream?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        if receive(&mut stream)? != KEY_SERVER_GREETING {
            return Err(io::Error::other(
                "that is not `occlum secrets serve` of this version",
            ));
        }
        let challenge = receive(&mut stream)?;
        *self.connection.lock() = Some(stream);
        Ok(challenge)
    }

    fn relay(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = self
            .connection
            .lock()
            .take()
            .ok_or(io::ErrorKind::NotConnected)?;
        exchange(&mut stream, message, MAX_ANSWER_LEN)
    }
}

impl Quoter {
    fn target(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Aesmd(aesmd) => aesmd.target(),
            Self::Emulated(_) => Ok(bellows_quoting::target().into()),
        }
    }

    fn quote(&self, report: &[u8; 432]) -> io::Result<Vec<u8>> {
        match self {
            Self::Aesmd(aesmd) => aesmd.quote(report),
            Self::Emulated(processor) => bellows_quoting::quote(*processor, report)
                .ok_or_else(|| io::Error::other("the report is not for the quoting enclave")),
        }
    }
}

/// Sends a message and reads the answer, each after its length in four little-endian bytes.
fn exchange(stream: &mut (impl Read + Write), message: &[u8], room: usize) -> io::Result<Vec<u8>> {
    let len = u32::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_le_bytes(), message].concat())?;
    let len = u32::from_le_bytes(receive(stream)?) as usize;
    if len > room {
        return Err(io::Error::other(format!(
            "its answer is said to be {len} bytes long"
        )));
    }
    let mut answer = vec![0; len];
    stream.read_exact(&mut answer).map_err(explain)?;
    Ok(answer)
}

fn receive<const LEN: usize>(stream: &mut impl Read) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    stream.read_exact(&mut bytes).map_err(explain)?;
    Ok(bytes)
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection; see its log"),
        io::ErrorKind::WouldBlock => io::Error::other("it gave no answer in time"),
        _ => error,
    }
}
