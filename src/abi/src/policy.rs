//! The knobs of the EDMM manager, and the policies that preset them.

use serde::{Deserialize, Serialize};

use crate::page::PAGE_SIZE;

const MIB: usize = 1 << 20;

/// A named setting of every knob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Exit-less, asynchronous, and sized by recent demand.
    #[default]
    Adaptive,
    /// All user memory is added before start.
    Static,
    /// Commit at `mmap` and trim at `munmap`, as Gramine does.
    Eager,
    /// A page per fault and trim at `munmap`, as Intel's EMM does.
    Demand,
    /// A whole mapping on its fourth fault, never trimmed, as Occlum does.
    Retain,
    /// One exit per batch, fixed fault-around and a bounded cache, all synchronous.
    Batched,
}

/// How a page comes to be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddPages {
    /// By the fault that EACCEPT takes on it: an exit per page.
    Fault,
    /// By a host call: an exit per batch.
    Batch,
    /// By the host worker: no exit.
    Worker,
}

/// When a freed page is zeroed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Zeroing {
    /// By the call that frees it.
    Free,
    /// By the call that reuses it.
    Reuse,
    /// By a background task, or else by the call that reuses it.
    Background,
}

/// Every knob. Sizes are in bytes; each field is a key of `resource_limits.edmm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// The most EPC that the enclave may hold, the LibOS included.
    pub commit_limit: Option<usize>,
    /// Unmapped memory faults, through the host's page tables.
    pub close_unmapped: bool,
    /// Unmapped memory faults whatever the host does, through the EPCM.
    pub strict_unmap: bool,
    /// Accessible mappings are committed when made, unless they are `MAP_NORESERVE`.
    pub commit_at_map: bool,
    /// How pages are added.
    pub add_pages: AddPages,
    /// What a scattered fault commits. At least a page.
    pub fault_around_min: usize,
    /// What a run of sequential faults grows to. At least `fault_around_min`.
    pub fault_around_max: usize,
    /// The fault, counted from 1, that commits the whole of its mapping; 0 for none.
    pub whole_mapping_fault: u32,
    /// The most that is committed ahead of one mapping in the background. A small program gets
    /// a quarter of it.
    pub commit_ahead: usize,
    /// Freed memory past this size is trimmed by the call that frees it. Memory added before
    /// start is not counted.
    pub cache_limit: Option<usize>,
    /// When freed pages are zeroed.
    pub zeroing: Zeroing,
    /// Unused memory is trimmed by a background task.
    pub background_trim: bool,
    /// Unused memory that background trimming leaves alone.
    pub cache_keep: usize,
    /// How long memory stays unused before background trimming takes it.
    pub cache_decay_ms: u32,
    /// The thousandths of its time that a running program may lose to background trimming.
    pub trim_budget_permille: u32,
    /// A program's exceptions are taken through AEX-Notify, on a machine that has it.
    pub aex_notify: bool,
}

impl Policy {
    /// This policy's knobs. `static_size` is the user memory that [`Policy::Static`] would add.
    #[must_use]
    pub const fn tuning(self, static_size: usize) -> Tuning {
        let demand = Tuning {
            commit_limit: None,
            close_unmapped: true,
            strict_unmap: false,
            commit_at_map: false,
            add_pages: AddPages::Fault,
            fault_around_min: PAGE_SIZE,
            fault_around_max: PAGE_SIZE,
            whole_mapping_fault: 0,
            commit_ahead: 0,
            cache_limit: Some(0),
            zeroing: Zeroing::Reuse,
            background_trim: false,
            cache_keep: 16 * MIB,
            cache_decay_ms: 500,
            trim_budget_permille: 3,
            aex_notify: false,
        };
        match self {
            Self::Demand => demand,
            Self::Eager => Tuning {
                commit_at_map: true,
                ..demand
            },
            Self::Static => Tuning {
                cache_limit: None,
                ..demand
            },
            Self::Retain => Tuning {
                whole_mapping_fault: 4,
                cache_limit: None,
                zeroing: Zeroing::Free,
                ..demand
            },
            Self::Batched => Tuning {
                commit_at_map: true,
                add_pages: AddPages::Batch,
                fault_around_min: 8 * PAGE_SIZE,
                fault_around_max: 8 * PAGE_SIZE,
                cache_limit: Some(static_size / 100 * 15),
                ..demand
            },
            Self::Adaptive => Tuning {
                add_pages: AddPages::Worker,
                fault_around_max: 2 * MIB,
                commit_ahead: 32 * MIB,
                cache_limit: None,
                zeroing: Zeroing::Background,
                background_trim: true,
                aex_notify: true,
                ..demand
            },
        }
    }
}
