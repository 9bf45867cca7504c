//! Linux on top of the enclave runtime.
