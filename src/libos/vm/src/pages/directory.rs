//! Chunks, made on first use and found without a lock.

use core::ops::Range;

use bellows_abi::layout::MAX_ENCLAVE_SIZE;
use bellows_abi::page::{PAGE_SIZE, PageRange};
use once_cell::race::OnceRef;

use super::lists::{Entry, List};
use super::set::{CHUNK_SIZE, PageSet};
use super::{Loan, Table};
use crate::sync::Mutex;
use crate::{Error, Manager};

/// Chunks in a leaf, which fills one page and covers 1 GiB.
const LEAF_CHUNKS: usize = 512;
const LEAF_SIZE: usize = LEAF_CHUNKS * CHUNK_SIZE;
/// Leaves in a branch, which fills a quarter of a page and covers 128 GiB.
const BRANCH_LEAVES: usize = 128;
const BRANCH_SIZE: usize = BRANCH_LEAVES * LEAF_SIZE;
const BRANCHES: usize = MAX_ENCLAVE_SIZE / BRANCH_SIZE;

type Node<T, const N: usize> = [OnceRef<'static, T>; N];
type Leaf = Node<Chunk, LEAF_CHUNKS>;
type Branch = Node<Leaf, BRANCH_LEAVES>;

/// 2 MiB of addresses in which some page has been held.
pub struct Chunk {
    pub base: usize,
    pub table: Mutex<Table>,
    /// Made when some of its pages are first lent.
    pub loan: OnceRef<'static, Loan>,
    /// Its place in each [`List`], which changes only under the lock of `table`.
    pub(super) entries: [Entry; List::ALL.len()],
}

impl Chunk {
    /// The pages of `range` that lie in this chunk.
    pub fn part_of(&self, range: PageRange) -> PageSet {
        PageSet::of(range, self.base)
    }
}

// Each costs the enclave a third of a page.
const _: () = assert!(cfg!(feature = "shuttle") || size_of::<Chunk>() <= PAGE_SIZE / 3);

/// A radix tree of three levels. An enclave is aligned to its size, so wherever it lies, no two of
/// its branches share a place.
pub struct Directory {
    branches: Node<Branch, BRANCHES>,
}

impl Directory {
    pub const fn new() -> Self {
        Self { branches: empty() }
    }

    pub fn get(&self, address: usize) -> Option<&'static Chunk> {
        let branch = self.branches[address / BRANCH_SIZE % BRANCHES].get()?;
        let leaf = branch[address % BRANCH_SIZE / LEAF_SIZE].get()?;
        leaf[address % LEAF_SIZE / CHUNK_SIZE].get()
    }

    /// The chunk at `address`. A record made by the loser of a race is wasted.
    pub fn get_or_make(&self, address: usize, manager: &Manager) -> Result<&'static Chunk, Error> {
        let branch = self.branches[address / BRANCH_SIZE % BRANCHES]
            .get_or_try_init(|| manager.new_record(empty))?;
        let leaf = branch[address % BRANCH_SIZE / LEAF_SIZE]
            .get_or_try_init(|| manager.new_record(empty))?;
        leaf[address % LEAF_SIZE / CHUNK_SIZE].get_or_try_init(|| {
            let base = address - address % CHUNK_SIZE;
            manager.new_record(|| Chunk {
                base,
                table: Mutex::default(),
                loan: OnceRef::new(),
                entries: List::ALL.map(|_| Entry::new(base)),
            })
        })
    }

    /// The chunks that exist in `range`, lowest first. An untouched branch or leaf costs one step.
    pub fn within(&self, range: PageRange) -> impl Iterator<Item = &'static Chunk> {
        children(&self.branches, BRANCH_SIZE, range.start()..range.end())
            .flat_map(|(branch, part)| children(branch, LEAF_SIZE, part))
            .flat_map(|(leaf, part)| children(leaf, CHUNK_SIZE, part))
            .map(|(chunk, _)| chunk)
    }
}

const fn empty<T, const N: usize>() -> Node<T, N> {
    [const { OnceRef::new() }; N]
}

/// The children of `node` that exist in `range`, each with its part of the range. A child covers
/// `size` bytes.
fn children<T, const N: usize>(
    node: &Node<T, N>,
    size: usize,
    range: Range<usize>,
) -> impl Iterator<Item = (&'static T, Range<usize>)> {
    let end = if range.is_empty() {
        0
    } else {
        range.end.div_ceil(size)
    };
    (range.start / size..end).filter_map(move |index| {
        let child = node[index % N].get()?;
        let part = range.start.max(index * size)..range.end.min((index + 1) * size);
        Some((child, part))
    })
}
