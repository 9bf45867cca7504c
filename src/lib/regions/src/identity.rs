//! Who an enclave is, and how it is named.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::platform::{Platform, Report, Target};
use crate::sys::Bellows;
use crate::types::Result;

/// The fields of a REPORT.
const MISC_SELECT: Range<usize> = 16..20;
pub(crate) const ATTRIBUTES: Range<usize> = 48..64;
pub(crate) const MEASUREMENT: Range<usize> = 64..96;
pub(crate) const SIGNER: Range<usize> = 128..160;
const CONFIG_ID: Range<usize> = 192..256;
const PRODUCT_ID: Range<usize> = 256..258;
const VERSION: Range<usize> = 258..260;
const CONFIG_SVN: Range<usize> = 260..262;
pub(crate) const DATA: Range<usize> = 320..384;
pub(crate) const DEBUG: u8 = 2;

/// What a report says of an enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Identity {
    /// MRENCLAVE.
    pub measurement: [u8; 32],
    /// MRSIGNER.
    pub signer: [u8; 32],
    /// `metadata.product_id`.
    pub product_id: u16,
    /// `metadata.version_number`.
    pub version: u16,
    /// Whether its host can read it.
    pub is_debuggable: bool,
}

/// Some enclaves of one signer. Anyone can sign the same measurement, and then chooses what it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    /// Their MRSIGNER.
    pub signer: [u8; 32],
    /// Their MRENCLAVE, if it matters.
    pub measurement: Option<[u8; 32]>,
    /// Their `metadata.product_id`, if it matters.
    pub product_id: Option<u16>,
    /// Their lowest `metadata.version_number`.
    pub least_version: u16,
}

impl Name {
    /// Every enclave that this key has signed.
    #[must_use]
    pub fn signer(signer: [u8; 32]) -> Self {
        Self {
            signer,
            measurement: None,
            product_id: None,
            least_version: 0,
        }
    }

    /// One build.
    #[must_use]
    pub fn measurement(signer: [u8; 32], measurement: [u8; 32]) -> Self {
        Self {
            measurement: Some(measurement),
            ..Self::signer(signer)
        }
    }

    /// Whether an enclave has it.
    #[must_use]
    pub fn fits(&self, enclave: &Identity) -> bool {
        self.signer == enclave.signer
            && self.measurement.is_none_or(|it| it == enclave.measurement)
            && self.product_id.is_none_or(|it| it == enclave.product_id)
            && self.least_version <= enclave.version
    }
}

fn field<const N: usize>(report: &Report, range: Range<usize>) -> [u8; N] {
    report[range]
        .try_into()
        .expect("a field has its type's size")
}

impl Identity {
    /// That of the calling enclave.
    pub fn own() -> Result<Self> {
        Self::on(&Bellows)
    }

    pub(crate) fn on(platform: &dyn Platform) -> Result<Self> {
        Ok(Self::of(&platform.report(&[0; _], &[0; _])?))
    }

    pub(crate) fn of(report: &Report) -> Self {
        Self {
            measurement: field(report, MEASUREMENT),
            signer: field(report, SIGNER),
            product_id: u16::from_le_bytes(field(report, PRODUCT_ID)),
            version: u16::from_le_bytes(field(report, VERSION)),
            is_debuggable: report[ATTRIBUTES.start] & DEBUG != 0,
        }
    }

    /// Whether this enclave deals with one that is so named. Only a debuggable one takes another.
    pub(crate) fn accepts(&self, other: &Self, name: &Name) -> bool {
        name.fits(other) && (self.is_debuggable || !other.is_debuggable)
    }
}

/// The TARGETINFO by which a report is made for the enclave that `report` describes.
pub(crate) fn target_of(report: &Report) -> Target {
    let mut target = [0; _];
    for (at, field) in [
        (0, MEASUREMENT),
        (32, ATTRIBUTES),
        (50, CONFIG_SVN),
        (52, MISC_SELECT),
        (64, CONFIG_ID),
    ] {
        target[at..][..field.len()].copy_from_slice(&report[field]);
    }
    target
}
