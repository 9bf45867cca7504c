//! `/sys`: the processors, and a cgroup that stands for the enclave.

use alloc::format;
use alloc::vec::Vec;

use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::Result;
use bellows_task::Kernel;
use bellows_task::process::describe::pids;

use super::sysctl::value;
use super::text::line;
use super::{Entries, Numbered, Shape, cpu, fixed};

pub(super) const SYS: Entries = &[
    (
        "devices",
        fixed(&[(
            "system",
            fixed(&[("cpu", Shape::Directory(CPU, Some(Numbered::Processors)))]),
        )]),
    ),
    ("fs", fixed(&[("cgroup", fixed(CGROUP))])),
    (
        "kernel",
        fixed(&[(
            "mm",
            fixed(&[(
                "transparent_hugepage",
                fixed(&[("enabled", value!("always madvise [never]"))]),
            )]),
        )]),
    ),
];

const PROCESSORS: Shape = Shape::File(|kernel, _| line(cpu::list(kernel)));
const CPU: Entries = &[
    ("online", PROCESSORS),
    ("possible", PROCESSORS),
    ("present", PROCESSORS),
];

const CGROUP: Entries = &[
    ("cgroup.controllers", value!("cpuset cpu memory pids")),
    (
        "cgroup.procs",
        Shape::File(|kernel, _| {
            Ok(pids(kernel)
                .iter()
                .flat_map(|pid| format!("{pid}\n").into_bytes())
                .collect())
        }),
    ),
    ("cpu.max", value!("max 100000")),
    ("cpu.weight", value!(100)),
    ("cpuset.cpus", PROCESSORS),
    ("cpuset.cpus.effective", PROCESSORS),
    ("cpuset.mems", value!(0)),
    ("cpuset.mems.effective", value!(0)),
    (
        "memory.current",
        Shape::File(|kernel, _| line(kernel.memory.manager.usage().held * PAGE_SIZE)),
    ),
    ("memory.high", value!("max")),
    ("memory.low", value!(0)),
    (
        "memory.max",
        Shape::File(|kernel, _| line(kernel.memory.settings.total)),
    ),
    (
        "memory.peak",
        Shape::File(|kernel, _| line(kernel.memory.manager.usage().peak * PAGE_SIZE)),
    ),
    ("memory.stat", Shape::File(memory_stat)),
    ("memory.swap.current", value!(0)),
    ("memory.swap.max", value!(0)),
    (
        "pids.current",
        Shape::File(|kernel, _| line(kernel.processes.lock().owners.len())),
    ),
    ("pids.max", value!("max")),
];

fn memory_stat(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (held, file) = (
        kernel.memory.manager.usage().held * PAGE_SIZE,
        kernel.memory.clean_bytes(),
    );
    line(format_args!(
        "anon {}\nfile {file}\ninactive_file {file}",
        held.saturating_sub(file)
    ))
}
