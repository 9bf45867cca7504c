//! Threads against each other and against the background, under seeded schedules.

use std::sync::Arc;
use std::time::Duration;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::{Policy, Tuning};
use bellows_vm::sync::{self, RwLock};
use bellows_vm::{Error, Job, Kind, Placement, Request};

use bellows_fake::{
    Access, Closing, FLOOR, File, RESERVE_PAGES, Rig, Worker, explore, pages, plain, switch, thread,
};

type Task<T> = fn(&T);

/// Runs each task on a thread of its own, and gives `shared` back when all are done.
fn race<T: Send + Sync + 'static>(shared: T, tasks: &[Task<T>]) -> Arc<T> {
    let shared = Arc::new(shared);
    let spawn = |&task: &Task<T>| {
        let shared = Arc::clone(&shared);
        thread::spawn(move || task(&shared))
    };
    let threads: Vec<_> = tasks.iter().map(spawn).collect();
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
    shared
}

/// The mapping that the threads fight over.
const RANGE: PageRange = pages(FLOOR, 4);

/// Knobs under which the background takes back every page that it can, at once.
fn hasty() -> Tuning {
    Tuning {
        commit_ahead: 32 * PAGE_SIZE,
        cache_keep: 0,
        cache_decay_ms: 0,
        trim_budget_permille: 1000,
        ..Policy::Adaptive.tuning(0)
    }
}

fn rig(tuning: Tuning) -> Rig {
    let rig = Rig::new(tuning, Worker::Dead, 1024, 0);
    rig.fake.state().idle_mark = Some(1);
    rig
}

fn remap(rig: &Rig) {
    let request = plain(RANGE.page_count(), Placement::Replace(RANGE.start()));
    rig.program.reserve(request, None).unwrap();
}

/// An enclave in which [`RANGE`] is mapped, and asked of the worker.
fn mapped(tuning: Tuning) -> Rig {
    let rig = rig(tuning);
    remap(&rig);
    rig
}

fn steps(rig: &Rig, jobs: &[Job]) {
    for &job in jobs.iter().cycle().take(4) {
        rig.fake.pass(Duration::from_millis(1));
        rig.step(job);
    }
}

fn trim(rig: &Rig) {
    steps(rig, &[Job::Trim]);
}

fn prepare(rig: &Rig) {
    steps(rig, &[Job::Accept, Job::Zero]);
}

fn work(rig: &Rig) {
    for _ in 0..12 {
        switch();
        rig.fake.serve(&mut rig.fake.state());
    }
}

fn use_range(rig: &Rig) {
    rig.check_zeros(RANGE);
    rig.stamp(RANGE.pages());
    rig.check_stamps(RANGE.pages());
}

/// Frees everything, after which the manager and the machine must agree that nothing is left.
fn check_all_comes_back(rig: &Rig) {
    rig.program.release(pages(FLOOR, 1024)).unwrap();
    rig.fake.state().due.fill(Some(Duration::ZERO));
    rig.idle();
    assert_eq!(rig.resident(), 0);
    assert_eq!(rig.manager.usage().held, rig.fake.state().epc());
}

#[test]
fn a_fault_against_background_trim() {
    explore(|| {
        let rig = race(mapped(hasty()), &[use_range, trim, prepare, work]);
        rig.check_stamps(RANGE.pages());
        check_all_comes_back(&rig);
    });
}

#[test]
fn a_write_against_the_reclaim_of_a_speculative_page() {
    explore(|| {
        let rig = mapped(Tuning {
            strict_unmap: true,
            ..hasty()
        });
        work(&rig);
        prepare(&rig);
        assert_eq!(rig.counts().accepted, RANGE.page_count());
        let write: Task<Rig> = |rig| {
            for page in RANGE.pages() {
                (0..8).for_each(|_| switch());
                rig.stamp([page]);
            }
        };
        let rig = race(rig, &[write, trim]);
        rig.check_stamps(RANGE.pages());
        check_all_comes_back(&rig);
    });
}

#[test]
fn unmap_and_map_against_background_accept_and_zero() {
    explore(|| {
        let churn: Task<Rig> = |rig| {
            rig.stamp([RANGE.start()]);
            for _ in 0..2 {
                rig.program.release(RANGE).unwrap();
                remap(rig);
                use_range(rig);
            }
        };
        let rig = race(mapped(hasty()), &[churn, prepare, work]);
        rig.check_stamps(RANGE.pages());
        check_all_comes_back(&rig);
    });
}

/// A store that races with `munmap` lands before it or faults, and never shows afterwards.
fn store_against_unmap(closing: Closing) {
    let rig = rig(hasty());
    rig.fake.state().closing = closing;
    remap(&rig);
    rig.stamp([RANGE.start()]);
    let unmap: Task<Rig> = |rig| rig.program.release(RANGE).unwrap();
    let store: Task<Rig> = |rig| {
        for page in RANGE.pages().chain([RANGE.start(); 3]) {
            let stored = rig.access(page, Access::Write(7), None);
            assert!(matches!(stored, Ok(7) | Err(Error::Denied)));
        }
    };
    let rig = race(rig, &[unmap, store, prepare, trim, work]);
    for page in RANGE.pages() {
        assert_eq!(rig.read(page), Err(Error::Denied));
    }
    remap(&rig);
    rig.check_zeros(RANGE);
    check_all_comes_back(&rig);
}

#[test]
fn a_store_against_unmap_and_the_background() {
    explore(|| store_against_unmap(Closing::Keyed));
    explore(|| store_against_unmap(Closing::Unkeyed));
}

#[test]
fn a_file_mapped_over_the_cache_against_the_background() {
    explore(|| {
        let load: Task<Rig> = |rig| {
            let file = File {
                id: 1,
                range: pages(FLOOR, 6),
                broken: PageRange::default(),
            };
            let request = Request {
                perms: Perms::READ,
                ..plain(7, Placement::Replace(FLOOR))
            };
            for page in rig.program.reserve(request, Some(&file)).unwrap().pages() {
                assert_eq!(rig.access(page, Access::Read, Some(&file)), file.word(page));
            }
        };
        let rig = mapped(hasty());
        rig.stamp([RANGE.start()]);
        check_all_comes_back(&race(rig, &[load, prepare, trim, work]));
    });
}

#[test]
fn the_workers_read_against_a_trim() {
    explore(|| {
        let rig = mapped(hasty());
        rig.program.release(RANGE).unwrap();
        check_all_comes_back(&race(rig, &[trim, work]));
    });
}

#[test]
fn two_threads_fault_on_one_page() {
    explore(|| {
        let rig = mapped(Tuning {
            commit_ahead: 0,
            ..hasty()
        });
        let write: Task<Rig> = |rig| rig.stamp(RANGE.pages());
        let rig = race(rig, &[write, write, work]);
        rig.check_stamps(RANGE.pages());
        assert_eq!(rig.counts().accepted, RANGE.page_count());
        check_all_comes_back(&rig);
    });
}

/// Has two threads each write to `COUNT` pages, where the limit leaves room for six and the
/// cache holds four of those.
fn share_the_limit<const COUNT: usize>() {
    fn write<const COUNT: usize, const FIRST: usize>(rig: &Rig) {
        let range = pages(FLOOR + FIRST * PAGE_SIZE, COUNT);
        let request = Request {
            kind: Kind::Sparse,
            ..plain(COUNT, Placement::Exactly(range.start()))
        };
        rig.program.reserve(request, None).unwrap();
        let written = range.pages().take_while(|&page| {
            let result = rig.access(page, Access::Write(page as u64), None);
            assert!(
                result.is_ok() || (COUNT > 3 && result == Err(Error::CommitLimit)),
                "{result:?}"
            );
            result.is_ok()
        });
        rig.check_stamps(written.collect::<Vec<_>>());
    }

    let tuning = Tuning {
        commit_ahead: 0,
        ..hasty()
    };
    let cached = |tuning| {
        let rig = mapped(tuning);
        rig.program.commit(RANGE, None).unwrap();
        rig.program.release(RANGE).unwrap();
        rig
    };
    let ceiling = cached(tuning).manager.usage().held + 2;
    let rig = cached(Tuning {
        commit_limit: Some((ceiling + ceiling.div_ceil(512) + RESERVE_PAGES) * PAGE_SIZE),
        ..tuning
    });
    let rig = race(rig, &[write::<COUNT, 20>, write::<COUNT, 40>]);
    assert!(
        rig.manager.usage().held <= ceiling + 2,
        "only a stray for each thread may pass"
    );
    check_all_comes_back(&rig);
}

#[test]
fn two_threads_that_just_fit_the_limit_both_succeed() {
    explore(share_the_limit::<3>);
}

#[test]
fn two_threads_that_pass_the_limit_lose_nothing() {
    explore(share_the_limit::<5>);
}

#[test]
fn discarded_system_pages_stay_committed_against_background_trim() {
    const HEAP: PageRange = pages(bellows_fake::SYSTEM_SPAN.start(), 4);
    explore(|| {
        let rig = rig(hasty());
        rig.system
            .reserve(plain(4, Placement::Exactly(HEAP.start())), None)
            .unwrap();
        let rig = race(rig, &[|rig| rig.system.discard(HEAP, None).unwrap(), trim]);
        rig.check_zeros(HEAP);
        assert_eq!(rig.counts().faults, 0);
    });
}

#[test]
fn the_mutex_excludes_and_wakes_every_waiter() {
    explore(|| {
        let add: Task<sync::Mutex<u32>> = |mutex| {
            for _ in 0..2 {
                let mut count = mutex.lock();
                let seen = *count;
                switch();
                *count = seen + 1;
            }
        };
        assert_eq!(*race(sync::Mutex::new(0), &[add; 3]).lock(), 6);
    });
}

#[test]
fn readers_never_see_a_writer_at_work() {
    explore(|| {
        let write: Task<RwLock<u32>> = |lock| {
            for _ in 0..2 {
                let mut count = lock.write();
                *count += 1;
                switch();
                *count += 1;
            }
        };
        let read: Task<RwLock<u32>> = |lock| {
            for _ in 0..2 {
                let count = lock.read();
                let seen = *count;
                switch();
                assert!(seen.is_multiple_of(2) && seen == *std::hint::black_box(&*count));
            }
        };
        assert_eq!(*race(RwLock::new(0), &[write, read, write, read]).read(), 8);
    });
}
