//! The environment variables.

use std::fs;

use crate::preloaded;

#[test]
fn a_bad_option_is_refused_by_name_before_the_program_starts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad"), r#"{"version": 1, "eaug": -1}"#).unwrap();
    fs::write(folder.path().join("huge"), " ".repeat(65_537)).unwrap();
    for (name, value, remedy) in [
        ("SGXEMU_TIMED", "yes", "give 0 or 1"),
        ("SGXEMU_HOST_READ", "", "give returns or faults"),
        ("SGXEMU_AEX_NOTIFY", "on", "give 0 or 1"),
        ("SGXEMU_CPUID", "off", "give auto or patch"),
        ("SGXEMU_EPC_MIB", "0", "from 1 to 1048576"),
        ("SGXEMU_EPC_MIB", "4G", "from 1 to 1048576"),
        ("SGXEMU_COSTS", "missing", "No such file"),
        ("SGXEMU_COSTS", "bad", "`eaug` is -1"),
        ("SGXEMU_COSTS", "huge", "at most 65536 bytes"),
        ("SGXEMU_STATS", "missing/stats", "a folder that exists"),
        ("SGXEMU_TIME", "1", "no such option"),
    ] {
        let output = preloaded("/bin/pwd")
            .current_dir(&folder)
            .env(name, value)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.starts_with(&format!("libsgxemu: {name} is {value:?}")),
            "{message}"
        );
        assert!(message.contains(remedy), "{message}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
}
