//! Turns a folder into an authenticated enclave image.
