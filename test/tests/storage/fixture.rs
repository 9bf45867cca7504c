//! One of everything in a store: as made just now, and as each version of the format kept it.
//!
//! `fixtures/store-vN` was written by format version N, on the emulator. It is never made again.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use bellows_test::{HostRead, Instance, Machine, Program, Run};
use walkdir::WalkDir;

use crate::BLOCK;
use crate::seeded_key::seeded_key;

struct Tree {
    program: Program,
    instance: Instance,
}

impl Tree {
    fn on(machine: Machine) -> Self {
        let program = Program::compile("stored_tree");
        let instance = Instance::new([&program]).on(machine);
        for path in [
            "data/kept",
            "data/changed",
            "data/deleted",
            "data/moved/inner",
            "data/remade/inner",
            "shared/owned",
            "shared/moved",
        ] {
            let name = path.rsplit('/').next().unwrap();
            instance.write(&format!("image/{path}"), name);
        }
        instance
            .set("metadata.application_id", "f1".repeat(16))
            .set("metadata.adopt_stores", true)
            .build_signed_by(&seeded_key());
        Self { program, instance }
    }

    fn emulated() -> Self {
        Self::on(Machine::Emulator(HostRead::Returns))
    }

    #[track_caller]
    fn pass(&self, case: &str) {
        let outcome = self.instance.run().output(&self.program.path, &[case]);
        assert_eq!(outcome.success().stderr, "");
    }
}

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/store-v{version}"))
}

fn version_of(store: &[u8]) -> u32 {
    u32::from_le_bytes(store[12..16].try_into().unwrap())
}

#[test]
fn everything_is_there_at_the_next_run_and_none_of_it_is_plain() {
    let tree = Tree::on(Machine::chosen());
    tree.pass("makes");
    tree.pass("finds");
    let entries = WalkDir::new(tree.instance.path("run")).into_iter();
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    let files: Vec<_> = files.map(walkdir::DirEntry::into_path).collect();
    assert_eq!(files, [tree.instance.store()]);

    let store = fs::read(tree.instance.store()).unwrap();
    for plain in [
        "confidential",
        "Changed",
        "arrived",
        "0000000000",
        "\x05\x05\x05\x05\x05\x05",
    ] {
        let mut windows = store.windows(plain.len());
        assert!(!windows.any(|found| found == plain.as_bytes()), "{plain:?}");
    }
}

#[test]
fn the_store_of_each_version_opens_whole_and_takes_changes() {
    let tree = Tree::emulated();
    tree.pass("makes");
    let current = version_of(&fs::read(tree.instance.store()).unwrap());
    if env::var_os("BELLOWS_WRITE_FIXTURE").is_some() && !fixture(current).exists() {
        // This part is left in a checkpoint.
        let running = tree
            .instance
            .run()
            .start(&tree.program.path, &["shares_and_waits"]);
        assert_eq!(running.line(), "ready");
        thread::sleep(Duration::from_secs(1));
        running.kill();
        let mut newest = fs::read(tree.instance.store()).unwrap();
        // What is only reserved would make the file many times larger.
        let last = newest.iter().rposition(|&byte| byte != 0).unwrap();
        newest.truncate((last + 1).next_multiple_of(BLOCK));
        fs::write(fixture(current), newest).unwrap();
    }
    for version in 1..=current {
        let store = fs::read(fixture(version)).unwrap_or_else(|error| {
            panic!("version {version} has no fixture ({error}); set BELLOWS_WRITE_FIXTURE=1")
        });
        assert_eq!(version_of(&store), version);
        fs::write(tree.instance.store(), store).unwrap();
        if version == 1 {
            // That format does not say which of the image's files a program's copy was made from.
            let first = tree.instance.run().output(&tree.program.path, &["finds"]);
            let news = first.success().stderr;
            assert!(
                news.lines().count() == 1 && news.contains("/data/changed"),
                "{news}"
            );
        }
        tree.pass("finds");
        if version >= 2 {
            tree.pass("finds_the_shared");
        }
        tree.pass("removes_the_many");
        // Both heads, so that no release which reads only an older format opens it.
        let store = fs::read(tree.instance.store()).unwrap();
        assert_eq!(
            [version_of(&store), version_of(&store[BLOCK..])],
            [current; 2]
        );
    }
}

#[test]
fn a_power_failure_at_any_step_of_a_migration_loses_nothing() {
    const STEPS: u32 = 30;
    let tree = Tree::emulated();
    let finds = |run: Run| run.start(&tree.program.path, &["finds"]).finish();
    fs::create_dir_all(tree.instance.store().parent().unwrap()).unwrap();
    let crashes = (0..STEPS).filter(|seed| {
        fs::copy(fixture(1), tree.instance.store()).unwrap();
        let run = tree
            .instance
            .run_with_modes()
            .env("BELLOWS_CRASH_SEED", &seed.to_string());
        let has_crashed = finds(run).status != 0;
        finds(tree.instance.run()).success();
        has_crashed
    });
    assert!(crashes.count() >= 12);
}

#[test]
fn only_a_configuration_without_an_id_or_one_that_adopts_takes_an_unbound_store() {
    let tree = Tree::emulated();
    let Tree { instance, program } = &tree;
    let configure = |id: Option<&str>, adopts| {
        instance
            .set("metadata.application_id", id)
            .set("metadata.adopt_stores", adopts)
            .build_signed_by(&seeded_key());
    };
    let finds = || instance.run().output(&program.path, &["finds"]);
    let is_refused = || {
        let (before, outcome) = (fs::read(instance.store()).unwrap(), finds());
        outcome.status == 127
            && outcome.stderr.contains("metadata.adopt_stores")
            && fs::read(instance.store()).unwrap() == before
    };
    let id = "01234567-89ab-cdef-0123-456789abcdef";
    fs::create_dir_all(instance.store().parent().unwrap()).unwrap();
    fs::copy(fixture(1), instance.store()).unwrap();
    configure(Some(id), false);
    assert!(is_refused());
    configure(None, false);
    finds().success();
    configure(Some(id), false);
    assert!(is_refused());
    configure(Some(id), true);
    finds().success();
    configure(Some(id), false);
    finds().success();
    configure(None, true);
    assert!(
        finds()
            .stderr
            .contains("application_id \"0123456789abcdef0123456789abcdef\"")
    );
}

/// `fixtures/backup-v1` is what `occlum backup` made of `store-v3`. It is never made again.
#[test]
fn a_backup_of_version_1_is_restored_whole() {
    let (tree, backup) = (Tree::emulated(), fixture(3).with_file_name("backup-v1"));
    tree.instance
        .occlum("restore", &[backup.to_str().unwrap()])
        .success();
    tree.pass("finds");
}
