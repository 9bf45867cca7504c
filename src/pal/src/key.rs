//! The key that signs an enclave.

use std::thread;

use crypto_bigint::{BoxedUint, Limb, NonZero, U1536};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use parking_lot::Mutex;
use rsa::PrivateKey;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::traits::PublicKeyParts;
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::sigstruct::little_endian;

pub(crate) const EXPONENT: u32 = 3;
const MODULUS_BITS: u32 = 3072;
const SEARCH_THREADS: usize = 2;

/// An RSA key of 3072 bits with exponent 3, the only kind that SGX accepts.
pub struct SigningKey(PrivateKey);

impl SigningKey {
    /// Makes a new key.
    ///
    /// # Panics
    /// If the host's kernel gives no random bytes.
    #[must_use]
    pub fn generate() -> Self {
        let primes = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for _ in 0..SEARCH_THREADS {
                scope.spawn(|| find_two_primes(&primes));
            }
        });
        let key = PrivateKey::from_primes(primes.into_inner(), EXPONENT.into());
        Self(key.expect("the primes suit the exponent"))
    }

    /// The key for an enclave that protects nothing. Its primes are the first that suit after two round numbers.
    pub(crate) fn known_to_all() -> Self {
        let prime = |(top, rest): (u8, u32)| {
            BoxedUint::from(U1536::from(top) << (U1536::BITS - 8) | U1536::from(rest))
        };
        let key = PrivateKey::from_primes(
            [(0xff, 167), (0xfb, 915)].map(prime).into(),
            EXPONENT.into(),
        );
        Self(key.expect("the primes suit the exponent"))
    }

    /// Reads an unencrypted key in PKCS#8 or PKCS#1 form.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let key = PrivateKey::from_pkcs8_pem(pem.trim())
            .or_else(|_| PrivateKey::from_pkcs1_pem(pem.trim()))
            .map_err(|_| Error::Key("is not an unencrypted RSA private key in PEM form".into()))?;
        let bits = key.n().bit_width();
        if bits != MODULUS_BITS || *key.e() != BoxedUint::from(EXPONENT) {
            let exponent = key.e().to_string_radix_vartime(10);
            return Err(Error::Key(format!(
                "has {bits} bits and exponent {exponent}"
            )));
        }
        Ok(Self(key))
    }

    /// The key in PKCS#8 form.
    #[must_use]
    pub fn to_pem(&self) -> String {
        let pem = self.0.to_pkcs8_pem(LineEnding::LF);
        pem.expect("a key of two primes has an encoding")
            .to_string()
    }

    /// The MRSIGNER of the enclaves that it signs.
    #[must_use]
    pub fn mrsigner(&self) -> [u8; 32] {
        Sha256::digest(self.modulus().to_le_bytes_trimmed_vartime()).into()
    }

    /// Its signature of a command's message, as the enclave takes it.
    pub fn sign_command(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(little_endian(&self.sign(message)?).into())
    }

    pub(crate) fn modulus(&self) -> &NonZero<BoxedUint> {
        self.0.n()
    }

    /// The PKCS#1 v1.5 signature of `message` under SHA-256.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<BoxedUint, Error> {
        let signature = self.0.pkcs1v15_sign::<Sha256>(message);
        let signature = signature.map_err(|error| Error::Key(format!("cannot sign: {error}")))?;
        Ok(BoxedUint::from_be_slice_vartime(&signature))
    }
}

/// Searches until this thread and its fellows have found two primes between them.
///
/// Exponent 3 needs primes that are 2 modulo 3. Checking that first takes a quarter of the
/// primality tests of the `rsa` crate's search, which discards whole pairs.
fn find_two_primes(primes: &Mutex<Vec<BoxedUint>>) {
    let three = NonZero::<Limb>::new_unwrap(Limb::from_u32(EXPONENT));
    let suits = |number: &U1536| {
        number.rem_limb(three) == Limb::from_u32(2) && is_prime(Flavor::Any, number)
    };
    loop {
        let sieves = SmallFactorsSieveFactory::new(Flavor::Any, MODULUS_BITS / 2, SetBits::TwoMsb)
            .expect("the length fits the integer");
        let found = sieve_and_find(&mut UnwrapErr(SysRng), sieves, |_, number| {
            let finished = primes.lock().len() == 2;
            finished || suits(number)
        });
        let mut primes = primes.lock();
        if primes.len() == 2 {
            return;
        }
        primes.extend(
            found
                .expect("the length fits the integer")
                .map(BoxedUint::from),
        );
    }
}

#[cfg(test)]
mod tests {
    use rsa::pkcs1::EncodeRsaPrivateKey;

    use super::*;
    use crate::testing::KEY;

    fn refusal(pem: &str) -> String {
        let message = SigningKey::from_pem(pem).err().unwrap().to_string();
        assert!(message.contains("`openssl genrsa -3 3072`"), "{message}");
        message
    }

    #[test]
    fn a_new_key_is_read_back_from_both_forms() {
        let pkcs1 = KEY.0.to_pkcs1_pem(LineEnding::CRLF).unwrap().to_string();
        for pem in [KEY.to_pem(), pkcs1, KEY.to_pem() + "\n\n"] {
            assert_eq!(SigningKey::from_pem(&pem).unwrap().to_pem(), KEY.to_pem());
        }
    }

    #[test]
    fn another_size_is_refused() {
        let key = PrivateKey::new_with_exp(&mut SysRng, 2048, EXPONENT.into()).unwrap();
        assert!(refusal(&SigningKey(key).to_pem()).contains("has 2048 bits and exponent 3"));
    }

    #[test]
    fn another_exponent_is_refused() {
        let key = PrivateKey::new_with_exp(&mut SysRng, 3072, 65537u32.into()).unwrap();
        assert!(refusal(&SigningKey(key).to_pem()).contains("has 3072 bits and exponent 65537"));
    }

    #[test]
    fn text_that_is_no_key_is_refused() {
        for pem in ["", "hello", &KEY.to_pem()[..900]] {
            assert!(refusal(pem).contains("PEM"));
        }
    }
}
