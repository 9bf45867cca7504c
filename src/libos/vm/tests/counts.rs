//! What each policy costs, by the events that the machine counts.

use std::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::{Policy, Tuning};
use bellows_vm::{Error, Kind, Placement, Request};

use bellows_fake::{Access, Counts, FLOOR, RESERVE_PAGES, Rig, Worker, plain};

const SPAN_PAGES: usize = (32 << 30) / PAGE_SIZE;
const STATIC_PAGES: usize = 1000;

fn preset(policy: Policy) -> Tuning {
    policy.tuning(STATIC_PAGES * PAGE_SIZE)
}

fn rig(tuning: Tuning) -> Rig {
    Rig::new(tuning, Worker::Prompt, SPAN_PAGES, 0)
}

fn keeping_nothing() -> Tuning {
    Tuning {
        cache_keep: 0,
        cache_decay_ms: 100,
        ..preset(Policy::Adaptive)
    }
}

fn limited(tuning: Tuning, room: usize) -> Rig {
    rig(Tuning {
        commit_limit: Some((room + room.div_ceil(512) + RESERVE_PAGES) * PAGE_SIZE),
        ..tuning
    })
}

fn reserve(rig: &Rig, count: usize, kind: Kind, perms: Perms) -> PageRange {
    let request = Request {
        kind,
        perms,
        ..plain(count, Placement::Anywhere)
    };
    rig.program.reserve(request, None).unwrap()
}

/// Maps, writes and frees `count` pages.
fn churn(rig: &Rig, count: usize) -> Counts {
    let range = rig.map(count);
    rig.check_zeros(range);
    rig.stamp(range.pages());
    rig.program.release(range).unwrap();
    rig.counts()
}

/// Writes to sparse memory until the limit refuses, and returns the pages left.
fn fill_to_limit(rig: &Rig) -> impl Iterator<Item = usize> + use<> {
    let mut pages = reserve(rig, 2000, Kind::Sparse, Perms::RW).pages();
    let error = pages.find_map(|page| rig.access(page, Access::Write(1), None).err());
    assert_eq!(error, Some(Error::CommitLimit));
    pages
}

#[test]
fn eight_gigabytes_cost_nothing_until_touched() {
    for (policy, kind, perms) in [
        (Policy::Adaptive, Kind::Dense, Perms::RW),
        (Policy::Demand, Kind::Dense, Perms::RW),
        (Policy::Retain, Kind::Stack, Perms::RW),
        (Policy::Eager, Kind::Sparse, Perms::RW),
        (Policy::Batched, Kind::Dense, Perms::empty()),
    ] {
        let rig = rig(preset(policy));
        let before = (rig.counts(), rig.manager.usage());
        let range = reserve(&rig, (8 << 30) / PAGE_SIZE, kind, perms);
        rig.program.discard(range, None).unwrap();
        rig.idle();
        rig.program.release(range).unwrap();
        assert_eq!((rig.counts(), rig.manager.usage()), before, "{policy:?}");
    }
}

#[test]
fn sequential_faults_grow_the_window() {
    for kind in [Kind::Sparse, Kind::Stack] {
        let rig = rig(preset(Policy::Adaptive));
        let range = reserve(&rig, 4096, kind, Perms::RW);
        match kind {
            Kind::Stack => rig.stamp(range.pages().rev()),
            _ => rig.stamp(range.pages()),
        }
        let counts = rig.counts();
        assert!(counts.faults < 4096 / 32, "{kind:?}: {counts:?}");
        assert!(
            counts.added_by_worker > 4096 / 10 * 9,
            "{kind:?}: {counts:?}"
        );
    }
}

#[test]
fn scattered_faults_commit_one_page_each() {
    let rig = rig(preset(Policy::Adaptive));
    let range = rig.map(1 << 18);
    rig.stamp((0..200).map(|i| range.start() + i * 40_507 % (1 << 18) * PAGE_SIZE));
    rig.idle();
    assert_eq!((rig.counts().faults, rig.counts().added), (200, 200));
}

#[test]
fn a_freed_range_is_reused_with_nothing_added() {
    let rig = rig(preset(Policy::Adaptive));
    churn(&rig, 600);
    rig.run_for(Duration::from_millis(20));
    let before = rig.counts();
    let after = churn(&rig, 600);
    assert_eq!(before.zeroed, 600, "the background zeroes what was freed");
    let (closes, opens) = (before.closes + 1, before.opens + 1);
    assert_eq!(
        after,
        Counts {
            closes,
            opens,
            ..before
        }
    );
}

#[test]
fn speculation_is_trimmed_unless_it_was_written() {
    let rig = rig(keeping_nothing());
    let range = rig.map(600);
    rig.run_for(Duration::from_millis(20));
    let written = || range.pages().step_by(7);
    rig.stamp(written());
    rig.idle();
    assert_eq!(rig.resident(), written().len());
    rig.check_stamps(written());
    assert_eq!(rig.counts().faults, 0);
}

#[test]
fn one_processor_does_nothing_in_the_background() {
    let rig = rig(preset(Policy::Adaptive));
    rig.fake.state().has_one_processor = true;
    churn(&rig, 600);
    assert_eq!(rig.fake.state().due, [None; _]);
    let counts = rig.counts();
    assert_eq!((counts.added, counts.added_by_worker), (600, 0));
    assert!(counts.faults + counts.populates < 20, "{counts:?}");
}

#[test]
fn a_large_heap_finds_its_next_step_ready() {
    let rig = rig(preset(Policy::Adaptive));
    let mut end = reserve(&rig, 100_000, Kind::Held, Perms::empty()).start();
    let mut grow = |count| {
        let request = plain(count, Placement::Replace(end));
        let range = rig.program.reserve(request, None).unwrap();
        end = range.end();
        rig.stamp(range.pages());
        rig.run_for(Duration::from_millis(200));
        rig.counts().faults
    };
    grow(30_000);
    assert_eq!(grow(6000), grow(6000));
}

#[test]
fn unused_speculative_pages_are_not_read_through_again_and_again() {
    let rig = rig(preset(Policy::Adaptive));
    rig.map(2000);
    for _ in 0..10 {
        rig.stamp(rig.map(400).pages());
        rig.run_for(Duration::from_millis(20));
    }
    let found_zero = rig.counts().found_zero;
    assert!((1..2000).contains(&found_zero), "{found_zero}");
}

#[test]
fn holes_between_fixed_mappings_hold_no_memory() {
    let rig = rig(preset(Policy::Adaptive));
    for index in 0..500 {
        let request = plain(1, Placement::Exactly(FLOOR + 2 * index * PAGE_SIZE));
        rig.stamp(rig.program.reserve(request, None).unwrap().pages());
        rig.run_for(Duration::from_micros(100));
    }
    assert_eq!(rig.resident(), 500);
}

#[test]
fn sparse_mappings_use_the_head_start() {
    let rig = Rig::new(preset(Policy::Batched), Worker::Dead, SPAN_PAGES, 1000);
    rig.stamp(reserve(&rig, 500, Kind::Sparse, Perms::RW).pages());
    assert_eq!(rig.counts().added, 0);
}

/// An enclave with 4000 freed pages, run until they are due to be trimmed.
fn with_stale_cache(trim_budget_permille: u32) -> Rig {
    let rig = rig(Tuning {
        trim_budget_permille,
        commit_ahead: 0,
        ..keeping_nothing()
    });
    churn(&rig, 4000);
    rig.run_for(Duration::from_millis(50));
    assert_eq!(rig.counts().trimmed, 0, "the cache is still young");
    rig.run_for(Duration::from_millis(50));
    rig
}

#[test]
fn busy_trimming_keeps_to_its_budget() {
    for permille in [0, 1, 3] {
        let rig = with_stale_cache(permille);
        rig.run_for(Duration::from_secs(5));
        // A page costs a running thread an interrupt, which takes 6.5 to 10 microseconds.
        let budget_micros = 5000 * permille as usize;
        let trimmed = rig.counts().trimmed;
        assert!(
            (budget_micros / 10..=budget_micros * 2 / 13).contains(&trimmed),
            "{trimmed} at {permille}"
        );
    }
}

#[test]
fn idle_trimming_does_not_wait() {
    let rig = with_stale_cache(1);
    rig.fake.state().idle_mark = Some(7);
    rig.run_for(Duration::from_millis(100));
    assert_eq!(rig.resident(), 0);
}

#[test]
fn the_limit_takes_the_cache_and_speculation_before_it_refuses() {
    let rig = limited(preset(Policy::Adaptive), 500);
    rig.map(200);
    churn(&rig, 100);
    rig.run_for(Duration::from_millis(20));
    _ = fill_to_limit(&rig);
    let state = rig.fake.state();
    let written = bellows_fake::Frame::Accepted(Perms::RW, 1);
    assert!(state.frames.values().all(|&frame| frame == written));
    assert_eq!(state.epc(), 500);
}

#[test]
fn refused_touches_at_the_limit_hold_no_memory() {
    let rig = limited(preset(Policy::Demand), 100);
    let guard = reserve(&rig, 300, Kind::Dense, Perms::empty());
    let untouched = fill_to_limit(&rig);
    for (guard, page) in guard.pages().zip(untouched) {
        assert_eq!(rig.read(guard), Err(Error::Denied));
        assert_eq!(rig.read(page), Err(Error::CommitLimit));
        assert_eq!(
            rig.read(page),
            Err(Error::CommitLimit),
            "trying again gains nothing"
        );
    }
}

#[test]
fn static_changes_no_page() {
    let rig = Rig::new(
        preset(Policy::Static),
        Worker::Dead,
        STATIC_PAGES,
        STATIC_PAGES,
    );
    let before = rig.counts();
    churn(&rig, 100);
    assert_eq!(
        churn(&rig, 100),
        Counts {
            zeroed: 200,
            closes: before.closes + 2,
            opens: 2,
            ..before
        }
    );
}

#[test]
fn eager_commits_at_map_and_trims_at_unmap() {
    let rig = rig(preset(Policy::Eager));
    let counts = churn(&rig, 100);
    assert_eq!(
        (counts.added_by_accept, counts.faults, counts.trimmed),
        (100, 0, 100)
    );
}

#[test]
fn demand_takes_a_fault_for_each_page_and_trims_at_unmap() {
    let rig = rig(preset(Policy::Demand));
    let counts = churn(&rig, 100);
    assert_eq!(
        (counts.added, counts.faults, counts.trimmed),
        (100, 100, 100)
    );
}

#[test]
fn retain_commits_a_mapping_on_its_fourth_fault_and_keeps_it() {
    let rig = rig(preset(Policy::Retain));
    let counts = churn(&rig, 100);
    assert_eq!((counts.added, counts.faults, counts.zeroed), (100, 4, 100));
    rig.idle();
    assert_eq!(rig.resident(), 100);
}

#[test]
fn batched_exits_once_a_batch_and_caches_fifteen_percent() {
    let rig = rig(preset(Policy::Batched));
    let counts = churn(&rig, 200);
    assert_eq!(
        (counts.populates, counts.added_by_accept, counts.faults),
        (1, 0, 0)
    );
    assert_eq!(rig.resident(), STATIC_PAGES * 15 / 100);
    rig.map(rig.resident());
    rig.stamp(reserve(&rig, 64, Kind::Sparse, Perms::RW).pages());
    assert_eq!(rig.counts().faults, 8);
}

/// The version pages that so many bursts take, with the enclave `below` a multiple of 512 pages.
fn versions_for_bursts(below: usize, burst: usize, rounds: usize) -> usize {
    let rig = rig(Tuning {
        commit_ahead: 0,
        fault_around_max: PAGE_SIZE,
        ..keeping_nothing()
    });
    let round = || {
        let range = rig.map(burst);
        rig.stamp(range.pages());
        rig.program.release(range).unwrap();
        rig.idle();
    };
    let held = reserve(&rig, 1024, Kind::Sparse, Perms::RW);
    for page in held
        .pages()
        .take_while(|_| rig.manager.usage().held + below < 1024)
    {
        rig.stamp([page]);
    }
    let before = rig.manager.usage().versions;
    (0..rounds).for_each(|_| round());
    rig.manager.usage().versions - before
}

#[test]
fn an_enclave_does_not_hover_at_a_multiple_of_512_pages() {
    assert_eq!(versions_for_bursts(20, 40, 50), 1);
}

#[test]
fn the_waste_of_version_pages_ends() {
    let wasted = [200, 400].map(|rounds| versions_for_bursts(300, 400, rounds));
    assert!(
        wasted[0] == wasted[1] && (2..100).contains(&wasted[0]),
        "{wasted:?}"
    );
}

/// Grows a break by `count` pages in steps, into held addresses that start at `start`.
fn grow_break(rig: &Rig, start: usize, count: usize) {
    const STEP: usize = 256;
    let held = Request {
        kind: Kind::Held,
        perms: Perms::empty(),
        ..plain(1 << 17, Placement::Exactly(start))
    };
    rig.program.reserve(held, None).unwrap();
    for piece in PageRange::sized(start, count * PAGE_SIZE).pieces(STEP) {
        rig.program
            .reserve(plain(STEP, Placement::Replace(piece.start())), None)
            .unwrap();
        rig.stamp(piece.pages());
        rig.run_for(Duration::from_millis(4));
    }
}

#[test]
fn a_break_grows_at_the_expense_of_the_cache() {
    const PAGES: usize = 16 << 10;
    let rig = rig(Tuning {
        cache_keep: 0,
        cache_decay_ms: 60_000,
        ..preset(Policy::Adaptive)
    });
    churn(&rig, PAGES);
    grow_break(&rig, 8 << 30, PAGES);
    let peak = rig.manager.usage().peak;
    assert!(peak < PAGES + PAGES / 2, "{peak}");
}

#[test]
fn pages_ahead_of_all_breaks_have_one_budget() {
    const PAGES: usize = 2 << 10;
    const BREAKS: usize = 12;
    let rig = rig(Tuning {
        background_trim: false,
        ..preset(Policy::Adaptive)
    });
    (0..BREAKS).for_each(|index| grow_break(&rig, (8 + index) << 30, PAGES));
    let ahead = rig.manager.usage().peak - BREAKS * PAGES;
    assert!(ahead <= (32 << 20) / PAGE_SIZE, "{ahead}");
}
