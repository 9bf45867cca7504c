//! An executor that never runs its tasks. A test calls what a task would.

use std::future::pending;
use std::marker::PhantomData;
use std::time::Duration;

pub struct Task;

impl Task {
    pub fn detach(self) {}
}

pub fn spawn(_: impl Future + Send + 'static) -> Task {
    Task
}

pub fn sleep(_: Duration) -> impl Future<Output = ()> {
    pending()
}

pub struct Channel<T>(PhantomData<fn(T)>);

impl<T> Channel<T> {
    pub fn new(_: usize) -> Self {
        Self(PhantomData)
    }

    pub fn try_send(&self, _: T) -> Result<(), T> {
        Ok(())
    }

    pub async fn receive(&self) -> T {
        pending().await
    }
}

pub fn tick() -> impl Future<Output = ()> {
    sleep(Duration::from_millis(1))
}

#[derive(Default)]
pub struct Pulse(());

impl Pulse {
    pub fn beat(&self) -> bool {
        false
    }
}
