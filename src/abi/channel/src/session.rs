//! HPKE (RFC 9180) in base mode, with one exported key for each direction, as in its section 9.8.

use alloc::vec::Vec;

use aes_gcm::aead::Aead;
use aes_gcm::{Aes128Gcm, KeyInit};
use bellows_abi::attest_call::{Challenge, KEY_SERVER_GREETING};
use hpke::aead::ExportOnlyAead;
use hpke::kdf::HkdfSha384;
use hpke::kem::DhP384HkdfSha384 as Curve;
use hpke::rand_core::CryptoRng;
use hpke::{Deserializable, HpkeError, Kem, OpModeR, OpModeS, Serializable};

use crate::{Answer, Request};

/// The first half of the REPORTDATA of every request. The LibOS makes no quote that starts like
/// this for a program, since one that quotes what its clients choose would give the secrets away.
pub const REPORT_TAG: &[u8; 32] = b"Bellows key server request, v1\0\0";
/// An uncompressed point of P-384.
const POINT_LEN: usize = 97;
/// Each key encrypts one message.
const NONCE: [u8; 12] = [0; _];

type PublicKey = <Curve as Kem>::PublicKey;

/// Whether these bytes are a key server's public key.
#[must_use]
pub fn is_public_key(bytes: &[u8]) -> bool {
    PublicKey::from_bytes(bytes).is_ok()
}

fn info(challenge: &Challenge) -> Vec<u8> {
    [&KEY_SERVER_GREETING[..], challenge].concat()
}

/// What both ends derive.
struct Keys {
    request: Aes128Gcm,
    answer: Aes128Gcm,
    report_data: [u8; 64],
}

impl Keys {
    fn new(export: impl Fn(&[u8], &mut [u8]) -> Result<(), HpkeError>) -> Option<Self> {
        let (mut request, mut answer, mut report_data) = ([0; 16], [0; 16], [0; 64]);
        let (tag, binding) = report_data.split_at_mut(REPORT_TAG.len());
        tag.copy_from_slice(REPORT_TAG);
        export(b"report", binding).ok()?;
        export(b"request", &mut request).ok()?;
        export(b"answer", &mut answer).ok()?;
        Some(Self {
            request: Aes128Gcm::new(&request.into()),
            answer: Aes128Gcm::new(&answer.into()),
            report_data,
        })
    }
}

fn seal(key: &Aes128Gcm, message: &impl serde::Serialize) -> Vec<u8> {
    let plain = postcard::to_allocvec(message).expect("every message has an encoding");
    key.encrypt(&NONCE.into(), &plain[..])
        .expect("a message is within GCM's limit")
}

fn open<T: serde::de::DeserializeOwned>(key: &Aes128Gcm, sealed: &[u8]) -> Option<T> {
    postcard::from_bytes(&key.decrypt(&NONCE.into(), sealed).ok()?).ok()
}

/// The enclave's end of one connection.
pub struct Client {
    encapsulated: Vec<u8>,
    keys: Keys,
}

impl Client {
    /// `None` unless `server` is a public key.
    pub fn new(server: &[u8], challenge: &Challenge, random: &mut impl CryptoRng) -> Option<Self> {
        let server = PublicKey::from_bytes(server).ok()?;
        let (encapsulated, context) = hpke::setup_sender_with_rng::<
            ExportOnlyAead,
            HkdfSha384,
            Curve,
        >(&OpModeS::Base, &server, &info(challenge), random)
        .ok()?;
        Some(Self {
            encapsulated: encapsulated.to_bytes().to_vec(),
            keys: Keys::new(|label, into| context.export(label, into))?,
        })
    }

    /// What the quote must vouch for.
    #[must_use]
    pub fn report_data(&self) -> &[u8; 64] {
        &self.keys.report_data
    }

    /// The message to send, and what opens the answer. That gives `None` for anything but the
    /// pinned server's answer to this very message.
    pub fn ask(
        self,
        quote: &[u8],
        request: &Request,
    ) -> (Vec<u8>, impl FnOnce(&[u8]) -> Option<Answer> + use<>) {
        let message = [
            self.encapsulated,
            seal(&self.keys.request, &(quote, request)),
        ]
        .concat();
        (message, move |sealed: &[u8]| {
            open(&self.keys.answer, sealed)
        })
    }
}

/// A key server's pair of keys.
pub struct ServerKey(<Curve as Kem>::PrivateKey, PublicKey);

impl ServerKey {
    /// The pair that follows from a secret.
    #[must_use]
    pub fn derive(seed: &[u8; 48]) -> Self {
        let (private, public) = Curve::derive_keypair(seed);
        Self(private, public)
    }

    /// What enclaves pin.
    #[must_use]
    pub fn public(&self) -> Vec<u8> {
        self.1.to_bytes().to_vec()
    }

    /// `None` unless the message was made for this key and this challenge.
    #[must_use]
    pub fn open(&self, challenge: &Challenge, message: &[u8]) -> Option<Incoming> {
        let (point, sealed) = message.split_at_checked(POINT_LEN)?;
        let point = Deserializable::from_bytes(point).ok()?;
        let context = hpke::setup_receiver::<ExportOnlyAead, HkdfSha384, Curve>(
            &OpModeR::Base,
            &self.0,
            &point,
            &info(challenge),
        )
        .ok()?;
        let keys = Keys::new(|label, into| context.export(label, into))?;
        let (quote, request) = open(&keys.request, sealed)?;
        Some(Incoming {
            quote,
            request,
            keys,
        })
    }
}

/// A request from anyone at all, until its quote is checked.
pub struct Incoming {
    /// The sender's quote.
    pub quote: Vec<u8>,
    /// What it asks for.
    pub request: Request,
    keys: Keys,
}

impl Incoming {
    /// What the quote must vouch for.
    #[must_use]
    pub fn report_data(&self) -> &[u8; 64] {
        &self.keys.report_data
    }

    /// The message to send back.
    #[must_use]
    pub fn answer(self, answer: &Answer) -> Vec<u8> {
        seal(&self.keys.answer, answer)
    }
}
