//! What each thread does after its first entry.

use alloc::vec;
use bellows_abi::layout::HELPER_THREAD;
use bellows_abi::layout::Layout;
use bellows_abi::untrusted;
use core::sync::atomic::{AtomicBool, Ordering};

use bellows_abi::call::{HostCall, Launch, LogLevel};
use bellows_abi::config::Manifest;
use bellows_abi::entry::DATA_SIZE;
use bellows_abi::layout::PROGRAM_THREAD;

use crate::host::Output;
use crate::host_signals;
use crate::thread::page::Thread;
use crate::{
    background, clock, executor, fatal, gauges, heap, host, logging, memory, park, thread,
};

/// Set once the heap and the tasks exist. The host can enter any TCS at any time.
static BACKGROUND_WANTED: AtomicBool = AtomicBool::new(false);

/// What the kernel starts from.
pub struct Boot {
    /// The measured settings.
    pub manifest: Manifest,
    /// What the host asks to run; unchecked.
    pub launch: Launch,
}

/// Runs a thread: `main` on the main thread, the executor on the second, and jobs on the
/// rest. It returns only to refuse the entry.
pub fn start(call_block: usize, shared: usize, main: fn(Boot) -> !) {
    if host::attach(call_block, shared).is_none() {
        return;
    }
    let thread = Thread::current();
    if thread.runs_program() {
        host::note_program_entry();
        if thread.header.index == PROGRAM_THREAD {
            thread::serve();
        }
        main(boot(thread.manifest()));
    }
    if thread.header.index == HELPER_THREAD {
        background::help();
    }
    if BACKGROUND_WANTED.load(Ordering::Acquire) {
        thread::adopt_initial_thread();
        executor::run();
    }
}

fn boot(encoded: &[u8]) -> Boot {
    let (layout, tuning) = Manifest::memory_settings(encoded).expect("the manifest is measured");
    park::start();
    clock::start();
    memory::start(layout, tuning);
    thread::adopt_initial_thread();
    executor::spawn(thread::reap()).detach();
    executor::spawn(thread::watch_queues()).detach();
    BACKGROUND_WANTED.store(true, Ordering::Release);
    background::start();
    let manifest: Manifest = postcard::from_bytes(encoded).expect("the manifest is measured");
    heap::reserve::set_ceiling(Layout::heap_ceiling(&manifest.config));
    host_signals::allow(&manifest.config.host_rights.signals);
    let launch = launch();
    park::set_cpus(launch.cpus);
    if manifest.config.exitless {
        host::enable_exitless(launch.cpus);
    }
    gauges::start(manifest.config.log_allowed);
    // Louder lines show a program's calls, so they are for a host that could read them anyway.
    let is_loud =
        launch.log_level > LogLevel::Error && manifest.config.log_allowed && crate::is_debuggable();
    logging::start(if is_loud {
        launch.log_level
    } else {
        launch.log_level.min(LogLevel::Error)
    });
    Boot { manifest, launch }
}

/// Asks twice: for the length, and then for the content.
fn launch() -> Launch {
    let len = usize::try_from(host::require(HostCall::Launch)).unwrap_or(usize::MAX);
    if len > DATA_SIZE {
        fatal::violation(format_args!(
            "the launch request is said to be {len} bytes long"
        ));
    }
    untrusted::fence();
    let mut encoded = vec![0; len];
    host::require_into(HostCall::Launch, Output::Whole(&mut encoded));
    postcard::from_bytes(&encoded)
        .unwrap_or_else(|error| fatal::violation(format_args!("bad launch request: {error}")))
}
