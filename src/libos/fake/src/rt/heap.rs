//! A heap without limits or accounts. A thread still remembers the manager's refusals.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

#[cfg(feature = "shuttle")]
use shuttle::thread_local;

thread_local! {
    static REFUSAL: Cell<Option<Shortage>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Pages(usize),
    Heap(usize),
}

pub struct Account;

impl Account {
    pub fn bytes(&self) -> usize {
        0
    }
}

pub fn lasting() -> &'static Arc<Account> {
    static LASTING: LazyLock<Arc<Account>> = LazyLock::new(|| Arc::new(Account));
    &LASTING
}

pub use self::lasting as page_copies;

pub fn charging<T>(_: Option<&Arc<Account>>, work: impl FnOnce() -> T) -> T {
    work()
}

pub fn refusable<T>(allocate: impl FnOnce() -> T) -> T {
    allocate()
}

pub fn check_room(_: usize) -> bool {
    true
}

pub fn capacity() -> usize {
    1 << 30
}

pub fn in_use() -> usize {
    0
}

pub fn note_refusal(shortage: Shortage) {
    REFUSAL.with(|it| it.set(Some(shortage)));
}

pub fn take_refusal() -> Option<Shortage> {
    REFUSAL.with(Cell::take)
}
