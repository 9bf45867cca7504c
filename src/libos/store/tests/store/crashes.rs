//! Whenever the host dies, the store opens as of one whole commit or checkpoint.

use std::sync::Arc;

use bellows_store::{Error, Event, Purpose, ROOT};
use fastrand::Rng;

use crate::disk::{DEAD, Disk, LARGE_CACHE, SMALL_CACHE};
use crate::model::{
    Files, NOW, attributes, change, check_all_comes_back, content, contents, create, random_bytes,
};

const CRASH_POINTS: u64 = 1000;
/// Each store goes through several, so that crashes also come while one is being repaired.
const CRASHES_PER_STORE: u64 = 8;

#[test]
fn every_crash_leaves_the_last_commit_or_a_whole_later_state() {
    let points = std::env::var("BELLOWS_CRASH_POINTS").map_or(CRASH_POINTS, |n| n.parse().unwrap());
    let (mut newer, mut repairs, mut broken) = (0, 0, 0);
    for seed in 0..points.div_ceil(CRASHES_PER_STORE) {
        let (disk, rng) = (Disk::default(), &mut Rng::with_seed(seed));
        let options = [SMALL_CACHE, LARGE_CACHE][rng.usize(..2)];
        // Every state that a later run may find. A head that a killed process wrote is seen by
        // the next run, and yet may be lost if the power fails before that run syncs.
        let mut allowed = vec![Files::new()];
        // The first of those that a kill may leave.
        let mut oldest = 0;
        for round in 0..=CRASHES_PER_STORE {
            let store = disk.mount(options);
            let mut files = contents(&store).unwrap();
            let found = allowed[oldest..].iter().position(|state| *state == files);
            oldest += found.unwrap_or_else(|| panic!("seed {seed}, crash {round}"));
            newer += oldest.min(1);
            if round == CRASHES_PER_STORE {
                break;
            }
            let most_steps = [4, 30, 150][rng.usize(..3)];
            disk.state().steps_left = Some(rng.usize(..most_steps));
            let error = loop {
                let result = if rng.u8(..4) > 0 {
                    change(&store, &mut files, rng, 30)
                } else if rng.bool() {
                    allowed.push(files.clone());
                    store.checkpoint().map(|()| oldest = allowed.len() - 1)
                } else if store.has_changes() {
                    allowed.push(files.clone());
                    store
                        .commit()
                        .map(|()| (allowed, oldest) = (vec![files.clone()], 0))
                } else {
                    Ok(())
                };
                if let Err(error) = result {
                    break error;
                }
            };
            assert!(matches!(error, DEAD | Error::Stopped), "{error}");
            disk.state().steps_left = None;
            if rng.u8(..3) > 0 {
                disk.lose_power(rng);
                oldest = 0;
            }
        }
        check_all_comes_back(&disk);
        for event in &disk.state().events {
            assert!(!matches!(event, Event::Damaged { .. }), "seed {seed}");
            broken += u64::from(*event == Event::BrokenCheckpoint);
            repairs += u64::from(matches!(event, Event::StaleHead { .. }));
        }
    }
    assert!(newer > 0 && repairs > points / 20, "{newer}, {repairs}");
    assert!(broken > points / 50, "{broken}");
}

#[test]
fn changes_during_a_commit_spoil_neither_it_nor_the_one_before() {
    const LEN: usize = 200_000;
    for steps in 0..6 {
        for seed in 0..8 {
            let (disk, rng) = (Disk::default(), &mut Rng::with_seed(seed));
            let store = Arc::new(disk.mount(SMALL_CACHE));
            let id = create(&store, b"file").unwrap();
            let versions = [random_bytes(rng, LEN), random_bytes(rng, LEN)];
            store.write(id, 0, &versions[0], NOW).unwrap();
            store.commit().unwrap();
            store.write(id, 0, &versions[1], NOW).unwrap();
            let other = store.clone();
            disk.during_next_sync(move || {
                for byte in 0..5 {
                    other.write(id, 0, &vec![byte; LEN], NOW).unwrap();
                    if byte < 4 && seed % 2 == 1 {
                        other.checkpoint().unwrap();
                    }
                }
                other.host().state().steps_left = Some(steps);
            });
            let oldest = usize::from(store.commit().is_ok());
            disk.lose_power(rng);
            let found = content(&disk.mount(SMALL_CACHE), id).unwrap();
            let is_checkpoint = seed % 2 == 1 && (0..4).any(|byte| found == vec![byte; LEN]);
            assert!(
                versions[oldest..].contains(&found) || is_checkpoint,
                "{steps}, {seed}"
            );
        }
    }
}

#[test]
fn a_transaction_left_half_done_is_never_committed() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let id = create(&store, b"kept").unwrap();
    store.commit().unwrap();
    let mut change = store.begin(Purpose::Grow).unwrap();
    change.set_entry(ROOT, b"kept", None).unwrap();
    drop(change);
    assert_eq!(store.commit(), Err(Error::Stopped));
    assert_eq!(store.write(id, 0, b"x", NOW), Err(Error::Stopped));
    assert_eq!(disk.state().events, [Event::Stopped]);
    assert_eq!(contents(&disk.mount(SMALL_CACHE)).unwrap().len(), 1);
}

#[test]
fn a_file_that_gets_its_name_later_is_no_orphan() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let mut change = store.begin(Purpose::Grow).unwrap();
    let [named, nameless] = [change.new_id(), change.new_id()];
    for (id, links) in [(named, 0), (nameless, 0), (named, 1)] {
        change.put(id, &attributes(links)).unwrap();
        change.set_text(id, b"text").unwrap();
    }
    change.finish();
    store.commit().unwrap();

    let store = disk.mount(SMALL_CACHE);
    assert!(create(&store, b"next").unwrap() > nameless);
    assert_eq!(content(&store, named).unwrap(), b"text");
    assert_eq!(store.inode(nameless), Ok(None));
}
