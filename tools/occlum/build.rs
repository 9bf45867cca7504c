//! Builds the enclave and the `sgx_mm` object, in their own workspace and with their own flags, for
//! the command to embed.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";
/// What every SGX2 processor has. Compiling these in also stops crates from asking CPUID.
const FEATURES: &str = "-Ctarget-feature=+sse4.2,+popcnt,+aes,+pclmulqdq";
/// Its other back ends ask CPUID, and use AVX.
const PORTABLE_SHA2: &str = r#"--cfg=sha2_backend="soft""#;

fn main() {
    let built = LazyCell::new(build_trusted_crates);
    embed("BELLOWS_ENCLAVE", || built.join("bellows-enclave"));
    embed("BELLOWS_SGX_MM", || {
        prelink(&built.join("libbellows_sgx_mm.a"))
    });
    build_launcher();
}

/// Gives the command a file's path in `variable`. If that is set already, nothing is built for it.
fn embed(variable: &str, build: impl FnOnce() -> PathBuf) {
    println!("cargo::rerun-if-env-changed={variable}");
    let path = env::var_os(variable).map_or_else(build, PathBuf::from);
    println!("cargo::rustc-env={variable}={}", path.display());
}

fn run(command: &mut Command) {
    let status = command.status();
    assert!(
        status.as_ref().is_ok_and(ExitStatus::success),
        "{command:?} failed: {status:?}"
    );
}

/// Makes one object of a library, with only the ABI's names global, so that it cannot clash with a
/// Rust enclave's own. Binutils come with Rust's linker.
fn prelink(library: &Path) -> PathBuf {
    const EXPORTS: &str = "../../src/sdk/sgx-mm/exports.txt";
    let object = path_from("OUT_DIR").join("bellows_sgx_mm.o");
    let exports = fs::read_to_string(EXPORTS).expect("the list of exports");
    run(Command::new("ld")
        .args(["--relocatable", "--gc-sections", "--strip-debug"])
        .args(
            exports
                .lines()
                .map(|name| format!("--require-defined={name}")),
        )
        .arg(library)
        .arg("-o")
        .arg(&object));
    // With LLVM's sections, `ar` and `ld` would take it for bitcode.
    run(Command::new("objcopy")
        .arg(format!("--keep-global-symbols={EXPORTS}"))
        .args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"])
        .arg(&object));
    object
}

/// The static program by which a package starts the command. Rust's linker, `cc`, compiles it.
fn build_launcher() {
    const SOURCE: &str = "src/package/launcher.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    run(Command::new("cc")
        .args(["-O1", "-ffreestanding", "-fno-stack-protector", "-fPIE"])
        .args(["-nostdlib", "-static-pie", "-s", SOURCE, "-o"])
        .arg(path_from("OUT_DIR").join("launcher")));
}

fn path_from(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("cargo sets {variable}"))
        .into()
}

/// Returns the folder that holds them.
fn build_trusted_crates() -> PathBuf {
    let root = path_from("CARGO_MANIFEST_DIR")
        .join("../..")
        .canonicalize()
        .expect("the checkout");
    let libos = root.join("src/libos");
    for part in [
        "Cargo.toml",
        "Cargo.lock",
        "attest",
        "enclave",
        "kernel",
        "rt",
        "store/src",
        "store/Cargo.toml",
        "vm/src",
        "vm/Cargo.toml",
        "../abi/src",
        "../abi/channel",
        "../abi/untrusted/src",
        "../sdk/sgx-mm",
    ] {
        println!("cargo::rerun-if-changed={}", libos.join(part).display());
    }
    // OUT_DIR is PROFILE/build/PACKAGE/out. One folder for each profile serves every build of it.
    let out = path_from("OUT_DIR");
    let target_dir = out.ancestors().nth(3).unwrap_or(&out).join("enclave");

    // Source paths appear in panic messages, and must not make the measurement depend on them.
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags = vec![
        FEATURES.to_owned(),
        remap(&root, "bellows"),
        PORTABLE_SHA2.to_owned(),
    ];
    if let Some(home) = home {
        // The last match wins, and `cargo install --git` keeps its checkout in cargo's home.
        let position = if root.starts_with(&home) { 1 } else { 2 };
        flags.insert(position, remap(&home, "cargo"));
    }

    let mut cargo = Command::new(path_from("CARGO"));
    cargo
        .current_dir(&libos)
        .args([
            "build",
            "--release",
            "--locked",
            "--package",
            "bellows-enclave",
            "--package",
            "bellows-sgx-mm",
            "--target",
            TARGET,
        ])
        .arg("--target-dir")
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Under clippy, the outer run's linter must not be applied to this build.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    run(&mut cargo);
    target_dir.join(TARGET).join("release")
}
