//! The settings worth a run, each with the observation that suggests it.

use bellows_abi::config::Config;
use bellows_abi::policy::Policy;
use serde_json::Value;

use super::choice::Goal;
use super::edit::Change;
use super::figures::{Run, mebibytes, seconds};
use crate::config::Size;

const MB: usize = 1 << 20;

pub const ENABLE_EDMM: [&str; 2] = ["feature", "enable_edmm"];

/// Each policy, its name, and what it does.
pub const POLICIES: [(Policy, &str, &str); 6] = [
    (
        Policy::Adaptive,
        "adaptive",
        "adds pages with no exit, and trims in the background",
    ),
    (Policy::Static, "static", "adds all memory before start"),
    (
        Policy::Eager,
        "eager",
        "commits at mmap and trims at munmap",
    ),
    (
        Policy::Demand,
        "demand",
        "commits only the pages that are touched, and trims at munmap",
    ),
    (
        Policy::Retain,
        "retain",
        "commits whole mappings and never trims",
    ),
    (
        Policy::Batched,
        "batched",
        "adds pages in batches and keeps a bounded cache",
    ),
];

/// The knobs that make up a preset. The others are the user's requirements, and stay.
const PRESET_KNOBS: [&str; 13] = [
    "commit_at_map",
    "add_pages",
    "fault_around_min",
    "fault_around_max",
    "whole_mapping_fault",
    "commit_ahead",
    "cache_limit",
    "zeroing",
    "background_trim",
    "cache_keep",
    "cache_decay_ms",
    "trim_budget_permille",
    "aex_notify",
];

/// Settings, as their difference from `Occlum.json`.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub name: String,
    pub changes: Vec<Change>,
}

impl Candidate {
    pub fn new(name: impl Into<String>, changes: Vec<Change>) -> Self {
        Self {
            name: name.into(),
            changes,
        }
    }

    /// These settings with `more` on top.
    pub fn plus(&self, more: &Self) -> Self {
        let is_kept = |old: &&Change| more.changes.iter().all(|new| new.key != old.key);
        let changes = self.changes.iter().filter(is_kept).chain(&more.changes);
        Self::new(
            format!("{} + {}", self.name, more.name),
            changes.cloned().collect(),
        )
    }
}

fn change(key: &[&'static str], value: impl Into<Value>, reason: String) -> Change {
    Change {
        key: key.to_vec(),
        value: Some(value.into()),
        reason,
    }
}

fn limit(name: &'static str, bytes: usize, reason: String) -> Change {
    change(&["resource_limits", name], size(bytes), reason)
}

fn knob(name: &'static str, value: impl Into<Value>, reason: String) -> Change {
    change(&knob_key(name), value, reason)
}

fn knob_key(name: &'static str) -> [&'static str; 3] {
    ["resource_limits", "edmm", name]
}

fn size(bytes: usize) -> String {
    Size(bytes).to_string()
}

fn shown(bytes: u64) -> String {
    mebibytes(bytes as f64)
}

/// Rounds up to a size that is pleasant to read.
fn round(bytes: u64) -> usize {
    let bytes = usize::try_from(bytes).unwrap_or(usize::MAX / 2);
    bytes.next_multiple_of(if bytes < 64 * MB { 2 * MB } else { 8 * MB })
}

/// A policy's pure preset. `written` gives the text of a key that the file has.
pub fn preset(policy: Policy, written: impl Fn(&[&str]) -> Option<String>) -> Candidate {
    let (_, name, habit) = POLICIES
        .iter()
        .find(|known| known.0 == policy)
        .expect("all are listed");
    let mut changes = vec![knob("policy", *name, format!("this policy {habit}"))];
    if policy != Policy::Static && written(&ENABLE_EDMM).is_none_or(|text| text != "true") {
        changes.push(change(&ENABLE_EDMM, true, "the policy needs EDMM".into()));
    }
    let overrides = PRESET_KNOBS.map(knob_key).into_iter();
    changes.extend(
        overrides
            .filter(|key| written(key).is_some())
            .map(|key| Change {
                key: key.to_vec(),
                value: None,
                reason: "the policy was measured with its own preset".into(),
            }),
    );
    Candidate::new(*name, changes)
}

/// Rising sizes for `static`, which must hold all that the program maps, touched or not.
pub fn static_sizes(config: &Config, run: &Run) -> [usize; 4] {
    let mapped = round(run.needed() / 2 * 3) + config.process_stack_size + config.process_heap_size;
    [1, 2, 8, 32].map(|factor| mapped.next_multiple_of(64 * MB) * factor)
}

/// The `static` preset with `bytes` of user memory.
pub fn sized(preset: &Candidate, bytes: usize, config: &Config, run: &Run) -> Candidate {
    let reason = format!(
        "the program had up to {} in use and ran in this size; a larger input may not fit",
        shown(run.in_use())
    );
    let mut changes = preset.changes.clone();
    changes.push(limit("user_space_max_size", bytes, reason));
    if config.user_size > bytes {
        changes.push(limit(
            "user_space_size",
            bytes,
            "it may not exceed the maximum".into(),
        ));
    }
    Candidate::new(format!("static {}", size(bytes)), changes)
}

/// Departures from `config`, an `adaptive` one, that its `run` suggests.
pub fn derived(goal: Goal, config: &Config, run: &Run) -> Vec<Candidate> {
    let ideas: &[fn(&Config, &Run) -> Option<Candidate>] = match goal {
        Goal::Startup | Goal::Throughput => &[small_start, head_start, further_ahead, long_cache],
        Goal::Footprint => &[small_start, less_ahead, short_cache, quick_trim],
    };
    ideas.iter().filter_map(|idea| idea(config, run)).collect()
}

fn small_start(config: &Config, run: &Run) -> Option<Candidate> {
    let reason = |bytes: usize| {
        format!(
            "{} was added before start, in a load of {}; it can be added when needed",
            shown(bytes as u64),
            seconds(run.load())
        )
    };
    let pools = [
        ("user_space_size", config.user_size, 4 * MB),
        ("kernel_space_heap_size", config.heap_size, MB),
    ];
    let large = pools
        .into_iter()
        .filter(|&(_, now, small)| now > small + 4 * MB);
    let changes: Vec<_> = large
        .map(|(name, now, small)| limit(name, small, reason(now)))
        .collect();
    (!changes.is_empty()).then(|| Candidate::new("small start", changes))
}

fn head_start(config: &Config, run: &Run) -> Option<Candidate> {
    let bytes = round(run.in_use());
    let reason = format!(
        "the program had up to {} in use, and stalled for {} while {} was added as it ran",
        shown(run.in_use()),
        seconds(run.stall()),
        shown(run.added())
    );
    (bytes.abs_diff(config.user_size) > 4 * MB)
        .then(|| Candidate::new("head start", vec![limit("user_space_size", bytes, reason)]))
}

fn further_ahead(config: &Config, run: &Run) -> Option<Candidate> {
    let now = config.tuning.commit_ahead;
    let bytes = (4 * now).max(8 * MB);
    let reason = format!(
        "{} was added as the program ran, at most {} ahead of it",
        shown(run.added()),
        shown(now as u64)
    );
    (run.added() > bytes as u64).then(|| {
        Candidate::new(
            "further ahead",
            vec![knob("commit_ahead", size(bytes), reason)],
        )
    })
}

fn long_cache(config: &Config, run: &Run) -> Option<Candidate> {
    let bytes = round(run.cached());
    let reason = format!(
        "up to {} was cached, and {} was trimmed, which interrupts the program",
        shown(run.cached()),
        shown(run.trimmed())
    );
    (run.trimmed() > MB as u64 && bytes > config.tuning.cache_keep)
        .then(|| Candidate::new("large cache", vec![knob("cache_keep", size(bytes), reason)]))
}

fn less_ahead(config: &Config, run: &Run) -> Option<Candidate> {
    let now = config.tuning.commit_ahead;
    let reason = format!(
        "the peak was {}, with up to {} pending; pages are committed up to {} ahead of need",
        mebibytes(run.peak()),
        shown(run.pending()),
        shown(now as u64)
    );
    (now > MB && run.added() > 2 * MB as u64)
        .then(|| Candidate::new("less ahead", vec![knob("commit_ahead", size(MB), reason)]))
}

fn short_cache(config: &Config, run: &Run) -> Option<Candidate> {
    const DECAY_MS: u32 = 50;
    let tuning = &config.tuning;
    let mut changes = Vec::new();
    if tuning.cache_keep > MB {
        let reason = format!(
            "up to {} was cached, and the first {} is never trimmed",
            shown(run.cached()),
            shown(tuning.cache_keep as u64)
        );
        changes.push(knob("cache_keep", size(MB), reason));
    }
    if tuning.cache_decay_ms > DECAY_MS {
        let reason = format!(
            "freed memory was kept for {} ms, in a run of {}",
            tuning.cache_decay_ms,
            seconds(run.duration())
        );
        changes.push(knob("cache_decay_ms", DECAY_MS, reason));
    }
    (run.cached() > 2 * MB as u64).then(|| Candidate::new("small cache", changes))
}

fn quick_trim(config: &Config, run: &Run) -> Option<Candidate> {
    const BUDGET_PERMILLE: u32 = 30;
    let now = config.tuning.trim_budget_permille;
    let mut changes = short_cache(config, run)?.changes;
    let reason = format!(
        "{} was trimmed within {now} thousandths of the program's time, while up to {} was cached",
        shown(run.trimmed()),
        shown(run.cached())
    );
    changes.push(knob("trim_budget_permille", BUDGET_PERMILLE, reason));
    (now < BUDGET_PERMILLE).then(|| Candidate::new("quick trim", changes))
}

/// A `commit_limit` that leaves `run` a quarter more than it needed, and at least 4MB.
pub fn cap(config: &Config, run: &Run) -> Option<Candidate> {
    let at_start = run.timeline.first()?.memory.total_bytes()?;
    let needed = run.needed().max(at_start);
    let bytes = round(needed + (needed / 4).max(4 * MB as u64));
    let reason = format!(
        "the enclave needed {} and held up to {}; the program ran under this limit, which a \
         larger input may exceed",
        shown(needed),
        mebibytes(run.peak())
    );
    let is_new = config.tuning.commit_limit.is_none_or(|now| bytes < now);
    (is_new && config.policy != Policy::Static).then(|| {
        let name = format!("limit {}", size(bytes));
        Candidate::new(name, vec![knob("commit_limit", size(bytes), reason)])
    })
}
