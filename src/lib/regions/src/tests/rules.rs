//! What honest accessors see.

use std::sync::atomic::Ordering::SeqCst;
use std::{fs, thread};

use super::machine::{Enclave, Machine, NOW, SOON, fails, name};
use crate::bell::{Bell, Patience};
use crate::platform::Area;
use crate::{AccessorId, Error, Name, PAGE_SIZE, Permissions as P, Region, Stats, layout};

#[test]
fn a_hand_over_costs_what_was_touched() {
    let (machine, size) = (Machine::new(), 300 * PAGE_SIZE + 5);
    let owner = machine.create(size).unwrap();
    let (mut source, mut proxy) = (owner.map().unwrap(), machine.join(&owner, 1, P::all()));
    source.change(P::all(), NOW).unwrap();
    source.write(0, &vec![7; size]).unwrap();
    let to = source.find(&name(1), NOW).unwrap();
    source.transfer(to).unwrap();
    fails!(source.read(0, &mut [0]), Error::Locked);

    let from = proxy.wait(SOON).unwrap();
    proxy.bytes_mut(100 * PAGE_SIZE + 1, 2).unwrap().fill(9);
    proxy.write(200 * PAGE_SIZE, &[8; PAGE_SIZE]).unwrap();
    proxy.transfer(from).unwrap();
    assert_eq!(
        proxy.stats(),
        Stats {
            opened: 1,
            sealed: 2
        }
    );

    assert_eq!(source.wait(SOON).unwrap(), to);
    let sum: usize = source
        .bytes(0, size)
        .unwrap()
        .iter()
        .map(|&byte| usize::from(byte))
        .sum();
    assert_eq!(
        (sum, source.stats()),
        (
            7 * size + 4 + PAGE_SIZE,
            Stats {
                opened: 2,
                sealed: 301
            }
        )
    );
    fails!(source.bytes(size, 1), Error::OutOfRange { .. });
    assert!(
        !machine
            .memory()
            .get(0, crate::pages::file_len(size))
            .windows(16)
            .any(|it| it == [7; 16])
    );
}

#[test]
fn only_the_named_enclaves_of_this_processor_come_in() {
    let machine = Machine::new();
    fails!(machine.map(&machine.enclave(1)), Error::NotFound);
    let owner = machine.create(1).unwrap();
    owner.share(name(1), P::READ).unwrap();
    fails!(owner.share(name(1), P::all()), Error::Invalid(_));
    owner.share(Name::signer([2; 32]), P::WRITE).unwrap();
    owner
        .share(
            Name {
                least_version: 1,
                ..name(3)
            },
            P::READ,
        )
        .unwrap();

    let maximum = |enclave| machine.map(&enclave).map(|it| it.accessor().maximum);
    assert_eq!(maximum(machine.enclave(1)).unwrap(), P::READ);
    assert_eq!(
        maximum(Enclave {
            signer: 2,
            ..machine.enclave(1)
        })
        .unwrap(),
        P::WRITE
    );
    fails!(maximum(machine.enclave(2)), Error::NotShared);
    fails!(maximum(machine.enclave(3)), Error::NotShared);
    fails!(
        maximum(Enclave {
            signer: 3,
            ..machine.enclave(1)
        }),
        Error::NotShared
    );
    fails!(
        maximum(Enclave {
            is_debuggable: true,
            ..machine.enclave(1)
        }),
        Error::NotShared
    );
    fails!(
        maximum(Enclave {
            processor: 1,
            ..machine.enclave(1)
        }),
        Error::Tampered
    );
    fails!(
        Region::map_on(&machine.enclave(1), &machine.path(), &name(5), NOW),
        Error::WrongOwner
    );

    let alias = machine.path().with_file_name("another");
    fs::hard_link(machine.path(), &alias).unwrap();
    fails!(
        Region::map_on(&machine.enclave(1), &alias, &name(0), NOW),
        Error::Tampered
    );

    let all: Vec<_> = (0..31)
        .map(|_| machine.map(&machine.enclave(1)).unwrap())
        .collect();
    fails!(machine.map(&machine.enclave(1)), Error::Full);
    assert_eq!(
        owner.map().unwrap().accessors().unwrap().len(),
        all.len() + 1
    );
}

#[test]
fn a_path_is_taken_only_from_a_dead_owner() {
    let machine = Machine::new();
    fs::write(machine.path(), "mine").unwrap();
    fails!(machine.create(1), Error::Exists);
    fs::remove_file(machine.path()).unwrap();
    let first = machine.create(1).unwrap();
    fails!(machine.create(1), Error::Exists);
    machine.memory().vacate(0);
    let second = machine.create(2).unwrap();
    first.destroy();
    assert_eq!(machine.join(&second, 1, P::READ).size(), 2);
    second.destroy();
    assert_eq!(
        fs::read_dir(machine.path().parent().unwrap())
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_transfer_goes_past_those_who_wait() {
    let machine = Machine::new();
    let owner = machine.create(8).unwrap();
    let [mut holder, mut heir, mut waiter] =
        [1, 2, 3].map(|number| machine.join(&owner, number, P::all()));
    holder.change(P::all(), NOW).unwrap();
    fails!(holder.transfer(AccessorId(99)), Error::NoAccessor);
    fails!(holder.find(&Name::signer([1; 32]), NOW), Error::Ambiguous);
    thread::scope(|scope| {
        let waited = scope.spawn(|| {
            waiter
                .change(P::all(), SOON)
                .and_then(|()| waiter.bytes(0, 2).map(Vec::from))
        });
        holder.write(0, &[1]).unwrap();
        holder.transfer(heir.accessor().id).unwrap();
        heir.wait(SOON).unwrap();
        heir.write(1, &[2]).unwrap();
        heir.unmap().unwrap();
        assert_eq!(waited.join().unwrap().unwrap(), [1, 2]);
    });
}

#[test]
fn threads_count_under_the_lock_while_others_read_and_write_without_it() {
    let machine = Machine::new();
    let owner = machine.create(70 * PAGE_SIZE).unwrap();
    let counters = [
        owner.map().unwrap(),
        machine.join(&owner, 1, P::all()),
        machine.join(&owner, 2, P::all()),
    ];
    let [mut reader, mut writer] = [(3, P::READ), (4, P::WRITE)]
        .map(|(number, maximum)| machine.join(&owner, number, maximum));
    let unless_locked =
        |result| assert!(matches!(result, Ok(()) | Err(Error::Locked)), "{result:?}");
    thread::scope(|scope| {
        for mut region in counters {
            scope.spawn(move || {
                for _ in 0..80 {
                    region.change(P::all(), SOON).unwrap();
                    region
                        .bytes_mut(0, PAGE_SIZE)
                        .unwrap()
                        .iter_mut()
                        .for_each(|byte| *byte += 1);
                    region.change(P::empty(), NOW).unwrap();
                }
            });
        }
        scope.spawn(|| {
            (0..200)
                .for_each(|round| unless_locked(writer.write(69 * PAGE_SIZE, &[round; PAGE_SIZE])))
        });
        for round in 0..400 {
            let mut page = [0; PAGE_SIZE];
            unless_locked(reader.read(round % 2 * 69 * PAGE_SIZE, &mut page));
            assert!(page == [page[0]; PAGE_SIZE]);
        }
    });
    let mut count = [0];
    reader.read(0, &mut count).unwrap();
    assert_eq!(count, [240]);
}

#[test]
fn an_end_is_an_error_for_all_who_wait() {
    type Ending = fn(&Machine, &mut Option<crate::Owner>, &mut Option<Region>);
    let endings: [(Ending, &str); 4] = [
        (|_, owner, _| *owner = None, "Destroyed"),
        (|_, _, holder| *holder = None, "HolderDied"),
        (|machine, _, _| machine.memory().vacate(1), "HolderDied"),
        (|machine, _, _| machine.memory().vacate(0), "OwnerDied"),
    ];
    for (end, expected) in endings {
        let machine = Machine::new();
        let owner = machine.create(8).unwrap();
        let [mut holder, mut waiter, mut locker] =
            [1, 2, 3].map(|number| machine.join(&owner, number, P::all()));
        holder.change(P::all(), NOW).unwrap();
        let (mut owner, mut holder) = (Some(owner), Some(holder));
        thread::scope(|scope| {
            let waits = [
                scope.spawn(|| waiter.wait(SOON).map(drop)),
                scope.spawn(|| locker.change(P::all(), SOON)),
            ];
            end(&machine, &mut owner, &mut holder);
            for wait in waits {
                assert_eq!(format!("{:?}", wait.join().unwrap().unwrap_err()), expected);
            }
        });
    }
}

#[test]
fn a_ring_takes_no_exit_while_a_waiter_spins() {
    let machine = Machine::new();
    let _owner = machine.create(PAGE_SIZE).unwrap();
    let (memory, place) = (machine.memory(), layout::bell(1));
    let area = memory.area();
    let (bell, wakes) = (Bell(&area, place), || memory.wakes.load(SeqCst));
    // Another thread sleeps on it, as the monitor's does beside the owner's accessor.
    area.word(place + 16).store(1, SeqCst);
    let mut rings = 0;
    let look = || {
        bell.ring();
        rings += 1;
        (rings == 100).then_some(())
    };
    assert_eq!(
        (bell.spin(&Patience::default(), look), wakes()),
        (Some(()), 0)
    );
    bell.ring();
    assert_eq!(wakes(), 1);
}
