//! Building the test enclave and its host, and running its cases.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use bellows_test::{Outcome, cached, occlum, signing_key, source};
use serde_json::Value;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

/// How the SDK's samples link an enclave.
const LINK: &str = "-nostdlib -nostartfiles -Wl,--no-undefined,-Bstatic,-Bsymbolic,-pie \
    -Wl,-eenclave_entry,--export-dynamic,--gc-sections,-z,relro,-z,now,-z,noexecstack";
const STOCK: [&str; 5] = ["bit_array", "ema", "emalloc", "emm_private", "sgx_mm"];
pub const EXPORTS: &str = include_str!("../../../src/sdk/sgx-mm/exports.txt");

fn sources() -> PathBuf {
    source("../sdk")
}

/// Runs a script in `folder`, with the command on `PATH` and this file's folders in variables.
pub fn shell(folder: &Path, script: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder);
    let compile = format!("gcc @{}", source("compile_flags.txt").display());
    shell.env("OCCLUM", occlum()).env("SDK", sources());
    Outcome::of(shell.env("CC", compile).env("LINK", LINK))
}

/// A folder with the host, a stand-in for the SDK's `libsgx_trts.a`, and two enclaves.
pub static KIT: LazyLock<PathBuf> = LazyLock::new(|| {
    let files = WalkDir::new(sources())
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let inputs: Vec<_> = files
        .chain([occlum(), std::env::current_exe().unwrap()])
        .collect();
    let stamp = cached("sdk.stamp", &inputs, |stamp| {
        build(&stamp.with_file_name("sdk"));
        fs::write(stamp, "").unwrap();
    });
    stamp.with_file_name("sdk")
});

fn build(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder.join("runtime")).unwrap();
    fs::create_dir_all(folder.join("cases")).unwrap();
    // The stock manager's members define the ABI, share a private function and stop the enclave.
    let mut names = EXPORTS.lines();
    for member in STOCK {
        let mut text = String::from("void ema_private(void);\n");
        let own = names
            .by_ref()
            .take(4)
            .chain((member == "ema").then_some("ema_private"));
        text.extend(own.map(|name| format!("void {name}(void) {{ __builtin_trap(); }}\n")));
        text += &format!("void {member}_user(void) {{ ema_private(); }}\n");
        fs::write(folder.join(format!("runtime/{member}.c")), text).unwrap();
    }
    let script = r#"
        enclave="$CC -ffreestanding -fno-stack-protector -fPIE -c"
        (cd cases; $enclave "$SDK"/cases/*.c) & cases=$!
        (cd runtime; $enclave *.c "$SDK"/enclave/*.c "$SDK"/enclave/*.S; ar rcs ../libsgx_trts.a *.o)
        common=libsgx_enclave_common.so.1
        $CC -shared -fPIC "$SDK"/host/common.c "$SDK"/host/load.c -lcrypto -Wl,-soname,$common -o $common
        $CC -fPIC -c "$SDK"/host/main.c
        gcc main.o ./$common -Wl,-rpath,"$PWD" -o host
        gcc main.o ./$common -Wl,-rpath,"$PWD" -shared -o host.so
        wait $cases
        "$OCCLUM" sdk-patch libsgx_trts.a plain.a
        "$OCCLUM" sdk-patch --lazy-free 1MB libsgx_trts.a lazy.a
        for name in plain lazy; do
            gcc cases/*.o -Wl,--whole-archive $name.a -Wl,--no-whole-archive $LINK -o $name.enclave
        done"#;
    shell(folder, script).success();
}

/// The name of every case.
pub fn cases() -> Vec<String> {
    let symbols = shell(&KIT, "nm --format=just-symbols plain.enclave")
        .success()
        .stdout;
    let names = symbols
        .lines()
        .filter_map(|name| name.strip_prefix("case_"));
    names.map(String::from).collect()
}

/// What the host has preloaded, and how its processor treats the worker's reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Stock,
    Library,
    LibraryWhoseReadsFault,
    LibraryOnOneProcessor,
    /// The SDK's library comes in with a plug-in.
    LibraryUnderPython,
}

pub struct Run {
    pub outcome: Outcome,
    /// The emulator's counts, if the host got to its end.
    pub counts: Value,
}

impl Host {
    pub fn run(self, enclave: &str, case: &str) -> Run {
        let mut preload = occlum().with_file_name("libsgxemu.so").into_os_string();
        if self != Self::Stock {
            preload.push(":");
            preload.push(occlum().with_file_name("libbellows_sdk.so"));
        }
        let plug_in = "import ctypes, os, sys
exit(ctypes.CDLL('./host.so').run_case(*map(os.fsencode, sys.argv[1:])))";
        let processor = rustix::thread::sched_getcpu().to_string();
        let program: &[&str] = match self {
            Self::LibraryOnOneProcessor => &["taskset", "-c", &processor, "./host"],
            Self::LibraryUnderPython => &["/usr/bin/python3", "-c", plug_in],
            _ => &["./host"],
        };
        let stats = NamedTempFile::new().unwrap();
        let read = if self == Self::LibraryWhoseReadsFault {
            "faults"
        } else {
            "returns"
        };
        let mut command = Command::new(program[0]);
        command
            .args(&program[1..])
            .args([&format!("{enclave}.enclave"), case]);
        command.current_dir(&*KIT);
        command
            .env("LD_PRELOAD", preload)
            .env("SDK_KEY", signing_key());
        command
            .env("SGXEMU_STATS", stats.path())
            .env("SGXEMU_HOST_READ", read);
        let outcome = Outcome::of(&mut command);
        let stats: Value = serde_json::from_slice(&fs::read(&stats).unwrap()).unwrap_or_default();
        Run {
            outcome,
            counts: stats["enclaves"][0].clone(),
        }
    }

    /// Runs a case that must pass.
    pub fn pass(self, case: &str) -> Run {
        let run = self.run("plain", case);
        assert_eq!(
            run.outcome.status, 0,
            "{case} on {self:?}: {:?}",
            run.outcome
        );
        run
    }
}

impl Run {
    /// A number that the enclave or its host printed.
    pub fn figure(&self, name: &str) -> u64 {
        let lines = self
            .outcome
            .stdout
            .lines()
            .filter_map(|line| line.split_once(' '));
        lines.collect::<BTreeMap<_, _>>()[name].parse().unwrap()
    }

    /// A count of the emulator's, by its JSON pointer.
    pub fn count(&self, pointer: &str) -> u64 {
        let count = self.counts.pointer(pointer).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no {pointer} in {}", self.counts))
    }
}
