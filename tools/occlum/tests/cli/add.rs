//! `occlum add`, on files, folders and links.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::sandbox::{Sandbox, link, read, refuses, succeeds, write};

/// A host with merged `/usr`, in small.
fn merged_host() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("usr/bin/tool", "host");
    sandbox.link("bin", sandbox.path("usr/bin"));
    sandbox
}

#[test]
fn modes_and_times_are_kept_and_a_repeat_copies_only_changes() {
    let sandbox = Sandbox::new();
    sandbox.write("data/a.py", "a");
    sandbox.write("data/b.py", "b");
    let time = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 5);
    for path in ["data/a.py", "data"] {
        let file = File::open(sandbox.path(path)).unwrap();
        file.set_modified(time).unwrap();
        file.set_permissions(Permissions::from_mode(0o751)).unwrap();
    }
    succeeds(&mut sandbox.add(&["data"]));
    sandbox.write("data/b.py", "newer");
    assert!(succeeds(&mut sandbox.add(&["data"])).contains("image/: 1 "));
    assert_eq!(read(sandbox.copy_of("data/b.py")), "newer");
    for path in ["data/a.py", "data"] {
        let copy = fs::metadata(sandbox.copy_of(path)).unwrap();
        assert_eq!(
            (copy.mode() & 0o7777, copy.modified().unwrap()),
            (0o751, time)
        );
    }
}

#[test]
fn the_users_own_file_is_never_replaced() {
    let sandbox = merged_host();
    succeeds(&mut sandbox.add(&["usr"]));
    write(&sandbox.copy_of("usr/bin/tool"), "edited");
    assert!(succeeds(&mut sandbox.add(&["usr"])).contains("kept your"));
    assert_eq!(read(sandbox.copy_of("usr/bin/tool")), "edited");
}

#[test]
fn a_folder_that_becomes_a_link_loses_nothing() {
    let sandbox = merged_host();
    write(&sandbox.copy_of("bin/sub/before"), "before");
    write(&sandbox.copy_of("opt/far"), "far");
    link(&sandbox.copy_of("bin/near"), "../opt/far");
    link(&sandbox.copy_of("bin/tool"), "../usr/bin/tool");
    succeeds(&mut sandbox.add(&["bin/tool"]));
    write(&sandbox.copy_of("bin/after"), "after");
    for (name, content) in [
        ("tool", "host"),
        ("sub/before", "before"),
        ("near", "far"),
        ("after", "after"),
    ] {
        assert_eq!(read(sandbox.copy_of("bin").join(name)), content);
        assert_eq!(read(sandbox.copy_of("usr/bin").join(name)), content);
    }
    assert!(!sandbox.path("usr/bin/after").exists());
}

#[test]
fn a_clash_between_merged_folders_moves_nothing() {
    let sandbox = merged_host();
    for path in ["bin/a", "bin/x", "bin/z", "usr/bin/x"] {
        write(&sandbox.copy_of(path), path);
    }
    refuses(&mut sandbox.add(&["bin/tool"]), "bin/x differ");
    for path in ["bin/a", "bin/x", "bin/z", "usr/bin/x"] {
        assert_eq!(read(sandbox.copy_of(path)), path);
    }
}

#[test]
fn bin_is_usr_bin_in_the_image_if_it_is_on_the_host() {
    let sandbox = merged_host();
    sandbox.write("app/image/bin/mine", "mine");
    succeeds(&mut sandbox.add(&["usr"]));
    assert_eq!(read(sandbox.path("app/image/bin/mine")), "mine");
    assert_eq!(
        sandbox.path("app/image/usr/bin/mine").exists(),
        Path::new("/bin").is_symlink()
    );
}

#[test]
fn links_that_leave_a_folder_bring_their_targets() {
    let sandbox = Sandbox::new();
    sandbox.write("etc/site.py", "site");
    sandbox.write("share/doc/page", "page");
    sandbox.write("unrelated", "");
    let links = [
        ("lib/site.py", sandbox.path("etc/site.py")),
        ("lib/doc", "../share/doc".into()),
        ("lib/dangling", "../absent/x".into()),
        ("lib/loop", "loop".into()),
        ("lib/up", "..".into()),
        ("lib/null", "/dev/null".into()),
    ];
    for (path, target) in &links {
        sandbox.link(path, target);
    }
    succeeds(&mut sandbox.add(&["lib"]));
    for (path, target) in links {
        assert_eq!(fs::read_link(sandbox.copy_of(path)).unwrap(), target);
    }
    assert_eq!(read(sandbox.copy_of("etc/site.py")), "site");
    assert_eq!(read(sandbox.copy_of("lib/doc/page")), "page");
    assert!(!sandbox.copy_of("absent").exists() && !sandbox.copy_of("unrelated").exists());
}

#[test]
fn nothing_is_written_through_a_link_in_the_image() {
    let sandbox = Sandbox::new();
    for path in ["data/file", "single", "outside/victim"] {
        sandbox.write(path, path);
    }
    link(&sandbox.copy_of("data"), sandbox.path("outside"));
    link(&sandbox.copy_of("single"), sandbox.path("outside/victim"));
    refuses(&mut sandbox.add(&["data/file"]), "is a link or a file");
    assert!(succeeds(&mut sandbox.add(&["single"])).contains("kept your"));
    assert_eq!(fs::read_dir(sandbox.path("outside")).unwrap().count(), 1);
    assert_eq!(read(sandbox.path("outside/victim")), "outside/victim");
}

#[test]
fn a_folder_that_holds_the_instance_is_added_without_image_or_key() {
    let sandbox = Sandbox::new();
    sandbox.write("app/script.py", "script");
    sandbox.write("bellows/signing-key.pem", "secret");
    succeeds(
        sandbox
            .occlum(["add", ".."])
            .env("XDG_CONFIG_HOME", sandbox.path("")),
    );
    assert_eq!(read(sandbox.copy_of("app/script.py")), "script");
    assert!(!sandbox.copy_of("app/image").exists());
    assert!(!sandbox.copy_of("bellows/signing-key.pem").exists());
    refuses(&mut sandbox.add(&["app/image/etc"]), "never copied");
}

#[test]
fn a_missing_path_is_refused_before_any_copy() {
    let sandbox = merged_host();
    refuses(&mut sandbox.add(&["usr", "absent"]), "absent");
    assert!(!sandbox.copy_of("usr").exists());
}

#[test]
fn a_named_script_brings_its_interpreter() {
    let sandbox = merged_host();
    sandbox.write("env", "");
    sandbox.write(
        "script",
        format!("#! {} -S tool\n", sandbox.path("env").display()),
    );
    sandbox.configure(
        "PATH=/usr/local/bin:/usr/bin:/bin",
        &format!("PATH={}", sandbox.path("bin").display()),
    );
    succeeds(&mut sandbox.add(&["script"]));
    assert!(sandbox.copy_of("env").exists() && sandbox.copy_of("bin/tool").exists());
    sandbox.write("orphan", "#!/absent/sh\n");
    refuses(&mut sandbox.add(&["orphan"]), "/absent/sh");
}
