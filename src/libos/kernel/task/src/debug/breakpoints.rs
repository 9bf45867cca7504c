//! The `int3` instructions that a debugger has put in a process's code.

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_mm::AddressSpace;

use crate::Kernel;

const INT3: u8 = 0xcc;

/// Counts writes to code, so that a thread can tell that what it trapped on may be gone.
#[derive(Default)]
pub struct CodeChanges {
    pub(super) under_way: AtomicU64,
    pub(super) done: AtomicU64,
}

fn poke(kernel: &Kernel, memory: &AddressSpace, address: usize, bytes: &[u8]) -> Result<()> {
    let changes = &kernel.code_changes;
    changes.under_way.fetch_add(1, SeqCst);
    let result = memory.poke(address, bytes);
    changes.done.fetch_add(1, SeqCst);
    changes.under_way.fetch_sub(1, SeqCst);
    result
}

/// The program may have unmapped or rewritten the code meanwhile.
fn restore(kernel: &Kernel, memory: &AddressSpace, address: usize, original: u8) {
    if memory.read_value(UserAddr(address)) == Ok(INT3) {
        _ = poke(kernel, memory, address, &[original]);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The debugger asked for it.
    Asked,
    /// A step ends there.
    Step,
}

#[derive(Clone, Default)]
pub struct Breakpoints {
    /// By address, with the byte that each has replaced.
    all: BTreeMap<usize, (Purpose, u8)>,
    /// How many children of `vfork` run in the memory. It has no `int3` meanwhile.
    borrowers: usize,
}

impl Breakpoints {
    pub(super) fn purpose(&self, address: usize) -> Option<Purpose> {
        self.all.get(&address).map(|&(purpose, _)| purpose)
    }

    pub(super) fn set(
        &mut self,
        kernel: &Kernel,
        memory: &AddressSpace,
        address: usize,
        purpose: Purpose,
    ) -> Result<()> {
        let mut original = [0];
        ensure!(
            memory.peek(address, &mut original) == 1,
            EFAULT,
            "no code is mapped there"
        );
        self.hide(address, &mut original);
        if self.borrowers == 0 {
            poke(kernel, memory, address, &[INT3])?;
        }
        let kept = self.purpose(address).filter(|&old| old == Purpose::Asked);
        self.all
            .insert(address, (kept.unwrap_or(purpose), original[0]));
        Ok(())
    }

    /// Removes those for which `is_meant` holds.
    pub(super) fn remove(
        &mut self,
        kernel: &Kernel,
        memory: &AddressSpace,
        is_meant: impl Fn(usize, Purpose) -> bool,
    ) {
        let removed = self
            .all
            .extract_if(.., |&address, &mut (purpose, _)| is_meant(address, purpose));
        for (address, (_, original)) in removed.filter(|_| self.borrowers == 0) {
            restore(kernel, memory, address, original);
        }
    }

    pub(crate) fn remove_all(mut self, kernel: &Kernel, memory: &AddressSpace) {
        self.remove(kernel, memory, |_, _| true);
    }

    /// Takes them out of the memory until [`Self::put_back`].
    pub(super) fn lift(&mut self, kernel: &Kernel, memory: &AddressSpace) {
        self.clone().remove_all(kernel, memory);
        self.borrowers += 1;
    }

    pub(super) fn put_back(&mut self, kernel: &Kernel, memory: &AddressSpace) {
        if self.borrowers == 1 {
            for &address in self.all.keys() {
                _ = poke(kernel, memory, address, &[INT3]);
            }
        }
        self.borrowers = self.borrowers.saturating_sub(1);
    }

    /// Makes `bytes`, which were read at `address`, what they would be with no breakpoints.
    pub(super) fn hide(&self, address: usize, bytes: &mut [u8]) {
        for (at, &(_, original)) in self.all.range(address..address.saturating_add(bytes.len())) {
            if bytes[at - address] == INT3 {
                bytes[at - address] = original;
            }
        }
    }

    /// Writes memory beneath them.
    pub(super) fn write(
        &mut self,
        kernel: &Kernel,
        memory: &AddressSpace,
        address: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        for (at, (_, original)) in self
            .all
            .range_mut(address..address.saturating_add(bytes.len()))
        {
            *original = bytes[at - address];
            if self.borrowers == 0 {
                bytes[at - address] = INT3;
            }
        }
        poke(kernel, memory, address, bytes)
    }
}
