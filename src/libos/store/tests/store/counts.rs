//! What the store asks of the host.

use bellows_store::{BLOCK_LEN, MAX_TRANSFER};

use crate::disk::{Disk, LARGE_CACHE};
use crate::model::{NOW, content, create, find, remove};

#[test]
fn reading_writes_nothing() {
    let disk = Disk::default();
    let store = disk.mount(LARGE_CACHE);
    assert_eq!(find(&store, b"file"), Ok(None));
    store.commit().unwrap();
    assert_eq!(disk.bytes(), []);
    create(&store, b"file").unwrap();
    store.commit().unwrap();

    let disk = Disk::holding(disk.bytes());
    let store = disk.mount(LARGE_CACHE);
    assert!(find(&store, b"file").unwrap().is_some());
    store.commit().unwrap();
    let state = disk.state();
    assert_eq!((state.writes, state.syncs), (0, 0));
}

#[test]
fn opening_and_a_lookup_read_a_few_blocks_however_many_files_there_are() {
    let disk = Disk::default();
    let mut reads = Vec::new();
    for numbers in [0..10_000, 10_000..100_000] {
        let store = disk.mount(LARGE_CACHE);
        numbers.for_each(|n| _ = create(&store, format!("file-{n}").as_bytes()).unwrap());
        store.commit().unwrap();
        disk.state().reads = 0;
        let store = disk.mount(LARGE_CACHE);
        let id = find(&store, b"file-5000").unwrap().unwrap();
        assert!(store.inode(id).unwrap().is_some());
        reads.push(disk.state().reads);
    }
    // Two heads, the checkpoint, and two paths down the tree.
    assert!(reads[0] <= 8 && reads[1] <= reads[0] + 2, "{reads:?}");
}

#[test]
fn sequential_calls_of_any_size_become_long_transfers() {
    const LEN: usize = 16 << 20;
    let most_calls = LEN / MAX_TRANSFER * 3 / 2;
    for piece_len in [1000, BLOCK_LEN, 1 << 20] {
        let disk = Disk::default();
        let store = disk.mount(LARGE_CACHE);
        let id = create(&store, b"file").unwrap();
        let mut piece = vec![5; piece_len];
        let offsets = (0..LEN as u64).step_by(piece_len);
        for at in offsets.clone() {
            store.write(id, at, &piece, NOW).unwrap();
        }
        store.commit().unwrap();
        assert!(store.usage().used_blocks < (LEN / BLOCK_LEN * 102 / 100) as u64);
        let store = disk.mount(LARGE_CACHE);
        for at in offsets {
            assert_eq!(store.read(id, at, &mut piece), Ok(piece_len));
        }
        assert!(store.shrink_cache() < 2 << 20, "reading filled the cache");
        let state = disk.state();
        assert!(state.writes < most_calls, "{piece_len}: {}", state.writes);
        assert!(state.reads < most_calls, "{piece_len}: {}", state.reads);
    }
}

#[test]
fn rewriting_a_file_does_not_grow_the_store() {
    let disk = Disk::default();
    let store = disk.mount(LARGE_CACHE);
    let mut lens = Vec::new();
    for round in 0..120 {
        let id = create(&store, b"file").unwrap();
        store.write(id, 0, &vec![round; 500_000], NOW).unwrap();
        if round % 3 == 0 {
            store.commit().unwrap();
        }
        remove(&store, b"file").unwrap();
        lens.push(disk.state().bytes.len());
    }
    assert_eq!(lens[5], lens[119]);
    assert!(lens[119] < 1_600_000, "{}", lens[119]);
}

#[test]
fn a_store_of_several_groups_opens_again() {
    let disk = Disk::default();
    let store = disk.mount(LARGE_CACHE);
    let filler = create(&store, b"filler").unwrap();
    for start in (0..130 << 20).step_by(10 << 20) {
        store.allocate(filler, start..start + (10 << 20)).unwrap();
        store.commit().unwrap();
    }
    let last = create(&store, b"last").unwrap();
    store.write(last, 0, b"in the second group", NOW).unwrap();
    store.commit().unwrap();
    let len = disk.state().bytes.len();

    let store = disk.mount(LARGE_CACHE);
    remove(&store, b"filler").unwrap();
    store.commit().unwrap();
    let again = create(&store, b"again").unwrap();
    store.allocate(again, 0..20 << 20).unwrap();
    assert_eq!(content(&store, last).unwrap(), b"in the second group");
    assert_eq!(disk.state().bytes.len(), len);
}
