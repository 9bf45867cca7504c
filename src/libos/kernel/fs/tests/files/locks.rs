use std::sync::Arc;

use bellows_base::errno::Result;
use bellows_fake::Host;
use bellows_fs::OpenFile;
use bellows_fs::locks::{Lock, Mode, OnConflict, Owner};
use linux_raw_sys::errno::EDEADLK;

use crate::system::{Thread, boot};

fn set(thread: &Thread, file: &OpenFile, pid: u32, mode: Mode, byte: u64) -> Result<()> {
    let lock = Lock {
        owner: Owner::Process(pid),
        mode,
        start: byte,
        end: byte + 1,
    };
    thread
        .files
        .vfs
        .locks
        .set(thread, file, lock, OnConflict::Wait)
}

/// Starts a process that sleeps until it has the lock.
fn wait(
    host: &Host,
    thread: Thread,
    file: Arc<OpenFile>,
    pid: u32,
    byte: u64,
) -> (Thread, std::thread::JoinHandle<()>) {
    let own = thread.clone();
    let handle = host.spawn(move || set(&own, &file, pid, Mode::Exclusive, byte).unwrap());
    thread.wait_until_asleep();
    (thread, handle)
}

#[test]
fn unlocking_wakes_only_those_who_can_go_on() {
    let host = Host::default();
    let thread = boot(&host);
    let file = thread.open("/mem/file");
    set(&thread, &file, 1, Mode::Exclusive, 0).unwrap();
    let (sleeper, handle) = wait(&host, thread.another(), file.clone(), 2, 0);
    for mode in [Mode::Exclusive, Mode::Unlocked].repeat(200) {
        set(&thread, &file, 3, mode, 9).unwrap();
        std::thread::yield_now();
    }
    set(&thread, &file, 1, Mode::Unlocked, 0).unwrap();
    handle.join().unwrap();
    assert_eq!(sleeper.sleeps(), 1);
}

#[test]
fn a_wait_that_closes_a_circle_is_refused() {
    let host = Host::default();
    let thread = boot(&host);
    let file = thread.open("/file");
    set(&thread, &file, 1, Mode::Exclusive, 1).unwrap();
    set(&thread, &file, 2, Mode::Exclusive, 2).unwrap();
    let (_, handle) = wait(&host, thread.another(), file.clone(), 2, 1);
    assert_eq!(
        set(&thread, &file, 1, Mode::Exclusive, 2)
            .unwrap_err()
            .errno,
        EDEADLK
    );
    set(&thread, &file, 1, Mode::Unlocked, 1).unwrap();
    handle.join().unwrap();
}
