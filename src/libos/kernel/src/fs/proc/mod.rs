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
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::layout::LOWEST_ADDRESS;
use linux_raw_sys::general::{PROC_SUPER_MAGIC, SYSFS_MAGIC};

use self::node::Generated;
use self::text::line;
use super::host_name;
use super::inode::{Directory, Link};
use crate::errno::Result;
use crate::process::current_ids;
use crate::system::UTS_FIELDS;
use crate::sysv;

type Entries = &'static [(&'static str, Shape)];
type Generate = fn(u32) -> Result<Vec<u8>>;

#[derive(Clone, Copy)]
enum Shape {
    /// A directory with entries that are always there, and others that are numbered.
    Directory(Entries, Option<Numbered>),
    File(Generate),
    Link(fn(u32) -> Result<Link>),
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

pub fn proc_root() -> Arc<dyn Directory> {
    let shape = Shape::Directory(PROC, Some(Numbered::Processes));
    Generated::root(shape, PROC_SUPER_MAGIC)
}

pub fn sys_root() -> Arc<dyn Directory> {
    Generated::root(fixed(SYS), SYSFS_MAGIC)
}

const PROC: Entries = &[
    ("cpuinfo", Shape::File(cpu::cpuinfo)),
    ("filesystems", Shape::File(machine::filesystems)),
    ("loadavg", Shape::File(machine::loadavg)),
    ("meminfo", Shape::File(machine::meminfo)),
    (
        "mounts",
        Shape::Link(|_| Ok(Link::Path(b"self/mounts".into()))),
    ),
    ("self", Shape::Link(own_process)),
    ("stat", Shape::File(machine::stat)),
    (
        "sys",
        fixed(&[("kernel", fixed(KERNEL)), ("vm", fixed(VM))]),
    ),
    ("thread-self", Shape::Link(own_thread)),
    ("uptime", Shape::File(machine::uptime)),
    ("version", Shape::File(machine::version)),
];

const KERNEL: Entries = &[
    (
        "hostname",
        Shape::File(|_| Ok([&host_name()[..], b"\n"].concat())),
    ),
    ("osrelease", Shape::File(|_| line(UTS_FIELDS[2]))),
    ("ostype", Shape::File(|_| line(UTS_FIELDS[0]))),
    ("shmmax", Shape::File(|_| line(sysv::MAX_SEGMENT_LEN))),
    ("shmmni", Shape::File(|_| line(sysv::MAX_SEGMENTS))),
];

const VM: Entries = &[
    ("mmap_min_addr", Shape::File(|_| line(LOWEST_ADDRESS))),
    // No mapping is refused for want of memory that it has not touched.
    ("overcommit_memory", Shape::File(|_| line(1))),
];

/// A process's directory. A thread's has all but the first entry.
const PROCESS: Entries = &[
    ("task", Shape::Directory(&[], Some(Numbered::Threads))),
    (
        "cmdline",
        Shape::File(|id| Ok(process::find(id)?.command_line)),
    ),
    ("comm", Shape::File(process::comm)),
    ("cwd", Shape::Link(process::cwd)),
    (
        "environ",
        Shape::File(|id| Ok(process::find(id)?.environment)),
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
    ("online", Shape::File(|_| line(cpu::list()))),
    ("possible", Shape::File(|_| line(cpu::list()))),
];

fn own_process(_: u32) -> Result<Link> {
    Ok(Link::Path(format!("{}", current_ids().0).into()))
}

fn own_thread(_: u32) -> Result<Link> {
    let (pid, tid) = current_ids();
    Ok(Link::Path(format!("{pid}/task/{tid}").into()))
}
