//! EREPORT and EGETKEY.

use aes::Aes128;
use bellows_emu::Options;
use cmac::{Cmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::code::{Route, Routine};
use crate::harness::{CODE, DATA, EENTER, Enclave, Fault, GP, on_both_routes, page_fault};
use crate::signer::{put, put_words, sigstruct_by};

const EREPORT: usize = 0;
const EGETKEY: usize = 1;
const REPORT_KEY: usize = 3;
const SEAL_KEY: usize = 4;
/// The first word of a KEYREQUEST has the name, the policy and ISVSVN.
const POLICY: usize = 1 << 16;
const ISVSVN: usize = 1 << 32;
const CONFIGSVN: (usize, usize) = (76, 1);

// Offsets in the enclave.
const INPUT: usize = DATA + 512;
const USER_DATA: usize = DATA + 1152;
const OUTPUT: usize = DATA + 1536;

type Words = &'static [(usize, usize)];

/// How an enclave differs from the usual one.
#[derive(Clone, Copy, Debug)]
enum Twist {
    None,
    Code,
    Signer,
    Secs(Words),
    Sigstruct(Words),
}

const DEBUG: Twist = Twist::Secs(&[(48, 0x86)]);
const NO_AVX: Twist = Twist::Secs(&[(56, 3)]);
const NO_EXINFO: Twist = Twist::Secs(&[(16, 1)]);
const CONFIG_ID: Twist = Twist::Secs(&[(248, 9)]);
const NEWER_CONFIG: Twist = Twist::Secs(&[(260, 4)]);
const PRODUCT: Twist = Twist::Sigstruct(&[(1024, 0x5_0008)]);
const NEWER: Twist = Twist::Sigstruct(&[(1024, 0x6_0007)]);
const FAMILY: Twist = Twist::Sigstruct(&[(912, 9)]);
const EXTENDED_PRODUCT: Twist = Twist::Sigstruct(&[(1008, 9)]);

/// Usually it has KSS, CONFIGSVN 3, ISVPRODID 7 and ISVSVN 5. Returns the SIGSTRUCT too.
fn start(twist: Twist) -> (Enclave, Vec<u8>) {
    let mut secs = vec![(48, 0x84), (192, 0xc0), (260, 3)];
    let mut signed = vec![(912, 0xfa), (1008, 0xe7), (1024, 0x5_0007)];
    let (mut route, mut signer) = (Route::Thunk, 0);
    match twist {
        Twist::None => {}
        Twist::Code => route = Route::Trap,
        Twist::Signer => signer = 1,
        Twist::Secs(words) => secs.extend(words),
        Twist::Sigstruct(words) => signed.extend(words),
    }
    let mut enclave = Enclave::open(Options::default());
    enclave.load_image(route, &secs);
    let sigstruct = sigstruct_by(signer, &enclave.hash.clone().finalize(), &signed);
    enclave.init(&sigstruct).unwrap();
    (enclave, sigstruct)
}

fn write(enclave: &Enclave, offset: usize, bytes: &[u8]) {
    for (at, word) in (enclave.base + offset..)
        .step_by(8)
        .zip(bytes.as_chunks().0)
    {
        enclave
            .thread(0)
            .store(at, usize::from_le_bytes(*word))
            .unwrap();
    }
}

fn output(enclave: &Enclave, len: usize) -> Vec<u8> {
    let words = (enclave.base + OUTPUT..).step_by(8).take(len / 8);
    words
        .flat_map(|at| enclave.thread(0).load(at).unwrap().to_le_bytes())
        .collect()
}

/// Runs a leaf on operands at these offsets.
fn run(enclave: &Enclave, leaf: usize, offsets: [usize; 3]) -> Result<usize, Fault> {
    let [rbx, rcx, rdx] = offsets.map(|offset| enclave.base + offset);
    enclave
        .thread(0)
        .call(Routine::Enclu, [leaf, rbx, rcx, rdx])
}

fn ask(enclave: &Enclave, words: &[(usize, usize)]) -> Result<usize, Fault> {
    let mut request = [0; 512];
    put_words(&mut request, words);
    write(enclave, INPUT, &request);
    run(enclave, EGETKEY, [INPUT, OUTPUT, 0])
}

fn key(enclave: &Enclave, words: &[(usize, usize)]) -> Vec<u8> {
    assert_eq!(ask(enclave, words), Ok(0));
    output(enclave, 16)
}

/// A report for the enclave that made `targets_report`.
fn report(enclave: &Enclave, targets_report: &[u8]) -> Vec<u8> {
    let mut target = [0; 512];
    for (to, from) in [
        (0, 64..96),
        (32, 48..64),
        (50, 260..262),
        (52, 16..20),
        (64, 192..256),
    ] {
        put(&mut target, to, &targets_report[from]);
    }
    write(enclave, INPUT, &target);
    write(enclave, USER_DATA, &[0xda; 64]);
    run(enclave, EREPORT, [INPUT, USER_DATA, OUTPUT]).unwrap();
    output(enclave, 432)
}

fn verifies(enclave: &Enclave, report: &[u8]) -> bool {
    let key_id = report[384..416]
        .as_chunks()
        .0
        .iter()
        .map(|word| usize::from_le_bytes(*word));
    let request: Vec<_> = (40..)
        .step_by(8)
        .zip(key_id)
        .chain([(0, REPORT_KEY)])
        .collect();
    let mac = Cmac::<Aes128>::new_from_slice(&key(enclave, &request)).unwrap();
    mac.chain_update(&report[..384])
        .verify_slice(&report[416..])
        .is_ok()
}

#[test]
fn a_report_holds_the_enclaves_identity() {
    let (enclave, sigstruct) = start(Twist::None);
    let mut expected = [0; 384];
    put(&mut expected, 0, &[1; 16]);
    put_words(
        &mut expected,
        &[(16, 1), (32, 0xe7), (48, 0x85), (56, 7), (192, 0xc0)],
    );
    put_words(&mut expected, &[(256, 0x3_0005_0007), (304, 0xfa)]);
    put(&mut expected, 64, &enclave.hash.clone().finalize());
    put(&mut expected, 128, &Sha256::digest(&sigstruct[128..512]));
    put(&mut expected, 320, &[0xda; 64]);
    assert_eq!(report(&enclave, &[0; 432])[..384], expected);
}

#[test]
fn only_its_target_verifies_a_report() {
    let (source, target) = (start(Twist::Code).0, start(Twist::None).0);
    let genuine = report(&source, &report(&target, &[0; 432]));
    assert!(verifies(&target, &genuine));
    for twist in [
        Twist::Code,
        DEBUG,
        NO_AVX,
        NO_EXINFO,
        CONFIG_ID,
        NEWER_CONFIG,
    ] {
        assert!(!verifies(&start(twist).0, &genuine), "{twist:?}");
    }
    for twist in [Twist::Signer, PRODUCT, NEWER, FAMILY, EXTENDED_PRODUCT] {
        assert!(verifies(&start(twist).0, &genuine), "{twist:?}");
    }
    for byte in [0, 64, 383, 384, 431] {
        let mut altered = genuine.clone();
        altered[byte] ^= 1;
        assert!(!verifies(&target, &altered), "byte {byte}");
    }
}

#[test]
fn a_seal_key_depends_on_the_identity_that_the_request_selects() {
    let policies = [0, 1, 2, 4, 8, 0x10, 0x20].map(|policy| (0, SEAL_KEY + policy * POLICY));
    let masks = [(32, 4), (72, 1)];
    let keys = |twist| {
        let enclave = start(twist).0;
        let requests = policies.iter().chain(&masks);
        requests
            .map(|&word| key(&enclave, &[(0, SEAL_KEY), word]))
            .collect::<Vec<_>>()
    };
    let usual = keys(Twist::None);
    // A column for each request: `x` where the key changes.
    for (twist, expected) in [
        (Twist::None, "........."),
        (Twist::Code, ".x......."),
        (Twist::Signer, "..x......"),
        (PRODUCT, "xxx.xxxxx"),
        (CONFIG_ID, "....x...."),
        (FAMILY, ".....x..."),
        (EXTENDED_PRODUCT, "......x.."),
        (NO_AVX, ".......x."),
        (NO_EXINFO, "........x"),
        (DEBUG, "xxxxxxxxx"),
        (NEWER, "........."),
        (NEWER_CONFIG, "........."),
    ] {
        let mark = |(key, usual)| if key == usual { '.' } else { 'x' };
        let changes: String = keys(twist).iter().zip(&usual).map(mark).collect();
        assert_eq!(changes, expected, "{twist:?}");
    }
}

#[test]
fn a_seal_key_depends_on_the_requested_versions_masks_and_key_id() {
    let enclave = start(Twist::None).0;
    let changes = [
        (0, SEAL_KEY),
        (0, SEAL_KEY + ISVSVN),
        (8, 1),
        (24, 8),
        (64, 1),
        (72, 2),
        CONFIGSVN,
    ];
    let keys = changes.map(|word| key(&enclave, &[(0, SEAL_KEY), word]));
    assert_eq!(std::collections::BTreeSet::from(keys).len(), changes.len());
}

#[test]
fn egetkey_refuses_with_a_code_and_writes_nothing() {
    let enclave = start(Twist::None).0;
    let newest = key(
        &enclave,
        &[(0, SEAL_KEY + 5 * ISVSVN), (16, 1 << 56), (76, 3)],
    );
    for (word, code) in [
        ((0, 0), 2),
        ((0, 1), 2),
        ((0, 2), 2),
        ((0, 5), 256),
        ((16, 2 << 56), 32),
        ((0, SEAL_KEY + 6 * ISVSVN), 64),
        ((76, 4), 64),
    ] {
        assert_eq!(ask(&enclave, &[(0, SEAL_KEY), word]), Ok(code), "{word:x?}");
        assert_eq!(output(&enclave, 16), newest);
    }
    let thread = enclave.thread(0);
    let operands = [EGETKEY, enclave.base + INPUT, enclave.base + OUTPUT, 0];
    let record = thread.record(Routine::Enclu, operands);
    assert_eq!(thread.enter(EENTER, &record), Ok(64));
    assert_eq!(record.rflags() & 0x8d5, 0x40);
    let too_new = [(0, REPORT_KEY + 6 * ISVSVN), (8, 2)];
    assert_eq!(key(&enclave, &too_new), key(&enclave, &[(0, REPORT_KEY)]));
}

#[test]
fn bad_operands_fault_and_only_completed_leaves_count() {
    on_both_routes(|enclave| {
        for (leaf, good, outputs) in [
            (
                EREPORT,
                [(INPUT, 512), (USER_DATA, 128), (OUTPUT, 512)].as_slice(),
                2,
            ),
            (EGETKEY, &[(INPUT, 512), (OUTPUT + 16, 16)], 1),
        ] {
            for (index, &(offset, alignment)) in good.iter().enumerate() {
                let with = |changed| {
                    let mut offsets = std::array::from_fn(|at| good.get(at).map_or(0, |g| g.0));
                    offsets[index] = changed;
                    run(enclave, leaf, offsets)
                };
                let tcs = enclave.thread(1).tcs;
                assert_eq!(with(offset + alignment / 2), Err(GP));
                assert_eq!(with(enclave.size), Err(GP));
                if index == outputs {
                    assert_eq!(with(CODE), page_fault(7, enclave.base + CODE));
                    assert_eq!(with(tcs - enclave.base), page_fault(0x8007, tcs));
                } else {
                    assert_eq!(with(tcs - enclave.base), page_fault(0x8005, tcs));
                }
            }
        }
        let kss_policies = [4, 8, 0x10, 0x20].map(|policy| (0, SEAL_KEY + policy * POLICY));
        for word in kss_policies.into_iter().chain([CONFIGSVN]) {
            assert_eq!(ask(enclave, &[(0, SEAL_KEY), word]), Err(GP), "{word:x?}");
        }
        key(enclave, &[(0, SEAL_KEY)]);
        report(enclave, &[0; 432]);
        assert_eq!([enclave.count("ereport"), enclave.count("egetkey")], [1, 1]);
    });
    let with_kss = start(Twist::None).0;
    for reserved in [(0, 0x40 * POLICY), (0, 1 << 48), (78, 1), (504, 1 << 56)] {
        assert_eq!(ask(&with_kss, &[reserved]), Err(GP), "{reserved:x?}");
    }
}
