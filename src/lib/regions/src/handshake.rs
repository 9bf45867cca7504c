//! Local attestation, with an X25519 exchange inside it.
//!
//! Each side sends its public key and a report for the other. The report's data is a hash of the
//! region's name and of the public keys so far.

use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::rand::SystemRandom;

use crate::identity::{DATA, target_of};
use crate::platform::{Platform, Report, Target};
use crate::types::Result;
use crate::{Error, Identity};

const HELLO: &str = "Bellows regions 1 hello";
const WELCOME: &str = "Bellows regions 1 welcome";
const SESSION: &str = "Bellows regions 1 session";

type Public = [u8; 32];

/// What both sides learn.
pub struct Agreement {
    pub peer: Identity,
    pub key: [u8; 16],
}

/// Only the last of `parts` may vary in length.
fn derive<const N: usize>(purpose: &str, parts: &[&[u8]]) -> [u8; N] {
    let (mut hasher, mut derived) = (blake3::Hasher::new_derive_key(purpose), [0; N]);
    parts.iter().for_each(|part| _ = hasher.update(part));
    hasher.finalize_xof().fill(&mut derived);
    derived
}

fn new_key() -> Result<(EphemeralPrivateKey, Public)> {
    let make = || {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).ok()?;
        let public = private
            .compute_public_key()
            .ok()?
            .as_ref()
            .try_into()
            .ok()?;
        Some((private, public))
    };
    make().ok_or_else(|| Error::System("make a key", std::io::Error::last_os_error()))
}

fn agree(
    own: EphemeralPrivateKey,
    theirs: &Public,
    [accessors, owners]: [&Public; 2],
) -> Result<[u8; 16]> {
    let theirs = UnparsedPublicKey::new(&X25519, theirs);
    agree_ephemeral(own, &theirs, |secret| {
        derive(SESSION, &[secret, accessors, owners])
    })
    .map_err(|_| Error::Tampered)
}

/// The key and the report in a message, if the report is for this enclave and has the `data` of that key.
fn check<'a>(
    platform: &dyn Platform,
    message: &'a [u8],
    data: impl Fn(&Public) -> [u8; 64],
) -> Result<(&'a Public, &'a Report)> {
    let (public, report) = message.split_first_chunk().ok_or(Error::Tampered)?;
    let report: &Report = report.try_into().map_err(|_| Error::Tampered)?;
    let is_genuine = platform.verify(report) && report[DATA] == data(public);
    is_genuine
        .then_some((public, report))
        .ok_or(Error::Tampered)
}

/// An accessor that has said hello.
pub struct Hello(EphemeralPrivateKey, Public);

impl Hello {
    pub fn new(platform: &dyn Platform, owner: &Target, name: &[u8]) -> Result<(Self, Vec<u8>)> {
        let (private, public) = new_key()?;
        let report = platform.report(owner, &derive(HELLO, &[&public, name]))?;
        Ok((Self(private, public), [&public[..], &report].concat()))
    }

    pub fn finish(self, platform: &dyn Platform, welcome: &[u8], name: &[u8]) -> Result<Agreement> {
        let Self(private, own) = self;
        let (owners, report) = check(platform, welcome, |owners| {
            derive(WELCOME, &[&own, owners, name])
        })?;
        Ok(Agreement {
            peer: Identity::of(report),
            key: agree(private, owners, [&own, owners])?,
        })
    }
}

/// The owner's answer. A hello can be replayed, so only a sealed message shows that its sender is there.
pub fn welcome(platform: &dyn Platform, hello: &[u8], name: &[u8]) -> Result<(Agreement, Vec<u8>)> {
    let (theirs, report) = check(platform, hello, |theirs| derive(HELLO, &[theirs, name]))?;
    let (private, own) = new_key()?;
    let answer = platform.report(&target_of(report), &derive(WELCOME, &[theirs, &own, name]))?;
    let agreement = Agreement {
        peer: Identity::of(report),
        key: agree(private, theirs, [theirs, &own])?,
    };
    Ok((agreement, [&own[..], &answer].concat()))
}
