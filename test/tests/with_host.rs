//! What passes between a running program and the host: bytes, signals and resolver files.

#[path = "with_host/tune.rs"]
mod tune;

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use bellows_test::{Instance, Outcome, Program, native};

fn built() -> (Program, Instance) {
    let program = Program::compile("with_host");
    let instance = Instance::new([&program]);
    instance.build();
    (program, instance)
}

/// Gives `run` a port, and checks what arrives there.
fn expect_bytes(run: impl FnOnce(&str) -> Outcome) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let reader = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        // A late reader leaves bytes on their way when the program exits.
        thread::sleep(Duration::from_millis(200));
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        bytes
    });
    run(&port.to_string()).success();
    let expected: Vec<u8> = (0..251).cycle().take(4 << 20).chain(*b"!").collect();
    let found = reader.join().unwrap();
    assert_eq!(found.len(), expected.len());
    assert!(found == expected, "the bytes differ");
}

#[test]
fn bytes_written_just_before_exit_arrive() {
    let (program, instance) = built();
    let args = ["sends_and_exits"];
    expect_bytes(|port| native(&program.host_path, &args, port));
    expect_bytes(|port| instance.run().input(port).output(&program.path, &args));
    instance.set("resource_limits.exitless", false).build();
    expect_bytes(|port| instance.run().input(port).output(&program.path, &args));
}

/// Sends each signal to the process that `run` starts, once a file in `folder` asks for it.
fn signalled(folder: &Path, run: impl FnOnce() -> Outcome + Send) -> Outcome {
    let (tell, told) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let runner = scope.spawn(move || {
            tell.send(fs::canonicalize("/proc/thread-self").unwrap())
                .unwrap();
            run()
        });
        let children = told.recv().unwrap().join("children");
        for signal in ["INT", "TERM"] {
            while !folder.join(signal).exists() {
                if runner.is_finished() {
                    return runner.join().unwrap();
                }
                thread::sleep(Duration::from_millis(5));
            }
            let child: u32 = fs::read_to_string(&children)
                .unwrap()
                .trim()
                .parse()
                .unwrap();
            native("/bin/sh", &["-c", &format!("kill -{signal} {child}")], "").success();
        }
        runner.join().unwrap()
    })
}

#[test]
fn the_hosts_signals_reach_a_handler() {
    const CASE: &str = "handles_two_signals";
    let (program, instance) = built();
    let scratch = instance.path("native");
    fs::create_dir(&scratch).unwrap();
    let expected = signalled(&scratch.join(CASE), || {
        native(
            &program.host_path,
            &["-C", scratch.to_str().unwrap(), CASE],
            "",
        )
    });
    let found = signalled(&instance.path(CASE), || {
        instance.run().output(&program.path, &["-C", "/host", CASE])
    });
    assert_eq!(found.success(), expected.success());
}

#[test]
fn the_resolver_files_are_the_hosts() {
    let (program, instance) = built();
    instance.write("image/etc/hosts", "127.0.0.1 from-the-image\n");
    let args = ["prints_the_resolver_files"];
    let found = instance.build().run().output(&program.path, &args);
    assert_eq!(found.success(), native(&program.host_path, &args, ""));
}
