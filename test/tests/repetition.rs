//! What repeated work costs and leaves behind. On hardware, the emulator's counts are left out.

use bellows_test::{Instance, Program, Stats, native, on_emulator};

/// Half of what one page lost in each of 1,000 rounds would come to.
const EPC_SLACK: u64 = 2 << 20;
/// Half of what one word would.
const HEAP_SLACK: u64 = 4000;

struct Repetition {
    program: Program,
    instance: Instance,
}

impl Repetition {
    /// An enclave that gives back freed pages as soon as it can.
    fn new() -> Self {
        let program = Program::compile("repetition");
        let instance = Instance::new([&program]);
        instance.tune("cache_keep", "0B").tune("cache_decay_ms", 0);
        instance.tune("trim_budget_permille", 1000).build();
        Self { program, instance }
    }

    fn measure(&self, case: &str, count: u32) -> Stats {
        let count = count.to_string();
        let run = self.instance.run().input(&count);
        let (found, stats) = run.measure(&self.program.path, &[case]);
        assert_eq!(
            found.success(),
            native(&self.program.host_path, &[case], &count)
        );
        stats
    }

    fn expect_baseline(&self, case: &str) {
        let [few, many] = [10, 1000].map(|count| self.measure(case, count));
        let expect = |key, slack| many.expect(key, ..=few.get(key) + slack);
        expect("libos/heap_final_bytes", HEAP_SLACK);
        if on_emulator() {
            expect("epc_final_bytes", EPC_SLACK);
        }
    }
}

#[test]
fn spawns_leave_nothing_behind() {
    Repetition::new().expect_baseline("spawns");
}

#[test]
fn forks_leave_nothing_behind() {
    Repetition::new().expect_baseline("forks");
}

#[test]
fn threads_leave_nothing_behind() {
    Repetition::new().expect_baseline("threads");
}

#[test]
fn eight_threads_lose_no_byte_to_trimming() {
    let stats = Repetition::new().measure("eight_threads_churn", 200);
    if on_emulator() {
        stats.expect("leaves/emodt", 1..);
    }
}

#[test]
fn a_patched_getpid_takes_no_exit() {
    let program = Program::compile("repetition");
    let instance = Instance::new([&program]);
    // With no page to add or trim, two runs differ only by the calls.
    instance.build_with("static");
    let repetition = Repetition { program, instance };
    let [few, many] = [10, 1_000_000].map(|count| repetition.measure("getpids", count));
    if on_emulator() {
        many.expect("app_exits", ..=few.get("app_exits") + 10);
    }
}
