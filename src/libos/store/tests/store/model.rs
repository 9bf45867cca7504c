//! One directory of files, as a map of byte arrays, and random changes to both it and a store.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use bellows_abi::file_call::Time;
use bellows_store::{Attributes, BLOCK_LEN, Entry, Id, Lower, Origin, Purpose, ROOT, Result};
use fastrand::Rng;

use crate::disk::{Disk, LARGE_CACHE, SMALL_CACHE};

pub type Store = bellows_store::Store<Disk>;
pub type Files = BTreeMap<Vec<u8>, Vec<u8>>;

pub const NOW: Time = Time {
    seconds: 1,
    nanos: 2,
};
/// The heads, the places of a bitmap and a table, and the checkpoint.
pub const FIXED_BLOCKS: u64 = 7;

pub fn attributes(links: u32) -> Attributes {
    Attributes {
        mode: 0o100_644,
        user: 3,
        group: 4,
        links,
        accessed: NOW,
        modified: NOW,
        changed: NOW,
        lower: Lower::ByName,
    }
}

fn entry(id: Id) -> Option<Entry> {
    let format = 0o100_000;
    Some(Entry::File { id, format })
}

pub fn find(store: &Store, name: &[u8]) -> Result<Option<Id>> {
    Ok(match store.entry(ROOT, name)? {
        Some(Entry::File { id, .. }) => Some(id),
        _ => None,
    })
}

pub fn create(store: &Store, name: &[u8]) -> Result<Id> {
    let mut change = store.begin(Purpose::Grow)?;
    let id = change.new_id();
    change.put(id, &attributes(1))?;
    change.set_entry(ROOT, name, entry(id))?;
    change.finish();
    Ok(id)
}

/// Takes `name` away, to give its file the name `to` if there is one. Returns what is orphaned.
pub fn rename(store: &Store, name: &[u8], to: Option<&[u8]>) -> Result<Option<Id>> {
    let (moved, orphan) = (store.entry(ROOT, name)?, find(store, to.unwrap_or(name))?);
    let mut change = store.begin(Purpose::Free)?;
    change.set_entry(ROOT, name, None)?;
    to.map_or(Ok(()), |to| change.set_entry(ROOT, to, moved))?;
    orphan.map_or(Ok(()), |id| change.put(id, &attributes(0)))?;
    change.finish();
    Ok(orphan)
}

pub fn remove(store: &Store, name: &[u8]) -> Result<()> {
    rename(store, name, None)?.map_or(Ok(()), |id| store.delete(id))
}

pub fn content(store: &Store, id: Id) -> Result<Vec<u8>> {
    let size = store.inode(id)?.expect("a name has an inode").size;
    let mut bytes = vec![0xee; usize::try_from(size).unwrap() + 9];
    let len = store.read(id, 0, &mut bytes)?;
    bytes.truncate(len);
    Ok(bytes)
}

pub fn contents(store: &Store) -> Result<Files> {
    let mut names = Vec::new();
    store.entries(ROOT, |name, _| {
        names.push(name.to_vec());
        ControlFlow::Continue(())
    })?;
    assert!(names.is_sorted());
    let read = |name: Vec<u8>| {
        let id = find(store, &name)?.expect("a listed name is found");
        Ok((name, content(store, id)?))
    };
    names.into_iter().map(read).collect()
}

pub fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// A size or an offset, often at a block's edge and sometimes past the streaming length.
fn distance(rng: &mut Rng) -> usize {
    let blocks = if rng.u8(..8) == 0 { 40 } else { 3 };
    rng.usize(..blocks) * BLOCK_LEN
        + [0, 0, 1, BLOCK_LEN - 1, rng.usize(..BLOCK_LEN)][rng.usize(..5)]
}

/// Makes one random change to both. After a failure, `files` may be ahead of the store.
pub fn change(store: &Store, files: &mut Files, rng: &mut Rng, names: usize) -> Result<()> {
    // Long names make a deep tree out of few files.
    let mut pick = || {
        let number = rng.usize(..names);
        format!("{number:0width$}", width = 255 - number % 3 * 120).into_bytes()
    };
    let (name, other) = (pick(), pick());
    let Some(id) = find(store, &name)? else {
        assert_eq!(files.insert(name.clone(), Vec::new()), None);
        return create(store, &name).map(drop);
    };
    let bytes = files
        .get_mut(&name)
        .expect("the model has what the store has");
    let (start, len) = (distance(rng), distance(rng));
    let (at, end) = (start as u64, (start + len) as u64);
    let inside = start.min(bytes.len())..(start + len).min(bytes.len());
    match rng.u8(..12) {
        0..=3 if len > 0 => {
            let new = random_bytes(rng, len);
            bytes.resize(bytes.len().max(start + len), 0);
            bytes[start..][..len].copy_from_slice(&new);
            let count = store.write(id, at, &new, NOW)?;
            store.write(id, at + count as u64, &new[count..], NOW)?;
        }
        4 => {
            bytes.resize(len, 0);
            store.resize(id, len as u64, NOW)?;
        }
        5 => {
            bytes[inside].fill(0);
            store.punch_hole(id, at..end, NOW)?;
        }
        6 => store.allocate(id, at..end)?,
        7 if other != name => {
            let moved = files.remove(&name).unwrap();
            files.insert(other.clone(), moved);
            // What it replaced is left as if it were still open.
            rename(store, &name, Some(&other))?;
        }
        8 => {
            files.remove(&name);
            remove(store, &name)?;
        }
        _ => {
            let mut read = vec![0xee; len];
            let count = store.read(id, at, &mut read)?;
            assert!(read[..count] == bytes[inside], "a read of {len} at {start}");
        }
    }
    Ok(())
}

/// Removes every file, and checks that no block is lost.
pub fn check_all_comes_back(disk: &Disk) {
    let store = disk.mount(SMALL_CACHE);
    store.begin(Purpose::Free).unwrap().finish();
    for name in contents(&store).unwrap().keys() {
        remove(&store, name).unwrap();
    }
    store.commit().unwrap();
    assert_eq!(store.usage().used_blocks, FIXED_BLOCKS);
}

#[test]
fn random_changes_agree_with_byte_arrays() {
    for (seed, names, options) in [
        (1, 5, SMALL_CACHE),
        (2, 60, LARGE_CACHE),
        (3, 1500, SMALL_CACHE),
    ] {
        let (disk, mut files, rng) = (Disk::default(), Files::new(), &mut Rng::with_seed(seed));
        for _ in 0..4 {
            let store = disk.mount(options);
            assert!(contents(&store).unwrap() == files, "seed {seed}");
            for _ in 0..1200 {
                change(&store, &mut files, rng, names).unwrap();
                match rng.u8(..200) {
                    0 => store.commit().unwrap(),
                    1 => _ = store.drop_clean(),
                    2 => _ = store.shrink_cache(),
                    3..6 => store.checkpoint().unwrap(),
                    _ => {}
                }
            }
            store.commit().unwrap();
        }
        check_all_comes_back(&disk);
        assert_eq!(disk.state().events, []);
    }
}

#[test]
fn a_tree_shrinks_with_its_names() {
    let (store, rng) = (Disk::default().mount(LARGE_CACHE), &mut Rng::with_seed(4));
    let mut names: Vec<_> = (0..4000).map(|_| random_bytes(rng, 200)).collect();
    names
        .iter()
        .for_each(|name| _ = create(&store, name).unwrap());
    let full = store.usage().used_blocks;
    rng.shuffle(&mut names);
    for name in names.drain(200..) {
        remove(&store, &name).unwrap();
    }
    assert!(store.usage().used_blocks < full / 5);
    names.sort();
    assert!(contents(&store).unwrap().into_keys().eq(names));
}

#[test]
fn holes_are_found_and_take_no_blocks() {
    let store = Disk::default().mount(SMALL_CACHE);
    let id = create(&store, b"sparse").unwrap();
    let far = 1 << 60;
    store.write(id, 5000, b"a", NOW).unwrap();
    store.write(id, far, b"b", NOW).unwrap();
    assert_eq!(store.inode(id).unwrap().unwrap().blocks, 2);
    let data = [0, 5000, 8192, far + 1].map(|from| store.next_data(id, from).unwrap());
    assert_eq!(data, [Some(4096), Some(5000), Some(far), None]);
    let holes = [9, 4096, far, far + 1].map(|from| store.next_hole(id, from).unwrap());
    assert_eq!(holes, [Some(9), Some(8192), Some(far + 1), None]);
    store.allocate(id, 0..20_000).unwrap();
    assert_eq!(store.inode(id).unwrap().unwrap().blocks, 6);
    store.resize(id, 5001, NOW).unwrap();
    assert_eq!(store.inode(id).unwrap().unwrap().blocks, 2);

    let last = i64::MAX.cast_unsigned() - 1;
    assert_eq!(store.write(id, last, b"cd", NOW), Ok(1));
    let past = store.write(id, last + 1, b"d", NOW);
    assert_eq!(past, Err(bellows_store::Error::TooLarge));
}

#[test]
fn an_origin_of_any_length_replaces_the_last_and_goes_with_its_file() {
    let (disk, rng) = (Disk::default(), &mut Rng::with_seed(5));
    let store = disk.mount(SMALL_CACHE);
    let ids = [b"a", b"b"].map(|name| create(&store, name).unwrap());
    for len in [1, 4096, 212, 213, 0, 3000] {
        let origin = Origin {
            digest: [rng.u8(..); 32],
            mtime: -1,
            mode: 0o755,
            path: random_bytes(rng, len),
        };
        let mut change = store.begin(Purpose::Grow).unwrap();
        change.set_origin(ids[0], Some(&origin)).unwrap();
        change
            .set_covered(ids[0], &[7; 255], Some([1; 32]))
            .unwrap();
        change.finish();
        assert_eq!(
            ids.map(|id| store.origin(id).unwrap()),
            [Some(origin), None]
        );
        assert_eq!(store.covered(ids[0], &[7; 255]), Ok(Some([1; 32])));
    }
    store.commit().unwrap();
    check_all_comes_back(&disk);
}
