//! A client of Intel's `aesmd`, which runs the quoting enclave.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io, thread};

use bellows_abi::attest_call::{MAX_QUOTE_LEN, TARGET_LEN, quote_len};
use prost::Message;

const SOCKET: &str = "/var/run/aesmd/aesm.socket";
const SOCKET_VARIABLE: &str = "BELLOWS_AESMD_SOCKET";
/// The first quote on a machine may wait for its certificate to be fetched.
const PATIENCE: Duration = Duration::from_secs(60);
/// While it is busy, the pause doubles after each of these tries.
const TRIES: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The MRSIGNER of Intel's quoting enclave, in two halves.
const QE_SIGNER: [u128; 2] = [
    0x8c4f_5775_d796_503e_9613_7f77_c68a_829a,
    0x0056_ac8d_ed70_140b_081b_0944_90c5_7bff,
];
const PUBLIC_KEY_ID_LEN: u64 = 32;

const UNEXPECTED: u32 = 1;
const BUSY: u32 = 18;
const KEY_NOT_INITIALIZED: u32 = 42;
const ENCLAVE_LOST: u32 = 46;
const INVALID_REPORT: u32 = 47;

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "15")]
    init: Option<InitQuote>,
    #[prost(message, optional, tag = "17")]
    quote: Option<GetQuote>,
}

#[derive(Message)]
struct InitQuote {
    #[prost(bytes, tag = "1")]
    key_id: Vec<u8>,
    #[prost(bool, required, tag = "3")]
    wants_public_key_id: bool,
    #[prost(uint64, tag = "4")]
    room: u64,
}

#[derive(Message)]
struct GetQuote {
    #[prost(bytes, required, tag = "1")]
    report: Vec<u8>,
    #[prost(bytes, tag = "2")]
    key_id: Vec<u8>,
    #[prost(uint32, required, tag = "4")]
    room: u32,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "15")]
    init: Option<Outcome>,
    #[prost(message, optional, tag = "17")]
    quote: Option<Outcome>,
}

/// The start of both responses.
#[derive(Message)]
struct Outcome {
    #[prost(uint32, optional, tag = "1")]
    code: Option<u32>,
    #[prost(bytes, tag = "2")]
    content: Vec<u8>,
}

/// Names the ECDSA P-256 key of Intel's quoting enclave.
fn key_id() -> Vec<u8> {
    let mut id = vec![0; 256];
    id[6..38].copy_from_slice(QE_SIGNER.map(u128::to_be_bytes).as_flattened());
    // The signer's length, the product and the algorithm.
    (id[4], id[54], id[154]) = (32, 1, 2);
    id
}

pub(crate) struct Aesmd(pub(crate) PathBuf);

impl Aesmd {
    pub(crate) fn locate() -> Self {
        let given = env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty());
        Self(given.unwrap_or(SOCKET.into()).into())
    }

    /// The quoting enclave's TARGETINFO.
    pub(crate) fn target(&self) -> io::Result<Vec<u8>> {
        let init = InitQuote {
            key_id: key_id(),
            wants_public_key_id: true,
            room: PUBLIC_KEY_ID_LEN,
        };
        let target = self
            .ask(&Request {
                init: Some(init),
                quote: None,
            })?
            .map_err(refusal)?;
        if target.len() != TARGET_LEN {
            return Err(io::Error::other("aesmd gave a malformed target"));
        }
        Ok(target)
    }

    /// It fails with EAGAIN if the report must be made again, for a new target.
    pub(crate) fn quote(&self, report: &[u8]) -> io::Result<Vec<u8>> {
        let room = MAX_QUOTE_LEN.try_into().map_err(io::Error::other)?;
        let quote = GetQuote {
            report: report.into(),
            key_id: key_id(),
            room,
        };
        let mut padded = self
            .ask(&Request {
                init: None,
                quote: Some(quote),
            })?
            .map_err(|code| match code {
                KEY_NOT_INITIALIZED | INVALID_REPORT => io::Error::from_raw_os_error(libc::EAGAIN),
                code => refusal(code),
            })?;
        let len = quote_len(&padded).filter(|&len| len <= MAX_QUOTE_LEN);
        padded.truncate(len.ok_or_else(|| io::Error::other("aesmd gave a malformed quote"))?);
        Ok(padded)
    }

    /// The response's content, or its error code.
    fn ask(&self, request: &Request) -> io::Result<Result<Vec<u8>, u32>> {
        let mut pauses = (0..TRIES - 1).map(|index| FIRST_PAUSE * (1 << index));
        loop {
            let outcome = self.ask_once(request).map_err(|error| {
                io::Error::other(format!("aesmd at {}: {error}; install and start Intel's sgx-aesm-service with libsgx-aesm-quote-ex-plugin, and mount its folder in a container", self.0.display()))
            })?;
            match (outcome.code.unwrap_or(UNEXPECTED), pauses.next()) {
                (0, _) => return Ok(Ok(outcome.content)),
                (BUSY | ENCLAVE_LOST, Some(pause)) => thread::sleep(pause),
                (code, _) => return Ok(Err(code)),
            }
        }
    }

    fn ask_once(&self, request: &Request) -> io::Result<Outcome> {
        let mut stream = UnixStream::connect(&self.0)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let answer = super::exchange(&mut stream, &request.encode_to_vec(), 2 * MAX_QUOTE_LEN)?;
        let response = Response::decode(&answer[..])?;
        let outcome = if request.init.is_some() {
            response.init
        } else {
            response.quote
        };
        outcome.ok_or_else(|| io::Error::other("it does not know the request"))
    }
}

fn refusal(code: u32) -> io::Error {
    let meaning = match code {
        2 | 24 | 48 => {
            "it cannot load the quoting enclave; give it /dev/sgx_enclave and /dev/sgx_provision"
        }
        12 | 13 | 41 | 43 | 44 => {
            "it has no certificate for this processor; install libsgx-dcap-default-qpl, and name a PCCS in /etc/sgx_default_qcnl.conf"
        }
        BUSY | ENCLAVE_LOST => "it stays busy; try again, or restart it",
        29 => "the EPC is full; stop another enclave",
        30 | 38 | 40 => "it cannot make ECDSA quotes; install libsgx-aesm-ecdsa-plugin",
        _ => "see its log",
    };
    io::Error::other(format!("aesmd answers with error {code}: {meaning}"))
}
