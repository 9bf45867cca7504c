//! An instance's own files are read-only through every `hostfs` mount.

use std::fs;
use std::os::unix::fs::symlink;

use bellows_test::{Instance, Program};
use serde_json::json;

struct App {
    program: Program,
    instance: Instance,
}

impl App {
    fn new() -> Self {
        let program = Program::compile("instance_files");
        let instance = Instance::new([&program]);
        instance.write("spare", "spare");
        instance.write("image/etc/note", "note");
        Self { program, instance }
    }

    fn mount(&self, target: &str, source: &str) {
        let entry = json!({"type": "hostfs", "target": target, "source": source});
        self.instance.mount(entry);
    }

    /// Runs a case on the `names`, which have blanks between them, in `folder`.
    fn check(&self, case: &str, folder: &str, names: &str) {
        let paths = String::from_iter(names.split(' ').map(|name| format!("{folder}/{name}\n")));
        let run = self.instance.run().input(&paths);
        run.output(&self.program.path, &[case]).success();
    }
}

const TOP: &str = "build image run Occlum.json .sgx_mode .__occlum_status .__occlum_added";
const INNER: &str = "build/bin build/bin/occlum-run build/current build/current/enclave.signed \
                     image/etc image/etc/note run/mount run/mount/__ROOT";

#[test]
fn only_the_instances_own_files_are_read_only() {
    let app = App::new();
    app.instance.write("folder/file", "");
    app.instance.build();
    app.check("own", "/host", TOP);
    app.check("own", "/host", INNER);
    app.check(
        "writable",
        "/host",
        "new builds folder/build folder/.sgx_mode",
    );

    fs::remove_dir_all(app.instance.path("image")).unwrap();
    fs::remove_file(app.instance.path(".__occlum_added")).unwrap();
    fs::remove_file(app.instance.path("Occlum.json")).unwrap();
    let missing = "image Occlum.json .__occlum_added .__occlum_origin .__occlum_other";
    app.check("missing", "/host", missing);
}

#[test]
fn no_other_mount_gets_round_that() {
    let app = App::new();
    symlink("image/etc", app.instance.path("shortcut")).unwrap();
    app.mount("/above", "..");
    app.mount("/image", "image");
    app.mount("/etc-link", "shortcut");
    app.instance.build();
    app.check("read_only", "/above/app", TOP);
    app.check("read_only", "/above/app", INNER);
    app.check("in_place", "/above", "app app/build app/Occlum.json");
    app.check(
        "read_only",
        "",
        "image image/etc/note etc-link etc-link/note",
    );
    app.check("writable", "/above", "new app/new build");
}

#[test]
fn the_folders_above_an_instance_stay_in_place() {
    let app = App::new();
    app.instance.set("mount.1.source", "../..").build();
    let script = format!(
        r#"mkdir -p ../top/middle; cp -a . ../top/middle/app; cd ../top/middle/app
        printf '/host/middle\n/host/middle/app\n' | "$OCCLUM" run {} in_place"#,
        app.program.path
    );
    app.instance.script(&script).success();
}

#[test]
fn links_to_and_from_those_files_do_not_either() {
    let app = App::new();
    let path = |name| app.instance.path(name);
    fs::create_dir(path("kept")).unwrap();
    for (own, target) in [("image", "kept/tree"), ("Occlum.json", "kept/settings")] {
        fs::rename(path(own), path(target)).unwrap();
        symlink(target, path(own)).unwrap();
    }
    fs::hard_link(path("image/etc/note"), path("twin")).unwrap();
    app.instance.build();
    app.instance.write("kept/command", "command");
    fs::remove_file(path("build/bin/occlum-run")).unwrap();
    symlink(path("kept/command"), path("build/bin/occlum-run")).unwrap();

    app.check("own", "/host", "image Occlum.json image/etc/note");
    app.check("own", "/host/kept", "tree tree/etc/note settings command");
    app.check("in_place", "/host", "kept");
    app.check("read_only", "/host", "twin");
    app.check("writable", "/host", "kept/new");
}

#[test]
fn a_build_made_while_a_program_runs_is_read_only_too() {
    let app = App::new();
    let run = app.instance.build().run();
    let mut running = run.start(&app.program.path, &["own"]);
    running.send("/host/image\n");
    assert_eq!(running.line(), "/host/image");
    fs::remove_dir_all(app.instance.path("build")).unwrap();
    app.instance.build();
    running.send("/host/.sgx_mode\n/host/build\n/host/build/current/enclave.signed\n");
    running.finish().success();
}

#[test]
fn tuning_runs_cannot_change_the_instance() {
    let instance = Instance::new([]);
    instance.add(&["/bin/sh"]);
    let script = "echo >>/host/ran; echo >/host/build/planted; echo >>/host/.sgx_mode; true";
    let mode = fs::read(instance.build().path(".sgx_mode")).unwrap();
    let flags = ["--goal", "footprint", "--runs", "1", "/bin/sh", "-c"];
    instance
        .run_tune(&[&flags[..], &[script]].concat())
        .success();
    assert!(instance.path("ran").exists() && !instance.path("build/planted").exists());
    assert_eq!(fs::read(instance.path(".sgx_mode")).unwrap(), mode);
}
