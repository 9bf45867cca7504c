//! System V semaphores.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::buffer::reserve;
use bellows_base::errno::{Error, INTERRUPTED, Result};
use bellows_base::time::Deadline;
use bellows_base::wait::{WaitQueue, WaiterExt, Woken};
use bellows_base::{ensure, error};
use bellows_fs::channel::WOULD_BLOCK;
use linux_raw_sys::general::{R_OK, W_OK};
use spin::Once;
use zerocopy::{FromBytes, IntoBytes};

use crate::Task;
use crate::ipc::Ipc;
use crate::ipc::table::REMOVED;
/// `SEMMNI`, `SEMMSL`, `SEMOPM` and `SEMVMX`.
pub const MAX_SETS: usize = 32_000;
pub const MAX_SET_LEN: usize = 32_000;
pub const MAX_OPERATIONS: usize = 500;
pub const MAX_VALUE: u16 = 32_767;
const IPC_NOWAIT: u16 = 0o4000;
const SEM_UNDO: u16 = 0x1000;
pub const OUT_OF_RANGE: Error = error!(ERANGE, "a semaphore holds 0 to 32767");

/// `struct sembuf`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct SemaphoreOperation {
    pub index: u16,
    pub change: i16,
    flags: u16,
}

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: u16,
    pub last_pid: u32,
}

#[derive(Default)]
pub struct SemaphoreSet {
    pub semaphores: Vec<Semaphore>,
    pub operated: u64,
    /// What the end of a process adds, by process and index.
    adjustments: BTreeMap<(u32, u16), i16>,
    /// Oldest first. Whoever changes the set carries out those that can then go on.
    sleepers: Vec<Arc<Sleeper>>,
}

/// A `semop` that waits.
pub struct Sleeper {
    pid: u32,
    operations: Vec<SemaphoreOperation>,
    outcome: Once<Result<()>>,
    queue: WaitQueue,
}

/// Dropping it wakes those whose calls are done, so it outlives the table's lock.
#[derive(Default)]
pub struct Finished(Vec<Arc<Sleeper>>);

impl Drop for Finished {
    fn drop(&mut self) {
        self.0.iter().for_each(|it| it.queue.notify_all());
    }
}

impl SemaphoreSet {
    pub fn new(len: usize) -> Result<Self> {
        let mut set = Self::default();
        reserve(&mut set.semaphores, len)?;
        set.semaphores.resize(len, Semaphore::default());
        Ok(set)
    }

    /// The first of `operations` that would have to wait.
    fn obstacle(&self, operations: &[SemaphoreOperation]) -> Result<Option<SemaphoreOperation>> {
        for (done, &operation) in operations.iter().enumerate() {
            let earlier = operations[..done]
                .iter()
                .filter(|it| it.index == operation.index);
            let value = i32::from(self.semaphores[usize::from(operation.index)].value)
                + earlier.map(|it| i32::from(it.change)).sum::<i32>();
            match value + i32::from(operation.change) {
                new if new < 0 || (operation.change == 0 && new != 0) => {
                    return Ok(Some(operation));
                }
                new if new > MAX_VALUE.into() => return Err(OUT_OF_RANGE),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Does all of `operations`, or gives `None` if they must wait.
    fn attempt(&mut self, pid: u32, operations: &[SemaphoreOperation]) -> Option<Result<()>> {
        match self.obstacle(operations) {
            Err(error) => return Some(Err(error)),
            Ok(Some(it)) => return (it.flags & IPC_NOWAIT != 0).then_some(Err(WOULD_BLOCK)),
            Ok(None) => {}
        }
        for operation in operations {
            let semaphore = &mut self.semaphores[usize::from(operation.index)];
            *semaphore = Semaphore {
                value: semaphore.value.saturating_add_signed(operation.change),
                last_pid: pid,
            };
            if operation.flags & SEM_UNDO != 0 {
                let adjustment = self.adjustments.entry((pid, operation.index)).or_default();
                *adjustment = adjustment.saturating_sub(operation.change);
            }
        }
        self.operated = super::now();
        Some(Ok(()))
    }

    fn serve_sleepers(&mut self, finished: &mut Finished) {
        let mut index = 0;
        while let Some(sleeper) = self.sleepers.get(index).cloned() {
            index += 1;
            if let Some(outcome) = self.attempt(sleeper.pid, &sleeper.operations) {
                sleeper.outcome.call_once(|| outcome);
                finished.0.push(self.sleepers.remove(index - 1));
                index = 0;
            }
        }
    }

    /// Sets the values from `first` on.
    pub fn set(&mut self, first: u16, values: &[u16], pid: u32, finished: &mut Finished) {
        for (semaphore, &value) in self.semaphores[first.into()..].iter_mut().zip(values) {
            *semaphore = Semaphore {
                value,
                last_pid: pid,
            };
        }
        self.adjustments
            .retain(|(_, index), _| usize::from(index.wrapping_sub(first)) >= values.len());
        self.serve_sleepers(finished);
    }

    /// How many calls wait for a semaphore to be zero, or else to rise.
    pub fn waiting(&self, index: u16, for_zero: bool) -> usize {
        let obstacles = self
            .sleepers
            .iter()
            .filter_map(|it| self.obstacle(&it.operations).ok()?);
        obstacles
            .filter(|it| it.index == index && (it.change == 0) == for_zero)
            .count()
    }

    /// Ends the waits on a set that has been removed.
    pub fn close(self) {
        self.sleepers
            .iter()
            .for_each(|it| _ = it.outcome.call_once(|| Err(REMOVED)));
        drop(Finished(self.sleepers));
    }
}

pub fn operate(
    task: &Task,
    id: i32,
    operations: Vec<SemaphoreOperation>,
    deadline: Option<Deadline>,
) -> Result<()> {
    let (table, by) = (&task.kernel.ipc.semaphores, task.effective_credentials());
    let mut finished = Finished::default();
    let sleeper = {
        let mut table = table.lock();
        let object = table.find(id)?;
        let set = &mut object.body;
        ensure!(
            operations
                .iter()
                .all(|it| usize::from(it.index) < set.semaphores.len()),
            EFBIG,
            "the set has no such semaphore"
        );
        let alters = operations.iter().any(|it| it.change != 0);
        object
            .permissions
            .check(&by, if alters { W_OK } else { R_OK })?;
        if let Some(outcome) = set.attempt(task.pid(), &operations) {
            set.serve_sleepers(&mut finished);
            return outcome;
        }
        let sleeper = Arc::new(Sleeper {
            pid: task.pid(),
            operations,
            outcome: Once::new(),
            queue: WaitQueue::new(),
        });
        set.sleepers.push(sleeper.clone());
        sleeper
    };
    task.wait_for(&[&sleeper.queue], deadline, || {
        sleeper.outcome.get().copied()
    })
    .unwrap_or_else(|woken| {
        let mut table = table.lock();
        let set = table.find(id).map_err(|_| REMOVED);
        let failure = set.and_then(|set| {
            set.body
                .sleepers
                .retain(|other| !Arc::ptr_eq(other, &sleeper));
            Err(if woken == Woken::BySignal {
                INTERRUPTED
            } else {
                WOULD_BLOCK
            })
        });
        sleeper.outcome.get().copied().unwrap_or(failure)
    })
}

impl Ipc {
    /// Applies the adjustments of a process that has ended.
    pub fn undo_semaphores(&self, pid: u32) {
        let mut finished = Finished::default();
        let mut table = self.semaphores.lock();
        for set in table
            .all
            .values_mut()
            .map(|it| &mut it.body)
            .filter(|it| !it.adjustments.is_empty())
        {
            for ((_, index), change) in set
                .adjustments
                .extract_if((pid, 0)..=(pid, u16::MAX), |_, _| true)
            {
                let semaphore = &mut set.semaphores[usize::from(index)];
                *semaphore = Semaphore {
                    value: semaphore.value.saturating_add_signed(change).min(MAX_VALUE),
                    last_pid: pid,
                };
            }
            set.serve_sleepers(&mut finished);
        }
    }
}
