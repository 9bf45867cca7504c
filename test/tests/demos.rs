//! The demos. Each runs its program natively and in the enclave, and fails if the two differ.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use assert_cmd::Command;
use bellows_test::{Docker, occlum, work_folder};

fn demo(name: &str, arguments: &[&str]) {
    // Each wants both cores, and may install packages.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../demos")
        .join(name);
    Command::new(folder.join("run"))
        .args(arguments)
        .env("OCCLUM", occlum())
        .env("XDG_CONFIG_HOME", work_folder())
        .timeout(Duration::from_secs(900))
        .assert()
        .success();
}

#[test]
fn redis_serves_its_benchmark_with_few_exits() {
    demo("redis", &["20000"]);
}

#[test]
fn a_redis_image_becomes_an_enclave_image_that_keeps_its_data() {
    if Docker::find().is_some() {
        demo("docker", &[]);
    }
}

#[test]
fn nginx_is_attested_and_keeps_its_secrets() {
    demo("attestation", &[]);
}

#[test]
fn r_runs_through_rscript() {
    demo("r", &[]);
}

#[test]
fn go_runs_with_no_sizes_set() {
    demo("go", &[]);
}

#[test]
fn java_runs_with_no_sizes_set() {
    demo("java", &[]);
}

#[test]
fn node_runs_webassembly_with_no_sizes_set() {
    demo("node", &[]);
}

#[test]
fn dash_and_bash_run_a_script() {
    demo("shell", &[]);
}

#[test]
fn python_starts_children_and_passes_its_own_tests() {
    let modules = [
        "test_mmap",
        "test_thread",
        "test_threading",
        "test_signal",
        "test_selectors",
        "test_subprocess",
    ];
    demo("python", &modules);
}

#[test]
fn stress_ng_verifies_its_memory() {
    demo("stress-ng", &[]);
}

#[test]
fn a_c_program_keeps_an_enclave_through_the_pal_library() {
    demo("pal", &[]);
}

#[test]
fn a_server_on_suvm_passes_memcached_clients_checks() {
    demo("kv", &[]);
}

#[test]
fn three_instances_hand_a_region_round() {
    demo("regions", &["10", "4096", "1048576"]);
}

#[test]
fn redis_and_a_job_grow_on_lent_epc() {
    demo("lend", &["--after", "24", "--data", "100"]);
}

#[test]
fn nginx_serves_tls_reloads_and_stops() {
    demo("nginx", &[]);
}

#[test]
fn redis_finds_its_snapshot_and_its_log() {
    demo("redis-persistence", &[]);
}

#[test]
fn postgresql_starts_from_an_image() {
    demo("postgresql", &[]);
}

#[test]
fn the_guide_works_as_it_is_written() {
    demo("guide", &[]);
}

#[test]
fn mariadb_starts_from_an_image() {
    demo("mariadb", &[]);
}

#[test]
fn a_go_proxy_splices() {
    demo("go-proxy", &[]);
}

#[test]
fn etcd_keeps_its_keys() {
    demo("etcd", &[]);
}
