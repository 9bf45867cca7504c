//! Who may use the spaces, and how the others wait.
//!
//! With the host library, a thread that has spun for a while has the host run another. Without it,
//! threads queue at the runtime's mutex, and so wait in whatever way the runtime's do. But the SDK's
//! spins on two locks, and stops every thread whenever one that only waits loses its processor. There
//! threads spin on the spaces' own lock.

use bellows_abi::sdk::Request;
use bellows_vm::sync::{Parker, RwLock, set_parker};
use spin::Once;

use crate::host_stack;
use crate::marks::Inside;
use crate::runtime::{Mutex, MutexGuard};
use crate::spaces::Spaces;
use crate::{Errno, Result, host, records, require};

static QUEUE: Once<Mutex> = Once::new();
static SPACES: RwLock<Spaces> = RwLock::new(Spaces::new());
static PARKER: Parker = Parker {
    spinning_helps: || true,
    wait: |_, _| host::hint(Request::Yield, None),
    wake: |_| {},
};

/// Sets the spaces up, once. Until that has succeeded, every other call fails.
pub fn open(set_up: impl FnOnce(&mut Spaces) -> Result) -> Result {
    // This may call `malloc`.
    let mutex = Mutex::new()?;
    let _inside = Inside::enter()?;
    let mut spaces = SPACES.write();
    require(!QUEUE.is_completed(), Errno::Fault)?;
    set_up(&mut spaces)?;
    QUEUE.call_once(|| mutex);
    set_parker(&PARKER);
    Ok(())
}

fn queue() -> Result<Option<MutexGuard<'static>>> {
    let mutex = QUEUE.get().ok_or(Errno::Fault)?;
    (!host::has_library() && !host_stack::is_sdk())
        .then(|| mutex.lock())
        .transpose()
}

/// Runs `call` while no other thread is in one.
pub fn alone<T>(call: impl FnOnce(&mut Spaces) -> Result<T>) -> Result<T> {
    let _inside = Inside::enter()?;
    let _front = queue()?;
    let mut spaces = SPACES.write();
    call(&mut spaces)
}

/// Runs `call`, which changes no region, beside others unless they queue. If it lacks records, it
/// runs again.
pub fn together<T>(mut call: impl FnMut(&Spaces) -> Result<T>) -> Result<T> {
    loop {
        let inside = Inside::enter()?;
        let front = queue()?;
        let outcome = call(&SPACES.read());
        drop((front, inside));
        if !matches!(outcome, Err(Errno::NoMem)) {
            return outcome;
        }
        alone(|spaces| records::replenish(spaces.record_homes()))?;
    }
}
