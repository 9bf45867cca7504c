//! The commands that an enclave which is not debuggable starts.

use alloc::string::String;
use alloc::vec::Vec;
use core::iter;

use serde::{Deserialize, Serialize};

use crate::call::Program;

/// The signer's word that one command may run in one enclave. Both numbers are little-endian, as
/// in a SIGSTRUCT.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The signer's public key, whose SHA-256 is MRSIGNER.
    pub modulus: Vec<u8>,
    /// The PKCS#1 v1.5 signature of [`Program::message`], under SHA-256.
    pub value: Vec<u8>,
}

impl Program {
    /// Whether its path and arguments are exactly the words of `command`.
    #[must_use]
    pub fn is(&self, command: &[String]) -> bool {
        let words = iter::once(&self.path).chain(&self.args);
        words.eq(command.iter().map(String::as_bytes))
    }

    /// What its signer signs. No SIGSTRUCT starts like it, and no word may hold a NUL.
    #[must_use]
    pub fn message(&self, mrenclave: &[u8; 32]) -> Vec<u8> {
        let mut message = [&b"Bellows command 1\0"[..], mrenclave].concat();
        for word in iter::once(&self.path).chain(&self.args) {
            message.extend(word.iter().chain(&[0]));
        }
        message
    }
}
