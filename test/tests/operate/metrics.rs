//! `--metrics` and `occlum top`.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use assert_cmd::Command;
use bellows_test::Outcome;

use crate::fixture::{DEBUGGEE, has_in_order, instance, refused, waiting_shell};

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

fn ask(address: &str, request: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

/// The metrics, which `promtool` has checked.
fn scrape(address: &str) -> String {
    let reply = ask(address, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    let body = reply
        .strip_prefix("HTTP/1.1 200 ")
        .unwrap()
        .split_once("\r\n\r\n")
        .unwrap()
        .1;
    Outcome::of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .write_stdin(body),
    )
    .success();
    body.into()
}

fn value(metrics: &str, name: &str) -> Option<u64> {
    metrics.lines().find_map(|line| {
        line.strip_prefix("bellows_")?
            .strip_prefix(name)?
            .strip_prefix(' ')?
            .parse()
            .ok()
    })
}

#[test]
fn a_production_run_gives_what_the_host_can_count() {
    let (instance, address) = (instance(false), free_address());
    instance
        .tune("policy", "demand")
        .tune("commit_limit", "200MB")
        .build();
    let _running = waiting_shell(
        &instance,
        &["--metrics", &address],
        "echo x >/root/note; sync",
    );
    let _silent = TcpStream::connect(&address).unwrap();
    let before = scrape(&address);
    assert_eq!(value(&before, "epc_limit_bytes"), Some(200 << 20));
    let store = value(&before, "store_size_bytes{source=\"./run/mount/__ROOT\"}");
    assert_eq!(
        store,
        Some(fs::metadata(instance.store()).unwrap().len()),
        "{before}"
    );
    assert!(
        !before.contains("state") && !before.contains("heap"),
        "{before}"
    );

    // It touches 8 MB of stack, which goes back as it dies.
    instance.occlum("exec", &[DEBUGGEE, "overflow"]);
    let after = scrape(&address);
    let growth = |name| value(&after, name).unwrap() - value(&before, name).unwrap();
    for name in [
        "epc_pages_added_total",
        "epc_pages_trimmed_total",
        "exits_total{cause=\"exception\"}",
    ] {
        assert!(growth(name) >= 1000, "{name}: {before}{after}");
    }
    assert!(
        growth("exits_total{cause=\"host_call\"}") > 0
            && growth("host_calls_total{call=\"trim\"}") > 0
    );
    assert!((4 << 20..200 << 20).contains(&value(&after, "epc_held_bytes").unwrap()));

    assert!(ask(&address, "GET / HTTP/1.0\r\n\r\n").starts_with("HTTP/1.1 404 "));
    assert!(ask(&address, "\x16\x03\x01\r\n\r\n").starts_with("HTTP/1.1 400 "));
    let top = instance.occlum("top", &["--once"]).success().stdout;
    has_in_order(
        &top,
        &[
            "processes 1",
            "commit_limit 200.00 MiB",
            "Pages ",
            "Exits ",
            "Store ",
            "Only a debuggable",
        ],
    );
    assert!(!top.contains("in use") && !top.contains("sh -c"), "{top}");
}

#[test]
fn a_debuggable_server_gives_states_and_processes() {
    let (instance, address) = (instance(true), free_address());
    instance.build();
    let taken = TcpListener::bind(&address).unwrap();
    refused(
        instance.occlum("start", &["--metrics", &address]),
        "choose another address",
    );
    refused(
        instance.occlum("start", &["--metrics", "9464"]),
        "such as 127.0.0.1:9464",
    );
    drop(taken);
    instance.occlum("start", &["--metrics", &address]).success();
    let program = instance.spawn("exec", &[DEBUGGEE, "wait", "\x1b[2J"]);
    let (ready, metrics, top) = (program.line(), scrape(&address), instance.spawn("top", &[]));
    let mut screens = String::new();
    while screens.matches("debuggee wait").count() < 2 {
        screens += &(top.line() + "\n");
    }
    instance.occlum("stop", &[]).success();

    assert_eq!(ready, "ready");
    assert!(
        value(&metrics, "epc_state_bytes{state=\"in_use\"}") > Some(0)
            && value(&metrics, "epc_limit_bytes").is_none()
    );
    has_in_order(
        &screens,
        &[
            "in use ",
            "THREADS",
            "  3 ",
            "iB debuggee wait \\u{1b}[2J\n",
            "/s)",
        ],
    );
    assert!(
        top.finish()
            .success()
            .stdout
            .ends_with("The enclave has ended.\n")
    );
}
