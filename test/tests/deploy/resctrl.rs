//! `--resctrl`, against a folder that stands for the kernel's file system.

use std::fs;

use bellows_test::{Instance, Program};

/// An instance, with a folder that is shaped as Linux documents resctrl on two sockets.
fn with_resctrl(resources: &[&str], mask: &str, least: &str) -> (Instance, Program) {
    let program = Program::compile("scheduling");
    let instance = Instance::new([&program]);
    instance.build();
    let mut schemata = String::from("    MB:0=100;1=100\n");
    fs::create_dir_all(instance.path("resctrl/info/MB")).unwrap();
    for name in resources {
        instance.write(
            &format!("resctrl/info/{name}/cbm_mask"),
            &format!("{mask}\n"),
        );
        instance.write(
            &format!("resctrl/info/{name}/min_cbm_bits"),
            &format!("{least}\n"),
        );
        schemata += &format!("{name:>6}:0={mask};2={mask}\n");
    }
    instance.write("resctrl/schemata", &schemata);
    (instance, program)
}

#[test]
fn resctrl_gives_the_workers_a_quarter_of_the_cache() {
    for (resources, mask, least, expected) in [
        (&["L3"][..], "fff", "1", "L3:0=7;2=7\n"),
        (&["L2", "L3"], "7f", "2", "L3:0=3;2=3\n"),
        (
            &["L3CODE", "L3DATA"],
            "ffff",
            "0",
            "L3CODE:0=f;2=f\nL3DATA:0=f;2=f\n",
        ),
    ] {
        let (instance, program) = with_resctrl(resources, mask, least);
        let args = ["--resctrl=resctrl", &program.path, "one_idle_thread"];
        instance.occlum("run", &args).success();
        let read =
            |name| fs::read_to_string(instance.path(&format!("resctrl/bellows-workers/{name}")));
        assert_eq!(read("schemata").unwrap(), expected);
        assert_ne!(read("tasks").unwrap(), "");
    }
}

#[test]
fn resctrl_confines_the_worker_of_a_server_and_nothing_else() {
    let (instance, program) = with_resctrl(&["L3"], "fff", "1");
    instance.occlum("start", &["--resctrl=resctrl"]).success();
    let ran = instance.occlum("exec", &[&program.path, "many_threads_grow"]);
    let tasks = fs::read_to_string(instance.path("resctrl/bellows-workers/tasks"));
    let name = |task: &str| fs::read_to_string(format!("/proc/{task}/comm")).unwrap_or_default();
    let names = tasks.map(|tasks| String::from_iter(tasks.lines().map(name)));
    instance.occlum("stop", &[]).success();
    ran.success();
    assert_eq!(names.unwrap(), "edmm-worker\n");
}

#[test]
fn resctrl_that_cannot_serve_is_refused_with_the_reason() {
    let refused = |instance: &Instance, flag: &str, words: &str| {
        for (command, args) in [("run", &[flag, "/bin/none"][..]), ("start", &[flag])] {
            let outcome = instance.occlum(command, args);
            assert!(
                outcome.status == 1 && outcome.stderr.contains(words),
                "{outcome:?}"
            );
        }
    };
    let (instance, _) = with_resctrl(&["L2"], "ff", "1");
    refused(
        &instance,
        "--resctrl=resctrl",
        "cannot divide this processor's last-level cache",
    );
    refused(&instance, "--resctrl=image", "mount -t resctrl");
    let (instance, _) = with_resctrl(&["L3"], "many", "1");
    refused(
        &instance,
        "--resctrl=resctrl",
        "cbm_mask is not in resctrl's format",
    );
}
