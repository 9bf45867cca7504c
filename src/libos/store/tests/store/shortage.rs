//! Too little disk or memory loses nothing.

use bellows_store::{BLOCK_LEN, Error, MIN_CACHE_SIZE, Options};
use fastrand::Rng;

use crate::disk::{Disk, LARGE_CACHE, SMALL_CACHE};
use crate::model::{Files, NOW, Store, content, contents, create, random_bytes, remove};

/// Adds files until the store is full, and returns what it took.
fn fill(store: &Store, rng: &mut Rng) -> Files {
    let mut files = Files::new();
    loop {
        let name = random_bytes(rng, 40);
        let len = [10, 5000, 100_000][rng.usize(..3)];
        let bytes = random_bytes(rng, len);
        let written = create(store, &name).and_then(|id| {
            files.insert(name.clone(), Vec::new());
            store.write(id, 0, &bytes, NOW)
        });
        match written {
            Ok(count) => files.insert(name, bytes[..count].to_vec()),
            Err(error) => break assert_eq!(error, Error::Full),
        };
    }
    files
}

#[test]
fn a_full_disk_keeps_all_that_was_taken_and_lets_files_go() {
    for seed in 0..20 {
        let (disk, rng) = (Disk::default(), &mut Rng::with_seed(seed));
        let blocks = rng.u32(200..600);
        let mut options = LARGE_CACHE;
        if seed % 2 == 0 {
            disk.state().capacity = Some(blocks);
        } else {
            options.disk_size = Some(u64::from(blocks) * BLOCK_LEN as u64);
        }
        for _ in 0..3 {
            let store = disk.mount(options);
            let files = fill(&store, rng);
            assert!(store.usage().used_blocks > u64::from(blocks) - 130);
            store.commit().unwrap();
            assert!(disk.bytes().len() <= blocks as usize * BLOCK_LEN);

            let store = disk.mount(options);
            assert!(contents(&store).unwrap() == files);
            files.keys().for_each(|name| remove(&store, name).unwrap());
            // The blocks just freed are usable without an fsync in between.
            let id = create(&store, b"again").unwrap();
            assert_eq!(store.write(id, 0, &[1; 300_000], NOW), Ok(300_000));
            remove(&store, b"again").unwrap();
            store.commit().unwrap();
        }
        assert_eq!(disk.state().events, []);
    }
}

#[test]
fn a_commit_that_finds_no_room_can_be_tried_again() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let id = create(&store, b"file").unwrap();
    store.write(id, 0, b"waits in the cache", NOW).unwrap();
    disk.state().refuses_writes = true;
    assert_eq!(store.commit(), Err(Error::Full));
    assert_eq!(store.write(id, 0, &[0; 100_000], NOW), Err(Error::Full));
    disk.state().refuses_writes = false;
    store.commit().unwrap();
    let found = content(&disk.mount(SMALL_CACHE), id).unwrap();
    assert_eq!(found, b"waits in the cache");
}

#[test]
fn a_hopeless_allocation_takes_nothing() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let id = create(&store, b"file").unwrap();
    let len = disk.bytes().len();
    assert_eq!(store.allocate(id, 0..1 << 50), Err(Error::Full));
    assert_eq!(disk.bytes().len(), len);
}

#[test]
fn the_cache_keeps_to_its_size_and_gives_way() {
    const SIZE: usize = 10 * MIN_CACHE_SIZE;
    let disk = Disk::default();
    let store = disk.mount(Options {
        cache_size: SIZE,
        ..SMALL_CACHE
    });
    let id = create(&store, b"file").unwrap();
    let bytes = random_bytes(&mut Rng::with_seed(1), 2 * SIZE);
    let write = || {
        for (at, piece) in (0..).step_by(5000).zip(bytes.chunks(5000)) {
            store.write(id, at, piece, NOW).unwrap();
        }
    };
    write();
    assert_eq!(store.shrink_cache(), SIZE - MIN_CACHE_SIZE);
    disk.state().lacks_memory = true;
    write();
    assert_eq!(store.shrink_cache(), 0);
    assert!(content(&store, id).unwrap() == bytes);
}
