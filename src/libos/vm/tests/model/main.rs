//! Random calls and accesses, judged by a map of what each page should be.

mod cases;
mod oracle;

use bellows_abi::page::PAGE_SIZE;
use bellows_abi::policy::{Policy, Tuning};
use proptest::strategy::{Just, Strategy};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::oracle::{Oracle, SPAN_PAGES};

fn check(
    seed: u64,
    cases: u32,
    tuning: impl Strategy<Value = Tuning>,
    preadded: impl Strategy<Value = usize>,
) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases::case(tuning, preadded), |case| {
        let mut oracle = Oracle::new(&case);
        case.steps.iter().for_each(|&step| oracle.take(step));
        oracle.finish();
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error}");
    }
}

fn check_policy(policy: Policy, cases: u32) {
    let tuning = Just(policy.tuning(SPAN_PAGES * PAGE_SIZE));
    let preadded = if policy == Policy::Static {
        vec![SPAN_PAGES]
    } else {
        vec![0, 350]
    };
    check(
        policy as u64,
        cases,
        tuning,
        proptest::sample::select(preadded),
    );
}

#[test]
fn adaptive_follows_the_model() {
    check_policy(Policy::Adaptive, 400);
}

#[test]
fn static_follows_the_model() {
    check_policy(Policy::Static, 100);
}

#[test]
fn eager_follows_the_model() {
    check_policy(Policy::Eager, 100);
}

#[test]
fn demand_follows_the_model() {
    check_policy(Policy::Demand, 100);
}

#[test]
fn retain_follows_the_model() {
    check_policy(Policy::Retain, 100);
}

#[test]
fn batched_follows_the_model() {
    check_policy(Policy::Batched, 100);
}

#[test]
fn any_mix_of_knobs_follows_the_model() {
    check(
        100,
        800,
        cases::knobs(),
        proptest::sample::select(vec![0, 40, 350]),
    );
}
