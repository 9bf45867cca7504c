//! What Occlum offers to programs beyond Linux: its spawn calls, `/dev/sgx` and its log.

use bellows_test::{Instance, Linking, Outcome, Program, on_emulator};
use serde_json::json;

#[test]
fn the_spawn_calls_do_what_posix_spawn_does() {
    let programs = [Linking::Pie, Linking::Musl].map(|it| Program::link("occlum_spawn", it));
    let instance = Instance::new(&programs);
    instance.build();
    for program in &programs {
        let stats = instance.run().check(program, "/tmp");
        if on_emulator() {
            stats.expect("epc_peak_bytes", 64 << 20..112 << 20);
        }
    }
}

/// The bytes on the first line of a case's output.
fn printed(outcome: Outcome) -> Vec<u8> {
    let stdout = outcome.success().stdout;
    let line = stdout.lines().next().unwrap();
    let byte = |at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
    (0..line.len()).step_by(2).map(byte).collect()
}

fn hex_line(bytes: &[u8]) -> String {
    let digits = bytes.iter().map(|byte| format!("{byte:02x}"));
    digits.chain(["\n".into()]).collect()
}

#[test]
fn the_device_gives_reports_and_keys() {
    let program = Program::compile("sgx_device");
    let instance = Instance::new([&program]);
    instance.build();
    let run = |case| printed(instance.run().output(&program.path, &[case]));
    instance.run().output(&program.path, &[]).success();

    let report = run("print_report");
    assert_eq!(hex_line(&report[64..96]), instance.print("mrenclave"));
    assert_eq!(hex_line(&report[128..160]), instance.print("mrsigner"));
    assert_eq!(run("print_edmm"), [1]);

    let refused = instance.occlum("run", &["--config-svn", "1", &program.path]);
    assert!(refused.status == 1 && refused.stderr.contains("metadata.enable_kss"));
    let unaffected = instance.run().env("OCCLUM_CONF_SVN", "1");
    assert_eq!(
        printed(unaffected.output(&program.path, &["print_report"])),
        report
    );

    instance.build_with("static");
    assert_eq!(run("print_edmm"), [0]);
}

#[test]
fn kss_values_reach_reports_and_keys() {
    let program = Program::compile("sgx_device");
    let instance = Instance::new([&program]);
    instance.set("metadata.version_number", 88).build();
    let run = |words: &[&str]| instance.occlum("run", words);
    let path = program.path.as_str();
    let signers_key = printed(run(&[path, "print_signers_key"]));
    instance
        .set("metadata.enable_kss", true)
        .set("metadata.family_id", json!({"high": "0x2", "low": "0x1"}))
        .set("metadata.ext_prod_id", json!({"high": "0xf4", "low": "3"}))
        .build();

    let [id, version] = ["--config-id=AQID", "--config-svn=258"];
    run(&[id, version, path]).success();
    let report = printed(run(&[id, version, path, "print_report"]));
    assert_eq!(report[32..48], (0xf4_u128 << 64 | 3).to_le_bytes());
    assert_eq!(report[48] & 0x80, 0x80);
    assert_eq!(report[192..196], [1, 2, 3, 0]);
    assert_eq!(report[258..262], [88, 0, 2, 1]);
    assert_eq!(report[304..320], (2_u128 << 64 | 1).to_le_bytes());
    let by_variables = (instance.run())
        .env("OCCLUM_CONF_ID_BASE64", "AQID")
        .env("OCCLUM_CONF_SVN", "258");
    assert_eq!(
        printed(by_variables.output(path, &["print_report"])),
        report
    );

    let key = |id| printed(run(&[id, path, "print_configured_key"]));
    assert_ne!(key(id), key("--config-id=AQIE"));
    assert_eq!(printed(run(&[id, path, "print_signers_key"])), signers_key);
    for (flag, words) in [("--config-id=!", "Base64"), ("--config-svn=65536", "65535")] {
        let refused = run(&[flag, path]);
        assert!(refused.status == 1 && refused.stderr.contains(words));
    }
}

#[test]
fn the_log_follows_its_level_and_a_release_enclave_logs_errors_at_most() {
    let program = Program::compile("sgx_device");
    let instance = Instance::new([&program]);
    let log = |level| {
        let run = instance.run().env("OCCLUM_LOG_LEVEL", level);
        let outcome = run.output(&program.path, &["epid_and_verification_are_refused"]);
        outcome.success().stderr
    };
    let levels = ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"];
    let shown = |level| {
        let log = log(level);
        levels.map(|name| log.contains(&format!("[{name}]")))
    };
    let first = |count| std::array::from_fn(|index| index < count);
    instance.build();
    for (index, level) in levels.into_iter().enumerate() {
        assert_eq!(shown(level), first(index + 1), "{level}");
    }
    assert_eq!(log("off") + &log("loud"), "");
    let errors = log("fatal");
    assert!(errors.contains("EPID group") && errors.contains("DCAP quote"));

    for (debuggable, disable_log) in [(true, Some(true)), (false, None), (false, Some(false))] {
        instance
            .set("metadata.debuggable", debuggable)
            .set("metadata.disable_log", disable_log)
            .build();
        assert_eq!(log("trace"), errors);
    }
}
