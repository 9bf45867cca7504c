//! The archive and the Debian package that `make dist` makes.

use std::path::Path;

use assert_cmd::Command;
use bellows_test::{occlum, signing_key};
use tempfile::TempDir;

/// Runs a script with only the system and `prefix` to draw on, and returns its output.
fn shell(folder: &Path, prefix: &str, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env_clear();
    let path = format!("{}/bin:/usr/bin:/bin", folder.join(prefix).display());
    shell
        .env("PATH", path)
        .env("SGX_MODE", "SIM")
        .env("KEY", signing_key());
    String::from_utf8(shell.assert().success().get_output().stdout.clone()).unwrap()
}

#[test]
fn the_archive_and_the_deb_work_away_from_the_checkout() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    let mut dist = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/dist"));
    dist.arg(occlum().parent().unwrap())
        .arg(folder)
        .assert()
        .success();

    let unpack = "mkdir tar; tar -xf *.tar.gz --strip-components=1 -C tar; dpkg-deb -x *.deb deb";
    shell(folder, "", unpack);
    let depends = shell(folder, "", "dpkg-deb --field *.deb Depends");
    assert!(depends.starts_with("libc6 (>= "), "{depends}");
    for (prefix, zsh) in [("tar", "site-functions"), ("deb/usr", "vendor-completions")] {
        for file in [
            "lib/libsgxemu.so",
            "lib/libocclum-pal.so",
            "include/occlum_pal_api.h",
            "lib/libbellows-sdk.so",
            "lib/libsuvm.so",
            "include/suvm.h",
            "lib/libregions.so",
            "include/regions.h",
            "share/bash-completion/completions/occlum",
            &format!("share/zsh/{zsh}/_copy_bom"),
            "share/fish/vendor_completions.d/occlum.fish",
            "share/doc/bellows/LICENSE",
            "share/doc/bellows/docs/install.md",
        ] {
            let path = folder.join(prefix).join(file);
            assert!(path.metadata().is_ok_and(|data| data.len() > 0), "{path:?}");
        }
    }

    let recipe = "occlum new echo >&2; cd echo; rm -rf image
        echo '{includes: [base.yaml], targets: [{target: /bin, copy: [files: [/bin/echo]]}]}' >b.yaml
        copy_bom -f b.yaml --root image
        occlum build --sign-key \"$KEY\" >&2
        occlum-run /bin/echo hello";
    assert_eq!(shell(folder, "tar", recipe), "hello\n");
    let python = r#"occlum new python >&2; cd python
        occlum add /usr/bin/python3 "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" >&2
        occlum build --sign-key "$KEY" >&2
        occlum run /usr/bin/python3 -c 'print(6 * 7)'"#;
    assert_eq!(shell(folder, "deb/usr", python), "42\n");
}
