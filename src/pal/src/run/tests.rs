//! Whole runs on the emulator, of an enclave that replays a script of host calls.

#![allow(unsafe_code)]

use std::arch::global_asm;
use std::process::Command;
use std::{env, thread};

use bellows_abi::call::{AbortCause, Counters, Ending, HostCall, Launch, Report};
use bellows_abi::image::ImageRoot;
use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_abi::policy::Policy;

use crate::blueprint::encode;
use crate::testing::{IDENTITY, KEY, USER, config, tiny_elf};
use crate::{EmulatorOptions, Error, Machine, Outcome, SignedEnclave, run};

/// A step: 64 bytes of request, then 64 of data.
type Step = [u8; 128];
/// Raises #UD, which the handler skips.
const TRAP: Step = [0xff; 128];
/// Raises #UD, and so does the handler.
const DOUBLE_TRAP: Step = [0xfe; 128];
const FOREVER: HostCall = HostCall::Wait {
    slot: 0,
    seen: 0,
    timeout_ns: None,
};

// Each thread's script follows the code. An entry after a call that failed is refused.
global_asm!(
    ".pushsection .rodata",
    ".globl SCRIPT_PLAYER",
    "SCRIPT_PLAYER:",
    "mov rbx, rcx",
    "cmp edi, 2",
    "je 3f",
    "cmp qword ptr [rsi + 120], 0",
    "js 5f",
    "2: imul r8, qword ptr gs:[64], 1792",
    "lea rax, [rip + 6f]",
    "add r8, rax",
    "add r8, gs:[256]",
    "add qword ptr gs:[256], 128",
    "movzx edx, byte ptr [r8]",
    "cmp edx, 0xfe",
    "jb 7f",
    "ud2",
    "jmp 2b",
    "7: mov rdi, rsi",
    "mov rsi, r8",
    "mov ecx, 64",
    "rep movsb",
    "add rdi, 64",
    "mov ecx, 64",
    "rep movsb",
    "jmp 4f",
    // The end of SSA frame 0 holds the saved RDX and RIP.
    "3: mov rax, gs:[40]",
    "add qword ptr [rax + 4048], 2",
    "cmp byte ptr [rax + 3928], 0xfe",
    "jne 5f",
    "ud2",
    "4: xor edi, edi",
    "5: mov eax, 4",
    "enclu",
    ".org SCRIPT_PLAYER + 256",
    "6:",
    ".popsection",
);

unsafe extern "C" {
    // SAFETY: the assembly above defines exactly this many constant bytes.
    safe static SCRIPT_PLAYER: [u8; 256];
}

fn step(call: HostCall, data: &[u8]) -> Step {
    let (mut step, request) = ([0; 128], encode(&call));
    step[..request.len()].copy_from_slice(&request);
    step[64..][..data.len()].copy_from_slice(data);
    step
}

/// A process holds one enclave, so the calling test runs again in a child, which plays the
/// scripts and calls `check`.
fn play(main: &[Step], background: &[Step], check: impl FnOnce(Result<Outcome, Error>)) {
    const CHILD: &str = "BELLOWS_TEST_CHILD";
    if env::var_os(CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .args(["--exact", thread::current().name().unwrap()])
            .env(CHILD, "");
        let output = child.output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        return;
    }
    let mut code = [&SCRIPT_PLAYER, main.as_flattened()].concat();
    code.resize(2048, 0);
    code.extend(background.as_flattened());
    let config = config(Policy::Adaptive);
    let signed = SignedEnclave::sign(
        &tiny_elf(&code),
        config,
        ImageRoot::default(),
        IDENTITY,
        &KEY,
    );
    let signed = SignedEnclave::from_bytes(&signed.unwrap().to_bytes()).unwrap();
    let image = tempfile::NamedTempFile::new().unwrap();
    let machine = Machine::Emulator(EmulatorOptions::default());
    check(run(
        &signed,
        machine,
        &env::temp_dir(),
        image.path(),
        Launch::default(),
    ));
}

fn fails_with(main: &[Step], background: &[Step], words: &str) {
    play(main, background, |result| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    });
}

#[test]
fn calls_and_exceptions_are_served_and_counted() {
    let counters = Counters {
        libos_stall_ns: 2_000_000_000,
        ..Counters::default()
    };
    let report = encode(&Report {
        ending: Ending::Exited(42),
        has_lost_files: false,
        counters,
    });
    let calls = [
        HostCall::Launch,
        HostCall::Clock,
        HostCall::Cpuid {
            leaf: 1,
            subleaf: 0,
        },
        HostCall::Started,
        HostCall::Populate(PageRange::sized(USER, 5 * PAGE_SIZE)),
        HostCall::AllowExec(PageRange::page_of(4 << 30)),
        HostCall::Wait {
            slot: 1,
            seen: 0,
            timeout_ns: Some(1),
        },
        HostCall::DrainRing,
    ];
    let mut script = calls.map(|call| step(call, &[])).to_vec();
    script.extend([
        TRAP,
        TRAP,
        step(HostCall::Exit { len: report.len() }, &report),
    ]);
    play(&script, &[], |result| {
        let Outcome {
            ending,
            loss,
            stats,
        } = result.unwrap();
        assert_eq!(loss, None);
        assert_eq!(ending, Ending::Exited(42));
        assert_eq!(stats.app_stall_seconds, stats.machine_stall_seconds + 2.0);
        let json = serde_json::to_value(stats).unwrap();
        assert_eq!(json["leaves"]["eaug"], 5);
        assert_eq!(json["app_exits"], 9 + 2 * 2);
        assert_eq!(json["host_calls"]["populate"], 1);
        assert_eq!(json["timing"], "emulated");
        assert_eq!(json["policy"], "adaptive");
    });
}

#[test]
fn an_abort_on_the_background_thread_ends_the_run() {
    let main = [HostCall::StartBackground, FOREVER].map(|call| step(call, &[]));
    let abort = step(
        HostCall::Abort {
            cause: AbortCause::Violation,
            len: 4,
        },
        b"lies",
    );
    fails_with(&main, &[abort], "a violation by the host: lies");
}

#[test]
fn an_exception_in_the_handler_is_fatal() {
    fails_with(
        &[DOUBLE_TRAP],
        &[],
        "handler failed with exception 6 (code 0x0, address 0x0)",
    );
}

#[test]
fn a_driver_error_reaches_the_enclave_and_a_refusal_ends_the_run() {
    let trim_a_hole = step(HostCall::Trim(PageRange::page_of(USER)), &[]);
    fails_with(
        &[trim_a_hole],
        &[],
        "refused the entry that ends a host call",
    );
}

#[test]
fn a_length_past_the_call_block_ends_the_run() {
    fails_with(
        &[step(HostCall::Log { len: usize::MAX }, &[])],
        &[],
        "exceed a call block",
    );
}
