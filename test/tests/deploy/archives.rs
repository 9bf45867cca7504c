//! `occlum package`, and builds that come out the same wherever they are made.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use assert_cmd::Command;
use bellows_test::{HostRead, Instance, Machine, occlum, signing_key};

/// An instance with a shell, for the emulator: a package is run with no device or library.
pub fn with_shell() -> Instance {
    let instance = Instance::new([]).on(Machine::Emulator(HostRead::Returns));
    instance.add(&["/bin/sh"]);
    instance
}

/// Runs a program in a folder, with no environment, and gives its output.
#[track_caller]
fn output(program: impl AsRef<Path>, folder: &Path, args: &[&str]) -> String {
    let mut command = Command::new(program.as_ref());
    command.args(args).current_dir(folder).env_clear();
    let result = command.timeout(Duration::from_secs(240)).assert().success();
    String::from_utf8(result.get_output().stdout.clone()).unwrap()
}

/// Packages an instance and unpacks it in a folder whose name a search path could not hold.
fn unpacked(instance: &Instance) -> PathBuf {
    instance.occlum("package", &["--debug", "ship"]).success();
    let folder = instance.path("../a: $LIB b");
    fs::create_dir(&folder).unwrap();
    output("/bin/tar", &folder, &["-xzf", "../app/ship.tar.gz"]);
    folder.join("ship")
}

#[test]
fn a_package_runs_on_its_own_libraries_under_each_name() {
    let instance = with_shell();
    instance.mount(serde_json::json!({"target": "/outside", "type": "hostfs", "source": "/proc"}));
    let ship = unpacked(instance.build());
    let script = "read name </outside/self/comm; echo $name; \
                  while read line; do echo \"$line\"; done </outside/self/maps";
    symlink("build/bin/occlum-run", ship.join("link")).unwrap();
    let seen = output(ship.join("link"), &ship, &["/bin/sh", "-c", script]);
    assert!(seen.starts_with("occlum-run\n"), "{seen}");
    let libraries: Vec<_> = seen.lines().filter(|line| line.contains(".so")).collect();
    assert!(libraries.iter().any(|line| line.ends_with("/libc.so.6")));
    let is_own = |line: &&str| line.contains("/ship/build/lib/");
    assert!(libraries.iter().all(is_own), "{seen}");

    let words = ["run", "/bin/sh", "-c", "echo \"$#:$1:$2\"", "sh", "", "a b"];
    assert_eq!(
        output(ship.join("build/bin/occlum"), &ship, &words),
        "2::a b\n"
    );
    let runner = instance.path("build/bin/occlum-run");
    assert_eq!(output(runner, &instance.path(""), &words[1..]), "2::a b\n");
}

#[test]
fn a_package_serves_programs_from_a_long_lived_enclave() {
    let instance = with_shell();
    let ship = unpacked(instance.build());
    let occlum = |args: &[&str]| output(ship.join("build/bin/occlum"), &ship, args);
    occlum(&["start"]);
    // The server is stopped whatever comes of this.
    let mut exec = Command::new(ship.join("build/bin/occlum"));
    exec.current_dir(&ship).env_clear();
    let served = exec.args(["exec", "/bin/sh", "-c", "echo served"]).output();
    occlum(&["stop"]);
    assert_eq!(served.unwrap().stdout, b"served\n");
}

#[test]
fn a_package_packages_itself_to_the_same_bytes() {
    let instance = with_shell();
    let ship = unpacked(instance.build());
    output(
        ship.join("build/bin/occlum"),
        &ship,
        &["package", "--debug"],
    );
    let [first, second] = [instance.path(""), ship].map(|at| fs::read(at.join("ship.tar.gz")));
    assert!(first.unwrap() == second.unwrap());
}

fn build_as_of(instance: &Instance, epoch: &str) -> String {
    let mut build = Command::new(occlum());
    build.current_dir(instance.path("")).arg("build");
    build.arg("--sign-key").arg(signing_key());
    build.env("SGX_MODE", "SIM").env("SOURCE_DATE_EPOCH", epoch);
    build.assert().success();
    instance.print("mrenclave")
}

fn set_time(instance: &Instance, path: &str, seconds: u64) {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let file = File::open(instance.path(path)).unwrap();
    file.set_modified(time).unwrap();
}

#[test]
fn the_same_inputs_give_the_same_enclave_and_packages() {
    let files = ["image/a/one", "image/a/two.py", "image/b", "image/c/d/e"];
    let [first, second] = [(); 2].map(|()| with_shell());
    fs::copy(first.path("Occlum.json"), second.path("Occlum.json")).unwrap();
    for (early, late) in files.iter().zip(files.iter().rev()) {
        first.write(early, early);
        second.write(late, late);
    }
    let date = |instance, seconds| files.map(|file| set_time(instance, file, seconds));
    date(&first, 1_800_000_000);
    date(&second, 1_800_000_000);
    assert_eq!(build_as_of(&first, ""), build_as_of(&second, ""));

    date(&second, 1_900_000_000);
    assert_ne!(first.print("mrenclave"), build_as_of(&second, ""));
    let [first, second] = [first, second].map(|instance| {
        let mrenclave = build_as_of(&instance, "1700000000");
        instance.occlum("package", &["--debug"]).success();
        let flags = ["--debug", "--oci", "app.tar"];
        instance.occlum("package", &flags).success();
        let hash = |name| blake3::hash(&fs::read(instance.path(name)).unwrap());
        (mrenclave, hash("app.tar.gz"), hash("app.tar"))
    });
    assert_eq!(first, second);
}
