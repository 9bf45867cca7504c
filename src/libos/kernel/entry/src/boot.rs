//! Making the kernel's layers, each from those below it.

use alloc::boxed::Box;

use bellows_abi::call::{Ending, Launch};
use bellows_abi::config::Config;
use bellows_base::host_io::HostIo;
use bellows_fs::Vfs;
use bellows_inspect::Crashes;
use bellows_mm::{CacheBudget, Interrupted, Memory, Settings, UserAccess};
use bellows_rt::memory::LimitReached;
use bellows_rt::user::Context;
use bellows_rt::{copy, heap, memory};
use bellows_task::debug::Crash;
use bellows_task::{Kernel, Supervisor, Task, ending, machine};
use spin::Once;

use crate::claims::Claims;
use crate::serve::Server;
use crate::{permit, trap};

/// For the allocator and the panic handler, which can be given no argument.
static KERNEL: Once<&'static Kernel> = Once::new();

/// It `is_long_lived` if the enclave is to outlive its processes.
pub fn make_kernel(
    config: Config,
    launch: &Launch,
    server: &'static Server,
    is_long_lived: bool,
    claims: Option<&'static Claims>,
) -> &'static Kernel {
    let settings = Settings {
        total: machine::total_memory(&config, launch.epc_size),
        is_long_lived,
        break_offset: bellows_rt::memory::random_break_offset(),
        cache_budget: CacheBudget::new(&config),
    };
    let memory = Memory::new(memory::manager(), memory::user(), &Processor, settings);
    let vfs = Vfs::new(Box::leak(Box::<HostIo>::default()), memory);
    if let Some(claims) = claims {
        vfs.stores.key_server.call_once(|| claims);
    }
    let debugging = permit::debugging(&launch.debugging, &config);
    let kernel = Kernel::new(
        config,
        launch.cpus,
        debugging,
        vfs,
        Box::leak(Box::new(Entry {
            server,
            claims,
            crashes: Crashes::default(),
        })),
    );
    KERNEL.call_once(|| kernel);
    heap::set_relief(|| {
        KERNEL.get().map_or(0, |it| {
            it.memory.drop_clean_pages() + it.vfs.stores.drop_clean()
        })
    });
    kernel
}

/// Ends the run because the LibOS heap cannot grow. The caller may hold any lock.
pub fn out_of_memory() -> ! {
    match KERNEL.get() {
        Some(kernel) => ending::out_of_memory(kernel),
        None => bellows_rt::bug(format_args!("{LimitReached}")),
    }
}

/// Commits each store that the panic did not catch half-way through a change.
pub fn commit_after_panic() {
    if let Some(kernel) = KERNEL.get() {
        kernel.vfs.stores.commit_if_unused();
    }
}

struct Entry {
    claims: Option<&'static Claims>,
    server: &'static Server,
    crashes: Crashes,
}

impl Supervisor for Entry {
    fn run(&self, task: Task, context: Context) {
        trap::run(task, context);
    }

    fn note_last_commit(&self, kernel: &Kernel) {
        if let Some(claims) = self.claims {
            claims.record(kernel, true);
        }
    }

    fn note_end(&self, kernel: &Kernel, pid: u32, hosted: Option<Ending>) {
        self.server.note_end(kernel, pid, hosted);
    }

    fn take_requests(&self, kernel: &'static Kernel) {
        self.server.serve_aside(kernel);
    }

    fn note_crash(&self, task: &Task, crash: &Crash) -> bool {
        self.crashes.note(task, crash)
    }
}

struct Processor;

type Copied<T> = core::result::Result<T, Interrupted>;

fn interrupted(copy::Interrupted { done, fault }: copy::Interrupted) -> Interrupted {
    Interrupted {
        done,
        address: fault.address,
        access: fault.access(),
    }
}

impl UserAccess for Processor {
    fn read(&self, address: usize, into: &mut [u8]) -> Copied<()> {
        copy::from_user(address, into).map_err(interrupted)
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Copied<()> {
        copy::to_user(address, bytes).map_err(interrupted)
    }

    fn copy(&self, to: usize, from: usize, len: usize) -> Copied<()> {
        copy::within_user(to, from, len).map_err(interrupted)
    }

    fn load(&self, address: usize) -> Copied<u32> {
        copy::load(address).map_err(interrupted)
    }

    fn compare_exchange(&self, address: usize, old: u32, new: u32) -> Copied<u32> {
        copy::compare_exchange(address, old, new).map_err(interrupted)
    }
}
