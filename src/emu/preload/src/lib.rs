//! `libsgxemu.so`: the emulated SGX2 machine, for any dynamically linked program.
//!
//! Preloaded, it answers the C library's calls for the device and the vDSO, and makes `cpuid`
//! report SGX2. `docs/emulator.md` lists its options and limits.

mod abort_page;
mod cpuid;
mod devices;
mod exports;
mod raw_calls;
mod settings;
mod sites;
mod vdso;

use std::io;

use bellows_emu::interpose::{self, Interposer};

use settings::{CpuidTrap, SETTINGS};

/// Runs when the library is loaded.
fn start() -> io::Result<()> {
    Interposer {
        options: &SETTINGS.options,
        epc_bytes: SETTINGS.epc_bytes,
        stands_for_cpuid: cpuid::was_replaced,
        finish_access: abort_page::finish_access,
        system_call: raw_calls::serve,
    }
    .install()?;
    if SETTINGS.cpuid == CpuidTrap::Patch || interpose::trap_cpuid().is_err() {
        cpuid::replace_in_loaded_code()?;
    }
    raw_calls::trap()
}

/// Runs at exit. A process that has created no enclave, such as a shell, leaves the file alone.
fn finish() -> io::Result<()> {
    let Some(path) = &SETTINGS.stats else {
        return Ok(());
    };
    let enclaves = devices::stats();
    if enclaves.is_empty() {
        return Ok(());
    }
    let own = path.join(format!("{}.json", std::process::id()));
    let path = if path.is_dir() { &own } else { path };
    let stats = serde_json::json!({ "version": 1, "enclaves": enclaves });
    std::fs::write(path, format!("{stats:#}\n"))
        .map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
}
