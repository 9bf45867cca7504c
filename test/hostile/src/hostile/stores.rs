//! False blocks of a store. Only what a read gives is changed, never the file.

use std::collections::{HashMap, HashSet};

use bellows_abi::call::HostCall;
use bellows_abi::entry::CallBlock;
use bellows_abi::store_call::{BLOCK_LEN, Operation, StoreCall};

use super::{Hostile, Misdeed, leaks};
use bellows_pal::Error;
use bellows_pal::calls::decode;

/// The most blocks that are remembered.
const MAX_BLOCKS: usize = 4096;

/// What the mode has seen of the stores.
#[derive(Default)]
pub(super) struct Overheard {
    /// The first content seen of each block, by its store and number.
    first: HashMap<(usize, u32), Vec<u8>>,
    /// The addresses in call blocks at which ciphertext has looked like a leak.
    coincidences: HashSet<usize>,
}

impl Hostile {
    /// Fails if the data in a call block holds a leak.
    pub(super) fn watch_data(&self, block: &CallBlock) -> Result<(), Error> {
        let mut overheard = self.overheard.lock();
        if let Ok(HostCall::Store(call)) = decode(block)
            && let (Operation::Create { len } | Operation::Write { len, .. }, _)
            | (Operation::Publish, len) = (call.operation, BLOCK_LEN)
        {
            overheard
                .coincidences
                .extend(leaks::coincidences(&block.data[..len]));
        }
        leaks::watch_except("a call's data", &block.data, &overheard.coincidences)
    }

    /// Remembers the blocks of a call that has been served, and may spoil those of a read.
    pub(super) fn spoil_blocks(&self, call: StoreCall, data: &mut [u8]) {
        let (Operation::Read { block, len } | Operation::Write { block, len }) = call.operation
        else {
            return;
        };
        let data = &mut data[..len];
        let mut overheard = self.overheard.lock();
        let Overheard {
            first,
            coincidences,
        } = &mut *overheard;
        let place = |index| (call.store, block.wrapping_add(index));
        for (bytes, place) in data.chunks_exact(BLOCK_LEN).zip((0..).map(place)) {
            if first.len() < MAX_BLOCKS {
                first.entry(place).or_insert_with(|| bytes.into());
            }
        }
        if len < BLOCK_LEN || matches!(call.operation, Operation::Write { .. }) {
            return;
        }
        if let Some(mut rng) = self.chance(Misdeed::AlterStoreBlock) {
            data[rng.usize(..len)] ^= 1 << rng.u8(..8);
        }
        if let Some(mut rng) = self.chance(Misdeed::SwapStoreBlock) {
            let mut others = Vec::from_iter(first.keys().filter(|&&other| other != place(0)));
            others.sort_unstable();
            if let Some(other) = rng.choice(others) {
                data[..BLOCK_LEN].copy_from_slice(&first[other]);
            }
        }
        let pieces = data.chunks_exact_mut(BLOCK_LEN).zip((0..).map(place));
        let mut rewritten = pieces.filter_map(|(now, place)| {
            let old = first.get(&place).filter(|old| **old != now)?;
            Some((now, old))
        });
        if let Some((now, old)) = rewritten.next()
            && self.chance(Misdeed::ReplayStoreBlock).is_some()
        {
            now.copy_from_slice(old);
        }
        coincidences.extend(leaks::coincidences(data));
    }
}
