//! A quoting enclave for the emulator, and a test authority in Intel's place.
//!
//! Quotes and collateral have Intel's formats, so one verifier checks both kinds. Every key here
//! follows from a public name, so an emulated quote proves nothing.

mod authority;
mod collateral;

use sha2::{Digest, Sha256};

use self::authority::Key;
pub use self::authority::{OUTDATED_PROCESSOR, root_certificate};
pub use self::collateral::{Collateral, collateral};

const VENDOR: u128 = 0x939a_7233_f79c_4ca9_940a_0db3_957f_0607;
const QUOTE_VERSION: u16 = 3;
const ECDSA_P256: u16 = 2;
const PEM_CHAIN: u16 = 5;
const BODY_LEN: usize = 384;
const AUTHENTICATION_DATA: [u8; 32] = [0; _];

/// The quoting enclave's identity.
const MEASUREMENT: [u8; 32] = *b"Bellows emulated quoting enclave";
const SIGNER: [u8; 32] = *b"Bellows' public test authority..";
/// INIT, MODE64BIT and PROVISIONKEY.
const ATTRIBUTES: [u8; 16] = 0x15_u128.to_le_bytes();
const PRODUCT: u16 = 1;
const VERSION: u16 = 1;

fn filled<const LEN: usize>(fields: &[(usize, &[u8])]) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

/// The quoting enclave's TARGETINFO.
#[must_use]
pub fn target() -> [u8; 512] {
    filled(&[(0, &MEASUREMENT), (32, &ATTRIBUTES)])
}

/// The quote of a report, if this processor made that for [`target`].
#[must_use]
pub fn quote(processor: u8, report: &[u8; 432]) -> Option<Vec<u8>> {
    if !bellows_emu::is_report_for(processor, &target(), report) {
        return None;
    }
    let (key, platform) = (
        Key::named(&format!("attestation {processor}")),
        authority::Platform::of(processor),
    );
    let header: [u8; 48] = filled(&[
        (0, &QUOTE_VERSION.to_le_bytes()),
        (2, &ECDSA_P256.to_le_bytes()),
        (8, &VERSION.to_le_bytes()),
        (10, &platform.pce_version.to_le_bytes()),
        (12, &VENDOR.to_be_bytes()),
    ]);
    let signed = [&header, &report[..BODY_LEN]].concat();
    let own_body: [u8; BODY_LEN] = filled(&[
        (0, &report[..16]),
        (48, &ATTRIBUTES),
        (64, &MEASUREMENT),
        (128, &SIGNER),
        (256, &PRODUCT.to_le_bytes()),
        (258, &VERSION.to_le_bytes()),
        (
            320,
            &Sha256::digest([key.coordinates(), &AUTHENTICATION_DATA].concat()),
        ),
    ]);
    let len = |bytes: &[u8]| {
        u32::try_from(bytes.len())
            .expect("a quote is short")
            .to_le_bytes()
    };
    let rest = [
        &key.sign_raw(&signed)[..],
        key.coordinates(),
        &own_body,
        &platform.key.sign_raw(&own_body),
        &len(&AUTHENTICATION_DATA)[..2],
        &AUTHENTICATION_DATA,
        &PEM_CHAIN.to_le_bytes(),
        &len(platform.chain.as_bytes()),
        platform.chain.as_bytes(),
    ]
    .concat();
    Some([&signed[..], &len(&rest), &rest].concat())
}
