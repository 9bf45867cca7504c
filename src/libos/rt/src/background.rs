//! The manager's background jobs, each as a task.
//!
//! A job that keeps the executor busy is handed to *helpers*, where there are processors for them.
//! The executor is then free for programs' timers.

use crate::thread::{self, Handle};
use crate::{Mutex, SHARDS, clock, heap, park};
use bellows_abi::call::HostCall;
use bellows_vm::{Job, Next};
use core::time::Duration;
use futures_lite::future::yield_now;
use spin::Once;

use crate::executor::{self, Channel, sleep};
use crate::{gauges, host, memory};

/// One for each job. A message says that it has work; one waiting is as good as many.
static DOORBELLS: Once<[Channel<()>; Job::ALL.len()]> = Once::new();

/// For how long a job must have been busy to get another helper.
const OVERLOAD: Duration = Duration::from_millis(2);
const CPUS_PER_HELPER: usize = 4;
/// Accepting or zeroing takes less time than the driver needs to add the page, under a lock of its
/// own, so more would find nothing to do.
const MAX_HELPERS: usize = 8;

/// A job, and the helper's rank among those that do it.
type Task = (Job, usize);

struct Helper {
    handle: Handle,
    task: Option<Task>,
}

static HELPERS: Mutex<heapless::Vec<Helper, MAX_HELPERS>> = Mutex::new(heapless::Vec::new());

pub fn start() {
    let doorbells = DOORBELLS.call_once(|| Job::ALL.map(|_| Channel::new(1)));
    for job in Job::ALL {
        executor::spawn(work(job, &doorbells[job as usize])).detach();
    }
    host::require(HostCall::StartBackground);
}

/// Tells a job that it has work. Every job looks for work when it starts, so none is lost before.
pub fn schedule(job: Job) {
    if let Some(doorbells) = DOORBELLS.get() {
        _ = doorbells[job as usize].try_send(());
    }
}

fn step(rank: usize, job: Job) -> Next {
    let next = memory::manager().step_as(rank, job);
    gauges::publish();
    next
}

async fn work(job: Job, doorbell: &Channel<()>) {
    let mut busy_since = None;
    loop {
        let next = step(0, job);
        executor::expect_work();
        busy_since = (next == Next::Again).then(|| busy_since.unwrap_or_else(clock::uptime));
        match next {
            Next::Again if busy_since.is_some_and(|it| clock::uptime().abs_diff(it) > OVERLOAD) => {
                delegate(job).await;
                busy_since = None;
            }
            Next::Again => yield_now().await,
            // The doorbell is not heard meanwhile, which spares the program an exit to ring it.
            Next::After(time) => sleep(time).await,
            Next::Idle => doorbell.receive().await,
        }
    }
}

/// Leaves `job` to helpers, with one more for as long as all stay busy, until the first has caught up.
async fn delegate(job: Job) {
    while assign(job) {
        sleep(OVERLOAD).await;
        if !is_taken((job, 0)) {
            return;
        }
    }
    while is_taken((job, 0)) {
        executor::tick().await;
    }
    yield_now().await;
}

fn is_taken(task: Task) -> bool {
    HELPERS
        .lock()
        .iter()
        .any(|helper| helper.task == Some(task))
}

/// Puts one more helper to `job`, and says whether there was one to be had.
fn assign(job: Job) -> bool {
    let Some(rank) = (0..SHARDS).find(|&rank| !is_taken((job, rank))) else {
        return false;
    };
    let is_parallel = matches!(job, Job::Accept | Job::Zero);
    if rank > 0 && !is_parallel {
        return false;
    }
    let (count, has_idle) = {
        let helpers = HELPERS.lock();
        (helpers.len(), helpers.iter().any(|it| it.task.is_none()))
    };
    let may_start = !has_idle && count < MAX_HELPERS.min(park::cpus() / CPUS_PER_HELPER);
    let new = may_start
        .then(|| heap::reserve::if_spare(thread::start_helper).ok())
        .flatten();
    let mut helpers = HELPERS.lock();
    helpers.extend(new.map(|handle| Helper { handle, task: None }));
    let Some(helper) = helpers.iter_mut().find(|it| it.task.is_none()) else {
        return false;
    };
    helper.task = Some((job, rank));
    helper.handle.unpark();
    true
}

/// The life of a helper.
pub fn help() -> ! {
    let own = thread::current();
    let with_task = |visit: &dyn Fn(&mut Option<Task>) -> Option<Task>| {
        let mut helpers = HELPERS.lock();
        visit(&mut helpers.iter_mut().find(|it| it.handle == own)?.task)
    };
    loop {
        if let Some((job, rank)) = with_task(&|task| *task) {
            while step(rank, job) == Next::Again {}
            with_task(&Option::take);
        }
        thread::park(None);
    }
}
