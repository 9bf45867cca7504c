//! `libocclum-pal.so`, from C.

use std::fs;

use bellows_test::{Instance, Outcome, occlum, source};

/// Builds `programs/pal_host.c` with these flags, and runs it beside a built instance.
fn host(flags: &str) -> Outcome {
    host_under(Instance::script, flags, "")
}

fn host_under(script: fn(&Instance, &str) -> Outcome, flags: &str, argument: &str) -> Outcome {
    let instance = Instance::new([]);
    instance.add(&["/bin/sh", "/bin/cat", "/bin/sleep"]);
    instance.build();
    let library = occlum().with_file_name("libocclum_pal.so");
    fs::copy(library, instance.path("../libocclum-pal.so")).unwrap();
    script(
        &instance,
        &format!(
            "cd ..; gcc '@{}' {flags} '{}' -o host -pthread -L. -locclum-pal
         LD_LIBRARY_PATH=. ./host {argument}",
            source("compile_flags.txt").display(),
            source("pal_host.c").display(),
        ),
    )
}

#[test]
fn the_library_keeps_the_headers_promises() {
    assert_eq!(host("-fPIE -pie").success().stdout, "kept\nall hold\n");
}

#[test]
fn a_host_at_a_fixed_address_is_refused_by_name() {
    let outcome = host("-fno-PIE -no-pie");
    assert!(
        outcome.status == 1 && outcome.stderr.contains("-fPIE -pie"),
        "{outcome:?}"
    );
}

#[test]
fn destroying_fails_if_the_last_commit_does() {
    let outcome = host_under(
        Instance::script_on_a_small_disk,
        "-fPIE -pie",
        "failed-commit",
    )
    .success();
    assert!(outcome.stderr.contains("could not be saved"), "{outcome:?}");
}
