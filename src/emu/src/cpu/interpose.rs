//! For a library that gives the emulated machine to a program that knows nothing of it.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::io;
use std::sync::OnceLock;

pub use super::actions::{blockable, sigaction};
use super::thread::{self, Cpuid};
pub use super::thread::{arm_thread, release_thread, signal_stack};
use super::{actions, xsave};
use crate::Options;
use crate::arch::field;
use crate::enclave::secs::{EXINFO, MAX_SIZE, supported_attributes};

const FEATURES_LEAF: u32 = 7;
const SGX: u32 = 1 << 2;
const LAUNCH_CONTROL: u32 = 1 << 30;
const SGX_LEAF: u32 = 0x12;
const SGX1_AND_SGX2: usize = 3;
const EDECCSSA: usize = 1 << 11;
/// The physical address that the one EPC section claims to have.
const EPC_BASE: usize = 1 << 32;
/// Marks an EPC section as present in EAX, and as protected in ECX.
const SECTION: usize = 1;

/// What the library adds to the emulator. The functions are called in a signal handler.
pub struct Interposer {
    /// The machine that `cpuid` describes.
    pub options: &'static Options,
    /// The size of the EPC that `cpuid` reports, a multiple of the page size.
    pub epc_bytes: usize,
    /// Whether the `ud2` at an address stands for a `cpuid`.
    pub stands_for_cpuid: fn(usize) -> bool,
    /// Finishes the interrupted instruction as if its memory operand read as all ones and took no
    /// writes, and says whether it could. The bytes are those at RIP.
    pub finish_access: fn(&[u8], &mut libc::mcontext_t) -> bool,
    /// Serves the system call behind a SIGSYS, and says whether it was one that the library traps.
    pub system_call: fn(&libc::siginfo_t, &mut libc::ucontext_t) -> bool,
}

static INTERPOSER: OnceLock<Interposer> = OnceLock::new();

pub(super) fn interposer() -> Option<&'static Interposer> {
    INTERPOSER.get()
}

impl Interposer {
    /// Installs the emulator's signal handlers. From now on a `cpuid` that traps reports SGX2.
    pub fn install(self) -> io::Result<()> {
        thread::check_host()?;
        // Its first call runs `cpuid`, which the handler of a trapped `cpuid` must not do.
        xsave::supported();
        INTERPOSER.get_or_init(|| self);
        actions::install()
    }

    fn sgx_leaf(&self, subleaf: u32) -> CpuidResult {
        let optional = if self.options.lacks_aex_notify {
            0
        } else {
            EDECCSSA
        };
        match subleaf {
            // An enclave must be smaller than the limit.
            0 => pairs(
                EXINFO << 32 | SGX1_AND_SGX2 | optional,
                (MAX_SIZE.ilog2() as usize + 1) << 40,
            ),
            1 => pairs(supported_attributes(self.options), xsave::supported()),
            2 => pairs(EPC_BASE | SECTION, self.epc_bytes | SECTION),
            _ => pairs(0, 0),
        }
    }
}

/// Makes `cpuid` trap on this thread and on those that it starts. It fails on a processor without
/// CPUID faulting.
pub fn trap_cpuid() -> io::Result<()> {
    thread::set_cpuid(Cpuid::Faults)
}

/// What host code gets from `cpuid`.
pub(super) fn cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
    let mut out = __cpuid_count(leaf, subleaf);
    let Some(interposer) = interposer() else {
        return out;
    };
    // Raising the maximum exposes leaves for which an Intel processor would repeat its last.
    if leaf < SGX_LEAF && leaf > __cpuid_count(0, 0).eax {
        out = pairs(0, 0);
    }
    match (leaf, subleaf) {
        (0, _) => out.eax = out.eax.max(SGX_LEAF),
        (FEATURES_LEAF, 0) => {
            out.ebx |= SGX;
            out.ecx |= LAUNCH_CONTROL;
        }
        (SGX_LEAF, _) => out = interposer.sgx_leaf(subleaf),
        _ => {}
    }
    out
}

/// A result from EBX:EAX and EDX:ECX.
fn pairs(first: usize, second: usize) -> CpuidResult {
    let half = |value: usize, at| u32::from_le_bytes(field(&value.to_le_bytes(), at));
    CpuidResult {
        eax: half(first, 0),
        ebx: half(first, 4),
        ecx: half(second, 0),
        edx: half(second, 4),
    }
}
