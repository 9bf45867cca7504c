//! Redirections of `syscall` instructions, found at build time and applied at `mmap`.
//!
//! A site is overwritten with a jump to its stub. The stub runs the instructions that the jump
//! displaced and enters the LibOS by `jmp gs:[0]`, with the resume address in RCX. The two bytes
//! before every resume address are a real `syscall`, so a call restarts as it does on Linux.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The redirections of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatchTable {}
