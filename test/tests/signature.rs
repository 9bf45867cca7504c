//! The real enclave's MRENCLAVE and SIGSTRUCT, made again by Enarx's `sgx` crate.
//!
//! The one `unsafe` block reads that crate's SIGSTRUCT, which has no padding, as bytes.

#![allow(unsafe_code)]

use std::mem;
use std::num::NonZeroU32;

use assert_cmd::Command;
use bellows_test::{Instance, signing_key};
use sgx::crypto::rcrypto::{RS256PrivateKey, S256Digest};
use sgx::crypto::{Digest, PrivateKey};
use sgx::page::{Class, Flags};
use sgx::parameters::{Attributes, Features, Masked, MiscSelect, Parameters, Xfrm};
use sgx::signature::{Author, Hasher, Signature};

fn measure(instance: &Instance) -> [u8; 32] {
    let enclave = instance.signed_enclave();
    let mut hasher = Hasher::<S256Digest>::new(enclave.manifest().layout.size, NonZeroU32::MIN);
    for pages in enclave.initial_pages() {
        let info = match pages.perms {
            Some(perms) => Class::Regular.info(Flags::from_bits(perms.bits()).unwrap()),
            None => Class::Tcs.info(None),
        };
        let is_measured = pages.measured.is_some();
        let content = pages.measured.unwrap_or_else(|| vec![0; pages.range.len()]);
        let start = pages.range.start();
        hasher.load(&content, start, info, is_measured).unwrap();
    }
    hasher.finish()
}

/// The crate reads only PKCS#1.
fn key() -> RS256PrivateKey {
    let mut openssl = Command::new("openssl");
    openssl
        .args(["rsa", "-traditional", "-in"])
        .arg(signing_key());
    let pem = String::from_utf8(openssl.unwrap().stdout).unwrap();
    RS256PrivateKey::from_pem(&pem).unwrap()
}

fn hex_line(bytes: &[u8]) -> String {
    let digits = bytes.iter().map(|byte| format!("{byte:02x}"));
    digits.chain(["\n".to_owned()]).collect()
}

#[test]
fn an_independent_signer_gives_the_same_bytes() {
    let instance = Instance::new([]);
    instance.set("metadata.product_id", 0x1234);
    instance.set("metadata.version_number", 0x5678);
    for (policy, debug, optional) in [
        ("adaptive", Features::DEBUG, Features::AEXNOTIFY),
        ("static", Features::empty(), Features::empty()),
    ] {
        instance.set("metadata.debuggable", !debug.is_empty());
        let mrenclave = measure(instance.build_with(policy));
        assert_eq!(instance.print("mrenclave"), hex_line(&mrenclave));

        let legacy = Xfrm::X87 | Xfrm::SSE;
        let free = legacy | Xfrm::AVX | Xfrm::OPMASK | Xfrm::ZMM_HI256 | Xfrm::HI16_ZMM;
        let parameters = Parameters {
            misc: Masked {
                data: MiscSelect::EXINFO,
                mask: MiscSelect::from_bits_retain(u32::MAX),
            },
            attr: Masked {
                data: Attributes::new(Features::MODE64BIT | debug, legacy),
                mask: Attributes::new(
                    Features::from_bits_retain(!optional.bits()),
                    Xfrm::from_bits_retain(!free.bits()),
                ),
            },
            pid: 0x1234,
            svn: 0x5678,
            ..Parameters::default()
        };
        let theirs = Signature::new(&key(), Author::new(0, 0), parameters.body(mrenclave));
        // SAFETY: see the module's note.
        let theirs: [u8; 1808] = unsafe { mem::transmute(theirs.unwrap()) };
        assert_eq!(instance.signed_enclave().sigstruct(), theirs);

        let mrsigner = S256Digest::new().chain(&theirs[128..512]).finish();
        assert_eq!(instance.print("mrsigner"), hex_line(&mrsigner));
    }
}
