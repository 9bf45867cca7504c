//! The `Occlum.json` that an image gets.

use serde_json::{Value, json};
use tar::EntryType;

use super::archives::{Image, Tar, import, refused};
use crate::sandbox::{Sandbox, read, succeeds};

/// The file, and the command's output.
fn translate(config: Value) -> (Value, String) {
    let layer = Tar::of(&[
        "bin->usr/bin",
        "usr/bin/sh->/usr/bin/dash",
        "usr/bin/dash",
        "usr/bin/tool",
        "usr/sbin/sh/",
        "app/start",
        "etc/passwd=root:x:0:0::/root:/bin/sh\nweb:x:33:33::/var/www:/bin/sh\n",
        "etc/group=web:x:33:\nlogs:x:4:other,web\n",
    ]);
    let layer = layer.entry(EntryType::Regular, "usr/local/bin/tool", 0o644, "");
    let archive = Image::new([layer]).with("config", config).saved();
    let sandbox = Sandbox::new();
    let output = succeeds(&mut import(&sandbox, &archive));
    let text = read(sandbox.path("work/new/Occlum.json"));
    (serde_json::from_str(&text).unwrap(), output)
}

#[test]
fn the_command_is_looked_up_inside_the_image() {
    for (config, command) in [
        (
            json!({ "Cmd": ["tool", "\"\n"] }),
            json!(["/usr/bin/tool", "\"\n"]),
        ),
        (
            json!({ "Cmd": "sh", "Entrypoint": null }),
            json!(["/usr/bin/sh"]),
        ),
        (
            json!({ "Cmd": ["sh"], "Env": ["PATH=/no:/bin"] }),
            json!(["/bin/sh"]),
        ),
        (
            json!({ "Cmd": ["sh"], "Entrypoint": [""] }),
            json!(["/usr/bin/sh"]),
        ),
        (
            json!({ "Entrypoint": ["./start", "a"], "Cmd": ["b"], "WorkingDir": "/app" }),
            json!(["/app/start", "a", "b"]),
        ),
        (json!({ "Cmd": ["bin/../bin/sh"] }), json!(["/usr/bin/sh"])),
        (json!(null), json!([])),
    ] {
        assert_eq!(translate(config).0["process"]["default_command"], command);
    }
    let (file, output) = translate(json!({ "Cmd": ["ls"] }));
    assert_eq!(file["process"]["default_command"], json!([]));
    assert!(output.contains("[\"ls\"], but it has no such executable file"));
}

#[test]
fn the_host_gets_no_variable_and_no_mount() {
    let (file, output) = translate(json!({
        "Env": ["A=1", "PATH=/usr/bin:/opt/bin/", "UNSET", "A=$B=2"],
        "Cmd": ["/app/start"],
        "WorkingDir": "srv/./x/../y/",
    }));
    let variables = [
        "A=$B=2",
        "HOME=/root",
        "OCCLUM=yes",
        "PATH=/usr/bin:/opt/bin/",
    ];
    assert_eq!(
        file["env"],
        json!({ "default": variables, "untrusted": [] })
    );
    assert!(output.contains("env.untrusted"));
    assert_eq!(
        file["entry_points"],
        json!(["/usr/bin", "/opt/bin", "/app/start"])
    );
    assert_eq!(file["process"]["working_directory"], "/srv/y");
    assert!(!file["mount"].to_string().contains("hostfs"));
}

#[test]
fn the_user_and_the_stop_signal_are_kept() {
    for (user, ids, groups, home) in [
        ("web", "33:33", json!([4]), "/var/www"),
        ("33:logs", "33:4", json!([]), "/var/www"),
        ("1000", "1000:0", json!([]), "/"),
    ] {
        let config = json!({ "User": user, "Volumes": { "/data": {} }, "StopSignal": "SIGQUIT" });
        let (file, output) = translate(config);
        assert!(output.contains("run/: /data"), "{output}");
        assert_eq!(
            (&file["process"]["user"], &file["process"]["groups"]),
            (&json!(ids), &groups)
        );
        assert_eq!(file["process"]["stop_signal"], "SIGQUIT");
        assert_eq!(file["env"]["default"][0], format!("HOME={home}"));
    }
    for (config, words) in [
        (json!({ "User": "nobody" }), "/etc/passwd lacks"),
        (json!({ "StopSignal": "SIGNONE" }), "must name a signal"),
    ] {
        refused(&Image::of(&[]).with("config", config).saved(), &[], words);
    }
}

#[test]
fn owners_and_extended_attributes_are_recorded() {
    let layer = Tar::default().entry(
        EntryType::XHeader,
        "pax",
        0,
        "11 uid=999\n26 SCHILY.xattr.user.a=hi\n",
    );
    let archive = Image::new([layer.file("data", "").file("plain", "")]).saved();
    let sandbox = Sandbox::new();
    succeeds(&mut import(&sandbox, &archive));
    let found: Value =
        serde_json::from_str(&read(sandbox.path("work/new/image-attributes.json"))).unwrap();
    let files = json!({ "/data": { "uid": 999, "gid": 0, "xattrs": { "user.a": "6869" } } });
    assert_eq!(found, json!({ "version": 1, "files": files }));
}

#[test]
fn settings_that_a_build_would_refuse_are_refused_at_once() {
    let image = Image::of(&[]).with("config", json!({ "Env": ["A=\0"] }));
    refused(&image.saved(), &[], "with no NUL");
}
