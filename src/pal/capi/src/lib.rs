//! `libocclum-pal.so`: version 2 of Occlum's PAL interface, over [`bellows_pal::Server`].
//!
//! `include/occlum_pal_api.h` is the contract.

mod enclave;
mod exports;
mod failure;
mod host;
