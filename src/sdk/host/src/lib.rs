//! `libbellows-sdk.so`: the EDMM worker, for enclaves whose SDK has Bellows's memory manager.
//!
//! Preloaded, it stands in front of `libsgx_enclave_common`, answers the manager's
//! [requests](bellows_abi::sdk), and passes every other call on. Other enclaves never notice it.

mod enclaves;
mod system;
