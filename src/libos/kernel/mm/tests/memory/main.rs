//! Address spaces and the page cache, on the fake machine.

mod cache;
mod families;
mod forks;
mod locks;
mod model;

use std::sync::Arc;

use bellows_abi::page::PAGE_SIZE;
use bellows_abi::policy::Policy;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_mm::{AddressSpace, Memory, Turn, fake};

fn memory_under(policy: Policy) -> &'static Memory {
    fake::memory(policy.tuning(256 << 20)).0
}

/// A new process, whose turn it is.
fn process(memory: &'static Memory) -> (Turn, Arc<AddressSpace>) {
    let space = AddressSpace::new(memory);
    let turn = Turn::new(space.clone());
    turn.take();
    (turn, space)
}

fn load(space: &AddressSpace, address: usize) -> Result<u8> {
    space.read_value(UserAddr(address))
}

fn store(space: &AddressSpace, address: usize, byte: u8) {
    space.write(UserAddr(address), &[byte]).unwrap();
}

/// Pages that are filled with 1, 2 and so on.
fn numbered(count: u8) -> Vec<u8> {
    (1..=count).flat_map(|number| [number; PAGE_SIZE]).collect()
}
