//! Signed commands.

use bellows_abi::call::Program;
use bellows_rt::keys;
use crypto_bigint::{NonZero, U3072};
use sha2::{Digest, Sha256};

const LEN: usize = U3072::BYTES;
/// The end of the padding, and the DER that names SHA-256 (RFC 8017, section 9.2).
const DIGEST_INFO: &[u8; 20] =
    b"\0\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

/// A build has one with the TCSs for AEX-Notify and one without, and a command is signed for each.
const MEASUREMENTS: usize = 2;

/// Whether this enclave's signer has signed this command for this measurement.
#[must_use]
pub fn is_signed(program: &Program) -> bool {
    let own = keys::own_report();
    let Some(signature) = &program.signature else {
        return false;
    };
    if Sha256::digest(&signature.modulus)[..] != own.signer {
        return false;
    }
    let modulus = NonZero::new(U3072::from_le_slice(&signature.modulus)).expect("EINIT took it");

    let digest = Sha256::digest(program.message(&own.measurement));
    let padding = [0xff; LEN - 2 - DIGEST_INFO.len() - 32];
    let expected = [&[0, 1][..], &padding, DIGEST_INFO, &digest].concat();
    // SGX fixes the exponent at 3, and the whole block is compared.
    let mut values = signature
        .value
        .chunks_exact(LEN)
        .take(MEASUREMENTS)
        .map(U3072::from_le_slice);
    values.any(|value| {
        let times_value = |number: U3072| number.mul_mod_vartime(&value, &modulus);
        times_value(times_value(value)) == U3072::from_be_slice(&expected)
    })
}
