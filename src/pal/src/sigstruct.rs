//! MRENCLAVE and SIGSTRUCT, as the processor defines them.

use bellows_abi::layout::XFRM_ALLOWED;
use bellows_abi::page::PageRange;
use crypto_bigint::{BoxedUint, ConcatenatingMul};
use sgx_isa::{
    Attributes, AttributesFlags, Miscselect, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct,
};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::blueprint::{Blueprint, Part, SSA_FRAME_SIZE};
use crate::cpu::AEX_NOTIFY;
use crate::error::Error;
use crate::key::{EXPONENT, SigningKey};
use crate::kss::KssIds;

/// x87 and SSE, which every enclave has.
const XFRM_LEGACY: u64 = 3;
/// The bytes that one EEXTEND measures.
const CHUNK_SIZE: usize = 256;

/// What a signature says of an enclave, besides its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// ISVPRODID.
    pub product_id: u16,
    /// ISVSVN.
    pub version: u16,
    /// Whether a debugger, and so the host, can read the enclave.
    pub debuggable: bool,
    /// With these, it has the KSS attribute.
    pub kss: Option<KssIds>,
}

/// Signs an enclave, less the pages in `omitted`. The date stays 0, so the same input gives the same bytes.
pub(crate) fn sign(
    blueprint: &Blueprint,
    omitted: PageRange,
    identity: Identity,
    key: &SigningKey,
) -> Result<Sigstruct, Error> {
    let mut parts = blueprint.parts();
    parts.retain(|part| !omitted.overlaps(part.range));
    let measured = Measured {
        size: blueprint.manifest.layout.size,
        ssa_frame_size: SSA_FRAME_SIZE,
        parts,
    };
    sign_measured(
        &measured,
        blueprint.manifest.config.tuning.aex_notify,
        identity,
        key,
    )
}

/// What goes into MRENCLAVE.
pub(crate) struct Measured<'a> {
    pub(crate) size: usize,
    pub(crate) ssa_frame_size: u32,
    pub(crate) parts: Vec<Part<'a>>,
}

pub(crate) fn sign_measured(
    measured: &Measured<'_>,
    may_notify: bool,
    identity: Identity,
    key: &SigningKey,
) -> Result<Sigstruct, Error> {
    let mut flags = AttributesFlags::MODE64BIT;
    flags.set(AttributesFlags::DEBUG, identity.debuggable);
    flags.set(AttributesFlags::KSS, identity.kss.is_some());
    let kss = identity.kss.unwrap_or_default();
    let mut optional = AttributesFlags::empty();
    optional.set(AEX_NOTIFY, may_notify);
    let modulus = key.modulus();
    let mut sigstruct = Sigstruct {
        header: SIGSTRUCT_HEADER1,
        header2: SIGSTRUCT_HEADER2,
        modulus: little_endian(modulus),
        exponent: EXPONENT,
        miscselect: Miscselect::EXINFO,
        miscmask: u32::MAX,
        attributes: Attributes {
            flags,
            xfrm: XFRM_LEGACY,
        },
        // The loader chooses among the allowed features, so one signature serves every CPU.
        attributemask: [!optional.bits(), !XFRM_ALLOWED],
        enclavehash: measure(measured),
        isvfamilyid: kss.family.to_le_bytes(),
        isvextprodid: kss.extended_product.to_le_bytes(),
        isvprodid: identity.product_id,
        isvsvn: identity.version,
        ..Sigstruct::default()
    };
    let (header, body) = sigstruct.signature_data();
    let signature = key.sign(&[header, body].concat())?;
    let (q1, rest) = signature
        .concatenating_mul(&signature)
        .div_rem_vartime(modulus);
    let (q2, _) = signature.concatenating_mul(&rest).div_rem_vartime(modulus);
    sigstruct.signature = little_endian(&signature);
    sigstruct.q1 = little_endian(&q1);
    sigstruct.q2 = little_endian(&q2);
    Ok(sigstruct)
}

/// A number no greater than the modulus, as SIGSTRUCT holds it.
pub(crate) fn little_endian(number: &BoxedUint) -> [u8; 384] {
    padded(&[&number.to_le_bytes_trimmed_vartime()])
}

fn measure(measured: &Measured<'_>) -> [u8; 32] {
    let record = padded::<64>;

    let mut hash = Sha256::new();
    hash.update(record(&[
        b"ECREATE\0",
        measured.ssa_frame_size.as_bytes(),
        measured.size.as_bytes(),
    ]));
    for part in &measured.parts {
        let flags = part.kind.secinfo().flags.bits();
        for (index, address) in part.range.pages().enumerate() {
            hash.update(record(&[
                b"EADD\0\0\0\0",
                address.as_bytes(),
                flags.as_bytes(),
            ]));
            let Some(pages) = &part.measured else {
                continue;
            };
            let chunks = pages[index].as_bytes().chunks(CHUNK_SIZE);
            for (chunk, offset) in chunks.zip((address..).step_by(CHUNK_SIZE)) {
                hash.update(record(&[b"EEXTEND\0", offset.as_bytes()]));
                hash.update(chunk);
            }
        }
    }
    hash.finalize().into()
}

fn padded<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    let mut at = 0;
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    bytes
}

#[cfg(test)]
mod tests {
    use bellows_abi::policy::Policy;
    use rsa::PublicKey;

    use super::*;
    use crate::blueprint::encode;
    use crate::testing::{config, sign, tiny_elf};

    /// The log that the processor hashes, from the manual's offsets and without the blueprint.
    struct Log(Vec<u8>);

    impl Log {
        fn words(&mut self, words: [usize; 3]) {
            self.0.extend(words.as_bytes().iter().chain(&[0; 40]));
        }

        fn add(&mut self, start: usize, len: usize, flags: usize, content: Option<&[u8]>) {
            for offset in (0..len).step_by(256) {
                if offset % 4096 == 0 {
                    self.words([
                        sgx_isa::MEAS_EADD.try_into().unwrap(),
                        start + offset,
                        flags,
                    ]);
                }
                if let Some(content) = content {
                    self.words([sgx_isa::MEAS_EEXTEND.try_into().unwrap(), start + offset, 0]);
                    let content = content.iter().copied().chain(std::iter::repeat(0));
                    self.0.extend(content.skip(offset).take(256));
                }
            }
        }
    }

    #[test]
    fn mrenclave_hashes_the_expected_log() {
        let signed = sign(config(Policy::Adaptive)).unwrap();
        let layout = &signed.manifest().layout;
        let (base, manifest) = (layout.libos.start(), encode(signed.manifest()));
        let mut log = Log(Vec::new());
        log.words([sgx_isa::MEAS_ECREATE.try_into().unwrap(), 1, 64 << 30 >> 32]);
        log.add(base, 4096, 0x201, Some(&tiny_elf(&[0xcc])[..4096]));
        log.add(base + 0x1000, 4096, 0x205, Some(&[0xcc]));
        log.add(base + 0x2000, 4096, 0x201, Some(&[]));
        log.add(base + 0x3000, 8192, 0x203, Some((base + 0x1000).as_bytes()));
        log.add(base + 0x5000, 4096, 0x201, Some(&manifest));
        for (index, thread) in layout.threads.iter().enumerate() {
            let (ssa, data) = (thread.ssa.start(), thread.data.start());
            let (stack, handler) = (thread.stack, thread.handler_stack);
            let mut tcs = [
                0,
                0,
                ssa,
                2 << 32,
                base + 0x1000,
                0,
                data,
                data,
                0xfff_0000_0fff,
            ];
            let header = [
                0,
                data,
                64 << 30,
                stack.end(),
                handler.end(),
                ssa,
                base + 0x5000,
                manifest.len(),
                index,
            ];
            log.add(stack.start(), stack.len(), 0x203, None);
            log.add(handler.start(), handler.len(), 0x203, None);
            log.add(thread.tcs.start(), 4096, 0x100, Some(tcs.as_bytes()));
            log.add(ssa, 8192, 0x203, Some(&[]));
            log.add(data, 4096, 0x203, Some(header.as_bytes()));
            tcs[1] = 2;
            let twin = layout.notifying_tcss.start() + index * 4096;
            log.add(twin, 4096, 0x100, Some(tcs.as_bytes()));
        }
        for (area, flags) in [
            (layout.user, 0x207),
            (layout.records, 0x203),
            (layout.heap, 0x203),
        ] {
            log.add(area.added.start(), area.added.len(), flags, None);
        }
        assert_eq!(signed.mrenclave()[..], Sha256::digest(&log.0)[..]);
    }

    #[test]
    fn the_signature_verifies_and_binds_the_identity() {
        let signed = sign(config(Policy::Adaptive)).unwrap();
        let bytes: &[u8] = (*signed.sigstruct).as_ref();
        let number = |at: usize| BoxedUint::from_le_slice_vartime(&bytes[at..at + 384]);
        let message = [&bytes[..128], &bytes[900..1028]].concat();
        let key = PublicKey::new(number(128), 3u32.into()).unwrap();
        key.pkcs1v15_verify::<Sha256>(&message, &number(516).to_be_bytes())
            .unwrap();
        assert_eq!(bytes[928..960], *[6, 3, !0x400_u64, !0xe7].as_bytes());
        assert_eq!(bytes[1024..1028], [7, 0, 9, 0]);
        assert_eq!(signed.mrsigner()[..], Sha256::digest(&bytes[128..512])[..]);
    }
}
