//! Who has each regular file open, runs it or holds a lease on it.
//!
//! The table's lock is a leaf. A file is known by the address of its inode, which each use keeps.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::time::Duration;

use bellows_abi::file_call::Access;
use bellows_base::errno::{Error, RESTART, Result};
use bellows_base::rt::Mutex;
use bellows_base::time::Deadline;
use bellows_base::wait::{WaitQueue, WaiterExt, Woken};
use bellows_base::{ensure, error};
use linux_raw_sys::general::{O_NONBLOCK, POLL_MSG, POLLMSG};

use crate::async_io::AsyncIo;
use crate::channel::READABLE;
use crate::inode::Kind;
use crate::locks::Mode;
use crate::{Caller, Node, OpenFile, Vfs};
/// Linux's `lease-break-time`.
pub const LEASE_BREAK_TIME: Duration = Duration::from_secs(45);
const BUSY: Error = error!(ETXTBSY, "the file is being run, or written");

#[derive(Default)]
pub struct Uses {
    files: Mutex<BTreeMap<usize, Counts>>,
    /// Notified when a lease is given up.
    leases_changed: WaitQueue,
}

#[derive(Default)]
struct Counts {
    /// By [`Role`].
    users: [usize; 3],
    leases: Vec<Lease>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Reader,
    Writer,
    Runner,
}

struct Lease {
    /// The address of the open file that holds it.
    holder: usize,
    mode: Mode,
    /// What it must become, and by when.
    breaking: Option<(Mode, Deadline)>,
    owner: Arc<AsyncIo>,
}

/// A use of a file, which ends when this is dropped.
struct Use {
    uses: &'static Uses,
    node: Node,
    role: Role,
}

/// Keeps a program's file from being written.
pub struct Running(Use);

impl Running {
    pub fn node(&self) -> Node {
        self.0.node.clone()
    }
}

/// What a file that was opened by name holds.
pub struct Opened {
    pub vfs: &'static Vfs,
    /// Only a regular file's is counted.
    usage: Option<Use>,
}

fn key(node: &Node) -> usize {
    Arc::as_ptr(node).addr()
}

impl Drop for Use {
    fn drop(&mut self) {
        let mut files = self.uses.files.lock();
        let counts = files.get_mut(&key(&self.node)).expect("it is counted");
        counts.users[self.role as usize] -= 1;
        if counts.users == [0; 3] {
            files.remove(&key(&self.node));
        }
    }
}

impl Uses {
    fn add(&'static self, node: &Node, role: Role) -> Result<(Use, bool)> {
        let mut files = self.files.lock();
        let Counts { users, leases } = files.entry(key(node)).or_default();
        match role {
            Role::Writer if users[Role::Runner as usize] > 0 => return Err(BUSY),
            Role::Runner if users[Role::Writer as usize] > 0 => return Err(BUSY),
            _ => users[role as usize] += 1,
        }
        Ok((
            Use {
                uses: self,
                node: node.clone(),
                role,
            },
            !leases.is_empty(),
        ))
    }

    pub(crate) fn run(&'static self, node: &Node) -> Result<Running> {
        self.add(node, Role::Runner)
            .map(|(usage, _)| Running(usage))
    }

    /// Counts an opening, once the leases in its way have gone.
    pub(crate) fn open(
        &'static self,
        caller: &dyn Caller,
        node: &Node,
        access: Access,
        flags: u32,
    ) -> Result<Opened> {
        let vfs = caller.files().vfs;
        if node.kind() != Kind::Regular {
            return Ok(Opened { vfs, usage: None });
        }
        let (role, most) = match access {
            Access::Read => (Role::Reader, Mode::Shared),
            _ => (Role::Writer, Mode::Unlocked),
        };
        let (usage, has_leases) = self.add(node, role)?;
        while let Some(deadline) = has_leases.then(|| self.break_leases(node, most)).flatten() {
            ensure!(flags & O_NONBLOCK == 0, EAGAIN, "the file is leased");
            let is_clear = || self.break_leases(node, most).is_none().then_some(());
            if caller.wait_for(&[&self.leases_changed], Some(deadline), is_clear)
                == Err(Woken::BySignal)
            {
                return Err(RESTART);
            }
        }
        Ok(Opened {
            vfs,
            usage: Some(usage),
        })
    }

    /// Asks for each lease to become `most` or less. Returns when the next that has not will lapse.
    fn break_leases(&self, node: &Node, most: Mode) -> Option<Deadline> {
        let (mut files, mut told, mut next) = (self.files.lock(), Vec::new(), None);
        let leases = &mut files.get_mut(&key(node))?.leases;
        for lease in leases.iter_mut().filter(|lease| lease.mode > most) {
            match lease.breaking {
                Some((target, deadline)) if deadline.remaining().is_zero() => {
                    (lease.mode, lease.breaking) = (target.min(most), None);
                    continue;
                }
                Some((target, _)) if target <= most => {}
                _ => {
                    lease.breaking = Some((most, Deadline::after(LEASE_BREAK_TIME)));
                    told.push(lease.owner.clone());
                }
            }
            next = lease.breaking.map(|(_, deadline)| deadline);
        }
        leases.retain(|lease| lease.mode != Mode::Unlocked);
        drop(files);
        told.iter()
            .for_each(|owner| owner.send(POLL_MSG, READABLE | POLLMSG));
        next
    }
}

impl OpenFile {
    fn with_leases<T>(&self, action: impl FnOnce(&mut Counts, Role) -> T) -> Option<T> {
        let usage = self.opened.get()?.usage.as_ref()?;
        let value = action(
            usage.uses.files.lock().get_mut(&key(&self.node))?,
            usage.role,
        );
        Some(value)
    }

    /// `F_GETLEASE`, which gives what a lease that is being broken must become.
    pub fn lease(&self) -> Mode {
        let own = |counts: &mut Counts, _| {
            let lease = counts
                .leases
                .iter()
                .find(|it| it.holder == ptr::from_ref(self).addr())?;
            Some(lease.breaking.map_or(lease.mode, |(target, _)| target))
        };
        self.with_leases(own).flatten().unwrap_or(Mode::Unlocked)
    }

    /// `F_SETLEASE`.
    pub fn set_lease(self: &Arc<Self>, mode: Mode) -> Result<()> {
        let (holder, owner) = (Arc::as_ptr(self).addr(), self.async_io().clone());
        let set = |counts: &mut Counts, role| {
            let [readers, writers, runners] = counts.users;
            let own = counts.leases.iter().position(|it| it.holder == holder);
            let old = own.map(|index| &counts.leases[index]);
            let is_free = match mode {
                Mode::Unlocked => old.is_some(),
                Mode::Shared => writers == 0,
                Mode::Exclusive => readers + writers == 1 && (runners == 0 || role == Role::Writer),
            };
            ensure!(
                is_free,
                EAGAIN,
                "the file is open elsewhere, or has no lease"
            );
            let breaking = old
                .and_then(|it| it.breaking)
                .filter(|(target, _)| *target < mode);
            own.into_iter()
                .for_each(|index| _ = counts.leases.remove(index));
            if mode != Mode::Unlocked {
                counts.leases.push(Lease {
                    holder,
                    mode,
                    breaking,
                    owner,
                });
            }
            Ok(())
        };
        self.with_leases(set)
            .ok_or(error!(EINVAL, "not a regular file"))??;
        self.opened
            .get()
            .inspect(|it| it.vfs.uses.leases_changed.notify_all());
        Ok(())
    }

    /// For its last close.
    pub(crate) fn release_lease(&self) {
        if let Some((opened, _)) = self.opened.get().zip(self.async_io.get()) {
            self.with_leases(|counts, _| {
                counts
                    .leases
                    .retain(|it| it.holder != ptr::from_ref(self).addr())
            });
            opened.vfs.uses.leases_changed.notify_all();
        }
    }
}
