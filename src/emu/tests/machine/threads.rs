//! Interrupts, and what happens when threads meet.
//!
//! A test that needs two operations to overlap makes one of them last a third of a second.

use std::thread::{scope, yield_now};

use bellows_emu::{Costs, HostRead, Options, Role};
use libc::{EBUSY, EFAULT};

use crate::code::{Route, Routine};
use crate::harness::{
    DATA, EENTER, EMODPE, Enclave, GP, NEW_PAGE, PAGE, R, RESTRICT, RETYPE, Spinner, TRIMMED,
    on_both_routes,
};

const SLOW: f64 = 1e6;

fn timed(costs: Costs) -> Enclave {
    Enclave::start(
        Options {
            timed: true,
            costs,
            ..Options::default()
        },
        Route::Thunk,
    )
}

fn await_leaf(enclave: &Enclave, leaf: &str) {
    while enclave.count(leaf) == 0 {
        yield_now();
    }
}

#[test]
fn every_running_thread_is_interrupted_for_every_page() {
    const PAGES: usize = 50;
    const ROUNDS: usize = 200;
    on_both_routes(|enclave| {
        let spinners = [Spinner::default(), Spinner::default()];
        scope(|scope| {
            for (index, (role, leaf)) in [(Role::App, EMODPE), (Role::Background, 0)]
                .into_iter()
                .enumerate()
            {
                let spinner = &spinners[index];
                scope.spawn(move || {
                    enclave.device.set_thread_role(role);
                    let thread = enclave.thread(index + 1);
                    let call = thread.hold_state(leaf, enclave.base + DATA, spinner);
                    assert_eq!(thread.enter(EENTER, &call), Ok(0));
                });
            }
            spinners.iter().for_each(Spinner::await_progress);
            let mut intruder = enclave.thread(3);
            intruder.tcs = enclave.thread(1).tcs + 4 * PAGE;
            assert_eq!(
                intruder.enter(EENTER, &intruder.record(Routine::Return, [0; 4])),
                Err(GP)
            );
            for _ in 0..ROUNDS {
                enclave
                    .thread(0)
                    .accept_range(NEW_PAGE, enclave.heap(0), PAGES);
                enclave.thread(0).trim(enclave.heap(0), PAGES);
            }
            spinners.iter().for_each(Spinner::stop);
        });
        let (stats, pages) = (enclave.device.stats(), (PAGES * ROUNDS) as u64);
        for exits in [&stats.app_exits_by_cause, &stats.background_exits_by_cause] {
            assert_eq!((exits["etrack"], exits["shootdown"]), (pages, pages));
        }
        assert_eq!(
            (stats.leaves["aex"], stats.leaves["eresume"]),
            (5 * pages, 5 * pages)
        );
    });
}

#[test]
fn threads_that_come_and_go_lose_no_interrupt_and_no_data() {
    let enclave = &Enclave::start(Options::default(), Route::Thunk);
    scope(|scope| {
        let trimmer = scope.spawn(|| {
            for _ in 0..2000 {
                enclave.thread(0).accept_range(NEW_PAGE, enclave.heap(0), 3);
                enclave.thread(0).trim(enclave.heap(0), 3);
            }
        });
        let thread = enclave.thread(1);
        let mut round = 0;
        while !trimmer.is_finished() {
            let (first, last) = (enclave.heap(3 + round * 7), enclave.heap(9 + round * 7));
            thread.accept_range(NEW_PAGE, first, 7);
            for value in 0..50 {
                thread.store(last, value).unwrap();
                assert_eq!(thread.load(last), Ok(value));
            }
            round += 1;
        }
    });
    let stats = enclave.device.stats();
    assert_eq!(stats.app_exits, stats.leaves["aex"] + stats.leaves["eexit"]);
}

#[test]
fn during_etrack_accepts_are_early_and_ioctls_busy() {
    let enclave = timed(Costs {
        etrack: SLOW,
        ..Costs::default()
    });
    let (thread, data) = (enclave.thread(0), enclave.base + DATA);
    scope(|scope| {
        scope.spawn(|| assert_eq!(enclave.modify(RETYPE, data, 1, 4), (Ok(()), 0, PAGE)));
        await_leaf(&enclave, "etrack");
        assert_eq!(thread.accept(TRIMMED, data), Ok(11));
        assert_eq!(enclave.remove(data, 1), (Err(EBUSY), 0));
    });
    assert_eq!(thread.accept(TRIMMED, data), Ok(0));
}

#[test]
fn two_leaves_on_one_page_conflict() {
    let enclave = timed(Costs {
        emodpe: SLOW,
        ..Costs::default()
    });
    let data = enclave.base + DATA;
    scope(|scope| {
        scope.spawn(|| assert_eq!(enclave.thread(1).leaf(EMODPE, R, data, 0), Ok(EMODPE)));
        await_leaf(&enclave, "emodpe");
        assert_eq!(enclave.thread(0).accept(NEW_PAGE, data), Err(GP));
        assert_eq!(enclave.modify(RESTRICT, data, 1, R), (Err(EFAULT), 7, 0));
    });
}

#[test]
fn the_loser_of_a_race_for_a_hole_faults_and_can_retry() {
    let enclave = timed(Costs {
        eaug: SLOW,
        ..Costs::default()
    });
    let (thread, page) = (enclave.thread(0), enclave.heap(0));
    scope(|scope| {
        scope.spawn(|| assert_eq!(enclave.device.host_read(page), HostRead::Returns));
        await_leaf(&enclave, "eaug");
        assert_eq!(
            thread.accept(NEW_PAGE, page),
            crate::harness::page_fault(4, page)
        );
    });
    assert_eq!(thread.accept(NEW_PAGE, page), Ok(0));
    assert_eq!(enclave.count("eaug"), 1);
}
