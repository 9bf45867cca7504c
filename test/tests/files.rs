//! The image, the layer over it, hostfs, the standard streams and /dev.

#[path = "files/encrypted_image.rs"]
mod encrypted_image;
#[path = "files/export.rs"]
mod export;
#[path = "files/instance_files.rs"]
mod instance_files;

use std::fs;
use std::os::unix::fs::symlink;

use bellows_test::{Instance, Program, native};

#[test]
fn files_work_in_the_store_in_memory_and_on_the_host() {
    let program = Program::compile("files");
    let instance = Instance::new([&program]);
    instance.build().run().check(&program, "/tmp");
    instance.run().check(&program, "/dev/shm");
    instance.run().check(&program, "/host");
    let written = fs::read_to_string(instance.path("reads_and_writes_move_the_offset/f"));
    assert_eq!(written.unwrap(), "ab---z");
}

#[test]
fn files_of_the_image_can_be_changed() {
    let program = Program::compile("image_files");
    let instance = Instance::new([&program]);
    let cases = native(&program.host_path, &["--list"], "").success().stdout;
    for case in cases.lines() {
        instance.write(&format!("image/data/{case}/file"), "original");
        instance.write(&format!("image/data/{case}/folder/inner"), "inner");
        symlink("file", instance.path(&format!("image/data/{case}/link"))).unwrap();
    }
    instance.build().run().check(&program, "/data");
    for case in cases.lines() {
        let source = fs::read_to_string(instance.path(&format!("image/data/{case}/file")));
        assert_eq!(source.unwrap(), "original");
    }
}

#[test]
fn no_path_leaves_hostfs() {
    let program = Program::compile("host_boundary");
    let instance = Instance::new([&program]);
    instance.write("../secret", "secret");
    let secret = fs::canonicalize(instance.path("../secret")).unwrap();
    symlink(&secret, instance.path("absolute")).unwrap();
    symlink("../secret", instance.path("relative")).unwrap();
    symlink("..", instance.path("up")).unwrap();

    instance.build().run().output(&program.path, &[]).success();
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
    assert!(!instance.path("../planted").exists());
}

#[test]
fn streams_and_devices_work() {
    let program = Program::compile("streams");
    let instance = Instance::new([&program]);
    // Several times what a pipe holds.
    let input: String = (0..50_000).map(|line| format!("{line}\n")).collect();
    instance.build().run().input(&input).check(&program, "/tmp");
}
