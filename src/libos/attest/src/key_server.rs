//! Asking the owner's key server. The host relays, and can neither read nor forge a message.

use alloc::string::String;
use alloc::vec;

use bellows_abi::attest_call::{AttestCall, Challenge, MAX_ANSWER_LEN};
use bellows_abi::call::HostCall;
use bellows_channel::{Answer, Client, Request};
use bellows_rt::Mutex;
use bellows_rt::host::{self, Output};

use crate::Random;
use crate::quote::{self, NoQuote};

/// Room for any answer but the secrets.
const SHORT_ANSWER_LEN: usize = 4096;

/// Why a request has come to nothing.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe them")]
pub enum Failure {
    #[error(transparent)]
    Quote(#[from] NoQuote),
    #[error("the key server does not answer; start it, and check attestation.key_server.address")]
    Unreachable,
    #[error(
        "the answer is not from the key server that this enclave pins, or was altered or replayed; \
         check attestation.key_server.public_key against `occlum secrets init`"
    )]
    Unauthentic,
    #[error("the key server refuses: {0}")]
    Refused(String),
}

/// Makes one request of the server with this public key.
pub fn ask(server: &[u8], request: &Request) -> Result<Answer, Failure> {
    /// The host keeps one connection.
    static CONNECTION: Mutex<()> = Mutex::new(());
    let _connection = CONNECTION.lock();
    let mut challenge = Challenge::default();
    host::call_into(
        HostCall::Attest(AttestCall::Connect),
        &[],
        Output::Whole(&mut challenge),
    )
    .map_err(|_| Failure::Unreachable)?;
    let client =
        Client::new(server, &challenge, &mut Random).expect("the key was checked at build");
    let quote = quote::make(client.report_data())?;
    let (message, open) = client.ask(&quote, request);
    let room = match request {
        Request::Fetch { .. } => MAX_ANSWER_LEN,
        _ => SHORT_ANSWER_LEN,
    };
    let mut sealed = vec![0; room];
    let call = HostCall::Attest(AttestCall::Relay(message.len()));
    let len = host::call_into(call, &message, Output::Counted(&mut sealed))
        .map_err(|_| Failure::Unreachable)?;
    sealed.truncate(len.try_into().expect("it is within the room"));
    match open(&sealed).ok_or(Failure::Unauthentic)? {
        Answer::Refused(why) => Err(Failure::Refused(why)),
        answer => Ok(answer),
    }
}
