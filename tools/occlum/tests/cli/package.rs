//! What goes into a package, and what is refused.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::net::UnixListener;

use flate2::read::GzDecoder;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::sandbox::{Sandbox, read, refuses, succeeds};

fn says(sandbox: &Sandbox, line: &str) -> String {
    succeeds(&mut sandbox.occlum(line.split(' ')))
}

fn refused(sandbox: &Sandbox, line: &str, words: &str) {
    refuses(&mut sandbox.occlum(line.split(' ')), words);
}

/// A package must be able to start something.
fn with_command() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure(
        r#""process": {"#,
        r#""process": {"commands": [["/bin/app"]],"#,
    );
    sandbox
}

fn built() -> Sandbox {
    let sandbox = with_command();
    says(&sandbox, "build");
    sandbox
}

fn signing_key() -> String {
    read(concat!(env!("CARGO_TARGET_TMPDIR"), "/bellows/signing-key.pem").into())
}

/// All but the folders of a tar file.
fn files(archive: impl Read) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        if !entry.header().entry_type().is_dir() {
            files.insert(entry.path().unwrap().display().to_string(), bytes);
        }
    }
    files
}

#[test]
fn only_a_production_build_goes_without_debug() {
    let sandbox = with_command();
    refused(&sandbox, "package --debug", "not built");
    says(&sandbox, "build --debug");
    sandbox.configure("/bin/app", "/bin/other");
    refused(&sandbox, "package", "the last build is debuggable");
    refused(&sandbox, "package --oci x.tar", "--debug");
    assert!(says(&sandbox, "package --debug --oci x.tar").contains("no longer matches"));
    says(&sandbox, "build --sgx-mode SIM");
    refused(&sandbox, "package", "for the emulator");
    assert!(!sandbox.path("app/app.tar.gz").exists());
    says(&sandbox, "build");
    assert!(!says(&sandbox, "package").contains("warning"));
    assert!(sandbox.path("app/app.tar.gz").is_file());
}

#[test]
fn nothing_else_in_the_instance_goes_in() {
    let sandbox = built();
    for path in ["key.pem", "build/current/k", "build/lib/k.so", "run/k"] {
        sandbox.write(&format!("app/{path}"), signing_key());
    }
    says(&sandbox, "gen-image-key run/image.key");
    sandbox.write("app/run/mount/__ROOT/store", "sealed");
    let _socket = UnixListener::bind(sandbox.path("app/run/socket")).unwrap();
    assert!(says(&sandbox, "package --debug v1.2.tar.gz").contains("leaves out the store"));

    let archive = fs::File::open(sandbox.path("app/v1.2.tar.gz")).unwrap();
    let files = files(GzDecoder::new(archive));
    let names = files.keys().map(|name| name.strip_prefix("v1.2/").unwrap());
    let is_library = |name: &&str| name.starts_with("build/lib/l") && name.contains(".so.");
    assert_eq!(
        Vec::from_iter(names.filter(|name| !is_library(name))).join(" "),
        ".__occlum_status .sgx_mode Occlum.json build/LICENSE build/bin/occlum \
         build/bin/occlum-run build/current/enclave.signed build/current/image \
         build/lib/loader/occlum build/lib/loader/occlum-run build/lib/occlum build/lib/occlum-run"
    );
}

#[test]
fn a_key_in_the_packed_image_is_refused_under_any_name() {
    let sandbox = built();
    says(&sandbox, "gen-image-key ../image.key");
    let bundle = format!("\u{feff}text\n{}more", signing_key()).replace('\n', "\r\n");
    for (content, what) in [
        (bundle, "an enclave signing key"),
        (read(sandbox.path("image.key")) + "\r\n", "an image key"),
    ] {
        sandbox.write("app/image/etc/notes", content);
        says(&sandbox, "build");
        fs::remove_file(sandbox.path("app/image/etc/notes")).unwrap();
        for line in ["package --debug", "package --debug --oci x.tar"] {
            refused(&sandbox, line, &format!("image/etc/notes holds {what}"));
        }
    }

    sandbox.write("app/image/etc/notes", signing_key());
    says(&sandbox, "build --image-key ../image.key");
    refused(&sandbox, "package --debug", "notes holds an enclave");
    fs::remove_file(sandbox.path("app/image/etc/notes")).unwrap();
    let with_key = "package --debug --image-key ../image.key";
    refused(&sandbox, with_key, "notes holds an enclave");

    says(
        &sandbox,
        "build --image-key ../image.key --buildin-image-key",
    );
    assert!(says(&sandbox, "package --debug --oci x.tar").contains("--buildin-image-key"));
}

#[test]
fn bad_names_and_places_are_refused() {
    let sandbox = built();
    for (flags, words) in [
        ("../x", "without `/`"),
        ("..", "cannot name"),
        ("--tag x", "--oci"),
        ("--oci x name", "cannot be used with"),
        ("--oci x --tag Upper", "lower-case"),
        ("--oci Occlum.json", "the instance uses"),
        ("--oci build/current/image", "the instance uses"),
        ("--oci image/x.tar", "the instance uses"),
        ("--oci ..", "not a regular file"),
        ("--oci missing/x.tar", "cannot write missing/x.tar"),
        ("--oci x --kubernetes ./x", "name one file"),
        ("--oci x --kubernetes y", "no commit_limit"),
    ] {
        refused(&sandbox, &format!("package --debug {flags}"), words);
    }
    sandbox.configure("./run/mount/__ROOT", "/dev/shm/store");
    says(&sandbox, "build");
    refused(
        &sandbox,
        "package --debug --oci x",
        "a container has its own",
    );
    assert!(!sandbox.path("app/x").exists());
    let mut build = sandbox.occlum(["build"]);
    refuses(build.env("SOURCE_DATE_EPOCH", "today"), "SOURCE_DATE_EPOCH");
}

/// Checks an image against its own descriptors, and gives the digests of its layers.
fn layers(sandbox: &Sandbox) -> Vec<Value> {
    let mut package = sandbox.occlum(["package", "--debug", "--oci", "-"]);
    let files = files(&package.assert().success().get_output().stdout[..]);
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap();
        let bytes = &files[&format!("blobs/{}", digest.replace(':', "/"))];
        assert_eq!(digest[7..], hex::encode(Sha256::digest(bytes)));
        assert_eq!(descriptor["size"], bytes.len());
        bytes
    };
    assert_eq!(json(&files["oci-layout"])["imageLayoutVersion"], "1.0.0");
    assert_eq!(
        json(&files["manifest.json"])[0]["RepoTags"][0],
        "app:latest"
    );
    let manifest = json(blob(&json(&files["index.json"])["manifests"][0]));
    let mut digests = Vec::new();
    for layer in manifest["layers"].as_array().unwrap() {
        blob(layer);
        digests.push(layer["digest"].clone());
    }
    let config = json(blob(&manifest["config"]));
    assert_eq!(config["rootfs"]["diff_ids"], Value::from(digests.clone()));
    digests
}

#[test]
fn a_change_leaves_the_layers_beneath_it_alone() {
    let sandbox = built();
    let first = layers(&sandbox);
    sandbox.configure("OCCLUM=yes", "OCCLUM=no");
    says(&sandbox, "build");
    let second = layers(&sandbox);
    assert!(first[..2] == second[..2] && first[2] != second[2]);
    sandbox.write("app/image/new", "file");
    says(&sandbox, "build");
    let third = layers(&sandbox);
    assert!(first[0] == third[0] && first[1] != third[1]);
}

#[test]
fn the_manifest_asks_for_the_commit_limit() {
    let sandbox = with_command();
    sandbox.configure("\"edmm\": {}", "\"edmm\": {\"commit_limit\": \"96MB\"}");
    says(&sandbox, "build");
    let line = "package --debug --kubernetes - --tag hub.example/no:1";
    let manifest = says(&sandbox, line);
    assert_eq!(manifest.matches("sgx.intel.com/epc: 96Mi,").count(), 2);
    // Unquoted, YAML would read this name as false.
    assert!(manifest.contains("\n  name: \"no\"\n"));
    assert!(manifest.contains("image: \"hub.example/no:1\"\n"));
    assert!(!manifest.contains("secret"));

    sandbox.configure("96MB", "98308KB");
    says(&sandbox, "gen-image-key ../image.key");
    says(&sandbox, "build --image-key ../image.key");
    let manifest = says(&sandbox, line);
    assert!(manifest.contains("epc: 98308Ki,") && manifest.contains("\"no-image-key\""));
}
