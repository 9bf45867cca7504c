use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bellows_abi::page::PAGE_SIZE;
use bellows_abi::policy::Policy;
use bellows_mm::fake::File;
use bellows_mm::{Advice, Backing, Map};

use crate::{load, memory_under, numbered, process, store};

/// Only a deadlock takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn another_process_uses_memory_while_a_file_is_being_read() {
    for policy in [Policy::Adaptive, Policy::Demand, Policy::Eager] {
        let memory = memory_under(policy);
        let ((_turn, space), file) = (process(memory), File::new(memory, numbered(1)));
        *file.on_read.lock() = Some(Box::new(move || {
            let (done, is_done) = mpsc::channel();
            thread::spawn(move || {
                let (turn, other) = process(memory);
                let range = other.map(Map::of(4, Backing::Zero)).unwrap();
                store(&other, range.start(), 1);
                other.advise(range, Advice::DontNeed).unwrap();
                other.start_break(range.end(), 16 * PAGE_SIZE).unwrap();
                let end = other.move_break(0) + PAGE_SIZE;
                assert_eq!(other.move_break(end), end);
                other.unmap(range).unwrap();
                drop((turn, other));
                done.send(()).unwrap();
            });
            is_done.recv_timeout(PATIENCE).unwrap();
        }));
        let backing = Backing::File {
            content: file.clone(),
            offset: 0,
            zero_from: None,
        };
        let range = space.map(Map::of(1, backing)).unwrap();
        assert_eq!(load(&space, range.start()).unwrap(), 1);
        assert!(file.on_read.lock().is_none());
    }
}
