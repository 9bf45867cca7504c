//! The test authority's keys and certificates. The same call always gives the same bytes.

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams,
    CustomExtension, DistinguishedName, DnType, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm, date_time_ymd,
};
use sha2::{Digest, Sha256};
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, DERWriterSeq};

/// The processor that has missed an update, so that its TCB is out of date.
pub const OUTDATED_PROCESSOR: u8 = 255;
/// The PCESVN of every other.
pub const PCE_VERSION: u16 = 2;
pub const CPU_VERSION: [u8; 16] = [1; 16];
pub const FMSPC: [u8; 6] = *b"BELLOW";
/// The first and the last year in which everything is valid.
pub const YEARS: [i32; 2] = [2020, 2120];

pub const ROOT: &str = "Bellows Emulator Root CA";
pub const PROCESSOR_CA: &str = "Bellows Emulator PCK Processor CA";
pub const TCB_SIGNER: &str = "Bellows Emulator TCB Signing";
const SGX_EXTENSION: [u64; 7] = [1, 2, 840, 113_741, 1, 13, 1];
const VALID: &str = "the parameters are fixed";

pub struct Key(SigningKey, Vec<u8>);

impl Key {
    pub fn named(name: &str) -> Self {
        let key = SigningKey::from_slice(&Sha256::digest(name)).expect("the hash is a scalar");
        let point = key.verifying_key().to_sec1_point(false).as_bytes().to_vec();
        Self(key, point)
    }

    pub fn coordinates(&self) -> &[u8] {
        &self.1[1..]
    }

    pub fn sign_raw(&self, message: &[u8]) -> Vec<u8> {
        Signer::<Signature>::sign(&self.0, message).to_vec()
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.1
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Signer::<Signature>::sign(&self.0, message)
            .to_der()
            .as_bytes()
            .into())
    }
}

fn parameters(name: &str) -> CertificateParams {
    let hash = Sha256::digest(name);
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(hash[..16].to_vec().into());
    parameters.key_identifier_method = KeyIdMethod::PreSpecified(hash[..20].into());
    [parameters.not_before, parameters.not_after] = YEARS.map(|year| date_time_ymd(year, 1, 1));
    if [ROOT, PROCESSOR_CA].contains(&name) {
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    }
    parameters
}

fn issuer(name: &str) -> Issuer<'static, Key> {
    Issuer::new(parameters(name), Key::named(name))
}

fn issued_by_root(name: &str) -> Certificate {
    parameters(name)
        .signed_by(&Key::named(name), &issuer(ROOT))
        .expect(VALID)
}

/// The DER of the certificate that every emulated quote leads to.
#[must_use]
pub fn root_certificate() -> Vec<u8> {
    issued_by_root(ROOT).der().to_vec()
}

/// The PEM of a certificate that the root has issued, and of the root.
pub fn chain(name: &str) -> String {
    issued_by_root(name).pem() + &issued_by_root(ROOT).pem()
}

/// The DER of an issuer's revocation list, which is empty.
pub fn revocations(name: &str) -> Vec<u8> {
    let own = parameters(name);
    let list = CertificateRevocationListParams {
        this_update: own.not_before,
        next_update: own.not_after,
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: Vec::new(),
        key_identifier_method: own.key_identifier_method,
    };
    list.signed_by(&issuer(name)).expect(VALID).der().to_vec()
}

/// One processor's PCK.
pub struct Platform {
    pub key: Key,
    pub pce_version: u16,
    /// The PEM of its certificate and of those above.
    pub chain: String,
}

impl Platform {
    pub fn of(processor: u8) -> Self {
        let name = format!("Bellows Emulator PCK {processor}");
        let pce_version = PCE_VERSION - u16::from(processor == OUTDATED_PROCESSOR);
        let (mut parameters, key) = (parameters(&name), Key::named(&name));
        let content = sgx_extension(processor, pce_version);
        parameters.custom_extensions =
            vec![CustomExtension::from_oid_content(&SGX_EXTENSION, content)];
        let certificate = parameters
            .signed_by(&key, &issuer(PROCESSOR_CA))
            .expect(VALID);
        Self {
            chain: certificate.pem() + &chain(PROCESSOR_CA),
            key,
            pce_version,
        }
    }
}

fn sgx_extension(processor: u8, pce_version: u16) -> Vec<u8> {
    let tcb = |fields: &mut DERWriterSeq<'_>| {
        for (index, version) in (1..).zip(CPU_VERSION) {
            field(fields, &[2, index], |it| it.write_u8(version));
        }
        field(fields, &[2, 17], |it| it.write_u16(pce_version));
        field(fields, &[2, 18], |it| it.write_bytes(&CPU_VERSION));
    };
    yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            // The PPID, the TCB, the PCE's id, the FMSPC and the type of SGX.
            field(fields, &[1], |it| it.write_bytes(&[processor; 16]));
            field(fields, &[2], |it| it.write_sequence(tcb));
            field(fields, &[3], |it| it.write_bytes(&[0; 2]));
            field(fields, &[4], |it| it.write_bytes(&FMSPC));
            field(fields, &[5], |it| it.write_enum(0));
        });
    })
}

fn field(fields: &mut DERWriterSeq<'_>, arcs: &[u64], value: impl FnOnce(DERWriter<'_>)) {
    fields.next().write_sequence(|pair| {
        pair.next()
            .write_oid(&ObjectIdentifier::new([&SGX_EXTENSION, arcs].concat()));
        value(pair.next());
    });
}
