//! The manager's background jobs, each as a task.

use bellows_abi::call::HostCall;
use bellows_vm::{Job, Next};
use futures_lite::future::yield_now;
use spin::Once;

use crate::executor::{self, Channel, sleep};
use crate::{gauges, host, memory};

/// One for each job. A message says that it has work; one waiting is as good as many.
static DOORBELLS: Once<[Channel<()>; Job::ALL.len()]> = Once::new();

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

async fn work(job: Job, doorbell: &Channel<()>) {
    loop {
        let next = memory::manager().step(job);
        gauges::publish();
        executor::expect_work();
        match next {
            Next::Again => yield_now().await,
            // The doorbell is not heard meanwhile, which spares the program an exit to ring it.
            Next::After(time) => sleep(time).await,
            Next::Idle => doorbell.receive().await,
        }
    }
}
