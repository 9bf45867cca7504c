//! Regions between real enclaves of different instances, through the C library.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use std::thread;

use assert_cmd::Command;
use bellows_test::{
    Docker, Instance, Outcome, Program, Running, cached, occlum, on_emulator, source, work_folder,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const MIB: i64 = 1 << 20;
const READ: i64 = 1;
const ALL: i64 = 7;
const FOREVER: i64 = -1;

const WRONG_OWNER: i64 = 6;
const NOT_SHARED: i64 = 7;
const DENIED: i64 = 9;
const LOCKED: i64 = 10;
const TIMED_OUT: i64 = 15;
const TAMPERED: i64 = 16;
const DESTROYED: i64 = 17;
const OWNER_DIED: i64 = 18;
const HOLDER_DIED: i64 = 19;

/// Instances whose product ids are 0, 1 and so on, and the folder that they share.
fn instances<const N: usize>() -> (TempDir, [Instance; N]) {
    let built = [occlum().with_file_name("libregions_c.so")];
    let library = cached("libregions.so", &built, |output| {
        _ = fs::copy(&built[0], output).unwrap()
    });
    let inputs = [source("regions.c"), source("check.c"), library];
    let program = cached("regions", &inputs, |output| {
        let mut gcc = Command::new("gcc");
        gcc.arg(format!("@{}", source("compile_flags.txt").display()));
        gcc.arg(format!("-Wl,-rpath,{}", work_folder().display()));
        gcc.arg("-I").arg(source("../../src/lib/regions-c/include"));
        Outcome::of(gcc.args(&inputs).arg("-o").arg(output)).success();
    });
    let folder = TempDir::new_in(work_folder()).unwrap();
    let instances = std::array::from_fn(|product| {
        let instance = Instance::new([&Program::at(program.clone())]);
        instance.mount(json!({"target": "/shared", "type": "hostfs", "source": folder.path()}));
        instance
            .set("metadata.product_id", product)
            .tune("commit_limit", "96MB")
            .build();
        instance
    });
    (folder, instances)
}

struct Puppet(Running);

impl Puppet {
    fn start(instance: &Instance) -> Self {
        Self(instance.spawn("run", &["/bin/regions"]))
    }

    fn tell(&mut self, verb: &str, first: i64, second: i64) {
        self.0.send(&format!("{verb} {first} {second}\n"));
    }

    /// The status and the number.
    fn answer(&self) -> (i64, i64) {
        let line = self.0.line();
        let words: Vec<_> = line.split(' ').collect();
        assert_eq!(words[0], "=", "{line}");
        (words[1].parse().unwrap(), words[2].parse().unwrap())
    }

    fn status(&mut self, verb: &str, first: i64, second: i64) -> i64 {
        self.tell(verb, first, second);
        self.answer().0
    }

    #[track_caller]
    fn does(&mut self, verb: &str, first: i64, second: i64) -> i64 {
        self.tell(verb, first, second);
        let (status, number) = self.answer();
        assert_eq!(status, 0, "{verb} {first} {second}");
        number
    }
}

/// The first makes a region, which all map with every permission.
fn share(puppets: &mut [Puppet], size: i64) {
    let (owner, others) = puppets.split_first_mut().unwrap();
    owner.does("create", size, 0);
    owner.does("own", 0, 0);
    for (product, other) in (1..).zip(others) {
        owner.does("share", product, ALL);
        other.does("map", 0, FOREVER);
    }
}

fn sharing<const N: usize>(instances: &[Instance; N], size: i64) -> [Puppet; N] {
    let mut puppets = instances.each_ref().map(Puppet::start);
    share(&mut puppets, size);
    puppets
}

fn file(folder: &TempDir) -> fs::File {
    fs::File::options()
        .read(true)
        .write(true)
        .open(folder.path().join("region"))
        .unwrap()
}

#[test]
fn the_owner_decides_and_a_hand_over_costs_what_was_touched() {
    let (folder, instances) = instances();
    let [mut owner, mut writer, mut reader] = instances.each_ref().map(Puppet::start);
    owner.does("create", 16 * MIB, 0);
    owner.does("own", 0, 0);
    assert_eq!(writer.status("map", 0, 0), NOT_SHARED);
    owner.does("share", 1, ALL);
    owner.does("share", 2, READ);
    assert_eq!(writer.status("map", 2, 0), WRONG_OWNER);
    writer.does("map", 0, 0);
    reader.does("map", 0, 0);
    assert_eq!(reader.status("change", ALL, 0), DENIED);
    assert_eq!(reader.status("write", 0, 1), DENIED);

    owner.does("change", ALL, 0);
    owner.does("fill", i64::from(b'x'), 0);
    assert_eq!(reader.status("read", 0, 0), LOCKED);
    let next = owner.does("find", 1, 0);
    owner.does("transfer", next, 0);
    assert_eq!(owner.status("read", 0, 0), LOCKED);
    writer.does("wait", FOREVER, 0);
    writer.does("write", 9 * MIB, 42);
    writer.does("change", READ, 0);

    assert_eq!(
        [writer.does("opened", 0, 0), writer.does("sealed", 0, 0)],
        [1, 1]
    );
    assert_eq!(reader.does("read", 9 * MIB, 0), 42);
    assert_eq!(reader.does("read", 0, 0).to_ne_bytes(), [b'x'; 8]);
    let on_the_host = fs::read(folder.path().join("region")).unwrap();
    assert!(!on_the_host.as_chunks().0.contains(&[b'x'; 8]));

    file(&folder).write_all_at(b"changed", 5 << 20).unwrap();
    writer.does("change", ALL, 0);
    assert_eq!(writer.status("holds", 0, 0), TAMPERED);
    owner.does("destroy", 0, 0);
    assert_eq!(reader.status("wait", FOREVER, 0), DESTROYED);
}

#[test]
fn a_death_is_an_error_and_no_hang() {
    let (_folder, instances) = instances();
    let [mut owner, mut holder, mut other] = sharing(&instances, MIB);
    holder.does("change", ALL, 0);
    other.tell("change", ALL, FOREVER);
    owner.tell("wait", FOREVER, 0);
    holder.0.kill();
    assert_eq!([other.answer().0, owner.answer().0], [HOLDER_DIED; 2]);
    for puppet in [owner, other] {
        puppet.0.kill();
    }

    // The dead owner's file is no obstacle.
    let [owner, mut holder, mut other] = sharing(&instances, MIB);
    holder.does("change", ALL, 0);
    other.tell("wait", FOREVER, 0);
    owner.0.kill();
    assert_eq!(other.answer().0, OWNER_DIED);
    assert_eq!(holder.status("change", READ, 0), OWNER_DIED);
}

#[test]
fn a_truncated_file_gives_no_wrong_bytes() {
    let (folder, instances) = instances();
    let [mut owner, mut other] = sharing(&instances, MIB);
    owner.does("write", 0, 7);
    file(&folder).set_len(0).unwrap();
    other.tell("read", 0, 0);
    let outcome = other.0.finish();
    assert!(
        outcome.status != 0 && !outcome.stdout.contains("= 0"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn decrypted_pages_count_against_the_limit_and_go_back() {
    let (_folder, instances) = instances();
    let [mut owner] = sharing(&instances, 32 * MIB);
    let before = owner.does("room", 0, 0);
    owner.does("change", ALL, 0);
    owner.does("fill", 1, 0);
    assert!(owner.does("room", 0, 0) < before - 24 * MIB);
    owner.does("unmap", 0, 0);
    assert!(owner.does("room", 0, 0) > before - 4 * MIB);
    owner.does("destroy", 0, 0);

    owner.does("create", 256 * MIB, 0);
    owner.does("own", 0, 0);
    owner.does("change", ALL, 0);
    owner.does("write", 255 * MIB, 1);
    assert_eq!(owner.does("read", 255 * MIB, 0), 1);
    owner.tell("fill", 1, 0);
    assert!(owner.0.finish().stderr.contains("commit_limit"));
}

/// The exits of two enclaves that share a region and do `work`.
fn exits(instances: &[Instance; 2], work: impl FnOnce(&mut [Puppet; 2])) -> u64 {
    let start = |it: &Instance| Puppet(it.spawn("run", &["--stats", "stats.json", "/bin/regions"]));
    let mut puppets = instances.each_ref().map(start);
    share(&mut puppets, MIB);
    work(&mut puppets);
    for puppet in puppets {
        puppet.0.finish().success();
    }
    let count = |it: &Instance| {
        let stats: Value =
            serde_json::from_slice(&fs::read(it.path("stats.json")).unwrap()).unwrap();
        stats["host_calls"]["area"].as_u64().unwrap()
    };
    instances.iter().map(count).sum()
}

#[test]
fn a_waiter_sleeps() {
    let (_folder, instances) = instances();
    let mut ticks = 0;
    let count = exits(&instances, |[_, waiter]| {
        let before = cpu_ticks(waiter.0.id());
        assert_eq!(waiter.status("wait", 2000, 0), TIMED_OUT);
        ticks = cpu_ticks(waiter.0.id()) - before;
    });
    assert!(ticks < 50, "{ticks} ticks of 200");
    assert!(count < 1000, "{count} host calls");
}

fn cpu_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split(' ').skip(12).take(2);
    fields.map(|it| it.parse::<u64>().unwrap()).sum()
}

#[test]
fn turns_keep_their_order() {
    const ROUNDS: i64 = 5000;
    let (_folder, instances) = instances();
    let count = exits(&instances, |[owner, other]| {
        let ids = [other.does("find", 0, 0), owner.does("find", 1, 0)];
        owner.does("change", ALL, 0);
        owner.does("transfer", ids[1], 0);
        other.tell("rally", ROUNDS, ids[0]);
        assert_eq!(owner.does("rally", ROUNDS, ids[1]), 2 * ROUNDS);
        assert_eq!(other.answer(), (0, 2 * ROUNDS - 1));
    });
    // How many are quick depends on the machine's load.
    println!("{count} host calls for {} hand-overs", 2 * ROUNDS);
}

#[test]
fn containers_share_a_region_through_a_folder() {
    let Some(docker) = Docker::find().filter(|_| on_emulator()) else {
        return;
    };
    let (folder, instances) = instances::<2>();
    let (occlum, shared) = (occlum(), folder.path().to_str().unwrap());
    let image = docker.base_image(&["/bin/sh", occlum.to_str().unwrap()], &[]);
    let homes = instances.each_ref().map(|it| it.path(""));
    let run = |docker: &Docker, home: &Path, script: &str| {
        let volume = |path: &Path| format!("--volume={0}:{0}", path.display());
        let command = format!(
            "cd {} && echo {script} | {} run /bin/regions",
            home.display(),
            occlum.display()
        );
        docker
            .run(&[
                &volume(home),
                &volume(shared.as_ref()),
                &image,
                "/bin/sh",
                "-c",
                &command,
            ])
            .success()
            .stdout
    };
    thread::scope(|scope| {
        let owner = scope.spawn(|| {
            run(
                &Docker::find().unwrap(),
                &homes[0],
                "create 4096 0 own 0 0 write 0 41 share 1 7 wait -1 0 read 8 0",
            )
        });
        let other = run(
            &docker,
            &homes[1],
            "map 0 -1 change 7 -1 write 8 42 read 0 0 transfer 1 0",
        );
        assert!(other.contains("= 0 41\n"), "{other}");
        assert!(owner.join().unwrap().contains("= 0 42\n"));
    });
}
