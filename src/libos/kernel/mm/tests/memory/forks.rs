use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Policy;
use bellows_base::user::UserAddr;
use bellows_mm::fake::File;
use bellows_mm::{Backing, Fault, Map, Memory, Turn, UserAccess, fake};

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

#[test]
fn a_process_that_is_killed_beside_a_sibling_can_read_its_robust_list() {
    let (memory, rig) = fake::memory(Policy::Adaptive.tuning(256 << 20));
    let (parent, range) = large_process(memory, 2);
    let child = Turn::new(parent.fork().unwrap());
    switch(&parent, &child);
    child.space().note_robust_list(UserAddr(range.start()));
    store(child.space(), range.start(), 7);
    // An ordinary page would be hidden in so many turns.
    for _ in 0..100 {
        switch(&child, &parent);
        assert!(UserAccess::load(rig, range.start()).is_ok());
        switch(&parent, &child);
    }
    switch(&child, &parent);
    child.space().mark_out_of_memory();
    child.take();
    assert_eq!(load(child.space(), range.start()).unwrap(), 7);
    assert_eq!(load(parent.space(), range.start()).unwrap(), 1);
}

/// A process that has written `count` pages.
fn large_process(memory: &'static Memory, count: usize) -> (Turn, PageRange) {
    let (turn, space) = process(memory);
    let range = space.map(Map::of(count, Backing::Zero)).unwrap();
    range.pages().for_each(|page| store(&space, page, 1));
    (turn, range)
}

#[test]
fn a_later_fork_restricts_only_what_was_written_since() {
    let (memory, rig) = fake::memory(Policy::Demand.tuning(256 << 20));
    let (parent, range) = large_process(memory, 4000);
    for written in [4000, 1000, 0] {
        // From the top down, so that no fault brings more than its own page.
        let pages = range.first_pages(written).pages().rev();
        pages.for_each(|page| store(parent.space(), page, 2));
        let before = rig.counts().protected;
        drop(parent.fork().unwrap());
        parent.renew();
        assert_eq!(rig.counts().protected - before, written);
    }
}

#[test]
fn no_forged_fault_lets_a_write_reach_a_sibling() {
    let (memory, rig) = fake::memory(Policy::Adaptive.tuning(256 << 20));
    let (parent, range) = large_process(memory, 1000);
    let child = Turn::new(parent.fork().unwrap());
    for _ in 0..3 {
        // The host can have the manager hear of a read as often as it likes.
        parent.space().fault(range.start(), Perms::READ).unwrap();
        assert!(rig.write(range.start(), &[9]).is_err());
    }
    parent.space().fault(range.start(), Perms::WRITE).unwrap();
    rig.write(range.start(), &[9]).unwrap();
    switch(&parent, &child);
    assert_eq!(load(child.space(), range.start()).unwrap(), 1);
}

#[test]
fn pages_that_differ_and_lie_idle_are_hidden_until_they_are_used() {
    let (memory, rig) = fake::memory(Policy::Adaptive.tuning(256 << 20));
    let (parent, range) = large_process(memory, 40);
    let child = Turn::new(parent.fork().unwrap());
    range
        .pages()
        .for_each(|page| store(parent.space(), page, 2));
    for _ in 0..100 {
        switch(&parent, &child);
        store(child.space(), range.start(), 3);
        switch(&child, &parent);
    }
    let is_open = |&page: &usize| UserAccess::load(rig, page).is_ok();
    assert_eq!(range.pages().skip(1).filter(is_open).count(), 0);
    for (from, to, byte) in [(&parent, &child, 1), (&child, &parent, 2)] {
        switch(from, to);
        assert!(
            range
                .pages()
                .skip(1)
                .all(|page| load(to.space(), page).unwrap() == byte)
        );
    }
}
