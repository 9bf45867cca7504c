//! How the enclave proves itself, and whom it believes: quotes, RA-TLS, the owner's key server and
//! signed commands.

#![no_std]

extern crate alloc;

pub mod command;
pub mod key_server;
pub mod quote;
pub mod tls;

use core::convert::Infallible;

use bellows_channel::rand_core::{TryCryptoRng, TryRng, utils};
use bellows_rt::cpu;

/// RDRAND, as the ciphers' crates take it.
struct Random;

impl TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        cpu::fill_random(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Random {}
