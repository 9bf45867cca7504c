//! RA-TLS certificates, in the interoperable form that Gramine writes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ciborium::Value;
use ciborium::tag::Required;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::pem::{self, LineEnding};
use x509_cert::der::{Decode, Encode};

use crate::Evidence;

const TAGGED_EVIDENCE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.5.4.9");
const QUOTE_TAG: u64 = 60_000;
const SHA_256: u8 = 1;

/// A certificate whose claims name its own key.
pub struct Certificate {
    der: Vec<u8>,
    claims: Vec<u8>,
    /// The quote that it carries, which is yet to be checked.
    pub quote: Vec<u8>,
}

impl Certificate {
    /// The first certificate in PEM text.
    pub fn from_pem(text: &str) -> Result<Self> {
        let der = CertificateDer::from_pem_slice(text.as_bytes())
            .context("it holds no certificate in PEM form")?;
        Self::from_der(&der)
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self> {
        let parsed =
            x509_cert::Certificate::from_der(der).context("the certificate is malformed")?;
        let signed = parsed.tbs_certificate();
        let extension = signed
            .extensions()
            .into_iter()
            .flatten()
            .find(|it| it.extn_id == TAGGED_EVIDENCE);
        let extension = extension.context(
            "the certificate carries no quote; have the server use the one of attestation.tls",
        )?;
        let (quote, claims, key_hash) = evidence(extension.extn_value.as_bytes())
            .context("the certificate's evidence is malformed")?;
        ensure!(
            key_hash == Sha256::digest(signed.subject_public_key_info().to_der()?)[..],
            "the certificate's evidence is for another key"
        );
        Ok(Self {
            der: der.into(),
            claims,
            quote,
        })
    }

    /// Whether the quote, which gave `evidence`, vouches for the certificate's key.
    #[must_use]
    pub fn is_vouched_by(&self, evidence: &Evidence) -> bool {
        evidence
            .report_data
            .starts_with(&Sha256::digest(&self.claims))
    }

    /// Its PEM form.
    pub fn to_pem(&self) -> Result<String> {
        Ok(pem::encode_string(
            "CERTIFICATE",
            LineEnding::LF,
            &self.der,
        )?)
    }
}

/// The quote, the encoded claims, and the hash of the key that they name.
fn evidence(encoded: &[u8]) -> Option<(Vec<u8>, Vec<u8>, Vec<u8>)> {
    let Required((quote, claims)): Required<(Value, Value), QUOTE_TAG> =
        ciborium::from_reader(encoded).ok()?;
    let claims = claims.into_bytes().ok()?;
    let named: BTreeMap<String, Value> = ciborium::from_reader(&claims[..]).ok()?;
    let (algorithm, hash): (u8, Value) =
        ciborium::from_reader(&named.get("pubkey-hash")?.as_bytes()?[..]).ok()?;
    (algorithm == SHA_256).then_some((quote.into_bytes().ok()?, claims, hash.into_bytes().ok()?))
}
