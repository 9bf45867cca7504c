//! A signed enclave and its file.
//!
//! The file is a magic string, [`VERSION`] in four little-endian bytes, the BLAKE3 hash of the
//! rest, and a postcard encoding of [`Stored`]. The hash finds accidents; EINIT finds attacks.

use std::borrow::Cow;

use bellows_abi::VERSION;
use bellows_abi::config::{Config, Manifest, Mount, StoreConfig};
use bellows_abi::image::ImageRoot;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use serde::{Deserialize, Serialize};
use sgx_isa::{AttributesFlags, Sigstruct};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::blueprint::{Blueprint, Kind, encode, lay_out};
use crate::elf::{Libos, Page, Unplaced};
use crate::error::Error;
use crate::key::SigningKey;
use crate::kss::{Configuration, KssIds};
use crate::sigstruct::{self, Identity};

const MAGIC: &[u8; 16] = b"BELLOWS ENCLAVE\n";
/// The room that a commit limit must leave above what is added before start.
const MIN_GROWTH: usize = 2 << 20;

/// An enclave that is ready to load.
pub struct SignedEnclave {
    #[doc(hidden)]
    pub blueprint: Blueprint,
    pub(crate) sigstruct: Box<Sigstruct>,
    /// For a processor whose EADD refuses the TCSs that have the AEX-Notify flag.
    pub(crate) plain_sigstruct: Box<Sigstruct>,
    /// The loader's choice, which is neither signed nor stored.
    pub(crate) configuration: Configuration,
}

/// Pages that are added alike.
pub struct InitialPages {
    /// Where they lie.
    pub range: PageRange,
    /// Their permissions; a TCS has none.
    pub perms: Option<Perms>,
    /// Their content, unless they are unmeasured.
    pub measured: Option<Vec<u8>>,
}

/// The layout is left out, because it follows from the rest.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    config: Cow<'a, Config>,
    image: Cow<'a, ImageRoot>,
    sigstruct: &'a [u8],
    plain_sigstruct: &'a [u8],
    entry: usize,
    perms: Cow<'a, [Perms]>,
    pages: &'a [u8],
}

impl SignedEnclave {
    /// Lays out, measures and signs an enclave. The same input gives the same bytes.
    pub fn sign(
        libos_elf: &[u8],
        config: Config,
        image: ImageRoot,
        identity: Identity,
        key: &SigningKey,
    ) -> Result<Self, Error> {
        let libos = Unplaced::parse(libos_elf)?;
        let manifest = lay_out(config, image, libos.size())?;
        let least = manifest.layout.initial_bytes() + MIN_GROWTH;
        if let Some(limit) = manifest
            .config
            .tuning
            .commit_limit
            .filter(|&limit| limit < least)
        {
            return Err(Error::CommitLimit { limit, least });
        }
        let libos = libos.place(manifest.layout.libos.start())?;
        Self::of(Blueprint { manifest, libos }, identity, key)
    }

    pub(crate) fn of(
        blueprint: Blueprint,
        identity: Identity,
        key: &SigningKey,
    ) -> Result<Self, Error> {
        let without = |omitted| sigstruct::sign(&blueprint, omitted, identity, key).map(Box::new);
        Ok(Self {
            sigstruct: without(PageRange::default())?,
            plain_sigstruct: without(blueprint.manifest.layout.notifying_tcss)?,
            blueprint,
            configuration: Configuration::NONE,
        })
    }

    /// The content of the enclave's file.
    #[must_use]
    pub fn to_bytes(&self) -> Vec<u8> {
        let Blueprint { manifest, libos } = &self.blueprint;
        let body = encode(&Stored {
            config: Cow::Borrowed(&manifest.config),
            image: Cow::Borrowed(&manifest.image),
            sigstruct: self.sigstruct(),
            plain_sigstruct: (*self.plain_sigstruct).as_ref(),
            entry: libos.entry,
            perms: Cow::Borrowed(&libos.perms),
            pages: libos.pages.as_bytes(),
        });
        [
            MAGIC,
            &VERSION.to_le_bytes()[..],
            blake3::hash(&body).as_bytes(),
            &body,
        ]
        .concat()
    }

    /// Reads what [`SignedEnclave::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let rest = bytes
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first_chunk);
        let (version, rest) = rest.ok_or(Error::Damaged)?;
        match u32::from_le_bytes(*version) {
            VERSION => Self::decode(rest).ok_or(Error::Damaged),
            other => Err(Error::Version(other)),
        }
    }

    /// The image that a file of version 3 or 5 measures. Such an enclave cannot be loaded, but its
    /// image can be signed again.
    #[must_use]
    pub fn image_of_older_version(bytes: &[u8]) -> Option<ImageRoot> {
        // The policy and the knobs of those versions: two optional limits among plain numbers.
        type Knobs = (u64, Option<u64>, [u64; 7], Option<u64>, [u64; 6]);
        type Settings = (Knobs, [usize; 7], [Vec<String>; 3], [bool; 2]);
        let (version, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (hash, body) = rest.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        let (_, rest): ((Settings, Vec<Mount>, Vec<StoreConfig>), _) =
            postcard::take_from_bytes(body).ok()?;
        let rest = match u32::from_le_bytes(*version) {
            3 => rest,
            // The working directory and the default command follow.
            5 => postcard::take_from_bytes::<(&str, Vec<&str>)>(rest).ok()?.1,
            _ => return None,
        };
        let image = postcard::from_bytes(rest).ok()?;
        (blake3::hash(body) == *hash).then_some(image)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (hash, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        if blake3::hash(body) != *hash {
            return None;
        }
        let stored: Stored = postcard::from_bytes(body).ok()?;
        let size = stored.pages.len();
        if size != stored.perms.len() * PAGE_SIZE || stored.entry >= size {
            return None;
        }
        let manifest = lay_out(stored.config.into_owned(), stored.image.into_owned(), size).ok()?;
        let libos = Libos {
            pages: Page::padded(stored.pages, stored.perms.len()),
            perms: stored.perms.into_owned(),
            entry: stored.entry,
        };
        Some(Self {
            blueprint: Blueprint { manifest, libos },
            sigstruct: Box::new(Sigstruct::try_copy_from(stored.sigstruct)?),
            plain_sigstruct: Box::new(Sigstruct::try_copy_from(stored.plain_sigstruct)?),
            configuration: Configuration::NONE,
        })
    }

    /// The measurement of the enclave's content.
    #[must_use]
    pub fn mrenclave(&self) -> [u8; 32] {
        self.sigstruct.enclavehash
    }

    /// That, and then any other that it has on a processor which refuses the AEX-Notify flag.
    #[must_use]
    pub fn mrenclaves(&self) -> Vec<[u8; 32]> {
        let mut all = vec![self.mrenclave(), self.plain_sigstruct.enclavehash];
        all.dedup();
        all
    }

    /// The hash of the signer's public key.
    #[must_use]
    pub fn mrsigner(&self) -> [u8; 32] {
        Sha256::digest(self.sigstruct.modulus).into()
    }

    /// The signer's public key, in little-endian bytes.
    #[must_use]
    pub fn modulus(&self) -> &[u8] {
        &self.sigstruct.modulus
    }

    /// What the signature says of the enclave, besides its content.
    #[must_use]
    pub fn identity(&self) -> Identity {
        let flags = self.sigstruct.attributes.flags;
        Identity {
            kss: flags.contains(AttributesFlags::KSS).then(|| KssIds {
                family: u128::from_le_bytes(self.sigstruct.isvfamilyid),
                extended_product: u128::from_le_bytes(self.sigstruct.isvextprodid),
            }),
            product_id: self.sigstruct.isvprodid,
            version: self.sigstruct.isvsvn,
            debuggable: flags.contains(AttributesFlags::DEBUG),
        }
    }

    /// The SIGSTRUCT, as EINIT takes it.
    #[must_use]
    pub fn sigstruct(&self) -> &[u8] {
        (*self.sigstruct).as_ref()
    }

    /// The pages that are added before start, in order: what it takes to check the measurement.
    pub fn initial_pages(&self) -> impl Iterator<Item = InitialPages> {
        self.blueprint.parts().into_iter().map(|part| InitialPages {
            range: part.range,
            perms: match part.kind {
                Kind::Regular(perms) => Some(perms),
                Kind::Tcs => None,
            },
            measured: part.measured.map(|pages| pages.as_bytes().to_vec()),
        })
    }

    /// What the enclave is told at build time.
    #[must_use]
    pub fn manifest(&self) -> &Manifest {
        &self.blueprint.manifest
    }
}

#[cfg(test)]
mod tests {
    use bellows_abi::policy::Policy;

    use super::*;
    use crate::testing::{config, sign};

    fn refusal(bytes: &[u8]) -> String {
        SignedEnclave::from_bytes(bytes).err().unwrap().to_string()
    }

    #[test]
    fn signing_is_deterministic_and_the_file_reads_back() {
        let [first, second] = [(); 2].map(|()| sign(config(Policy::Adaptive)).unwrap());
        let read = SignedEnclave::from_bytes(&first.to_bytes()).unwrap();
        assert_eq!(read.to_bytes(), second.to_bytes());
        assert_eq!(read.manifest(), first.manifest());
        assert_ne!(
            read.mrenclave(),
            sign(config(Policy::Eager)).unwrap().mrenclave()
        );
    }

    #[test]
    fn damage_anywhere_says_to_build() {
        let bytes = sign(config(Policy::Adaptive)).unwrap().to_bytes();
        for at in (0..64).chain((64..bytes.len()).step_by(97)) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(refusal(&flipped).contains("run `occlum build`"));
            assert!(refusal(&bytes[..at]).contains("damaged; run `occlum build`"));
        }
    }

    #[test]
    fn another_version_is_named() {
        let mut bytes = sign(config(Policy::Adaptive)).unwrap().to_bytes();
        bytes[MAGIC.len()] = 99;
        assert!(refusal(&bytes).contains("has version 99"));
    }

    #[test]
    fn older_versions_still_give_their_image() {
        // The template's settings, as version 3 encodes them, and what version 5 adds.
        const SETTINGS: &[u8] = b"\
            \x00\x00\x00\x00\x02\x80\x20\x80\x80\x80\x01\x00\x80\x80\x80\x10\x00\x02\x01\x80\x80\
            \x80\x08\xf4\x03\x03\x01\x80\x80\x80\x02\x80\x80\x80\x80\x02\x80\x80@\x80\x80\x80\
            \x10\x80\x80\x10\x80\x80\x80\x04\x80\x80\x80\x10\x02\x04/bin\x08/usr/bin\x02\x0aOCCL\
            UM=yes!PATH=/usr/local/bin:/usr/bin:/bin\x01\x07EXAMPLE\x01\x01\x01\x05/host\x00\x01\
            .\x01\x12./run/mount/__ROOT\x00\x00\x00";
        for (version, more) in [(3, &b""[..]), (5, b"\x01/\0")] {
            let image = sign(config(Policy::Adaptive)).unwrap().manifest().image;
            let body = [SETTINGS, more, &super::encode(&image)].concat();
            let hash = blake3::hash(&body);
            let mut file = [&MAGIC[..], &[version, 0, 0, 0], hash.as_bytes(), &body].concat();
            assert_eq!(SignedEnclave::image_of_older_version(&file), Some(image));
            file.push(0);
            assert_eq!(SignedEnclave::image_of_older_version(&file), None);
        }
    }

    #[test]
    fn the_least_commit_limit_is_named_and_accepted() {
        let limited = |limit| {
            let mut config = config(Policy::Adaptive);
            config.tuning.commit_limit = limit;
            sign(config)
        };
        let least = limited(None).unwrap().manifest().layout.initial_bytes() + (2 << 20);
        assert!(limited(Some(least)).is_ok());
        let message = limited(Some(least - PAGE_SIZE)).err().unwrap().to_string();
        assert!(message.starts_with("resource_limits.edmm.commit_limit"));
        assert!(message.contains(&format!("{}KB", least / 1024)));
    }

    #[test]
    fn a_manifest_of_any_length_fits_its_pages() {
        for len in (3500..4200).step_by(50) {
            let mut config = config(Policy::Adaptive);
            config.env_default = vec!["x".repeat(len)];
            let manifest = lay_out(config, ImageRoot::default(), PAGE_SIZE).unwrap();
            assert!(encode(&manifest).len() <= manifest.layout.manifest.len());
        }
    }
}
