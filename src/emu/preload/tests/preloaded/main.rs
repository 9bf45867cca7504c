//! Each test runs itself again with the library preloaded, and there uses only the C library and
//! the processor. It changes only memory that it has mapped itself.
#![allow(unsafe_code)]

mod cpuid;
mod device;
mod enclave;
mod options;
mod raw_calls;
mod signals;
#[path = "../../../tests/machine/signer.rs"]
mod signer;

use std::env;
use std::process::Command;

const CHILD: &str = "BELLOWS_PRELOADED_TEST";

fn preloaded(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let library = env::current_exe().unwrap().with_file_name("libsgxemu.so");
    assert!(library.exists(), "{} is not built", library.display());
    let mut command = Command::new(program);
    command.env_clear().env("LD_PRELOAD", library);
    command
}

/// Runs `test` in a process with the library and these variables, which ends there.
fn with_library(variables: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        test();
        println!("{CHILD}");
        std::process::exit(0);
    }
    let output = preloaded(env::current_exe().unwrap())
        .args([
            "--nocapture",
            "--exact",
            std::thread::current().name().unwrap(),
        ])
        .envs(variables.iter().copied())
        .env(CHILD, "1")
        .output()
        .unwrap();
    let finished = String::from_utf8_lossy(&output.stdout).contains(CHILD);
    assert!(output.status.success() && finished, "{output:?}");
}

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}
