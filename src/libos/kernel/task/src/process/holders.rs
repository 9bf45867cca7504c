//! The processes that hold memory.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_mm::AddressSpace;
use bellows_rt::heap::Account;

use super::Process;
use crate::Kernel;

/// A process that still has its memory.
pub struct Holder {
    pub process: Arc<Process>,
    pub account: Arc<Account>,
    pub memory: Arc<AddressSpace>,
    pub threads: usize,
}

/// Those processes by id, and the ones that are freeing their memory as they end.
pub fn holders(kernel: &Kernel) -> (Vec<Holder>, Vec<Arc<Process>>) {
    let (mut holders, mut ending) = (Vec::new(), Vec::new());
    let table = kernel.processes.lock();
    for entry in table.all().filter(|entry| entry.is_alive()) {
        let process = entry.process.clone();
        match &*entry.process.image.lock() {
            Some(image) => holders.push(Holder {
                process,
                account: image.account.clone(),
                memory: image.memory.clone(),
                threads: entry.threads.len(),
            }),
            None => ending.push(process),
        }
    }
    (holders, ending)
}
