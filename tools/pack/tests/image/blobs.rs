//! The hash tree over one run of bytes.

use std::cell::Cell;

use bellows_abi::image::{BLOCK_LEN, Blob, Corrupt, Reader, Storage, TreeBuilder};
use fastrand::Rng;

use crate::random_bytes;

/// The data under one block of hashes.
const NODE_SPAN: usize = 128 * BLOCK_LEN;

fn store(random: &mut Rng, data: &[u8]) -> (Vec<u8>, Blob) {
    let mut tree = TreeBuilder::default();
    data.chunks(random.usize(1..20_000))
        .for_each(|piece| tree.update(piece));
    let (blob, levels) = tree.finish(3);
    ([b"pad", data, &levels].concat(), blob)
}

/// Counts the bytes copied.
struct Metered<'a>(&'a [u8], Cell<usize>);

impl Storage for Metered<'_> {
    fn copy(&self, offset: u64, into: &mut [u8]) -> Result<(), Corrupt> {
        self.1.set(self.1.get() + into.len());
        self.0.copy(offset, into)
    }
}

#[test]
fn round_trips_at_block_and_level_boundaries() {
    let mut random = Rng::with_seed(1);
    let boundaries = [1, 32, BLOCK_LEN, 2 * BLOCK_LEN, NODE_SPAN, 128 * NODE_SPAN];
    let source = random_bytes(&mut random, 128 * NODE_SPAN + 1);
    for len in boundaries.into_iter().flat_map(|len| len - 1..=len + 1) {
        let data = &source[..len];
        let (image, blob) = store(&mut random, data);
        assert_eq!(blob.stored_len() + 3, image.len() as u64);
        let mut reader = Reader::new(blob);

        let storage = Metered(&image, Cell::new(0));
        let mut whole = vec![0; len + 1];
        assert_eq!(reader.read_at(&storage, 0, &mut whole), Ok(len));
        assert!(whole[..len] == *data);
        assert_eq!(
            storage.1.get() + 3,
            image.len(),
            "every byte is copied once"
        );
        assert_eq!(reader.read_at(&storage, u64::MAX, &mut whole), Ok(0));

        for _ in 0..50 {
            let offset = random.usize(..=len);
            let mut part = vec![0; random.usize(..3 * BLOCK_LEN)];
            let count = reader.read_at(&storage, offset as u64, &mut part).unwrap();
            assert_eq!(part[..count], data[offset..len.min(offset + part.len())]);
        }

        storage.1.set(0);
        Reader::new(blob)
            .read_at(&storage, len as u64 / 2, &mut [0])
            .unwrap();
        assert!(
            storage.1.get() <= 4 * BLOCK_LEN,
            "a page costs one block a level"
        );
    }
}

#[test]
fn damage_at_any_level_is_caught_and_leaves_nothing_behind() {
    let mut random = Rng::with_seed(2);
    let data = random_bytes(&mut random, NODE_SPAN + 5000);
    let (mut image, blob) = store(&mut random, &data);
    for round in 0..300 {
        let first = [3, 3 + data.len(), image.len() - 64][round % 3];
        let (at, bit) = (random.usize(first..image.len()), 1 << random.u8(..8));
        let mut reader = Reader::new(blob);
        let mut into = vec![1; data.len() - 1];
        image[at] ^= bit;
        assert_eq!(reader.read_at(&image[..], 1, &mut into), Err(Corrupt));
        assert!(into.iter().all(|&byte| byte == 0));
        image[at] ^= bit;
        assert_eq!(reader.read_at(&image[..], 1, &mut into), Ok(into.len()));
        assert!(into == data[1..]);
    }
}

#[test]
fn swapped_blocks_and_wild_offsets_are_corrupt() {
    let mut random = Rng::with_seed(3);
    let data = random_bytes(&mut random, 2 * BLOCK_LEN);
    let (mut image, blob) = store(&mut random, &data);
    let first_byte = |image: &[u8], blob| Reader::new(blob).read_at(image, 0, &mut [0]);
    for offset in [0, 4, 1 << 40, u64::MAX - 8192, u64::MAX] {
        assert_eq!(first_byte(&image, blob.moved_to(offset)), Err(Corrupt));
    }
    image[3..][..data.len()].rotate_left(BLOCK_LEN);
    assert_eq!(first_byte(&image, blob), Err(Corrupt));
}
