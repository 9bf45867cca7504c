//! Threads of one process against each other, under seeded schedules.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Policy;
use bellows_base::host_io::Sleeper;
use bellows_base::user::UserAddr;
use bellows_base::wait::WaitQueue;
use bellows_fake::{explore, thread};
use bellows_mm::fake::File;
use bellows_mm::{
    AddressSpace, Backing, Fault, Map, Memory, Original, Position, Target, Turn, Waker, fake,
};
use bellows_vm::Placement;

fn process() -> (&'static Memory, Arc<AddressSpace>) {
    let (memory, _) = fake::memory(Policy::Demand.tuning(256 << 20));
    (memory, AddressSpace::new(memory))
}

fn in_turn<T>(space: &Arc<AddressSpace>, body: impl FnOnce(&Turn) -> T) -> T {
    let turn = Turn::new(space.clone());
    turn.take();
    body(&turn)
}

fn spawn<T: Send + 'static>(
    space: &Arc<AddressSpace>,
    body: impl FnOnce(&Turn) -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let space = space.clone();
    thread::spawn(move || in_turn(&space, body))
}

fn load(turn: &Turn, address: usize) -> Option<u8> {
    turn.space().read_value(UserAddr(address)).ok()
}

fn store(turn: &Turn, address: usize, byte: u8) {
    turn.space().write(UserAddr(address), &[byte]).unwrap();
}

#[test]
fn write_against_write_back_against_fault() {
    explore(|| {
        let (memory, space) = process();
        let file = File::new(memory, vec![0; PAGE_SIZE]);
        let range = space.map(Map::shared(1, file.clone())).unwrap();
        let writer = file.clone();
        let threads = [
            spawn(&space, move |turn| {
                for byte in 1..=2 {
                    writer.pages().write(Position::At(20), &[byte]).unwrap();
                    assert_eq!(load(turn, range.start() + 20), Some(byte));
                }
            }),
            spawn(&space, move |turn| {
                (0..2).for_each(|_| turn.space().sync(range, true).unwrap())
            }),
            spawn(&space, move |turn| store(turn, range.start() + 21, 7)),
        ];
        threads.into_iter().for_each(|it| it.join().unwrap());
        drop(space);
        assert_eq!(file.bytes.lock()[20..22], [2, 7]);
    });
}

#[test]
fn truncate_against_mremap() {
    explore(|| {
        let (memory, space) = process();
        let file = File::new(memory, vec![1; 3 * PAGE_SIZE]);
        let range = space.map(Map::shared(3, file.clone())).unwrap();
        in_turn(&space, |turn| {
            range.pages().for_each(|page| store(turn, page + 50, 9))
        });
        let mover = spawn(&space, move |turn| {
            let target = Target::Elsewhere(Placement::Anywhere, Original::Unmapped);
            turn.space().remap(range, range.len(), target).unwrap()
        });
        file.pages().resize(PAGE_SIZE as u64 + 10).unwrap();
        let start = mover.join().unwrap();
        in_turn(&space, |turn| {
            let seen = || [0, 1, 2].map(|page| load(turn, start + page * PAGE_SIZE + 50));
            assert_eq!(seen(), [Some(9), Some(0), None]);
            assert_eq!(file.bytes.lock().len(), PAGE_SIZE + 10);
            file.pages().resize(3 * PAGE_SIZE as u64).unwrap();
            assert_eq!(seen(), [Some(9), Some(0), Some(0)]);
        });
    });
}

#[test]
fn fork_against_munmap() {
    explore(|| {
        let (_, space) = process();
        let range = space.map(Map::of(3, Backing::Zero)).unwrap();
        let (kept, going) = (
            range.start(),
            PageRange::new(range.start() + PAGE_SIZE, range.end()),
        );
        in_turn(&space, |turn| {
            range.pages().for_each(|page| store(turn, page + 50, 9))
        });
        let unmapper = spawn(&space, move |turn| turn.space().unmap(going).unwrap());
        let forked = in_turn(&space, |turn| turn.fork().unwrap());
        let child = thread::spawn(move || {
            let turn = Turn::new(forked);
            turn.take();
            for _ in 0..2 {
                turn.renew();
                let seen: Vec<_> = going.pages().map(|page| load(&turn, page + 50)).collect();
                assert!(seen == [Some(9); 2] || seen == [None; 2], "{seen:?}");
                store(&turn, kept + 50, 5);
                turn.release();
                turn.take();
            }
            assert_eq!(load(&turn, kept + 50), Some(5));
        });
        unmapper.join().unwrap();
        in_turn(&space, |turn| {
            assert_eq!(load(turn, kept + 50), Some(9));
            assert_eq!(
                space.fault(going.start(), Perms::READ),
                Err(Fault::Unmapped)
            );
        });
        child.join().unwrap();
    });
}

#[test]
fn two_processes_join_groups_to_map_one_file() {
    explore(|| {
        let (memory, first) = process();
        let (file, second) = (
            File::new(memory, vec![0; PAGE_SIZE]),
            AddressSpace::new(memory),
        );
        let threads = [(first, 1), (second, 2)].map(|(space, byte)| {
            let file = file.clone();
            spawn(&space, move |turn| {
                let range = turn.space().map(Map::shared(1, file)).unwrap();
                turn.renew();
                store(turn, range.start() + usize::from(byte), byte);
            })
        });
        threads.into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(file.bytes.lock()[..3], [0, 1, 2]);
    });
}

/// A lost wake-up shows as a deadlock.
#[test]
fn siblings_wake_each_other_through_the_queue() {
    explore(|| {
        let (_, space) = process();
        let page = space.map(Map::of(1, Backing::Zero)).unwrap().start();
        let children = in_turn(&space, |turn| [(); 2].map(|()| turn.fork().unwrap()));
        let (queue, count) = (Arc::new(WaitQueue::new()), Arc::new(AtomicU8::new(0)));
        let spaces = (0..).zip(children.iter().chain([&space]));
        let threads = spaces.map(|(place, space)| {
            let (queue, count) = (queue.clone(), count.clone());
            spawn(space, move |turn| {
                queue.subscribe(Arc::<Waker>::downgrade(turn.waker()));
                for round in 0..2 {
                    store(turn, page, 10 * place + round);
                    turn.release_to_sleep();
                    while count.load(SeqCst) != 3 * round + place {
                        turn.sleep(|| {
                            turn.park(None);
                            turn.prepare_to_notify();
                        });
                    }
                    turn.take();
                    assert_eq!(load(turn, page), Some(10 * place + round));
                    count.fetch_add(1, SeqCst);
                    queue.notify_all();
                }
            })
        });
        let threads: Vec<_> = threads.collect();
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}
