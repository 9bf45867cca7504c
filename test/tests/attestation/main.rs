//! Who may run what, quotes, RA-TLS and the key server. `docs/attestation.md` describes them.

mod aesmd;
mod binding;
mod commands;
mod intel;
mod key_server;
mod quotes;
mod rollback;
mod service;

use std::path::PathBuf;

use assert_cmd::Command;
use bellows_test::{HostRead, Instance, Machine, Outcome, cached};

const EMULATOR: Machine = Machine::Emulator(HostRead::Returns);

/// An emulated instance with a shell, which is not debuggable and not built.
fn production() -> Instance {
    let instance = Instance::new([]).on(EMULATOR);
    instance.add(&["/bin/sh", "/bin/cat"]);
    instance.set("metadata.debuggable", false);
    instance
}

fn shell(instance: &Instance, script: &str) -> Outcome {
    instance.run().output("/bin/sh", &["-c", script])
}

/// Writes `policy.json` for the last build.
fn write_policy(instance: &Instance, allowed: &str) {
    let printed = instance.occlum("print", &["policy", "--allow", allowed]);
    instance.write("policy.json", &printed.success().stdout);
}

/// A key that no instance is built with unasked.
fn other_signing_key() -> PathBuf {
    cached("other-key.pem", &[], |output| {
        Command::new("openssl")
            .args(["genrsa", "-3", "-out"])
            .arg(output)
            .arg("3072")
            .assert()
            .success();
    })
}

#[track_caller]
fn assert_fails(outcome: &Outcome, words: &str) {
    assert!(
        outcome.status != 0 && outcome.stdout.is_empty() && outcome.stderr.contains(words),
        "{words}: {outcome:?}"
    );
}
