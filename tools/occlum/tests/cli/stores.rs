//! What `occlum build` does about stores. Their files here have a label and nothing else.

use std::fs::{self, File};

use bellows_abi::seal::{Label, Sealer};

use crate::sandbox::{Sandbox, read, refuses, succeeds};

const ROOT: &str = "app/run/mount/__ROOT/store";
const OTHER: &str = "data/store";

/// An instance with a second store, outside it, and the file that both stores have.
fn with_stores() -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::new();
    let entry = r#""mount": [{"type": "sefs", "target": "/data", "source": "../data"},"#;
    sandbox.configure(r#""mount": ["#, entry);
    let settings = r#""adopt_stores": true, "debuggable": false, "enable_kss""#;
    sandbox.configure(r#""enable_kss""#, settings);
    succeeds(&mut sandbox.occlum(["build"]));
    let signer = succeeds(&mut sandbox.occlum(["print", "mrsigner"]));
    let label = Label {
        sealer: Sealer {
            signer: hex::decode(signer.trim_end()).unwrap().try_into().unwrap(),
            product_id: 0,
            version: 0,
            debuggable: false,
        },
        cpu_svn: [0; 16],
        key_id: [0; 32],
        fingerprint: [0; 32],
        binding: None,
    };
    let file = [&b"BELLOWS-SEFS\x01\0\0\0"[..], &label.encode()].concat();
    for path in [ROOT, OTHER] {
        sandbox.write(path, &file);
    }
    (sandbox, file)
}

#[test]
fn a_build_keeps_stores_and_warns_of_those_it_cannot_open() {
    let (sandbox, file) = with_stores();
    let build = || succeeds(&mut sandbox.occlum(["build"]));
    sandbox.configure(r#""version_number": 0"#, r#""version_number": 1"#);
    assert!(!build().contains("warning"));
    assert!(
        succeeds(sandbox.occlum(["build"]).env("SGX_MODE", "SIM")).contains("mode has changed")
    );
    sandbox.configure(r#""debuggable": false"#, r#""debuggable": true"#);
    assert_eq!(
        build()
            .matches("sealed with metadata.debuggable false")
            .count(),
        2
    );
    sandbox.configure(r#""product_id": 0"#, r#""product_id": 5"#);
    assert!(build().contains("metadata.product_id 0; build with that value, or erase"));
    for path in [ROOT, OTHER] {
        assert_eq!(fs::read(sandbox.path(path)).unwrap(), file);
    }
}

#[test]
fn reset_erases_every_store_and_nothing_else() {
    let (sandbox, _) = with_stores();
    sandbox.write("data/metadata", "not ours");
    let said = succeeds(&mut sandbox.occlum(["build", "--reset"]));
    assert_eq!(said.matches("Erased the store").count(), 2);
    assert!(said.contains("data that Occlum wrote"));
    assert!(!sandbox.path(ROOT).exists() && !sandbox.path(OTHER).exists());
    assert_eq!(read(sandbox.path("data/metadata")), "not ours");
    assert!(!succeeds(&mut sandbox.occlum(["build", "--reset"])).contains("Erased"));
}

#[test]
fn a_reset_that_fails_erases_nothing() {
    let (sandbox, file) = with_stores();
    let reset = |words| {
        refuses(&mut sandbox.occlum(["build", "--reset"]), words);
        assert_eq!(fs::read(sandbox.path(ROOT)).unwrap(), file);
    };
    let enclave = File::open(sandbox.path("data")).unwrap();
    enclave.lock().unwrap();
    reset("in use by another enclave");
    enclave.unlock().unwrap();

    sandbox.write(OTHER, "a shopping list");
    reset("not a Bellows store");
    assert_eq!(read(sandbox.path(OTHER)), "a shopping list");

    fs::remove_file(sandbox.path(OTHER)).unwrap();
    for folder in ["app/image", "app/build"] {
        fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    reset("no image/");
}
