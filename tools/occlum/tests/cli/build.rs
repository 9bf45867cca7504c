//! `occlum build` and `print`, and the checks that `run` makes before it loads the enclave.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use crate::sandbox::{Sandbox, read, refuses, succeeds};

fn build(sandbox: &Sandbox) -> String {
    succeeds(sandbox.occlum(["build"]).env("SGX_MODE", "SIM"))
}

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app/image/one", "1");
    assert!(build(&sandbox).contains("Built"));
    sandbox
}

fn measurement(sandbox: &Sandbox) -> String {
    let line = succeeds(&mut sandbox.occlum(["print", "mrenclave"]));
    assert_eq!(hex::decode(line.trim_end()).unwrap().len(), 32);
    line
}

#[test]
fn only_changes_are_built_and_each_is_measured() {
    let sandbox = built();
    let first = measurement(&sandbox);
    assert!(build(&sandbox).contains("Up to date"));
    assert!(succeeds(&mut sandbox.occlum(["build", "-f", "--sgx-mode", "SIM"])).contains("1 read"));
    assert_eq!(measurement(&sandbox), first);

    sandbox.write("app/image/two", "2");
    assert!(build(&sandbox).contains("2 files (2 B, 1 read)"));
    let second = measurement(&sandbox);
    sandbox.configure("OCCLUM=yes", "OCCLUM=no");
    assert!(build(&sandbox).contains("0 read"));
    assert!(first != second && second != measurement(&sandbox));
    assert!(build(&sandbox).contains("Up to date"));
}

#[test]
fn a_failed_build_leaves_the_last_good_one() {
    let sandbox = built();
    let outputs = || {
        ["image", "enclave.signed"]
            .map(|name| fs::read(sandbox.path("app/build/current").join(name)).unwrap())
    };
    let before = outputs();
    sandbox.write("app/image/two", "2");
    UnixListener::bind(sandbox.path("app/image/socket")).unwrap();
    refuses(&mut sandbox.occlum(["build"]), "socket");
    assert!(outputs() == before);
    assert_eq!(read(sandbox.path("app/.sgx_mode")), "SIM\n");
}

#[test]
fn a_damaged_enclave_file_is_made_again() {
    let sandbox = built();
    let before = measurement(&sandbox);
    sandbox.write("app/build/current/enclave.signed", "junk");
    refuses(
        &mut sandbox.occlum(["print", "mrenclave"]),
        "enclave.signed",
    );
    build(&sandbox);
    assert_eq!(measurement(&sandbox), before);
}

#[test]
fn without_the_image_folder_the_last_image_is_reused() {
    let sandbox = built();
    let before = measurement(&sandbox);
    fs::remove_dir_all(sandbox.path("app/image")).unwrap();
    succeeds(&mut sandbox.occlum(["build", "--force", "--debug"]));
    assert_eq!(measurement(&sandbox), before);
    fs::remove_dir_all(sandbox.path("app/build")).unwrap();
    refuses(&mut sandbox.occlum(["build"]), "no image/");
}

#[test]
fn the_default_key_is_private_and_outlives_the_build() {
    let sandbox = built();
    let signer = || succeeds(&mut sandbox.occlum(["print", "mrsigner"]));
    let shared_signer = signer();
    let build_at_home = || {
        succeeds(
            sandbox
                .occlum(["build"])
                .env("XDG_CONFIG_HOME", sandbox.path("home")),
        )
    };
    assert!(build_at_home().contains("Made the signing key"));
    let own_signer = signer();
    assert_ne!(own_signer, shared_signer);
    let key = sandbox.path("home/bellows/signing-key.pem");
    assert_eq!(fs::metadata(&key).unwrap().mode() & 0o777, 0o600);
    fs::remove_dir_all(sandbox.path("app/build")).unwrap();
    build_at_home();
    assert_eq!(signer(), own_signer);

    fs::copy(key, sandbox.path("app/key.pem")).unwrap();
    assert!(
        succeeds(&mut sandbox.occlum(["build", "--sign-key", "key.pem"])).contains("through /host")
    );
    assert_eq!(signer(), own_signer);
    refuses(
        &mut sandbox.occlum(["build", "--sign-key", "Occlum.json"]),
        "cannot sign with",
    );
}

#[test]
fn the_configuration_is_checked_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let template = read(sandbox.path("app/Occlum.json"));
    for (content, words) in [
        (
            template.replace("\"4MB\"", "\"4\""),
            "resource_limits.user_space_size",
        ),
        (
            template.replace(r#""edmm": {"#, r#""edmm": {"commit_limit": "5MB""#),
            "commit_limit",
        ),
        (format!("{template}}}"), "trailing characters"),
        (template.clone() + &" ".repeat(1 << 20), "limit of 1MB"),
        (String::new(), "not valid JSON"),
    ] {
        sandbox.write("app/Occlum.json", content);
        refuses(&mut sandbox.occlum(["build"]), words);
    }
    assert!(!sandbox.path("app/build").exists());
    sandbox.write(
        "app/Occlum.json",
        format!("\u{feff}{}", template.replace('\n', "\r\n")),
    );
    build(&sandbox);
}

#[test]
fn the_flag_and_the_variable_each_turn_edmm_on() {
    let sandbox = built();
    let with_edmm = measurement(&sandbox);
    sandbox.configure("\"enable_edmm\": true", "\"enable_edmm\": false");
    succeeds(&mut sandbox.occlum(["build", "--debug", "--enable-edmm", "N"]));
    assert_ne!(measurement(&sandbox), with_edmm);
    refuses(
        sandbox.occlum(["build"]).env("ENABLE_EDMM", "maybe"),
        "ENABLE_EDMM",
    );
    succeeds(&mut sandbox.occlum(["build", "--enable-edmm", "Y"]));
    succeeds(
        sandbox
            .occlum(["build", "--debug"])
            .env("ENABLE_EDMM", "yes"),
    );
    assert_eq!(measurement(&sandbox), with_edmm);
}

#[test]
fn run_obeys_the_mode_of_the_build() {
    let sandbox = built();
    refuses(sandbox.occlum(["build"]).env("SGX_MODE", "HYPER"), "HYPER");
    refuses(
        &mut sandbox.occlum(["build", "--sgx-mode", "hardware"]),
        "HW or SIM",
    );
    refuses(
        sandbox.occlum(["run", "/bin/x"]).env("SGX_MODE", "HW"),
        "SGX_MODE=HW occlum build",
    );
    assert!(succeeds(&mut sandbox.occlum(["build"])).contains("was for the emulator"));
    refuses(
        sandbox.occlum(["run", "/bin/x"]).env("SGX_MODE", "SIM"),
        "SGX_MODE=SIM occlum build",
    );
    for flag in [
        "--timed",
        "--costs=c.json",
        "--host-read=faults",
        "--no-aex-notify",
        "--epc-size=93MB",
    ] {
        refuses(
            &mut sandbox.occlum(["run", flag, "/bin/x"]),
            "needs the emulator",
        );
    }
}

#[test]
fn bad_run_files_are_refused_before_the_run() {
    let sandbox = built();
    refuses(
        &mut sandbox.occlum(["run", "--stats", "absent/s.json", "/bin/x"]),
        "--stats",
    );
    refuses(
        &mut sandbox.occlum(["run", "--costs", "Occlum.json", "/bin/x"]),
        "--costs",
    );
    for (size, remedy) in [("93", "such as"), ("512KB", "at least 1MB")] {
        refuses(
            &mut sandbox.occlum(["run", "--epc-size", size, "/bin/x"]),
            remedy,
        );
    }
}

#[test]
fn an_image_from_before_encryption_is_signed_again_without_its_folder() {
    let sandbox = built();
    let before = measurement(&sandbox);
    fs::remove_dir_all(sandbox.path("app/image")).unwrap();
    // Up to the root directory, the index is laid out as it was then.
    for (name, at, version) in [("enclave.signed", 16, 2), ("image.index", 12, 1)] {
        let path = sandbox.path("app/build/current").join(name);
        let mut bytes = fs::read(&path).unwrap();
        bytes[at] = version;
        fs::write(path, bytes).unwrap();
    }
    refuses(&mut sandbox.occlum(["print", "mrenclave"]), "version 2");
    build(&sandbox);
    assert_eq!(measurement(&sandbox), before);
}

#[test]
fn file_attributes_are_measured_and_checked() {
    let sandbox = built();
    let first = measurement(&sandbox);
    let record = |version, file| {
        sandbox.write(
            "app/image-attributes.json",
            format!(r#"{{"version": {version}, "files": {{{file}}}}}"#),
        )
    };
    record(1, r#""/one": {"uid": 5, "xattrs": {"user.a": "00"}}"#);
    assert!(build(&sandbox).contains("Built"));
    assert_ne!(measurement(&sandbox), first);
    for (version, file, words) in [
        (2, "", "newer Bellows"),
        (1, r#""one": {}"#, "absolute path"),
        (1, r#""/one": {"user": 5}"#, "unknown field"),
        (
            1,
            r#""/one": {"xattrs": {"user.a": "x"}}"#,
            "not hexadecimal",
        ),
    ] {
        record(version, file);
        refuses(&mut sandbox.occlum(["build"]), words);
    }
}

#[test]
fn much_preallocated_memory_is_warned_of() {
    let sandbox = built();
    let settings = read(sandbox.path("app/Occlum.json"));
    sandbox.write(
        "app/Occlum.json",
        settings.replace(r#""4MB""#, r#""300MB""#),
    );
    assert!(build(&sandbox).contains("user_space_size is 300MB"));
}
