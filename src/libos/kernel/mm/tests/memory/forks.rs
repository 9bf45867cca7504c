use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_abi::policy::Policy;
use bellows_mm::fake::File;
use bellows_mm::{Backing, Fault, Map, Turn, fake};

use crate::{load, memory_under, numbered, process, store};

fn switch(from: &Turn, to: &Turn) {
    from.release();
    to.take();
}

#[test]
fn private_pages_part_at_a_fork_and_shared_ones_do_not() {
    let memory = memory_under(Policy::Adaptive);
    let (parent, space) = process(memory);
    let private = space.map(Map::of(2, Backing::Zero)).unwrap().start();
    let shared = space
        .map(Map::shared(1, File::new(memory, numbered(1))))
        .unwrap()
        .start();
    store(&space, private + 99, 3);
    let child = Turn::new(parent.fork().unwrap());
    switch(&parent, &child);
    assert_eq!(load(child.space(), private + 99).unwrap(), 3);
    for address in [private + 99, private + PAGE_SIZE, shared] {
        store(child.space(), address, 4);
    }
    switch(&child, &parent);
    let seen = [private + 99, private + PAGE_SIZE, shared].map(|it| load(&space, it).unwrap());
    assert_eq!(seen, [3, 0, 4]);
    switch(&parent, &child);
    assert_eq!(load(child.space(), private + PAGE_SIZE).unwrap(), 4);
}

#[test]
fn what_a_child_unmaps_its_parent_keeps() {
    let (parent, space) = process(memory_under(Policy::Adaptive));
    let range = space.map(Map::of(1, Backing::Zero)).unwrap();
    store(&space, range.start(), 3);
    let child = Turn::new(parent.fork().unwrap());
    switch(&parent, &child);
    child.space().unmap(range).unwrap();
    assert_eq!(
        child.space().fault(range.start(), Perms::READ),
        Err(Fault::Unmapped)
    );
    switch(&child, &parent);
    assert_eq!(load(&space, range.start()).unwrap(), 3);
}

#[test]
fn all_pages_come_back_when_a_family_ends() {
    let (memory, rig) = fake::memory(Policy::Demand.tuning(256 << 20));
    let (parent, space) = process(memory);
    let range = space.map(Map::of(40, Backing::Zero)).unwrap();
    range.pages().for_each(|page| store(&space, page, 1));
    let child = Turn::new(parent.fork().unwrap());
    switch(&parent, &child);
    drop((parent, space));
    assert_eq!(load(child.space(), range.start()).unwrap(), 1);
    drop(child);
    rig.idle();
    assert_eq!(rig.resident(), 0);
}
