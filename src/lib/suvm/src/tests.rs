//! Tests that play the host, or the LibOS, and so need the inside of the crate.

use crate::shared::fit;
use crate::{Addr, Error, Options, PAGE_SIZE, Policy, Store, Suvm};

const PAGES: usize = 512;

fn page(number: usize) -> Addr {
    Addr(0).add(number * PAGE_SIZE)
}

/// A store of sevens, with its first pages out of the cache.
fn filled(sub_page: usize) -> Suvm {
    let capacity = PAGES * PAGE_SIZE;
    let options = Options {
        capacity,
        cache_size: capacity / 4,
        policy: Policy::Prefetch,
        store: Store::Process,
    };
    let suvm = Suvm::with_sub_pages(options, sub_page).unwrap();
    suvm.fill(Addr(0), 7, capacity).unwrap();
    suvm
}

fn host_read(suvm: &Suvm, number: usize) -> [u8; PAGE_SIZE] {
    let cache = suvm.shared.lock().unwrap();
    assert_eq!(cache.frame_of(number), None);
    let mut bytes = [0; PAGE_SIZE];
    cache.sealed.area.read(number * PAGE_SIZE, &mut bytes);
    bytes
}

fn host_write(suvm: &Suvm, number: usize, bytes: &[u8]) {
    suvm.shared
        .lock()
        .unwrap()
        .sealed
        .area
        .write(number * PAGE_SIZE, bytes);
}

fn push_out_first_half(suvm: &Suvm) {
    suvm.fill(page(PAGES / 2), 7, PAGES / 2 * PAGE_SIZE)
        .unwrap();
}

fn assert_refused(suvm: &Suvm, at: Addr) {
    let mut bytes = [0x55; PAGE_SIZE];
    for result in [
        suvm.read(at, &mut bytes),
        suvm.read_direct(at, &mut bytes),
        suvm.write(at, &[1]),
        suvm.copy(page(100), at, 1),
        suvm.compare(at, &[7]).map(drop),
        suvm.pin(at).map(drop),
        suvm.pin_mut(at).map(drop),
    ] {
        assert!(
            matches!(result, Err(Error::Tampered(page)) if page == at),
            "{result:?}"
        );
    }
    assert!(bytes == [0x55; PAGE_SIZE]);
}

#[test]
fn a_changed_bit_is_refused_until_it_is_put_back() {
    for sub_page in [256, PAGE_SIZE] {
        let suvm = filled(sub_page);
        let good = host_read(&suvm, 0);
        // More failures than there are frames, so none may leak one.
        for offset in (0..PAGE_SIZE).step_by(65) {
            let mut bad = good;
            bad[offset] ^= 1;
            host_write(&suvm, 0, &bad);
            assert_refused(&suvm, page(0));
        }
        host_write(&suvm, 0, &good);
        assert!(*suvm.pin(page(0)).unwrap() == [7; PAGE_SIZE]);
    }
}

#[test]
fn replayed_moved_and_zeroed_pages_are_refused() {
    for sub_page in [1024, PAGE_SIZE] {
        let suvm = filled(sub_page);
        let old = host_read(&suvm, 0);
        suvm.write(page(0), &[8]).unwrap();
        push_out_first_half(&suvm);
        let mut rotated = host_read(&suvm, 0);
        rotated.rotate_left(1024);
        for bad in [old, host_read(&suvm, 1), rotated, [0; PAGE_SIZE]] {
            host_write(&suvm, 0, &bad);
            assert_refused(&suvm, page(0));
        }
        suvm.fill(page(0), 9, PAGE_SIZE).unwrap();
        push_out_first_half(&suvm);
        assert!(*suvm.pin(page(0)).unwrap() == [9; PAGE_SIZE]);
    }
}

#[test]
fn a_bad_prefetched_page_fails_only_its_own_read() {
    let suvm = filled(PAGE_SIZE);
    host_write(&suvm, 20, &[0; 16]);
    for number in 0..40 {
        assert_eq!(suvm.read(page(number), &mut [0]).is_err(), number == 20);
    }
    assert!(suvm.stats().prefetched > 0);
}

#[test]
fn a_direct_read_opens_only_its_sub_pages() {
    let suvm = filled(1024);
    host_write(&suvm, 0, &[0; 1024]);
    let mut bytes = [0; 2];
    suvm.read_direct(Addr(1024), &mut bytes).unwrap();
    assert_eq!(bytes, [7, 7]);
    assert!(matches!(
        suvm.read_direct(Addr(1023), &mut bytes),
        Err(Error::Tampered(_))
    ));
    assert_eq!((suvm.stats().fetched, suvm.stats().direct_reads), (0, 2));
}

#[test]
fn equal_plaintext_never_gives_equal_ciphertext() {
    let suvm = filled(256);
    let mut seen = vec![[7; PAGE_SIZE], host_read(&suvm, 0), host_read(&suvm, 1)];
    suvm.write(page(0), &[7]).unwrap();
    push_out_first_half(&suvm);
    seen.extend([host_read(&suvm, 0), host_read(&filled(256), 0)]);
    let blocks: std::collections::HashSet<_> = seen.as_flattened().chunks(16).collect();
    assert_eq!(blocks.len(), 1 + 4 * PAGE_SIZE / 16);
}

#[test]
fn the_cache_gives_way_under_a_limit_and_grows_back() {
    const MIB: usize = 1 << 20;
    const CAPACITY: usize = 7 * MIB;
    let options = Options {
        capacity: CAPACITY,
        store: Store::Process,
        ..Options::default()
    };
    let suvm = Suvm::new(options).unwrap();
    suvm.fill(Addr(0), 7, CAPACITY).unwrap();
    let follow = |headroom| {
        fit(
            &mut suvm.shared.lock().unwrap(),
            CAPACITY / PAGE_SIZE,
            Some(headroom),
        )
        .unwrap();
        suvm.stats().cache_bytes
    };
    // In the last chunk, which must outlive those below it.
    let guard = suvm.pin(page(1700)).unwrap();
    assert_eq!(follow(100 * MIB), CAPACITY);
    assert_eq!(follow(6 * MIB), 4 * MIB);
    assert_eq!(follow(9 * MIB), 4 * MIB);
    assert_eq!(follow(0), MIB / 4);
    assert_eq!(follow(10 * MIB), 2 * MIB);
    assert_eq!(follow(100 * MIB), CAPACITY);
    assert!(*guard == [7; PAGE_SIZE]);
    assert!(suvm.compare(Addr(0), &vec![7; CAPACITY]).unwrap().is_eq());
}
