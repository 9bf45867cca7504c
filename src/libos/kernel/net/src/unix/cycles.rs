//! Sockets that nothing holds but each other's messages. They would keep their files for good.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::mem;

use bellows_fs::OpenFile;

use super::{Core, Unix, UnixSockets};
use crate::endpoint::Endpoint;

/// A socket in flight.
struct Suspect {
    file: Arc<OpenFile>,
    /// It, and the connections that it has yet to accept.
    cores: Vec<Arc<Core>>,
    /// The addresses of the files in their messages.
    carried: Vec<usize>,
    /// How often it is in the messages of suspects.
    times_carried: usize,
}

impl Suspect {
    fn of(file: Arc<OpenFile>) -> Option<Self> {
        let socket: &dyn Any = &*Endpoint::of(&file).ok()?.socket;
        let Unix(core) = socket.downcast_ref()?;
        let mut cores = Vec::from([core.clone()]);
        if let Some(backlog) = &core.state.lock().backlog {
            cores.extend(backlog.pending.iter().map(|Unix(core)| core.clone()));
        }
        let mut carried = Vec::new();
        for core in &cores {
            carried.extend(core.state.lock().inbox.files().map(address));
        }
        Some(Self {
            file,
            cores,
            carried,
            times_carried: 0,
        })
    }

    /// Whether anything holds it but those messages and this search.
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.file) > self.times_carried + 1
    }
}

fn address(file: &Arc<OpenFile>) -> usize {
    Arc::as_ptr(file).addr()
}

impl UnixSockets {
    /// Drops the messages of the sockets that no program can reach, which closes those. If a program
    /// receives a file meanwhile, that is left to the next call. No lock on a file may be held.
    pub fn close_unreachable(&self) {
        let _searching = self.searching.lock();
        let (files, receipts) = self.files_in_flight();
        let suspects = files
            .iter()
            .filter_map(Weak::upgrade)
            .filter_map(Suspect::of);
        let mut suspects: BTreeMap<_, _> = suspects.map(|it| (address(&it.file), it)).collect();
        let carried: Vec<_> = suspects
            .values()
            .flat_map(|it| it.carried.clone())
            .collect();
        for address in carried {
            suspects
                .entry(address)
                .and_modify(|it| it.times_carried += 1);
        }
        let held = suspects.iter().filter(|(_, suspect)| suspect.is_held());
        let mut reachable: Vec<_> = held.map(|(&address, _)| address).collect();
        if self.receipts() != receipts {
            return;
        }
        while let Some(address) = reachable.pop() {
            reachable.extend(
                suspects
                    .remove(&address)
                    .into_iter()
                    .flat_map(|it| it.carried),
            );
        }
        for core in suspects.values().flat_map(|suspect| &suspect.cores) {
            drop(core.change(|state| mem::take(&mut state.inbox)));
        }
    }
}
