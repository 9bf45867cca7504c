//! How much of the enclave's memory the file caches may take.

use bellows_abi::config::Config;
use bellows_abi::layout::Layout;
use bellows_abi::page::PAGE_SIZE;
use bellows_abi::policy::Policy;
use bellows_base::rt::heap;
use bellows_vm::Manager;

/// A cache's size if the user gave none and nothing else limits it.
const DEFAULT_CACHE_SIZE: usize = 32 << 20;
/// The least that caches leave free under `commit_limit`: enough for a new process and its thread.
const MIN_HEADROOM: usize = 4 << 20;

/// The limits that all caches share.
#[derive(Clone, Copy)]
pub struct CacheBudget {
    /// What the heap holds without adding pages, or else its address space.
    heap_ceiling: usize,
    commit_limit: Option<usize>,
    /// The programs' pages that were added before start. Even when free, the heap cannot have them.
    user_pages: usize,
    /// Not if files are loaded whole at `mmap`: a loader maps each twice, which is no sign of reuse.
    pub(super) keeps_clean_pages: bool,
}

impl CacheBudget {
    /// For memory of which only `commit_limit` is known.
    pub fn within(commit_limit: Option<usize>) -> Self {
        Self {
            heap_ceiling: usize::MAX,
            commit_limit,
            user_pages: 0,
            keeps_clean_pages: true,
        }
    }

    pub fn new(config: &Config) -> Self {
        let (heap_ceiling, user_size) = match config.policy {
            Policy::Static => (config.heap_max_size, config.user_max_size),
            _ => (Layout::heap_ceiling(config), config.user_size),
        };
        Self {
            heap_ceiling,
            commit_limit: config.tuning.commit_limit,
            user_pages: user_size / PAGE_SIZE,
            keeps_clean_pages: !config.tuning.commit_at_map,
        }
    }

    pub fn default_size(self) -> usize {
        let least_limit = self
            .commit_limit
            .unwrap_or(usize::MAX)
            .min(self.heap_ceiling);
        DEFAULT_CACHE_SIZE.min(least_limit / 4)
    }

    /// Whether a quarter of the heap and an eighth of `commit_limit` would still be free.
    pub fn allows(self, manager: &Manager, bytes: usize) -> bool {
        let fits_heap = heap::in_use() + bytes <= self.heap_ceiling - self.heap_ceiling / 4;
        fits_heap
            && self.commit_limit.is_none_or(|limit| {
                let usage = manager.usage();
                let reclaimable = usage.cached.saturating_sub(self.user_pages);
                let needed = usage.held.saturating_sub(reclaimable) * PAGE_SIZE;
                needed + bytes + MIN_HEADROOM.max(limit / 8) <= limit
            })
    }
}
