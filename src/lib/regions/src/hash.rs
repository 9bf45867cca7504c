//! BLAKE3 of several pages at once.
//!
//! A page has four of BLAKE3's chunks, so alone it fills a quarter of an AVX-512 register. Hashing side by
//! side needs the crate's unstable `platform` module, which is why its version is pinned.

use std::array;

use blake3::platform::Platform;
use blake3::{BLOCK_LEN, CHUNK_LEN, Hash, IncrementCounter, OUT_LEN};

use crate::seal::Page;

/// The most pages at once.
pub const LANES: usize = 16;

const IV: [u32; 8] = [
    0x6a09_e667,
    0xbb67_ae85,
    0x3c6e_f372,
    0xa54f_f53a,
    0x510e_527f,
    0x9b05_688c,
    0x1f83_d9ab,
    0x5be0_cd19,
];
const CHUNK_START: u8 = 1;
const CHUNK_END: u8 = 2;
const PARENT: u8 = 4;
const ROOT: u8 = 8;

type Nodes = [[u8; OUT_LEN]; LANES];

fn compress<const N: usize>(
    inputs: [&[u8; N]; LANES],
    count: usize,
    chunk: usize,
    [flags, start, end]: [u8; 3],
) -> Nodes {
    let mut nodes = [[0; _]; _];
    let out = nodes.as_flattened_mut();
    Platform::detect().hash_many(
        &inputs[..count],
        &IV,
        chunk as u64,
        IncrementCounter::No,
        flags,
        start,
        end,
        out,
    );
    nodes
}

/// The hash of each of 1 to [`LANES`] pages. The rest of the result is meaningless.
pub fn each(pages: &[&Page]) -> [Hash; LANES] {
    if let [page] = pages {
        return [blake3::hash(*page); _];
    }
    let chunk = |index: usize| {
        let inputs =
            array::from_fn(|lane| &pages[lane % pages.len()].as_chunks::<CHUNK_LEN>().0[index]);
        compress(inputs, pages.len(), index, [0, CHUNK_START, CHUNK_END])
    };
    let join = |left: Nodes, right: Nodes, flags| {
        let pairs: [_; LANES] = array::from_fn(|lane| [left[lane], right[lane]]);
        let inputs = pairs
            .each_ref()
            .map(|pair| &pair.as_flattened().as_chunks::<BLOCK_LEN>().0[0]);
        compress(inputs, pages.len(), 0, [flags, 0, 0])
    };
    let halves = [0, 2].map(|first| join(chunk(first), chunk(first + 1), PARENT));
    join(halves[0], halves[1], PARENT | ROOT).map(Hash::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_count_gives_the_plain_hashes() {
        let mut pages = [[0; _]; LANES];
        fastrand::Rng::with_seed(1).fill(pages.as_flattened_mut());
        for count in 1..=LANES {
            assert_eq!(
                each(&pages.each_ref()[..count])[..count],
                pages.map(|it| blake3::hash(&it))[..count]
            );
        }
    }
}
