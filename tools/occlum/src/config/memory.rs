//! The policy, its knobs, and the relations between sizes.

use anyhow::{Result, bail, ensure};
use bellows_abi::layout::{MAX_KERNEL_STACK_SIZE, MIN_KERNEL_STACK_SIZE};
use bellows_abi::page::PAGE_SIZE;
use bellows_abi::policy::{Policy, Tuning};

use super::Edmm;
use super::schema::{self, Process, ResourceLimits};
use super::value::Size;

// With EDMM, Occlum raises each maximum to these, so working files rely on it.
const LEAST_USER_CEILING: Size = Size(16 << 30);
const LEAST_HEAP_CEILING: Size = Size(1 << 30);
const LEAST_THREAD_CEILING: u32 = 4096;
/// What the LibOS stacks of `max_num_of_threads` threads may take: half of the least space that
/// they share with the heap.
const KERNEL_STACKS_ROOM: usize = 1 << 30;

/// The memory settings, checked against each other.
pub struct Memory {
    pub policy: Policy,
    pub tuning: Tuning,
    pub user_max_size: usize,
    pub heap_max_size: usize,
    pub kernel_stack_size: usize,
    /// What the heap may really use.
    pub heap_ceiling: Size,
}

pub fn resolve(limits: &ResourceLimits, process: &Process, edmm: Edmm) -> Result<Memory> {
    let policy = match (edmm, limits.edmm.policy.map(|name| name.0)) {
        (Edmm::On, policy) => policy.unwrap_or_default(),
        (Edmm::Off, None | Some(Policy::Static)) => Policy::Static,
        (Edmm::Off, Some(_)) => bail!(
            "resource_limits.edmm.policy needs EDMM, but feature.enable_edmm is not true; turn \
             that on, or set the policy to \"static\""
        ),
    };
    let user = Pool::new(
        "user_space",
        limits.user_space_size,
        limits.user_space_max_size,
        (policy != Policy::Static).then_some(LEAST_USER_CEILING),
    )?;
    let heap = Pool::new(
        "kernel_space_heap",
        limits.kernel_space_heap_size,
        limits.kernel_space_heap_max_size,
        (policy != Policy::Static).then_some(LEAST_HEAP_CEILING),
    )?;

    let (stack, brk) = (process.default_stack_size, process.default_heap_size);
    let kernel_stack = limits.kernel_space_stack_size;
    for (key, size) in [
        (
            "resource_limits.kernel_space_heap_size",
            limits.kernel_space_heap_size,
        ),
        ("resource_limits.kernel_space_stack_size", kernel_stack),
        ("process.default_stack_size", stack),
    ] {
        ensure!(size.0 > 0, "{key} is {size}; it must be at least 4KB");
    }
    ensure!(
        kernel_stack.0 <= MAX_KERNEL_STACK_SIZE,
        "resource_limits.kernel_space_stack_size is {kernel_stack}; it must be at most {}",
        Size(MAX_KERNEL_STACK_SIZE)
    );
    ensure!(
        stack.0 + brk.0 < user.ceiling.0,
        "process.default_stack_size ({stack}) and process.default_heap_size ({brk}) leave no room \
         for a program in {} of user memory; lower them, or raise \
         resource_limits.user_space_max_size",
        user.ceiling
    );
    check_threads(limits, edmm)?;

    Ok(Memory {
        policy,
        tuning: tune(&limits.edmm, policy.tuning(user.max.0))?,
        user_max_size: user.max.0,
        heap_max_size: heap.max.0,
        kernel_stack_size: kernel_stack.0.min(largest_kernel_stack(limits)),
        heap_ceiling: heap.ceiling,
    })
}

/// Occlum's files ask for stacks that suit its LibOS. Ours needs only the least, so the size gives
/// way to the number of threads.
fn largest_kernel_stack(limits: &ResourceLimits) -> usize {
    let pages = KERNEL_STACKS_ROOM / PAGE_SIZE / limits.max_num_of_threads.0 as usize;
    (pages * PAGE_SIZE).max(MIN_KERNEL_STACK_SIZE)
}

/// Memory that has an initial size and a maximum.
struct Pool {
    /// Never below the initial size.
    max: Size,
    /// What may really be used.
    ceiling: Size,
}

impl Pool {
    fn new(name: &str, size: Size, max: Option<Size>, least_ceiling: Option<Size>) -> Result<Self> {
        let max = max.unwrap_or(size);
        let ceiling = max.max(least_ceiling.unwrap_or(max));
        ensure!(
            size <= ceiling,
            "resource_limits.{name}_size ({size}) is above resource_limits.{name}_max_size \
             ({max}); lower the first or raise the second"
        );
        let max = max.max(size);
        Ok(Self { max, ceiling })
    }
}

fn check_threads(limits: &ResourceLimits, edmm: Edmm) -> Result<()> {
    let initial = limits.init_num_of_threads.map_or(0, |count| count.0);
    let max = limits.max_num_of_threads.0;
    ensure!(
        initial <= max || (edmm == Edmm::On && initial <= LEAST_THREAD_CEILING),
        "resource_limits.init_num_of_threads ({initial}) is above \
         resource_limits.max_num_of_threads ({max}); lower the first or raise the second"
    );
    Ok(())
}

fn tune(keys: &schema::Edmm, preset: Tuning) -> Result<Tuning> {
    let tuning = Tuning {
        commit_limit: keys.commit_limit.map_or(preset.commit_limit, |key| key.0),
        close_unmapped: keys.close_unmapped.unwrap_or(preset.close_unmapped),
        strict_unmap: keys.strict_unmap.unwrap_or(preset.strict_unmap),
        commit_at_map: keys.commit_at_map.unwrap_or(preset.commit_at_map),
        add_pages: keys.add_pages.map_or(preset.add_pages, |key| key.0),
        fault_around_min: keys
            .fault_around_min
            .map_or(preset.fault_around_min, |key| key.0),
        fault_around_max: keys
            .fault_around_max
            .map_or(preset.fault_around_max, |key| key.0),
        whole_mapping_fault: keys
            .whole_mapping_fault
            .map_or(preset.whole_mapping_fault, |key| key.0),
        commit_ahead: keys.commit_ahead.map_or(preset.commit_ahead, |key| key.0),
        cache_limit: keys.cache_limit.map_or(preset.cache_limit, |key| key.0),
        zeroing: keys.zeroing.map_or(preset.zeroing, |key| key.0),
        background_trim: keys.background_trim.unwrap_or(preset.background_trim),
        cache_keep: keys.cache_keep.map_or(preset.cache_keep, |key| key.0),
        cache_decay_ms: keys
            .cache_decay_ms
            .map_or(preset.cache_decay_ms, |key| key.0),
        trim_budget_permille: keys
            .trim_budget_permille
            .map_or(preset.trim_budget_permille, |key| key.0),
        aex_notify: keys.aex_notify.unwrap_or(preset.aex_notify),
    };
    let (min, max) = (Size(tuning.fault_around_min), Size(tuning.fault_around_max));
    ensure!(
        min.0 > 0,
        "resource_limits.edmm.fault_around_min is {min}; it must be at least 4KB"
    );
    ensure!(
        min <= max,
        "resource_limits.edmm.fault_around_max ({max}) is below \
         resource_limits.edmm.fault_around_min ({min}); set both, with the maximum no smaller"
    );
    Ok(tuning)
}
