//! Guards, threads, forks and bad arguments.

use std::thread;

use fastrand::Rng;
use suvm::{Addr, Error, MAX_CAPACITY, Options, PAGE_SIZE, Policy, Store, Suvm};

const PAGES: usize = 32;

fn options(frames: usize) -> Options {
    Options {
        capacity: PAGES * PAGE_SIZE,
        cache_size: frames * PAGE_SIZE,
        policy: Policy::Both,
        store: Store::Process,
    }
}

fn page(number: usize) -> Addr {
    Addr(0).add(number * PAGE_SIZE)
}

#[test]
fn threads_lose_no_update_and_see_no_torn_page() {
    let suvm = &Suvm::new(options(8)).unwrap();
    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut added = [0u8; PAGES];
        let mut bytes = [0; PAGE_SIZE];
        for _ in 0..3000 {
            let number = rng.usize(..PAGES);
            match rng.u8(..5) {
                0 => {
                    let mut guard = suvm.pin_mut(page(number)).unwrap();
                    let next = guard[0].wrapping_add(1);
                    guard[0] = next;
                    if next.is_multiple_of(8) {
                        thread::yield_now();
                    }
                    guard.fill(next);
                    added[number] = added[number].wrapping_add(1);
                }
                1 => bytes.copy_from_slice(&suvm.pin(page(number)).unwrap()),
                2 => suvm.read(page(number), &mut bytes).unwrap(),
                3 => suvm.read_direct(page(number), &mut bytes).unwrap(),
                _ => suvm.resize_cache(rng.usize(4..12) * PAGE_SIZE).unwrap(),
            }
            assert!(bytes == [bytes[0]; PAGE_SIZE]);
        }
        added
    };
    let added = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|seed| scope.spawn(move || work(seed)))
            .map(|thread| thread.join().unwrap())
    });
    for number in 0..PAGES {
        let sum = added
            .iter()
            .fold(0u8, |sum, added| sum.wrapping_add(added[number]));
        assert_eq!(suvm.pin(page(number)).unwrap()[0], sum);
    }
}

#[test]
fn a_wholly_pinned_cache_is_an_error() {
    for policy in [Policy::Clock, Policy::Both] {
        let suvm = Suvm::new(Options {
            policy,
            ..options(2)
        })
        .unwrap();
        let (first, _second) = (suvm.pin(page(0)).unwrap(), suvm.pin(page(1)).unwrap());
        assert!(matches!(
            suvm.read(page(2), &mut [0]),
            Err(Error::AllPinned)
        ));
        assert!(matches!(
            suvm.resize_cache(PAGE_SIZE),
            Err(Error::AllPinned)
        ));
        suvm.read_direct(page(2), &mut [0]).unwrap();
        drop(first);
        suvm.read(page(2), &mut [0]).unwrap();
    }
}

#[test]
fn a_thread_does_not_wait_for_its_own_guard() {
    let suvm = Suvm::new(options(4)).unwrap();
    let readers = (suvm.pin(Addr(0)).unwrap(), suvm.pin(Addr(96)).unwrap());
    assert_eq!(readers.1.len(), 4000);
    assert!(matches!(suvm.write(Addr(0), &[1]), Err(Error::Busy(_))));
    assert!(matches!(suvm.pin_mut(Addr(0)), Err(Error::Busy(_))));
    drop(readers);
    let _writer = suvm.pin_mut(Addr(0)).unwrap();
    assert!(matches!(suvm.read(Addr(0), &mut [0]), Err(Error::Busy(_))));
    assert!(matches!(
        suvm.read_direct(Addr(0), &mut [0]),
        Err(Error::Busy(_))
    ));
}

#[test]
fn only_written_pages_are_fetched_and_only_dirty_ones_written_back() {
    let suvm = Suvm::new(Options {
        policy: Policy::Clock,
        ..options(4)
    })
    .unwrap();
    suvm.write(Addr(0), &[1]).unwrap();
    for _ in 0..3 {
        suvm.read(Addr(0), &mut vec![0; PAGES * PAGE_SIZE]).unwrap();
    }
    assert_eq!((suvm.stats().fetched, suvm.stats().written_back), (2, 1));
}

#[test]
fn bad_arguments_are_errors() {
    let suvm = Suvm::new(options(4)).unwrap();
    for at in [page(PAGES), Addr(u64::MAX).add(1)] {
        assert!(matches!(
            suvm.read(at, &mut [0]),
            Err(Error::OutOfRange(..))
        ));
        assert!(matches!(suvm.pin(at), Err(Error::OutOfRange(..))));
        assert!(matches!(
            suvm.copy(Addr(0), at, 1),
            Err(Error::OutOfRange(..))
        ));
        assert!(matches!(suvm.free(at), Err(Error::NotAllocated(_))));
    }
    assert!(matches!(
        suvm.fill(Addr(1), 1, usize::MAX),
        Err(Error::OutOfRange(..))
    ));
    assert!(matches!(
        suvm.resize_cache(PAGE_SIZE - 1),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(
        Suvm::with_sub_pages(options(4), 1000),
        Err(Error::Invalid(_))
    ));
    for capacity in [0, MAX_CAPACITY + 1] {
        assert!(matches!(
            Suvm::new(Options {
                capacity,
                ..options(4)
            }),
            Err(Error::Invalid(_))
        ));
    }
    assert!(matches!(
        Suvm::new(Options::default()),
        Err(Error::NotInBellows)
    ));
}

#[test]
#[allow(unsafe_code)]
fn the_child_of_a_fork_is_refused() {
    let suvm = Suvm::new(options(4)).unwrap();
    let mut status = -1;
    // SAFETY: the child neither allocates nor locks before it exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!matches!(suvm.write(Addr(0), &[1]), Err(Error::Forked))).into()),
            child => assert_eq!(libc::waitpid(child, &raw mut status, 0), child),
        }
    }
    assert_eq!(status, 0);
    suvm.write(Addr(0), &[1]).unwrap();
}

#[test]
#[allow(unsafe_code)]
fn a_smaller_cache_gives_its_memory_back() {
    let suvm = Suvm::new(options(PAGES)).unwrap();
    // The first page used gets the first frame.
    let frames = suvm.pin(Addr(0)).unwrap().as_ptr().cast_mut();
    let resident = || {
        let mut flags = [0; PAGES];
        // SAFETY: `flags` has a byte for each page asked about.
        let status = unsafe { libc::mincore(frames.cast(), PAGES * PAGE_SIZE, flags.as_mut_ptr()) };
        assert_eq!(status, 0);
        flags.iter().filter(|&&flag| flag & 1 != 0).count()
    };
    assert_eq!(resident(), PAGES);
    suvm.resize_cache(4 * PAGE_SIZE).unwrap();
    assert_eq!(resident(), 4);
}
