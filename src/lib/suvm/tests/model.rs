//! Seeded operations against a plain byte array.

use fastrand::Rng;
use suvm::{Addr, Error, Options, PAGE_SIZE, Policy, Store, Suvm};

const CAPACITY: usize = 96 * PAGE_SIZE;

fn addr(at: usize) -> Addr {
    Addr(at as u64)
}

fn run(seed: u64, policy: Policy, sub_page: usize) -> Result<(), Error> {
    let options = Options {
        capacity: CAPACITY,
        cache_size: 8 * PAGE_SIZE,
        policy,
        store: Store::Process,
    };
    let suvm = Suvm::with_sub_pages(options, sub_page)?;
    let mut model = vec![0; CAPACITY];
    let mut rng = Rng::with_seed(seed);
    for step in 0..2000 {
        let pages = rng.choice([0, 1, 3, 12]).unwrap();
        let len = rng.usize(..=pages * PAGE_SIZE + 20);
        let at = rng.usize(..=CAPACITY - len);
        let range = at..at + len;
        let mut bytes = vec![0xaa; len];
        match rng.u8(..9) {
            0 => {
                rng.fill(&mut model[range.clone()]);
                suvm.write(addr(at), &model[range])?;
            }
            1 => {
                suvm.read(addr(at), &mut bytes)?;
                assert!(bytes == model[range], "read: seed {seed}, step {step}");
            }
            2 => {
                suvm.read_direct(addr(at), &mut bytes)?;
                assert!(bytes == model[range], "direct: seed {seed}, step {step}");
            }
            3 => {
                let byte = rng.u8(..);
                suvm.fill(addr(at), byte, len)?;
                model[range].fill(byte);
            }
            4 => {
                let to = rng.usize(at.saturating_sub(2 * len)..=(at + 2 * len).min(CAPACITY - len));
                suvm.copy(addr(to), addr(at), len)?;
                model.copy_within(range, to);
            }
            5 => {
                bytes.copy_from_slice(&model[range.clone()]);
                if let Some(byte) = bytes.get_mut(rng.usize(..=2 * len)) {
                    *byte = rng.u8(..);
                }
                assert_eq!(suvm.compare(addr(at), &bytes)?, model[range].cmp(&bytes));
            }
            6 if at < CAPACITY => {
                // The guard outlives a resize.
                let mut guard = suvm.pin_mut(addr(at))?;
                suvm.resize_cache(rng.usize(1..64) * PAGE_SIZE)?;
                let rest = &mut model[at..(at + 1).next_multiple_of(PAGE_SIZE)];
                assert!(*guard == *rest, "guard: seed {seed}, step {step}");
                rng.fill(rest);
                guard.copy_from_slice(rest);
            }
            7 if at < CAPACITY => assert_eq!(suvm.pin(addr(at))?[0], model[at]),
            _ => {
                let size = rng.usize(1..64) * PAGE_SIZE;
                suvm.resize_cache(size)?;
                assert_eq!(suvm.stats().cache_bytes, size);
            }
        }
    }
    assert!(suvm.compare(Addr(0), &model)?.is_eq(), "seed {seed}");
    assert!(suvm.stats().written_back > 0);
    Ok(())
}

#[test]
fn behaves_like_a_byte_array() {
    let policies = [
        Policy::Clock,
        Policy::Pinning,
        Policy::Prefetch,
        Policy::Both,
    ];
    for (seed, policy) in (0..).zip(policies) {
        for sub_page in [256, 1024, 4096] {
            run(seed + sub_page as u64, policy, sub_page).unwrap();
        }
    }
}

#[test]
fn allocations_never_overlap_and_all_come_back() {
    let capacity = 4 << 20;
    let options = Options {
        capacity,
        cache_size: PAGE_SIZE,
        store: Store::Process,
        ..Options::default()
    };
    let suvm = Suvm::new(options).unwrap();
    let mut rng = Rng::with_seed(1);
    let mut live: Vec<(Addr, usize)> = Vec::new();
    for _ in 0..5000 {
        if live.is_empty() || rng.u8(..5) < 3 {
            let most = rng.choice([100, 3000, 50_000]).unwrap();
            let len = rng.usize(1..most);
            match suvm.allocate(len) {
                Ok(at) => {
                    assert!(at.0.is_multiple_of(64) && at.add(len) <= addr(capacity));
                    assert!(
                        live.iter()
                            .all(|&(b, n)| at.add(len) <= b || b.add(n) <= at)
                    );
                    live.push((at, len));
                }
                Err(error) => assert!(matches!(error, Error::Full(_))),
            }
        } else {
            let (at, _) = live.swap_remove(rng.usize(..live.len()));
            assert!(matches!(suvm.free(at.add(1)), Err(Error::NotAllocated(_))));
            suvm.free(at).unwrap();
            assert!(matches!(suvm.free(at), Err(Error::NotAllocated(_))));
        }
    }
    live.into_iter().for_each(|(at, _)| suvm.free(at).unwrap());
    assert!(matches!(suvm.allocate(usize::MAX), Err(Error::Full(_))));
    assert_eq!(suvm.allocate(capacity).unwrap(), Addr(0));
}
