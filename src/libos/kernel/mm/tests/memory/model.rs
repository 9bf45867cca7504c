//! Seeded calls on a file and its shared mapping, against a vector of bytes.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Policy;
use bellows_base::user::UserAddr;
use bellows_mm::fake::File;
use bellows_mm::{Advice, Map, Original, Position, Target};
use bellows_vm::Placement;
use fastrand::Rng;

use crate::{memory_under, process};

const PAGES: usize = 6;
const LEN: usize = PAGES * PAGE_SIZE;

#[test]
fn a_file_and_its_mapping_always_hold_the_same_bytes() {
    for seed in 0..60 {
        run(
            seed,
            [Policy::Adaptive, Policy::Demand, Policy::Eager][usize::from(seed % 3)],
        );
    }
}

fn run(seed: u8, policy: Policy) {
    let (memory, mut rng) = (memory_under(policy), Rng::with_seed(seed.into()));
    let mut model = vec![1; LEN];
    let ((turn, space), file) = (process(memory), File::new(memory, model.clone()));
    let mut range = space.map(Map::shared(PAGES, file.clone())).unwrap();
    for step in 0..200 {
        let (at, byte) = (rng.usize(..LEN), rng.u8(..));
        let end = (at + rng.usize(1..2 * PAGE_SIZE)).min(LEN);
        let inside = at.min(model.len())..end.min(model.len());
        let address = UserAddr(range.start() + inside.start);
        match rng.u8(..12) {
            0 | 1 => {
                file.pages()
                    .write(Position::At(at as u64), &vec![byte; end - at])
                    .unwrap();
                model.resize(model.len().max(end), 0);
                model[at..end].fill(byte);
            }
            2..=4 => {
                model[inside.clone()].fill(byte);
                space.write(address, &model[inside]).unwrap();
            }
            5 => {
                file.pages().resize(at as u64).unwrap();
                model.resize(at, 0);
            }
            6 => space.sync(range, true).unwrap(),
            7 => space.advise(range, Advice::DontNeed).unwrap(),
            8 => {
                let page = PageRange::page_of(range.start() + at);
                space
                    .protect(page, [Perms::READ, Perms::empty()][step % 2])
                    .unwrap();
                space.protect(page, Perms::RW).unwrap();
            }
            9 => {
                let target = Target::Elsewhere(Placement::Anywhere, Original::Unmapped);
                range = PageRange::sized(space.remap(range, LEN, target).unwrap(), LEN);
            }
            _ => {
                let mut seen = vec![0; inside.len()];
                space.read(address, &mut seen).unwrap();
                assert!(
                    seen == model[inside],
                    "seed {seed}, step {step}: the mapping differs"
                );
            }
        }
        let mut seen = vec![0; LEN];
        let len = file.pages().read(0, &mut seen).unwrap();
        assert!(
            seen[..len] == model,
            "seed {seed}, step {step}: a read differs"
        );
    }
    drop((turn, space));
    assert!(
        *file.bytes.lock() == model,
        "seed {seed}: the file differs at the end"
    );
}
