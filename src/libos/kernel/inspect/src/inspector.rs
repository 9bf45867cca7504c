//! The thread that answers a query. It uses files as root would, and belongs to no process.

use alloc::sync::Arc;

use bellows_base::FsCredentials;
use bellows_base::time::Deadline;
use bellows_base::wait::{Observer, WaitQueue, Waiter, Woken};
use bellows_fs::{Caller, Files};
use bellows_rt::thread;

pub struct Inspector(pub Arc<Files>);

impl Waiter for Inspector {
    fn wait_until(
        &self,
        queues: &[&WaitQueue],
        deadline: Option<Deadline>,
        is_ready: &mut dyn FnMut() -> bool,
    ) -> Result<(), Woken> {
        let waker: Arc<dyn Observer> = Arc::new(thread::current());
        let observer = Arc::downgrade(&waker);
        queues.iter().for_each(|it| it.subscribe(observer.clone()));
        let result = loop {
            let remaining = deadline.map(Deadline::remaining);
            if is_ready() {
                break Ok(());
            } else if remaining.is_some_and(|time| time.is_zero()) {
                break Err(Woken::ByDeadline);
            }
            thread::park(remaining);
        };
        queues.iter().for_each(|it| it.unsubscribe(&observer));
        result
    }

    fn run_blocking(&self, work: &mut dyn FnMut()) {
        work();
    }
}

impl Caller for Inspector {
    fn credentials(&self) -> FsCredentials {
        FsCredentials::INIT
    }

    fn files(&self) -> &Files {
        &self.0
    }

    fn open_file_limit(&self) -> u64 {
        0
    }
}
