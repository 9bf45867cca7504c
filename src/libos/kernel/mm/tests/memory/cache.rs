use std::sync::atomic::Ordering::Relaxed;

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_abi::policy::{Policy, Tuning};
use bellows_mm::fake::File;
use bellows_mm::{Backing, Fault, Map, Position, fake};
use bellows_vm::Placement;

use crate::{load, memory_under, numbered, process, store};

const PAGE: u64 = PAGE_SIZE as u64;

fn read_all(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.bytes.lock().len()];
    assert_eq!(file.pages().read(0, &mut bytes).unwrap(), bytes.len());
    bytes
}

#[test]
fn a_read_sees_a_store_and_writes_nothing_back() {
    let memory = memory_under(Policy::Adaptive);
    let ((_turn, space), file) = (process(memory), File::new(memory, numbered(2)));
    let range = space.map(Map::shared(2, file.clone())).unwrap();
    store(&space, range.start() + PAGE_SIZE + 100, 9);
    assert_eq!(read_all(&file)[PAGE_SIZE + 99..][..3], [2, 9, 2]);
    assert_eq!(file.writes.load(Relaxed), 0);

    space.sync(range, true).unwrap();
    assert_eq!(file.bytes.lock()[PAGE_SIZE + 100], 9);
    assert_eq!(
        file.writes.load(Relaxed),
        1,
        "only the changed page is written"
    );
}

#[test]
fn a_write_shows_in_shared_mappings_but_not_in_a_private_copy() {
    let memory = memory_under(Policy::Adaptive);
    let ((_turn, space), file) = (process(memory), File::new(memory, numbered(1)));
    let read_only = Map {
        perms: Perms::READ,
        ..Map::shared(1, file.clone())
    };
    let private = Map::of(
        1,
        Backing::File {
            content: file.clone(),
            offset: 0,
            zero_from: None,
        },
    );
    let [shared, private] = [read_only, private].map(|map| space.map(map).unwrap().start());
    store(&space, private, 5);
    assert_eq!(load(&space, shared + 20).unwrap(), 1);
    file.pages().write(Position::At(20), &[7]).unwrap();
    assert_eq!(load(&space, shared + 20).unwrap(), 7);
    assert_eq!(load(&space, private + 20).unwrap(), 1);
    assert_eq!(load(&space, shared).unwrap(), 1);
}

#[test]
fn truncation_zeroes_the_last_page_and_takes_the_others() {
    let memory = memory_under(Policy::Adaptive);
    let ((_turn, space), file) = (process(memory), File::new(memory, numbered(3)));
    let start = space.map(Map::shared(3, file.clone())).unwrap().start();
    (0..3).for_each(|page| store(&space, start + page * PAGE_SIZE + 50, 9));
    file.pages().resize(PAGE + 10).unwrap();
    assert_eq!(load(&space, start + PAGE_SIZE + 50).unwrap(), 0);
    assert_eq!(
        space.fault(start + 2 * PAGE_SIZE, Perms::READ),
        Err(Fault::Unreadable)
    );
    file.pages().resize(3 * PAGE).unwrap();
    assert_eq!(load(&space, start + 2 * PAGE_SIZE + 50).unwrap(), 0);
    assert_eq!(load(&space, start + 50).unwrap(), 9);
}

#[test]
fn an_image_page_is_kept_from_its_second_read_for_any_opening() {
    let memory = memory_under(Policy::Adaptive);
    for (reads, kept) in [(1, 0), (1, 4), (0, 4)] {
        let file = File::of_image(memory, numbered(4));
        assert_eq!(read_all(&file), numbered(4));
        assert_eq!(
            (file.reads.load(Relaxed), memory.clean_bytes()),
            (reads, kept * PAGE_SIZE)
        );
    }
    assert!(memory.age_clean_pages());
    assert!(!memory.age_clean_pages());
    assert_eq!(memory.clean_bytes(), 0);
}

#[test]
fn clean_pages_stay_within_their_share_of_the_limit_and_go_under_pressure() {
    const LIMIT: usize = 16 << 20;
    let (memory, _) = fake::memory(Tuning {
        commit_limit: Some(LIMIT),
        ..Policy::Demand.tuning(256 << 20)
    });
    let file = File::of_image(memory, vec![1; LIMIT]);
    read_all(&file);
    read_all(&file);
    assert_eq!(memory.clean_bytes(), LIMIT / 4);

    let (_turn, space) = process(memory);
    let halves = [(); 2].map(|()| {
        space
            .map(Map::of(LIMIT / 2 / PAGE_SIZE, Backing::Zero))
            .unwrap()
    });
    let mut pages = halves.iter().flat_map(|range| range.pages());
    let refusal = pages.find_map(|page| space.fault(page, Perms::WRITE).err());
    assert_eq!(
        (refusal, memory.clean_bytes()),
        (Some(Fault::OutOfMemory), 0)
    );
    read_all(&file);
    read_all(&file);
    assert_eq!(memory.clean_bytes(), 0, "nothing is kept at the limit");
}

#[test]
fn a_loaded_file_is_kept_for_the_next_process_until_it_goes_unused() {
    let memory = memory_under(Policy::Adaptive);
    let file = File::of_image(memory, numbered(4));
    let segment = |pages, offset| {
        let (content, zero_from) = (file.clone(), None);
        Map::of(
            pages,
            Backing::File {
                content,
                offset,
                zero_from,
            },
        )
    };
    // As a dynamic loader does it.
    let run = || {
        let (_turn, space) = process(memory);
        let start = space
            .map_extent(Map {
                perms: Perms::READ,
                ..segment(4, 0)
            })
            .unwrap()
            .start();
        let data = start + 3 * PAGE_SIZE;
        space
            .map(Map {
                placement: Placement::Replace(data),
                ..segment(1, 3 * PAGE)
            })
            .unwrap();
        let reads = file.reads.load(Relaxed);
        assert_eq!(load(&space, start + PAGE_SIZE).unwrap(), 2);
        let reads = file.reads.load(Relaxed) - reads;
        assert_eq!(load(&space, data).unwrap(), 4);
        store(&space, data, 9);
        (start, reads)
    };
    let (start, reads) = run();
    assert!(reads > 0);
    assert_eq!(run(), (start, 0));
    assert_eq!(memory.kept_bytes(), 4 * PAGE_SIZE);
    assert!(memory.age_kept());
    assert!(!memory.age_kept());
    assert_eq!(memory.kept_bytes(), 0);

    // A mapping at a fixed address comes first.
    let (start, _) = run();
    let (_turn, space) = process(memory);
    space
        .map(Map {
            placement: Placement::Exactly(start),
            ..Map::of(1, Backing::Zero)
        })
        .unwrap();
    assert_eq!((load(&space, start).unwrap(), memory.kept_bytes()), (0, 0));
}
