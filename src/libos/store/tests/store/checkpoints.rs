//! A checkpoint outlasts the process with no sync, and counts only if it is whole.

use std::sync::Arc;

use bellows_store::{BLOCK_LEN, Error, Event, Purpose, ROOT};
use fastrand::Rng;

use crate::disk::{DEAD, Disk, SMALL_CACHE};
use crate::model::{Files, NOW, Store, change, check_all_comes_back, content, contents, create};

const CHECKPOINT_BLOCK: usize = 6;

fn change_some(store: &Store, files: &mut Files, rng: &mut Rng) -> Files {
    (0..30).for_each(|_| change(store, files, rng, 24).unwrap());
    files.clone()
}

/// What the next run finds in these bytes, and what it says.
fn reopen(bytes: Vec<u8>) -> (Result<Files, Error>, Vec<Event>) {
    let disk = Disk::holding(bytes);
    let found = contents(&disk.mount(SMALL_CACHE));
    let state = disk.state();
    assert_eq!((state.writes, state.syncs), (0, 0));
    (found, state.events.clone())
}

fn with_block(bytes: &[u8], block: usize, other: &[u8], from: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[block * BLOCK_LEN..][..BLOCK_LEN]
        .copy_from_slice(&other[from * BLOCK_LEN..][..BLOCK_LEN]);
    bytes
}

#[test]
fn killed_runs_build_on_each_other_with_no_sync() {
    let (disk, mut files, rng) = (Disk::default(), Files::new(), &mut Rng::with_seed(1));
    for _ in 0..10 {
        let store = disk.mount(SMALL_CACHE);
        assert!(contents(&store).unwrap() == files);
        change_some(&store, &mut files, rng);
        store.checkpoint().unwrap();
        let writes = disk.state().writes;
        store.checkpoint().unwrap();
        assert_eq!(disk.state().writes, writes);
        // These must leave the checkpoint's blocks alone.
        change_some(&store, &mut files.clone(), rng);
        store.shrink_cache();
    }
    assert_eq!(disk.state().syncs, 0);

    // A program that syncs what an earlier run wrote has made it durable.
    disk.mount(SMALL_CACHE).commit().unwrap();
    disk.lose_power(rng);
    assert!(contents(&disk.mount(SMALL_CACHE)).unwrap() == files);
    check_all_comes_back(&disk);
}

#[test]
fn checkpoints_alone_do_not_grow_the_store() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let id = create(&store, b"file").unwrap();
    let lens = Vec::from_iter((0..50).map(|round| {
        store.write(id, 0, &vec![round; 300_000], NOW).unwrap();
        store.checkpoint().unwrap();
        disk.state().bytes.len()
    }));
    assert_eq!(lens[3], lens[49]);
}

#[test]
fn one_made_during_a_commit_counts_however_far_that_got() {
    const LEN: usize = 200_000;
    for steps in 0..6 {
        let disk = Disk::default();
        let store = Arc::new(disk.mount(SMALL_CACHE));
        let id = create(&store, b"file").unwrap();
        let write = move |store: &Store, byte| store.write(id, 0, &vec![byte; LEN], NOW);
        write(&store, 1).unwrap();
        store.commit().unwrap();
        write(&store, 2).unwrap();
        let other = store.clone();
        disk.during_next_sync(move || {
            write(&other, 3).unwrap();
            assert_eq!(other.try_quick_checkpoint(), None);
            other.checkpoint().unwrap();
            other.host().state().steps_left = Some(steps);
        });
        let is_committed = store.commit().is_ok();
        disk.state().steps_left = None;
        if is_committed {
            (4..8).for_each(|byte| _ = write(&store, byte).unwrap());
        }
        let found = content(&disk.mount(SMALL_CACHE), id).unwrap();
        assert!(found == vec![3; LEN], "{steps}");
        check_all_comes_back(&disk);
    }
}

#[test]
fn a_changed_block_leaves_the_last_commit_or_an_error_and_is_reported() {
    let (disk, mut files, rng) = (Disk::default(), Files::new(), &mut Rng::with_seed(2));
    let store = disk.mount(SMALL_CACHE);
    let committed = change_some(&store, &mut files, rng);
    store.commit().unwrap();
    change_some(&store, &mut files, rng);
    store.checkpoint().unwrap();
    let (good, mut rollbacks) = (disk.bytes(), 0);
    for block in 0..good.len() / BLOCK_LEN {
        let mut bytes = good.clone();
        bytes[block * BLOCK_LEN + rng.usize(..BLOCK_LEN)] ^= 1;
        match reopen(bytes) {
            (Ok(found), _) if found == files => {}
            (Ok(found), events) => {
                assert!(found == committed && events.contains(&Event::BrokenCheckpoint));
                rollbacks += 1;
            }
            (Err(error), events) => assert!(error == Error::Damaged && !events.is_empty()),
        }
    }
    assert!(rollbacks > 10, "{rollbacks}");
}

#[test]
fn no_other_checkpoint_undoes_a_commit_or_passes_for_a_head() {
    let (disk, mut files, rng) = (Disk::default(), Files::new(), &mut Rng::with_seed(3));
    let store = disk.mount(SMALL_CACHE);
    change_some(&store, &mut files, rng);
    store.checkpoint().unwrap();
    let older = disk.bytes();

    // A copy goes its own way, to a commit of the same generation.
    let (copy, mut its_files) = (Disk::holding(older.clone()), files.clone());
    let fork = copy.mount(SMALL_CACHE);
    change_some(&fork, &mut its_files, rng);
    fork.commit().unwrap();
    change_some(&fork, &mut its_files, rng);
    fork.checkpoint().unwrap();

    change_some(&store, &mut files, rng);
    store.commit().unwrap();
    for (other, block) in [older, copy.bytes()]
        .iter()
        .flat_map(|it| [(it, CHECKPOINT_BLOCK), (it, 0)])
    {
        let (found, _) = reopen(with_block(&disk.bytes(), block, other, CHECKPOINT_BLOCK));
        assert!(found.unwrap() == files);
    }
    let (found, _) = reopen(with_block(
        &copy.bytes(),
        1,
        &disk.bytes(),
        CHECKPOINT_BLOCK,
    ));
    assert!(found.unwrap() == its_files);
}

#[test]
fn a_broken_one_is_reported_until_the_next_change() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    create(&store, b"file").unwrap();
    store.commit().unwrap();
    disk.state().bytes[CHECKPOINT_BLOCK * BLOCK_LEN] ^= 1;
    assert_eq!(reopen(disk.bytes()).1, [Event::BrokenCheckpoint]);
    create(&disk.mount(SMALL_CACHE), b"other").unwrap();
    assert_eq!(reopen(disk.bytes()).1, []);
}

#[test]
fn none_is_trusted_after_a_failed_sync() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    create(&store, b"synced").unwrap();
    store.commit().unwrap();
    create(&store, b"only in the host's cache").unwrap();
    store.checkpoint().unwrap();
    disk.state().fails_syncs = true;
    assert_eq!(store.commit(), Err(DEAD));
    assert_eq!(store.checkpoint(), Err(Error::Stopped));
    assert_eq!(reopen(disk.bytes()).0.unwrap().len(), 1);
}

#[test]
fn an_emergency_commits_nothing_that_is_half_done() {
    let (disk, rng) = (Disk::default(), &mut Rng::with_seed(4));
    let store = disk.mount(SMALL_CACHE);
    create(&store, b"file").unwrap();
    let mut change = store.begin(Purpose::Grow).unwrap();
    change.set_entry(ROOT, b"other", None).unwrap();
    assert_eq!(store.try_commit_and_freeze(), None);
    change.finish();
    assert_eq!(store.try_commit_and_freeze(), Some(Ok(())));
    assert_eq!(store.try_quick_checkpoint(), None);
    disk.lose_power(rng);
    assert_eq!(contents(&disk.mount(SMALL_CACHE)).unwrap().len(), 1);
}
