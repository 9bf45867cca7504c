//! The enclave runtime.
