//! The files about one process or thread.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_fs::Files;
use bellows_fs::inode::{Link, NO_SUCH_FILE, Node};
use bellows_task::Kernel;
use bellows_task::process::{Description, describe};
use linux_raw_sys::general::SIGCHLD;

use super::cpu;
use super::text::{Text, line, ticks};

const PAGE_KB: usize = PAGE_SIZE >> 10;
/// The signals that `stat` has room for.
const OLD_SIGNALS: u64 = 0x7fff_ffff;

pub fn find(kernel: &Kernel, id: u32) -> Result<Description> {
    describe(kernel, id).ok_or(error!(ESRCH, "the process is gone"))
}

fn files(kernel: &Kernel, id: u32) -> Result<Arc<Files>> {
    describe(kernel, id)
        .and_then(|process| process.files)
        .ok_or(NO_SUCH_FILE)
}

pub fn descriptor(kernel: &Kernel, id: u32, fd: i32) -> Result<Node> {
    let file = files(kernel, id)?
        .descriptors
        .get(fd)
        .map_err(|_| NO_SUCH_FILE)?;
    Ok(file.node.clone())
}

pub fn cwd(kernel: &Kernel, id: u32) -> Result<Link> {
    Ok(Link::Direct(files(kernel, id)?.working_directory()))
}

pub fn root(kernel: &Kernel, id: u32) -> Result<Link> {
    Ok(Link::Direct(files(kernel, id)?.vfs.mounts().root()))
}

pub fn exe(kernel: &Kernel, id: u32) -> Result<Link> {
    let process = describe(kernel, id).filter(|process| process.memory.is_some());
    Ok(Link::Path(process.ok_or(NO_SUCH_FILE)?.executable))
}

pub fn comm(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    Ok([&find(kernel, id)?.name[..], b"\n"].concat())
}

pub fn mounts(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    for (path, kind) in files(kernel, id)?.vfs.mounts().list() {
        write!(text, "{kind} ")?;
        text.push_escaped(&path, b" \t\n\\")?;
        writeln!(text, " {kind} rw 0 0")?;
    }
    Ok(text.0)
}

pub fn limits(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let (stack, (soft, hard)) = (process.stack.len(), process.open_file_limit);
    let mut text = Text::default();
    let mut row = |name, soft: &dyn core::fmt::Display, hard: &dyn core::fmt::Display, unit| {
        writeln!(text, "{name:<25} {soft:<20} {hard:<20} {unit:<10}")
    };
    row("Limit", &"Soft Limit", &"Hard Limit", "Units")?;
    row("Max stack size", &stack, &stack, "bytes")?;
    row("Max open files", &soft, &hard, "files")?;
    Ok(text.0)
}

/// A process's memory, in pages.
#[derive(Default)]
struct Sizes {
    mapped: usize,
    resident: usize,
    code: usize,
    /// Private and writable, the stack included.
    data: usize,
}

impl Sizes {
    fn of(process: &Description) -> Self {
        let mut sizes = Self::default();
        let Some(memory) = &process.memory else {
            return sizes;
        };
        sizes.resident = memory.used_pages();
        for mapping in memory.mappings() {
            let pages = mapping.range.page_count();
            sizes.mapped += pages;
            if mapping.perms.contains(Perms::WRITE) {
                sizes.data += if mapping.is_shared { 0 } else { pages };
            } else if mapping.perms.contains(Perms::EXEC) {
                sizes.code += pages;
            }
        }
        sizes
    }
}

pub fn statm(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let Sizes {
        mapped,
        resident,
        code,
        data,
    } = Sizes::of(&find(kernel, id)?);
    line(format_args!("{mapped} {resident} 0 {code} 0 {data} 0"))
}

/// All 52 fields, since programs find them by position. Those that nothing counts are zero.
pub fn stat(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let Description {
        ppid, pgid, sid, ..
    } = process;
    let sizes = Sizes::of(&process);
    let [pending, blocked, ignored, caught] = process.signals.map(|set| set & OLD_SIGNALS);
    let mut text = Text::default();
    write!(text, "{id} (")?;
    text.push(&process.name)?;
    writeln!(
        text,
        ") {} {ppid} {pgid} {sid} 0 -1 0 0 0 0 0 {} 0 0 0 20 0 {} 0 {} {} {} {} 0 0 {} 0 0 \
         {pending} {blocked} {ignored} {caught} 0 0 0 {SIGCHLD} 0 0 0 0 0 0 0 0 0 0 0 0 0 0",
        char::from(process.state),
        ticks(process.cpu_time),
        process.threads.len(),
        ticks(process.started),
        sizes.mapped * PAGE_SIZE,
        sizes.resident,
        u64::MAX,
        process.stack_pointer_at_start,
    )?;
    Ok(text.0)
}

pub fn status(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let Description { pid, tid, ppid, .. } = process;
    let mut text = Text::default();
    text.push(b"Name:\t")?;
    text.push_escaped(&process.name, b"\n\\")?;
    if let Some(files) = &process.files {
        write!(
            text,
            "\nUmask:\t{:04o}",
            files.umask.load(Ordering::Relaxed)
        )?;
    }
    let state = match process.state {
        b'R' => "R (running)",
        b'T' => "T (stopped)",
        b'Z' => "Z (zombie)",
        _ => "S (sleeping)",
    };
    writeln!(
        text,
        "\nState:\t{state}\nTgid:\t{pid}\nPid:\t{tid}\nPPid:\t{ppid}\nTracerPid:\t0\n\
         Uid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0\nGroups:\t"
    )?;
    if process.memory.is_some() {
        let (sizes, stack) = (Sizes::of(&process), process.stack.page_count());
        for (name, pages) in [
            ("VmSize", sizes.mapped),
            ("VmRSS", sizes.resident),
            ("VmData", sizes.data.saturating_sub(stack)),
            ("VmStk", stack),
        ] {
            writeln!(text, "{name}:\t{:>8} kB", pages * PAGE_KB)?;
        }
    }
    writeln!(text, "Threads:\t{}", process.threads.len())?;
    for (name, set) in ["SigPnd", "SigBlk", "SigIgn", "SigCgt"]
        .iter()
        .zip(process.signals)
    {
        writeln!(text, "{name}:\t{set:016x}")?;
    }
    writeln!(text, "Cpus_allowed_list:\t{}", cpu::list(kernel,))?;
    Ok(text.0)
}
