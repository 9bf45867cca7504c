//! `/proc` and `/sys`: trees that are made as they are walked, and hold nothing between uses.
//!
//! A file's text comes from a function that is given the id of the process or thread in whose
//! directory the file lies. No lock is held while it runs.

mod cpu;
mod ipc;
mod machine;
mod maps;
mod mounts;
mod net;
mod node;
mod oom;
mod process;
mod sys;
mod sysctl;
mod text;

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_base::FsCredentials;
use bellows_base::errno::Result;
use bellows_fs::inode::{Directory, Link};
use bellows_task::Kernel;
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
    OwnLink(fn(&FsCredentials) -> String),
    Descriptor(i32),
    DescriptorInfo(i32),
    OomAdjustment,
}

#[derive(Clone, Copy)]
enum Numbered {
    Processes,
    Threads,
    Descriptors,
    DescriptorInfos,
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
    Generated::root(kernel, fixed(sys::SYS), SYSFS_MAGIC)
}

const PROC: Entries = &[
    (
        "cgroups",
        Shape::File(|_, _| {
            line(
                "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpuset\t0\t1\t1\ncpu\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1",
            )
        }),
    ),
    ("cmdline", Shape::File(|_, _| line(""))),
    ("cpuinfo", Shape::File(cpu::cpuinfo)),
    ("filesystems", Shape::File(machine::filesystems)),
    ("loadavg", Shape::File(machine::loadavg)),
    ("meminfo", Shape::File(machine::meminfo)),
    (
        "mounts",
        Shape::Link(|_, _| Ok(Link::Path(b"self/mounts".into()))),
    ),
    (
        "net",
        Shape::Link(|_, _| Ok(Link::Path(b"self/net".into()))),
    ),
    ("self", Shape::OwnLink(|by| format!("{}", by.pid))),
    ("stat", Shape::File(machine::stat)),
    (
        "swaps",
        Shape::File(|_, _| line("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority")),
    ),
    ("sys", fixed(sysctl::SYSCTL)),
    ("sysvipc", fixed(ipc::SYSVIPC)),
    (
        "thread-self",
        Shape::OwnLink(|by| format!("{}/task/{}", by.pid, by.tid)),
    ),
    ("uptime", Shape::File(machine::uptime)),
    ("version", Shape::File(machine::version)),
];

/// A process's directory. A thread's has all but the first entry.
const PROCESS: Entries = &[
    ("task", Shape::Directory(&[], Some(Numbered::Threads))),
    (
        "cmdline",
        Shape::File(|kernel, id| Ok(process::find(kernel, id)?.command_line)),
    ),
    ("auxv", Shape::File(process::auxv)),
    ("cgroup", Shape::File(|_, _| line("0::/"))),
    ("comm", Shape::File(process::comm)),
    ("cwd", Shape::Link(process::cwd)),
    (
        "environ",
        Shape::File(|kernel, id| Ok(process::find(kernel, id)?.environment)),
    ),
    ("exe", Shape::Link(process::exe)),
    ("fd", Shape::Directory(&[], Some(Numbered::Descriptors))),
    (
        "fdinfo",
        Shape::Directory(&[], Some(Numbered::DescriptorInfos)),
    ),
    ("limits", Shape::File(process::limits)),
    ("maps", Shape::File(maps::maps)),
    ("mountinfo", Shape::File(mounts::mountinfo)),
    ("mounts", Shape::File(mounts::mounts)),
    ("net", fixed(net::NET)),
    ("oom_score_adj", Shape::OomAdjustment),
    ("smaps", Shape::File(maps::smaps)),
    ("smaps_rollup", Shape::File(maps::smaps_rollup)),
    ("root", Shape::Link(process::root)),
    ("stat", Shape::File(process::stat)),
    ("statm", Shape::File(process::statm)),
    ("status", Shape::File(process::status)),
];
