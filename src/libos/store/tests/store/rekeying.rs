//! Copying a store under a new key.

use std::convert::Infallible;

use bellows_store::{BLOCK_LEN, Error, Id, LABEL_LEN, Purpose, Store};
use fastrand::Rng;

use crate::disk::{Disk, KEY, SMALL_CACHE};
use crate::model::attributes;

const NEW_KEY: [u8; 16] = [8; 16];
const NEW_LABEL: [u8; LABEL_LEN] = [2; _];

fn content(id: Id) -> Vec<u8> {
    let mut rng = Rng::with_seed(id);
    let mut bytes = vec![0; rng.usize(1..if id.is_multiple_of(50) { 300 } else { 3 } * BLOCK_LEN)];
    rng.fill(&mut bytes);
    bytes
}

/// A file whose last changes are only in a checkpoint, and the ids in it.
fn filled() -> (Vec<u8>, Vec<Id>) {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let add = |index| {
        let mut transaction = store.begin(Purpose::Grow).unwrap();
        let id = transaction.new_id();
        transaction.put(id, &attributes(1)).unwrap();
        transaction.finish();
        store.write(id, 0, &content(id), None).unwrap();
        if index == 100 {
            store.commit().unwrap();
        }
        id
    };
    let ids = (0..120).map(add).collect();
    store.checkpoint().unwrap();
    (disk.bytes(), ids)
}

fn reopen(disk: &Disk) -> Store<Disk> {
    let key_for = |label: &_| Ok::<_, Infallible>(if *label == NEW_LABEL { NEW_KEY } else { KEY });
    Store::open(disk.clone(), key_for, SMALL_CACHE).unwrap()
}

/// The files that are damaged. The rest must be whole.
fn damaged(store: &Store<Disk>, ids: &[Id]) -> Vec<Id> {
    let is_damaged = |&id: &Id| {
        let mut bytes = vec![0; content(id).len() + 1];
        match store.read(id, 0, &mut bytes) {
            Ok(len) => assert!(bytes[..len] == content(id)),
            Err(error) => return error == Error::Damaged,
        }
        false
    };
    ids.iter().copied().filter(is_damaged).collect()
}

#[test]
fn the_copy_has_every_file_and_nothing_of_the_old_key() {
    let (old, ids) = filled();
    let disk = Disk::holding(old.clone());
    let mut store = reopen(&disk);
    store.skip_generations(1000);
    store.rekey(&NEW_LABEL, &NEW_KEY, SMALL_CACHE).unwrap();
    assert_eq!(store.last_commit(), (NEW_LABEL, 1001));
    assert_eq!(damaged(&store, &ids), []);
    assert_eq!(damaged(&reopen(&disk), &ids), []);
    assert!(disk.try_mount(SMALL_CACHE).is_err());
    let new = disk.bytes();
    let mut blocks = new
        .chunks(BLOCK_LEN)
        .filter(|block| *block != [0; BLOCK_LEN]);
    assert!(blocks.all(|block| !old.chunks(BLOCK_LEN).any(|it| it == block)));
}

#[test]
fn a_power_failure_at_any_step_loses_nothing() {
    let (old, ids) = filled();
    for steps in 0.. {
        let disk = Disk::holding(old.clone());
        disk.state().steps_left = Some(steps);
        let is_done = reopen(&disk)
            .rekey(&NEW_LABEL, &NEW_KEY, SMALL_CACHE)
            .is_ok();
        disk.lose_power(&mut Rng::with_seed(steps as u64));
        let store = reopen(&disk);
        assert_eq!(store.last_commit().0 == NEW_LABEL, is_done);
        assert_eq!(damaged(&store, &ids), []);
        if is_done {
            return assert!(steps > 20);
        }
    }
}

#[test]
fn damage_stays_what_it_was() {
    let (old, ids) = filled();
    let disk = Disk::holding(old);
    reopen(&disk).commit().unwrap();
    let old = disk.bytes();
    let lost = (7..old.len() / BLOCK_LEN).step_by(17).map(|block| {
        let disk = Disk::holding(old.clone());
        disk.state().bytes[block * BLOCK_LEN] ^= 1;
        let before = damaged(&reopen(&disk), &ids);
        reopen(&disk)
            .rekey(&NEW_LABEL, &NEW_KEY, SMALL_CACHE)
            .unwrap();
        assert_eq!(damaged(&reopen(&disk), &ids), before);
        before.len()
    });
    assert!(lost.sum::<usize>() > 10);
}
