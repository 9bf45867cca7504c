//! Makes SIGSTRUCTs, with keys derived from seeds.

use std::sync::LazyLock;

use num_bigint::BigUint;
use sha2::{Digest, Sha256};

const SEEDS: [u32; 2] = [0x5eed, 0xbeef];

static KEYS: LazyLock<[(BigUint, BigUint); 2]> = LazyLock::new(|| SEEDS.map(key));

/// A modulus of twelve 256-bit primes, which are quick to find, and its private exponent.
fn key(seed: u32) -> (BigUint, BigUint) {
    let one = BigUint::from(1_u8);
    let candidates = (seed..).map(|step| (&one << 256_u32) - step * 6 - 5_u8);
    let primes = candidates.filter(|n| BigUint::from(3_u8).modpow(&(n - 1_u8), n) == one);
    let primes: Vec<_> = primes.take(12).collect();
    let totient: BigUint = primes.iter().map(|prime| prime - 1_u8).product();
    (
        primes.iter().product(),
        BigUint::from(3_u8).modinv(&totient).unwrap(),
    )
}

pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..][..value.len()].copy_from_slice(value);
}

pub fn put_words(bytes: &mut [u8], words: &[(usize, usize)]) {
    for &(offset, word) in words {
        put(bytes, offset, &word.to_le_bytes());
    }
}

/// Signs `mrenclave`, with `words` among the signed fields.
pub fn sigstruct(mrenclave: &[u8], words: &[(usize, usize)]) -> Vec<u8> {
    sigstruct_by(0, mrenclave, words)
}

/// The same, with the first or the second key.
pub fn sigstruct_by(signer: usize, mrenclave: &[u8], words: &[(usize, usize)]) -> Vec<u8> {
    let (modulus, exponent) = &KEYS[signer];
    let mut bytes = vec![0; 1808];
    put_words(
        &mut bytes,
        &[(0, 0xe1_0000_0006), (8, 0x1_0000), (24, 0x60_0000_0101)],
    );
    put_words(&mut bytes, &[(32, 0x1_0000_0060), (512, 3)]);
    put_words(&mut bytes, words);
    put(&mut bytes, 960, mrenclave);

    let mut padded = [0xff; 384];
    put(&mut padded, 0, &[0, 1]);
    put(
        &mut padded,
        332,
        &0x0030_3130_0d06_0960_8648_0165_0304_0201_u128.to_be_bytes(),
    );
    put(&mut padded, 348, &[5, 0, 4, 32]);
    put(
        &mut padded,
        352,
        &Sha256::digest([&bytes[..128], &bytes[900..1028]].concat()),
    );
    let signature = BigUint::from_bytes_be(&padded).modpow(exponent, modulus);
    let q1 = signature.pow(2) / modulus;
    let q2 = (signature.pow(3) - &q1 * &signature * modulus) / modulus;
    for (offset, number) in [(128, modulus), (516, &signature), (1040, &q1), (1424, &q2)] {
        put(&mut bytes, offset, &number.to_bytes_le());
    }
    bytes
}
