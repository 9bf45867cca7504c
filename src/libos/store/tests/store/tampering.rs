//! Whatever the host does to one block, no wrong byte comes out.

use std::collections::HashSet;

use bellows_store::{BLOCK_LEN, Error, Event, OpenError, Store};
use fastrand::Rng;

use crate::disk::{Disk, KEY, SMALL_CACHE};
use crate::model::{FIXED_BLOCKS, Files, NOW, change, contents, create};

/// A store's file before and after its last commits, what it holds and its blocks in use.
fn history() -> (Vec<u8>, Vec<u8>, Files, u64) {
    let (disk, mut files, rng) = (Disk::default(), Files::new(), &mut Rng::with_seed(11));
    let store = disk.mount(SMALL_CACHE);
    let mut versions = Vec::new();
    for _ in 0..4 {
        (0..30).for_each(|_| change(&store, &mut files, rng, 24).unwrap());
        store.commit().unwrap();
        versions.push(disk.bytes());
    }
    let used = store.usage().used_blocks;
    (versions.remove(2), disk.bytes(), files, used)
}

/// Whether the damage was noticed. If not, everything must be right.
fn is_noticed(bytes: Vec<u8>, files: &Files) -> bool {
    let disk = Disk::holding(bytes);
    let store = disk.mount(SMALL_CACHE);
    let result = contents(&store).and_then(|found| {
        assert!(found == *files);
        create(&store, b"new").and_then(|_| store.commit())
    });
    let events = &disk.state().events;
    let is_told = events.iter().any(|e| matches!(e, Event::Damaged { .. }));
    assert!(result.is_ok() || result == Err(Error::Damaged) && is_told);
    !events.is_empty()
}

#[test]
fn a_changed_swapped_or_replayed_block_is_noticed_or_unused() {
    let (older, good, files, used) = history();
    let (older, _) = older.as_chunks::<BLOCK_LEN>();
    let (blocks, rng) = (good.len() / BLOCK_LEN, &mut Rng::with_seed(12));
    let mut live = Vec::new();
    for block in 0..blocks {
        let mut bytes = good.clone();
        bytes[block * BLOCK_LEN + rng.usize(..BLOCK_LEN)] ^= 1 << rng.u8(..8);
        live.extend(is_noticed(bytes, &files).then_some(block));
    }
    // Orphans and blocks past a file's end are in use but never read.
    assert!(live.len() as u64 > used / 2, "{} of {used}", live.len());
    assert_eq!(live[..2], [0, 1]);

    let mut replayed = 0;
    for (index, &block) in live.iter().enumerate() {
        let mut bytes = good.clone();
        let other = live[(index + 2) % live.len()];
        bytes.as_chunks_mut::<BLOCK_LEN>().0.swap(block, other);
        assert!(is_noticed(bytes, &files), "swap of {block}");

        let mut bytes = good.clone();
        let target = &mut bytes.as_chunks_mut().0[block];
        if let Some(old) = older.get(block).filter(|old| *old != target) {
            *target = *old;
            assert!(is_noticed(bytes, &files), "replay of {block}");
            replayed += 1;
        }
    }
    assert!(replayed > FIXED_BLOCKS);
}

#[test]
fn a_truncated_file_is_noticed() {
    let (_, good, files, _) = history();
    for blocks in [1, 2, 3, 7, 20] {
        for extra in [0, 100] {
            assert!(is_noticed(
                good[..blocks * BLOCK_LEN + extra].to_vec(),
                &files
            ));
        }
    }
    let stump = Disk::holding(good[..100].to_vec());
    assert_eq!(
        stump.try_mount(SMALL_CACHE).err(),
        Some(OpenError::NotAStore)
    );
}

#[test]
fn a_wrong_key_or_format_is_refused_with_nothing_written() {
    let (_, mut good, ..) = history();
    let disk = Disk::holding(good.clone());
    let open = |key| Store::open(disk.clone(), |_| key, SMALL_CACHE).err();
    assert!(matches!(open(Ok([8; 16])), Some(OpenError::Unauthentic(_))));
    assert_eq!(open(Err("no key")), Some(OpenError::Key("no key")));
    assert!(disk.bytes() == good);

    (good[12], good[BLOCK_LEN + 12]) = (4, 4);
    disk.state().bytes = good;
    assert_eq!(open(Ok(KEY)), Some(OpenError::Version(4)));
}

/// The same bytes under the same nonce would give the same block.
#[test]
fn restored_copies_never_repeat_a_nonce() {
    let disk = Disk::default();
    let store = disk.mount(SMALL_CACHE);
    let id = create(&store, b"a secret name").unwrap();
    store.commit().unwrap();
    let saved = disk.bytes();
    let mut seen = HashSet::new();
    for _ in 0..20 {
        disk.state().bytes.clone_from(&saved);
        let store = disk.mount(SMALL_CACHE);
        store.write(id, 0, &[b's'; 32 * BLOCK_LEN], NOW).unwrap();
        let bytes = disk.bytes();
        assert!(!bytes.windows(6).any(|w| w == b"secret" || w == b"ssssss"));
        let blocks = bytes.as_chunks::<BLOCK_LEN>().0.iter();
        seen.extend(blocks.copied());
    }
    let before: HashSet<_> = saved.as_chunks().0.iter().copied().collect();
    assert_eq!(seen.difference(&before).count(), 20 * 32);
}
