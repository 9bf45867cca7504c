//! MRENCLAVE, and EINIT's check of the SIGSTRUCT against it.

use std::ops::Range;

use num_bigint::BigUint;
use sha2::{Digest, Sha256};

use super::secs::{KSS, Secs};
use crate::arch::{Code, dword, is_zero, put, quad};

pub const EEXTEND_BYTES: usize = 256;

/// The running hash of everything that built the enclave.
pub struct Measurement(Sha256);

impl Measurement {
    pub fn ecreate(secs: &Secs) -> Self {
        let mut measurement = Self(Sha256::new());
        let frame_pages = &secs.ssa_frame_pages.to_le_bytes()[..4];
        measurement.record(&[b"ECREATE\0", frame_pages, &secs.range.len().to_le_bytes()]);
        measurement
    }

    pub fn eadd(&mut self, offset: usize, flags: u16) {
        self.record(&[b"EADD\0\0\0\0", &offset.to_le_bytes(), &flags.to_le_bytes()]);
    }

    pub fn eextend(&mut self, offset: usize, chunk: &[u8]) {
        self.record(&[b"EEXTEND\0", &offset.to_le_bytes()]);
        self.0.update(chunk);
    }

    fn record(&mut self, fields: &[&[u8]]) {
        let (mut record, mut len) = ([0; 64], 0);
        for field in fields {
            put(&mut record, len, field);
            len += field.len();
        }
        self.0.update(record);
    }

    pub fn value(&self) -> [u8; 32] {
        self.0.clone().finalize().into()
    }
}

const KEY_BYTES: usize = 384;
const HEADERS: [(usize, usize); 4] = [
    (0, 0xe1_0000_0006),
    (8, 0x1_0000),
    (24, 0x60_0000_0101),
    (32, 0x1_0000_0060),
];
const RESERVED: [Range<usize>; 4] = [44..128, 908..912, 992..1008, 1028..1040];
const SIGNED: [Range<usize>; 2] = [0..128, 900..1028];
const ISVFAMILYID: Range<usize> = 912..928;
pub const ENCLAVEHASH: Range<usize> = 960..992;
/// The DER prefix that names SHA-256 in PKCS#1 v1.5.
const DIGEST_INFO: &[u8] =
    b"\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

pub struct Sigstruct(pub [u8; 1808]);

impl Sigstruct {
    pub fn has_known_vendor(&self) -> bool {
        matches!(dword(&self.0, 16), 0 | 0x8086)
    }

    /// The value and the mask for MISCSELECT, the attributes and XFRM.
    pub fn demands(&self) -> [(usize, usize); 3] {
        let bytes = &self.0;
        [
            (dword(bytes, 900), dword(bytes, 904)),
            (quad(bytes, 928), quad(bytes, 944)),
            (quad(bytes, 936), quad(bytes, 952)),
        ]
    }

    /// The checks of EINIT, in its order.
    pub fn verify(&self, secs: &Secs, measurement: &Measurement) -> Result<(), Code> {
        let bytes = &self.0;
        let ensure = |holds: bool, code| if holds { Ok(()) } else { Err(code) };
        let well_formed = HEADERS
            .iter()
            .all(|&(offset, value)| quad(bytes, offset) == value)
            && self.has_known_vendor()
            && dword(bytes, 512) == 3
            && RESERVED
                .into_iter()
                .all(|reserved| is_zero(&bytes[reserved]));
        ensure(well_formed, Code::InvalidSigStruct)?;
        ensure(self.signature_holds(), Code::InvalidSignature)?;
        ensure(
            secs.attributes & KSS != 0 || is_zero(&bytes[ISVFAMILYID]),
            Code::InvalidSigStruct,
        )?;
        ensure(
            bytes[ENCLAVEHASH] == measurement.value(),
            Code::InvalidMeasurement,
        )?;
        let mut demands =
            self.demands()
                .into_iter()
                .zip([secs.miscselect, secs.attributes, secs.xfrm]);
        ensure(
            demands.all(|((value, mask), has)| (value ^ has) & mask == 0),
            Code::InvalidAttribute,
        )
    }

    fn signature_holds(&self) -> bool {
        let [modulus, signature, q1, q2] =
            [128, 516, 1040, 1424].map(|at| BigUint::from_bytes_le(&self.0[at..at + KEY_BYTES]));
        if signature >= modulus {
            return false;
        }
        let square = &signature * &signature;
        let cube = &square % &modulus * &signature;
        q1 == square / &modulus && q2 == &cube / &modulus && cube % &modulus == self.padded_digest()
    }

    fn padded_digest(&self) -> BigUint {
        let digest = Sha256::digest(SIGNED.map(|part| &self.0[part]).concat());
        let filler = [0xff; KEY_BYTES - 3 - DIGEST_INFO.len() - 32];
        BigUint::from_bytes_be(&[&[0, 1], &filler[..], &[0], DIGEST_INFO, &digest].concat())
    }
}
