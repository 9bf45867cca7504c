//! Copies whole pages from or to random places in a data set, and prints the nanoseconds for each.
//! `bench/paging.py` runs it.
//!
//! The operations are `read`, `write`, and `update`, which leaves out a page's last byte so that
//! SUVM must fetch it. SUVM also reads through a new guard (`pin`) or an old one (`held`).

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use suvm::{Options, Policy, Store, Suvm};

const USAGE: &str = "usage: random_access plain|suvm OPERATION DATA_MB CACHE_MB COUNT";
const PAGE: usize = 4096;
const MIB: usize = 1 << 20;
/// Accesses before the clock starts: enough to turn over a cache the size of the EPC.
const WARM_UP: usize = 30_000;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy)]
#[repr(align(4096))]
struct Page([u8; PAGE]);

impl Page {
    fn stamp(&mut self, number: usize) {
        self.0[..8].copy_from_slice(&number.to_le_bytes());
    }
}

/// Times `access` on random pages. Every page starts with its number, and so must the buffer after.
fn time(
    pages: usize,
    count: usize,
    mut access: impl FnMut(usize, &mut Page) -> Outcome,
) -> Outcome<f64> {
    let mut buffer = Page([1; PAGE]);
    let mut state = 1_usize;
    let mut run = |count| -> Outcome {
        for _ in 0..count {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            let number = ((state >> 32) * pages) >> 32;
            access(number, black_box(&mut buffer))?;
            assert_eq!(black_box(&buffer).0[..8], number.to_le_bytes());
        }
        Ok(())
    };
    run(WARM_UP)?;
    let start = Instant::now();
    run(count)?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / count.max(1) as f64)
}

fn on_plain(operation: &str, pages: usize, count: usize) -> Outcome<f64> {
    let len = PAGE - usize::from(operation == "update");
    let mut data = Vec::from_iter((0..pages).map(|number| {
        let mut page = Page([1; PAGE]);
        page.stamp(number);
        page
    }));
    match operation {
        "read" => time(pages, count, |number, buffer| {
            buffer.0.copy_from_slice(&data[number].0);
            Ok(())
        }),
        "write" | "update" => time(pages, count, |number, buffer| {
            buffer.stamp(number);
            black_box(&mut data[number]).0[..len].copy_from_slice(&buffer.0[..len]);
            Ok(())
        }),
        _ => Err(USAGE.into()),
    }
}

fn on_suvm(operation: &str, pages: usize, cache_size: usize, count: usize) -> Outcome<f64> {
    let memory = Suvm::new(Options {
        capacity: pages * PAGE,
        cache_size,
        policy: Policy::default(),
        store: Store::Host,
    })?;
    let start = memory.allocate(pages * PAGE)?;
    let at = |number: usize| start.add(number * PAGE);
    let mut write = |number, buffer: &mut Page| -> Outcome {
        buffer.stamp(number);
        Ok(memory.write(at(number), &buffer.0)?)
    };
    let mut page = Page([1; PAGE]);
    (0..pages).try_for_each(|number| write(number, &mut page))?;
    match operation {
        "read" => time(pages, count, |number, buffer| {
            Ok(memory.read(at(number), &mut buffer.0)?)
        }),
        "write" => time(pages, count, &mut write),
        "update" => time(pages, count, |number, buffer| {
            buffer.stamp(number);
            Ok(memory.write(at(number), &buffer.0[..PAGE - 1])?)
        }),
        "pin" => time(pages, count, |number, buffer| {
            buffer.0.copy_from_slice(&memory.pin(at(number))?);
            Ok(())
        }),
        "held" => {
            let guards = (0..pages).map(|number| memory.pin(at(number)));
            let guards: Vec<_> = guards.collect::<Result<_, _>>()?;
            time(pages, count, |number, buffer| {
                buffer.0.copy_from_slice(&guards[number]);
                Ok(())
            })
        }
        _ => Err(USAGE.into()),
    }
}

fn main() -> Outcome {
    let args = Vec::from_iter(env::args().skip(1));
    let [memory, operation, data_mb, cache_mb, count] = args.as_slice() else {
        return Err(USAGE.into());
    };
    let pages = data_mb.parse::<usize>()? * MIB / PAGE;
    let (cache_size, count) = (cache_mb.parse::<usize>()? * MIB, count.parse()?);
    let nanoseconds = match memory.as_str() {
        "plain" if pages > 0 => on_plain(operation, pages, count)?,
        "suvm" if pages > 0 => on_suvm(operation, pages, cache_size, count)?,
        _ => return Err(USAGE.into()),
    };
    println!("{nanoseconds:.1}");
    Ok(())
}
