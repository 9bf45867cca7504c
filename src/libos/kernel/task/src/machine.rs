//! What a program can learn of the machine.

use bellows_abi::config::Config;
use bellows_abi::policy::Policy;

/// The processors that a `cpu_set_t` holds.
pub const MAX_CPUS: usize = 1024;

/// With no limit and an EPC of no known size, this much is reported: runtimes size their heaps from it.
const DEFAULT_MEMORY: usize = 8 << 30;

/// C libraries and language runtimes refuse to start on a system or release they do not know.
pub const UTS_FIELDS: [&str; 6] = [
    "Linux",
    "",
    "6.1.0",
    concat!("Bellows ", env!("CARGO_PKG_VERSION")),
    "x86_64",
    "(none)",
];

/// The bytes of memory that programs are told of.
/// `epc_size` is the host's word.
pub fn total_memory(config: &Config, epc_size: Option<usize>) -> usize {
    match config.tuning.commit_limit {
        Some(limit) => limit,
        None if config.policy == Policy::Static => config.user_max_size,
        None => epc_size
            .filter(|&size| size > 0)
            .map_or(config.user_max_size.max(DEFAULT_MEMORY), |size| {
                size.clamp(1 << 20, 1 << 46)
            }),
    }
}
