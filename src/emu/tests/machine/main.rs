//! Runs small hand-assembled enclaves on the emulator, through its public interface.

mod accounting;
mod build;
mod code;
mod edmm;
mod exceptions;
mod foreign;
mod harness;
mod host;
mod keys;
mod mappings;
mod notify;
mod paging;
mod signer;
mod sys;
mod threads;
