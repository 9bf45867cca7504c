//! Who an initialised enclave is, laid out as the start of its REPORT.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::measurement::{ENCLAVEHASH, Sigstruct};
use super::secs::{INIT, Secs};

pub const CPUSVN: Range<usize> = 0..16;
pub const MISCSELECT: Range<usize> = 16..20;
pub const ISVEXTPRODID: Range<usize> = 32..48;
/// With XFRM.
pub const ATTRIBUTES: Range<usize> = 48..64;
pub const MRENCLAVE: Range<usize> = 64..96;
pub const MRSIGNER: Range<usize> = 128..160;
pub const CONFIGID: Range<usize> = 192..256;
pub const ISVPRODID: Range<usize> = 256..258;
pub const ISVSVN: Range<usize> = 258..260;
pub const CONFIGSVN: Range<usize> = 260..262;
pub const ISVFAMILYID: Range<usize> = 304..320;

/// The version of each of the emulated processor's components.
pub const PROCESSOR_VERSION: [u8; 16] = [1; 16];

pub type Identity = [u8; 320];

/// What EINIT records, from a SIGSTRUCT that it has verified.
pub fn new(secs: &Secs, Sigstruct(signed): &Sigstruct) -> Identity {
    let attributes = [secs.attributes | INIT, secs.xfrm].map(usize::to_le_bytes);
    let mut identity = [0; _];
    for (field, value) in [
        (CPUSVN, &PROCESSOR_VERSION[..]),
        (MISCSELECT, &secs.miscselect.to_le_bytes()[..4]),
        (ISVEXTPRODID, &signed[1008..1024]),
        (ATTRIBUTES, attributes.as_flattened()),
        (MRENCLAVE, &signed[ENCLAVEHASH]),
        (MRSIGNER, &Sha256::digest(&signed[128..512])),
        (CONFIGID, &secs.config_id),
        (ISVPRODID, &signed[1024..1026]),
        (ISVSVN, &signed[1026..1028]),
        (CONFIGSVN, &secs.config_svn),
        (ISVFAMILYID, &signed[912..928]),
    ] {
        identity[field].copy_from_slice(value);
    }
    identity
}
