//! Host calls for quotes, and for reaching the owner's key server.

use serde::{Deserialize, Serialize};

/// The bytes in a TARGETINFO.
pub const TARGET_LEN: usize = 512;
/// The bytes in a REPORT.
pub const REPORT_LEN: usize = 432;
/// The longest quote.
pub const MAX_QUOTE_LEN: usize = 16 << 10;
/// What a key server says first. The last byte is the protocol's version.
pub const KEY_SERVER_GREETING: [u8; 16] = *b"BELLOWS-SECRETS\x01";
/// The random bytes that follow the greeting.
pub type Challenge = [u8; 32];
/// The longest message to a key server.
pub const MAX_REQUEST_LEN: usize = 64 << 10;
/// The longest message from one.
pub const MAX_ANSWER_LEN: usize = 576 << 10;

/// A host call for attestation. When one fails, the host has told the user why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttestCall {
    /// Returns 1 if there is a quoting enclave, and otherwise 0.
    HasQuotes,
    /// Gives the quoting enclave's TARGETINFO.
    Target,
    /// Takes a REPORT for that, gives its quote and returns the length. EAGAIN means that the
    /// quoting enclave has changed.
    Quote,
    /// Connects to the key server, and gives its [`Challenge`].
    Connect,
    /// Takes a message of so many bytes for that connection, gives the answer and returns its
    /// length.
    Relay(usize),
}

/// The length of the DCAP quote that starts `padded`, by the quote's own word.
#[must_use]
pub fn quote_len(padded: &[u8]) -> Option<usize> {
    const SIGNED_LEN: usize = 432;
    let rest = u32::from_le_bytes(*padded.get(SIGNED_LEN..)?.first_chunk()?);
    Some(SIGNED_LEN + size_of::<u32>() + rest as usize).filter(|&len| len <= padded.len())
}
