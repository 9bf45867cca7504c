//! The four policies on seeded loads, by counts. `--nocapture` prints the table in docs/suvm.md.

use fastrand::Rng;
use suvm::{Addr, Options, PAGE_SIZE, Policy, Store, Suvm};

const PAGES: usize = 4096;
/// The share that 93 MB is of 500 MB.
const FRAMES: usize = 762;
const WARM_UP: usize = 10_000;
const READS: usize = 40_000;

/// Pages by Zipf's law with exponent 0.99, the popular ones scattered.
fn zipfian(seed: u64) -> impl FnMut() -> usize {
    let mut rng = Rng::with_seed(seed);
    let mut pages: Vec<_> = (0..PAGES).collect();
    rng.shuffle(&mut pages);
    let mut total = 0.0;
    let sums: Vec<_> = (1..=PAGES)
        .map(|rank| {
            total += (rank as f64).powf(-0.99);
            total
        })
        .collect();
    move || {
        let point = rng.f64() * total;
        pages[sums.partition_point(|&sum| sum < point)]
    }
}

/// Prints a row, and gives the misses of CLOCK, pinning, prefetch and both, then pages fetched.
fn compare(name: &str, load: impl FnMut(usize) -> usize) -> ([u64; 4], [u64; 4]) {
    let trace: Vec<_> = (0..WARM_UP + READS).map(load).collect();
    let counts = [
        Policy::Clock,
        Policy::Pinning,
        Policy::Prefetch,
        Policy::Both,
    ]
    .map(|policy| {
        let (capacity, cache_size) = (PAGES * PAGE_SIZE, FRAMES * PAGE_SIZE);
        let suvm = Suvm::new(Options {
            capacity,
            cache_size,
            policy,
            store: Store::Process,
        })
        .unwrap();
        suvm.fill(Addr(0), 1, capacity).unwrap();
        let [before, after] = [&trace[..WARM_UP], &trace[WARM_UP..]].map(|pages| {
            for page in pages {
                suvm.read(Addr(0).add(page * PAGE_SIZE), &mut [0]).unwrap();
            }
            suvm.stats()
        });
        (after.misses - before.misses, after.fetched - before.fetched)
    });
    let cells = counts.map(|(misses, fetched)| format!("{misses} / {fetched}"));
    println!("| {name} | {} |", cells.join(" | "));
    (counts.map(|count| count.0), counts.map(|count| count.1))
}

#[test]
fn uniform_reads_cost_under_5_percent_more() {
    let mut rng = Rng::with_seed(1);
    let (misses, fetched) = compare("Uniform", |_| rng.usize(..PAGES));
    assert!(
        misses
            .iter()
            .chain(&fetched)
            .all(|count| count * 100 < misses[0] * 105)
    );
}

#[test]
fn pinning_keeps_popular_pages() {
    let mut zipf = zipfian(2);
    let ([clock, pinning, _, both], _) = compare("Zipfian", |_| zipf());
    assert!(pinning.max(both) * 100 < clock * 90);
}

#[test]
fn ageing_lets_go_of_pages_that_were_popular() {
    let mut phases = [3, 4, 5, 6, 7].map(zipfian);
    let ([clock, .., both], _) = compare("Zipfian, shifting", |n| phases[n / WARM_UP]());
    assert!(both * 100 < clock * 105);
}

#[test]
fn prefetch_follows_a_stride_up_and_down() {
    let ([clock, _, prefetch, both], _) = compare("Strided", |n| {
        let page = n * 7 % PAGES;
        if n < WARM_UP + READS / 2 {
            page
        } else {
            PAGES - 1 - page
        }
    });
    assert!(prefetch.max(both) * 4 < clock);
}

#[test]
fn both_cut_a_quarter_of_the_misses_on_a_mix() {
    let (mut zipf, mut rng, mut scanned) = (zipfian(8), Rng::with_seed(9), 0);
    let ([clock, .., both], _) = compare("Mixed", |_| {
        if rng.u8(..4) == 0 {
            scanned += 1;
            scanned % PAGES
        } else {
            zipf()
        }
    });
    assert!(both * 4 <= clock * 3);
}
