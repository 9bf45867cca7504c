//! `/proc` and `/sys`: trees that are made as they are walked, and hold nothing between uses.
//!
//! A file's text comes from a function that is given the id of the process or thread in whose
//! directory the file lies. No lock is held while it runs.

mod cpu;
mod machine;
mod maps;
mod node;
mod process;
mod text;

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::layout::LOWEST_ADDRESS;
use bellows_base::FsCredentials;
use bellows_base::errno::Result;
use bellows_fs::inode::{Directory, Link};
use bellows_task::machine::UTS_FIELDS;
use bellows_task::{Kernel, sysv};
use linux_raw_sys::general::{PROC_SUPER_MAGIC, SYSFS_MAGIC};

use self::node::Generated;
use self::text::line;

type Entries = &'static [(&'static str, Shape)];
type Generate = fn(&Kernel, u32) -> Result<Vec<u8>>;

#[derive(Clone, Copy)]
enum Shape {
    /// A directory with entries that are always there, and others that are numbered.
    Directory(Entries, Option<Numbered>),
    File(Generate),
    Link(fn(&Kernel, u32) -> Result<Link>),
    /// A link whose target depends on who follows it.
    OwnLink(fn(FsCredentials) -> String),
    Descriptor(i32),
}

#[derive(Clone, Copy)]
enum Numbered {
    Processes,
    Threads,
    Descriptors,
    Processors,
}

impl Numbered {
    /// What stands before the number in an entry's name.
    fn prefix(self) -> &'static str {
        if matches!(self, Self::Processors) {
            "cpu"
        } else {
            ""
        }
    }
}

const fn fixed(entries: Entries) -> Shape {
    Shape::Directory(entries, None)
}

pub fn proc_root(kernel: &'static Kernel) -> Arc<dyn Directory> {
    let shape = Shape::Directory(PROC, Some(Numbered::Processes));
    Generated::root(kernel, shape, PROC_SUPER_MAGIC)
}

pub fn sys_root(kernel: &'static Kernel) -> Arc<dyn Directory> {
    Generated::root(kernel, fixed(SYS), SYSFS_MAGIC)
}

const PROC: Entries = &[
    ("cpuinfo", Shape::File(cpu::cpuinfo)),
    ("filesystems", Shape::File(machine::filesystems)),
    ("loadavg", Shape::File(machine::loadavg)),
    ("meminfo", Shape::File(machine::meminfo)),
    (
        "mounts",
        Shape::Link(|_, _| Ok(Link::Path(b"self/mounts".into()))),
    ),
    ("self", Shape::OwnLink(|by| format!("{}", by.pid))),
    ("stat", Shape::File(machine::stat)),
    (
        "sys",
        fixed(&[("kernel", fixed(KERNEL)), ("vm", fixed(VM))]),
    ),
    (
        "thread-self",
        Shape::OwnLink(|by| format!("{}/task/{}", by.pid, by.tid)),
    ),
    ("uptime", Shape::File(machine::uptime)),
    ("version", Shape::File(machine::version)),
];

const KERNEL: Entries = &[
    (
        "hostname",
        Shape::File(|kernel, _| Ok([&kernel.vfs.host_name()[..], b"\n"].concat())),
    ),
    ("osrelease", Shape::File(|_, _| line(UTS_FIELDS[2]))),
    ("ostype", Shape::File(|_, _| line(UTS_FIELDS[0]))),
    ("shmmax", Shape::File(|_, _| line(sysv::MAX_SEGMENT_LEN))),
    ("shmmni", Shape::File(|_, _| line(sysv::MAX_SEGMENTS))),
];

const VM: Entries = &[
    ("mmap_min_addr", Shape::File(|_, _| line(LOWEST_ADDRESS))),
    // No mapping is refused for want of memory that it has not touched.
    ("overcommit_memory", Shape::File(|_, _| line(1))),
];

/// A process's directory. A thread's has all but the first entry.
const PROCESS: Entries = &[
    ("task", Shape::Directory(&[], Some(Numbered::Threads))),
    (
        "cmdline",
        Shape::File(|kernel, id| Ok(process::find(kernel, id)?.command_line)),
    ),
    ("comm", Shape::File(process::comm)),
    ("cwd", Shape::Link(process::cwd)),
    (
        "environ",
        Shape::File(|kernel, id| Ok(process::find(kernel, id)?.environment)),
    ),
    ("exe", Shape::Link(process::exe)),
    ("fd", Shape::Directory(&[], Some(Numbered::Descriptors))),
    ("limits", Shape::File(process::limits)),
    ("maps", Shape::File(maps::maps)),
    ("mounts", Shape::File(process::mounts)),
    ("root", Shape::Link(process::root)),
    ("stat", Shape::File(process::stat)),
    ("statm", Shape::File(process::statm)),
    ("status", Shape::File(process::status)),
];

const SYS: Entries = &[(
    "devices",
    fixed(&[(
        "system",
        fixed(&[("cpu", Shape::Directory(CPU, Some(Numbered::Processors)))]),
    )]),
)];

const CPU: Entries = &[
    ("online", Shape::File(|kernel, _| line(cpu::list(kernel)))),
    ("possible", Shape::File(|kernel, _| line(cpu::list(kernel)))),
];
