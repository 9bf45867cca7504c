//! `occlum lend`, with `programs/lent.c`.

use std::time::{Duration, Instant};
use std::{fs, thread};

use assert_cmd::Command;
use bellows_test::{Linking, Outcome, Program, Running, occlum, work_folder};
use serde_json::Value;
use tempfile::NamedTempFile;

const MIB: u64 = 1 << 20;

fn lend(arguments: &[&str]) -> Command {
    let mut command = Command::new(occlum());
    command
        .arg("lend")
        .args(arguments)
        .env("SGX_MODE", "SIM")
        .current_dir(work_folder())
        .timeout(Duration::from_secs(120));
    command
}

fn output(mut command: Command) -> Outcome {
    Outcome::of(&mut command)
}

struct Lent {
    running: Running,
    stats: NamedTempFile,
}

impl Lent {
    fn start(flags: &[&str], command: &[&str]) -> Self {
        let stats = NamedTempFile::new_in(work_folder()).unwrap();
        let arguments = [
            flags,
            &["--stats", stats.path().to_str().unwrap(), "--"],
            command,
        ]
        .concat();
        Self {
            running: Running::start(&lend(&arguments)),
            stats,
        }
    }

    fn case(flags: &[&str], linking: Linking, name: &str) -> Self {
        Self::start(
            flags,
            &[
                Program::link("lent", linking).host_path.to_str().unwrap(),
                name,
            ],
        )
    }

    fn program(&self) -> String {
        let id = self.running.id();
        fs::read_to_string(format!("/proc/{id}/task/{id}/children"))
            .unwrap()
            .trim()
            .to_owned()
    }

    fn ask(&self, flag: &str) -> Outcome {
        output(lend(&[flag, &self.running.id().to_string()]))
    }

    fn has_enclave(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/maps", self.program()))
            .unwrap()
            .contains("sgx_enclave")
    }

    fn await_place(&self, is_inside: bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.has_enclave() != is_inside {
            assert!(Instant::now() < deadline, "it has not moved");
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn expect(&self, line: &str) {
        assert_eq!(self.running.line(), line);
    }

    fn finish(self) -> (Outcome, Value) {
        (
            self.running.finish(),
            serde_json::from_slice(&fs::read(self.stats).unwrap()).unwrap(),
        )
    }
}

#[test]
fn two_hundred_moves_under_signals_and_io_change_no_byte() {
    let lent = Lent::case(&["--after", "1KB"], Linking::Pie, "storm");
    lent.expect("ready");
    let mut random = fastrand::Rng::with_seed(23);
    for _ in 0..200 {
        for (flag, is_inside) in [("--borrow", true), ("--return", false)] {
            lent.ask(flag).success();
            assert_eq!(lent.has_enclave(), is_inside);
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
        }
    }
    let (outcome, stats) = lent.finish();
    outcome.success();
    assert!(
        stats["moves_in"].as_u64() >= Some(200)
            && stats["moves_in"] == stats["moves_out"]["request"],
        "{stats}"
    );
    assert_eq!(stats["epc_bytes"], 0);
}

/// Takes `grow` as far as its last line.
fn grown(flags: &[&str], linking: Linking) -> Lent {
    let mut lent = Lent::case(&[&["--after", "16MB"], flags].concat(), linking, "grow");
    lent.expect("grown");
    lent.await_place(true);
    lent.running.send("\n");
    lent.expect("full");
    lent
}

#[test]
fn what_grows_past_the_size_lies_in_the_epc() {
    for linking in [Linking::Pie, Linking::NonPie] {
        let (outcome, stats) = grown(&[], linking).finish();
        outcome.success();
        assert!(
            stats["ordinary_peak_bytes"].as_u64() < Some(24 * MIB),
            "{stats}"
        );
        assert!(stats["epc_peak_bytes"].as_u64() > Some(44 * MIB), "{stats}");
        assert!(
            stats["modelled_pause_seconds"].as_f64() < Some(0.01),
            "{stats}"
        );
        assert_eq!(stats["moves_in"], 1);
    }
}

#[test]
fn a_return_gives_back_all_epc_and_lasts() {
    let mut lent = grown(&[], Linking::Pie);
    output(lend(&["--return", &lent.program()])).success();
    lent.running.send("\n");
    lent.expect("checked");
    assert!(!lent.has_enclave());
    assert_eq!(
        fs::read_dir(format!("/proc/{}/task", lent.program()))
            .unwrap()
            .count(),
        1
    );
    let mut descriptors = fs::read_dir(format!("/proc/{}/fd", lent.program())).unwrap();
    assert!(descriptors.all(|it| {
        !fs::read_link(it.unwrap().path())
            .unwrap()
            .to_string_lossy()
            .contains("memfd")
    }));
    lent.finish().0.success();
}

#[test]
fn past_the_limit_the_program_has_ordinary_memory() {
    let (outcome, stats) = grown(&["--limit", "24MB"], Linking::Pie).finish();
    outcome.success();
    assert!(
        (8 * MIB..=24 * MIB).contains(&stats["epc_peak_bytes"].as_u64().unwrap()),
        "{stats}"
    );

    // This mapping was meant for the EPC before the limit counted.
    let mut lent = Lent::case(
        &["--after", "16MB", "--limit", "24MB"],
        Linking::Pie,
        "swell",
    );
    lent.expect("full");
    lent.ask("--borrow").success();
    lent.running.send("\n");
    let (outcome, stats) = lent.finish();
    outcome.success();
    assert!(stats["moves_out"]["no_epc"].as_u64() > Some(0), "{stats}");
}

#[test]
fn it_moves_out_when_the_pressure_has_passed() {
    let mut lent = Lent::case(&["--after", "48MB"], Linking::Pie, "swell");
    lent.expect("full");
    lent.await_place(true);
    lent.running.send("\n");
    lent.expect("freed");
    lent.await_place(false);
    let (outcome, stats) = lent.finish();
    outcome.success();
    assert_eq!(stats["moves_out"]["relief"], 1);
}

#[test]
fn it_moves_out_for_what_it_cannot_forward() {
    let mut lent = Lent::case(&["--after", "1KB"], Linking::Pie, "unforwardable");
    for _ in 0..9 {
        lent.expect("next");
        lent.ask("--borrow").success();
        lent.running.send("\n");
    }
    lent.expect("replaced");
    lent.ask("--borrow").success();
    let (outcome, stats) = lent.finish();
    assert_eq!(outcome.status, 7);
    assert!(
        stats["moves_out"]["exception"].as_u64() >= Some(3),
        "{stats}"
    );
    assert!(stats["moves_out"]["call"].as_u64() >= Some(6), "{stats}");
    assert_eq!(stats["last_unforwarded_call"], 59);
}

#[test]
fn calls_inside_give_what_linux_gives() {
    for linking in [Linking::Pie, Linking::NonPie] {
        let mut lent = Lent::case(&["--after", "1KB"], linking, "unchanged");
        lent.expect("next");
        lent.ask("--borrow").success();
        lent.running.send("\n");
        let (outcome, stats) = lent.finish();
        outcome.success();
        assert!(stats["moves_in"] == 1 && stats["epc_bytes"] != 0, "{stats}");
    }
}

#[test]
fn it_follows_a_wrapper_and_passes_on_signals() {
    let python = "import signal, sys\nsignal.signal(15, lambda *_: sys.exit(9))\nprint(sum(range(10**6)), flush=True)\nsignal.pause()";
    let lent = Lent::start(
        &["--after", "1KB"],
        &["env", "A=1", "/usr/bin/python3", "-c", python],
    );
    lent.expect("499999500000");
    lent.ask("--borrow").success();
    Outcome::of(Command::new("sh").args(["-c", &format!("kill {}", lent.running.id())])).success();
    assert_eq!(lent.finish().0.status, 9);
}

#[test]
fn a_program_that_cannot_move_just_runs() {
    for (linking, reason) in [
        (Linking::Static, "linked statically"),
        (Linking::Musl, "glibc"),
    ] {
        let lent = Lent::case(&["--after", "1KB"], linking, "swell");
        lent.expect("full");
        assert!(lent.ask("--borrow").stderr.contains(reason));
        lent.finish().0.success();
    }
    if !fs::exists("/dev/sgx_enclave").unwrap() {
        let mut command = lend(&["--after", "1KB", "--", "sh", "-c", "echo ran; exit 4"]);
        command.env_remove("SGX_MODE");
        let outcome = output(command);
        assert!(
            outcome.status == 4
                && outcome.stdout == "ran\n"
                && outcome.stderr.contains("occlum doctor")
        );
    }
}

#[test]
fn mistakes_are_named() {
    for (arguments, status, words) in [
        (&["--", "/no/such"][..], 127, "cannot run \"/no/such\""),
        (&["--after", "much", "true"], 1, "--after"),
        (&["--stats", "/no/such/file", "true"], 1, "--stats"),
        (
            &["--return", "1"],
            1,
            "neither an `occlum lend` nor its program",
        ),
        (&[], 1, "PROGRAM"),
    ] {
        let outcome = output(lend(arguments));
        assert!(
            outcome.status == status && outcome.stderr.contains(words),
            "{}",
            outcome.stderr
        );
    }
    assert!(
        output(lend(&["--help"]))
            .stdout
            .contains("protects nothing")
    );
    assert_eq!(output(lend(&["sh", "-c", "kill -9 $$"])).status, 137);
}
