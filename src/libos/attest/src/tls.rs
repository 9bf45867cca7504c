//! An RA-TLS key and certificate, in the interoperable form that Gramine writes.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::IpAddr;

use der::asn1::{AnyRef, ObjectIdentifier};
use der::pem::{self, LineEnding};
use der::{Encode, Tag, TagNumber};
use p384::ecdsa::signature::Signer;
use p384::ecdsa::{DerSignature, SigningKey};
use p384::elliptic_curve::Generate;
use p384::pkcs8::{EncodePrivateKey, EncodePublicKey};
use sha2::{Digest, Sha256};

use crate::Random;
use crate::quote::{self, NoQuote};

const ECDSA_WITH_SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.3");
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
const TAGGED_EVIDENCE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.5.4.9");
/// CBOR up to the hash in `{"pubkey-hash": <<[1, h'hash']>>}`, where 1 stands for SHA-256.
const CLAIMS_START: &[u8] = b"\xa1\x6bpubkey-hash\x58\x24\x82\x01\x58\x20";
/// CBOR for tag 60000, an array of two, and a byte string whose length takes two bytes.
const EVIDENCE_START: &[u8] = b"\xd9\xea\x60\x82\x59";
/// An enclave has no trusted time, so the certificate is always valid (RFC 5280, 4.1.2.5).
const VALIDITY: [(Tag, &str); 2] = [
    (Tag::UtcTime, "010101000000Z"),
    (Tag::GeneralizedTime, "99991231235959Z"),
];
const FITS: &str = "a certificate is short";

/// A new key and its certificate, in PEM form.
pub struct Identity {
    /// The self-signed certificate, which carries a quote of the key.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// Makes one for these host names and addresses.
pub fn identity(names: &[String]) -> Result<Identity, NoQuote> {
    let key = SigningKey::generate_from_rng(&mut Random);
    let public = key.verifying_key().to_public_key_der().expect(FITS);
    let hash = Sha256::digest(public.as_bytes());
    let algorithm = sequence(&[&oid(ECDSA_WITH_SHA384)]);
    let common_name = sequence(&[&oid(COMMON_NAME), &value(Tag::Utf8String, b"RATLS")]);
    let name = sequence(&[&value(Tag::Set, &common_name)]);
    let validity = VALIDITY.map(|(tag, time)| value(tag, time.as_bytes()));
    let names: Vec<_> = names.iter().flat_map(|name| general_name(name)).collect();
    let extensions = sequence(&[
        &extension(ALTERNATIVE_NAMES, &sequence(&[&names])),
        &extension(TAGGED_EVIDENCE, &evidence(&hash)?),
    ]);
    let signed = sequence(&[
        &value(context(0, true), &value(Tag::Integer, &[2])),
        // Browsers refuse two certificates with one issuer and one serial number.
        &value(Tag::Integer, &[&[1], &hash[..15]].concat()),
        &algorithm,
        &name,
        &sequence(&[&validity.concat()]),
        &name,
        public.as_bytes(),
        &value(context(3, true), &extensions),
    ]);
    let signature: DerSignature = key.sign(&signed);
    let signature = value(Tag::BitString, &[&[0], signature.as_bytes()].concat());
    let certificate = sequence(&[&signed, &algorithm, &signature]);
    Ok(Identity {
        certificate: pem::encode_string("CERTIFICATE", LineEnding::LF, &certificate).expect(FITS),
        key: key.to_pkcs8_pem(LineEnding::LF).expect(FITS).to_string(),
    })
}

fn evidence(key_hash: &[u8]) -> Result<Vec<u8>, NoQuote> {
    let claims = [CLAIMS_START, key_hash].concat();
    let mut data = [0; 64];
    data[..32].copy_from_slice(&Sha256::digest(&claims));
    let quote = quote::make(&data)?;
    let quote_len = u16::try_from(quote.len()).expect(FITS).to_be_bytes();
    let claims_start = [0x58, claims.len().try_into().expect(FITS)];
    Ok([EVIDENCE_START, &quote_len, &quote, &claims_start, &claims].concat())
}

fn general_name(name: &str) -> Vec<u8> {
    match name.parse() {
        Ok(IpAddr::V4(address)) => value(context(7, false), &address.octets()),
        Ok(IpAddr::V6(address)) => value(context(7, false), &address.octets()),
        Err(_) => value(context(2, false), name.as_bytes()),
    }
}

fn extension(id: ObjectIdentifier, content: &[u8]) -> Vec<u8> {
    sequence(&[&oid(id), &value(Tag::OctetString, content)])
}

fn context(number: u32, constructed: bool) -> Tag {
    let number = TagNumber(number);
    Tag::ContextSpecific {
        constructed,
        number,
    }
}

fn oid(id: ObjectIdentifier) -> Vec<u8> {
    value(Tag::ObjectIdentifier, id.as_bytes())
}

fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    value(Tag::Sequence, &parts.concat())
}

fn value(tag: Tag, content: &[u8]) -> Vec<u8> {
    AnyRef::new(tag, content)
        .and_then(|any| any.to_der())
        .expect(FITS)
}
