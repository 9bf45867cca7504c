//! The locks that a thread still holds when it ends.

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

use super::{update, wake_one};
use crate::Task;

/// The first link, the distance from a link to its word, and the link that is being changed.
type Head = [usize; 3];

pub const ROBUST_HEAD_SIZE: usize = size_of::<Head>();
/// In a link, it marks a lock with priority inheritance.
const INHERITS_PRIORITY: usize = 1;

/// Marks each lock on the list, and wakes one of its waiters. A bad address ends the walk.
pub fn release_robust(task: &Task, head: UserAddr) {
    _ = walk(task, head);
}

fn walk(task: &Task, head: UserAddr) -> Result<()> {
    let Some([mut link, offset, changing]) = task.read_optional::<Head>(head)? else {
        return Ok(());
    };
    let word_of = |link: usize| UserAddr((link & !INHERITS_PRIORITY).wrapping_add(offset));
    for _ in 0..ROBUST_LIST_LIMIT {
        let entry = UserAddr(link & !INHERITS_PRIORITY);
        if entry == head {
            break;
        }
        // Read first, since the next owner may free the lock.
        let next = task.memory().read_value(entry);
        if link != changing {
            release(task, word_of(link))?;
        }
        link = next?;
    }
    // The thread may have ended between unlocking it and waking a waiter.
    if changing != 0 && release(task, word_of(changing))? == 0 {
        wake_one(task, word_of(changing));
    }
    Ok(())
}

/// Returns what the word held.
fn release(task: &Task, word: UserAddr) -> Result<u32> {
    ensure!(word.0.is_multiple_of(4), EINVAL, "the lock is misaligned");
    let is_held = |value| value & FUTEX_TID_MASK == task.tid;
    let old = update(task, word, |value| {
        is_held(value).then_some(value & FUTEX_WAITERS | FUTEX_OWNER_DIED)
    })?;
    if is_held(old) && old & FUTEX_WAITERS != 0 {
        wake_one(task, word);
    }
    Ok(old)
}
