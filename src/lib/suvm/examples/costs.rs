//! Times each kind of access on a store in the process's own memory, for each size of sub-page,
//! and what the default policy costs where it cannot help.

use std::hint::black_box;
use std::time::Instant;

use suvm::{Addr, Error, Options, PAGE_SIZE, Policy, Store, Suvm};

const PAGES: usize = 32 << 10;
const BATCH: u32 = 500;
const BATCHES: usize = 41;

/// The median nanoseconds of an access to a random page among the first `pages`.
fn time(pages: usize, mut access: impl FnMut(Addr) -> Result<(), Error>) -> Result<u128, Error> {
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        let start = Instant::now();
        for _ in 0..BATCH {
            access(Addr(0).add(fastrand::usize(..pages) * PAGE_SIZE))?;
        }
        times.push((start.elapsed() / BATCH).as_nanos());
    }
    times.sort_unstable();
    Ok(times[BATCHES / 2])
}

/// A full store, whose cache holds one page in `ratio`.
fn filled(policy: Policy, sub_page: usize, ratio: usize) -> Result<Suvm, Error> {
    let capacity = PAGES * PAGE_SIZE;
    let options = Options {
        capacity,
        cache_size: capacity / ratio,
        policy,
        store: Store::Process,
    };
    let suvm = Suvm::with_sub_pages(options, sub_page)?;
    suvm.fill(Addr(0), 1, capacity)?;
    Ok(suvm)
}

/// The median ratio of the times of uniform 4 KiB reads, in turns under `Both` and `Clock`.
fn policy_cost() -> Result<f64, Error> {
    let both = filled(Policy::Both, PAGE_SIZE, 5)?;
    let clock = filled(Policy::Clock, PAGE_SIZE, 5)?;
    let mut page = [0; PAGE_SIZE];
    let mut read = |suvm: &Suvm| time(PAGES, |at| suvm.read(at, black_box(&mut page)));
    let mut ratios = (0..BATCHES)
        .map(|_| Ok(read(&both)? as f64 / read(&clock)? as f64))
        .collect::<Result<Vec<_>, Error>>()?;
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[BATCHES / 2])
}

fn main() -> Result<(), Error> {
    println!("| Sub-page | Hit | Miss | Miss and write-back | Direct read |");
    for size in [4096, 1024, 256] {
        let suvm = filled(Policy::Both, size, 128)?;
        let mut bytes = [0; 16];
        let miss = time(PAGES, |at| suvm.read(at, black_box(&mut bytes)))?;
        let direct = time(PAGES, |at| suvm.read_direct(at, black_box(&mut bytes)))?;
        let write = time(PAGES, |at| suvm.write(at, &bytes))?;
        let hit = time(16, |at| suvm.read(at, black_box(&mut bytes)))?;
        println!("| {size} | {hit} | {miss} | {write} | {direct} |");
    }
    println!("Uniform reads, Both against Clock: {:.3}x", policy_cost()?);
    Ok(())
}
