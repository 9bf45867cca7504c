//! Choosing the process to kill.
//!
//! The largest process is not always to blame: each of 200 forks may be smaller than a bystander.
//! So the choice starts at the roots of the accounts' tree, and steps to the heaviest family until
//! it reaches a process that outweighs each family of its children.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use bellows_rt::heap::{Account, Shortage};
use bellows_rt::thread;

use crate::process::Holder;

/// An account's address.
type Key = *const Account;

#[derive(Default)]
struct Family {
    parent: Option<Key>,
    /// What its head holds, unless that has ended.
    own: Option<usize>,
    /// What all hold. A head that has ended counts, since the others may have its descriptors.
    total: usize,
}

#[derive(Default)]
struct Tree(BTreeMap<Key, Family>);

impl Tree {
    /// Counts `bytes` for a living process, and the heap of each account that is new to the tree.
    fn add(&mut self, account: &Arc<Account>, mut bytes: usize) {
        let head = self.0.get(&Arc::as_ptr(account));
        let own = head.and_then(|head| head.own).unwrap_or(account.bytes());
        let own = own.saturating_add(bytes);
        for member in account.lineage() {
            let family = self.0.entry(Arc::as_ptr(member)).or_insert_with(|| {
                bytes = bytes.saturating_add(member.bytes());
                let parent = member.lineage().nth(1).map(Arc::as_ptr);
                Family {
                    parent,
                    ..Family::default()
                }
            });
            family.total = family.total.saturating_add(bytes);
            if Arc::ptr_eq(member, account) {
                family.own = Some(own);
            }
        }
    }

    fn heaviest(&self) -> Option<Key> {
        let (mut at, mut own) = (None, None);
        loop {
            let children = self.0.iter().filter(|(_, family)| family.parent == at);
            match children.max_by_key(|(_, family)| family.total) {
                Some((&key, family)) if own < Some(family.total) => {
                    (at, own) = (Some(key), family.own);
                }
                _ => return at,
            }
        }
    }
}

/// The process to kill, or `None` if that is the caller, for whom what it wants counts as held.
pub fn choose<'a>(
    holders: &'a [Holder],
    caller: &Arc<Account>,
    shortage: Shortage,
) -> Option<&'a Holder> {
    let pages_count = !shortage.is_of_addresses();
    let (mut tree, mut spaces) = (Tree::default(), BTreeSet::new());
    for holder in holders {
        // A child of `vfork` comes after its parent, and holds none of their memory.
        let counts = spaces.insert(Arc::as_ptr(&holder.memory)) && pages_count;
        let pages = if counts {
            holder.memory.proportional_size()
        } else {
            0
        };
        let bytes = pages + holder.threads * thread::size();
        let step = holder.process.kernel.memory.settings.total / super::MAX_ADJUSTMENT as usize;
        let adjustment = holder.process.oom_adjustment.load(Relaxed) as isize * step.cast_signed();
        tree.add(&holder.account, bytes.saturating_add_signed(adjustment));
    }
    tree.add(caller, shortage.bytes());
    let chosen = tree.heaviest().filter(|&key| key != Arc::as_ptr(caller))?;
    holders.iter().find(|it| Arc::as_ptr(&it.account) == chosen)
}
