//! The files about one process or thread.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use bellows_abi::file_call::Seek;
use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_fs::Files;
use bellows_fs::channel::bits_if;
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{Link, NO_SUCH_FILE, Node};
use bellows_task::Kernel;
use bellows_task::process::limits::UNLIMITED;
use bellows_task::process::{Description, describe, ids};
use linux_raw_sys::general::{O_CLOEXEC, SIGCHLD};

use super::cpu;
use super::text::{Text, line, ticks};
use crate::alloc::string::ToString;
use crate::pidfd::PidFd;

const PAGE_KB: usize = PAGE_SIZE >> 10;
/// The signals that `stat` has room for.
const OLD_SIGNALS: u64 = 0x7fff_ffff;

pub fn find(kernel: &Kernel, id: u32) -> Result<Description> {
    describe(kernel, id).ok_or(error!(ESRCH, "the process is gone"))
}

pub fn files(kernel: &Kernel, id: u32) -> Result<Arc<Files>> {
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
    Ok(Link::Direct(files(kernel, id)?.root()))
}

pub fn exe(kernel: &Kernel, id: u32) -> Result<Link> {
    describe(kernel, id)
        .and_then(|process| process.executable)
        .map(Link::Direct)
        .ok_or(NO_SUCH_FILE)
}

pub fn comm(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    Ok([&find(kernel, id)?.name[..], b"\n"].concat())
}

pub fn limits(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    const ROWS: [(&str, &str); 16] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    let mut text = Text::default();
    writeln!(
        text,
        "{:<25} {:<20} {:<20} {:<10}",
        "Limit", "Soft Limit", "Hard Limit", "Units"
    )?;
    for ((name, unit), limit) in ROWS.into_iter().zip(find(kernel, id)?.process.limits.all()) {
        let [soft, hard] = [limit.soft, limit.hard].map(|it| {
            if it == UNLIMITED {
                "unlimited".into()
            } else {
                it.to_string()
            }
        });
        writeln!(text, "Max {name:<21} {soft:<20} {hard:<20} {unit:<10}")?;
    }
    Ok(text.0)
}

pub fn auxv(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let entries = find(kernel, id)?.auxiliary.into_iter().chain([(0, 0)]);
    Ok(entries
        .flat_map(|(key, value)| [key as usize, value])
        .flat_map(usize::to_ne_bytes)
        .collect())
}

pub fn fdinfo(kernel: &Kernel, id: u32, fd: i32) -> Result<Vec<u8>> {
    let descriptors = &files(kernel, id)?.descriptors;
    let file = descriptors.get(fd).map_err(|_| NO_SUCH_FILE)?;
    let flags = file.flags() | bits_if(descriptors.on_exec(fd) == Ok(OnExec::Close), O_CLOEXEC);
    let (position, inode) = (
        file.seek(Seek::Current(0)).unwrap_or(0),
        file.node.status()?.inode,
    );
    let mut text = Text::default();
    writeln!(text, "pos:\t{position}\nflags:\t0{flags:o}\nino:\t{inode}")?;
    if let Some(PidFd { pid, exit }) = file.channel_as() {
        writeln!(
            text,
            "Pid:\t{}",
            if exit.has_exited() {
                -1
            } else {
                pid.cast_signed()
            }
        )?;
    }
    Ok(text.0)
}

/// A process's memory, in pages.
#[derive(Default)]
struct Sizes {
    mapped: usize,
    resident: usize,
    code: usize,
    locked: usize,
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
            sizes.locked += if mapping.is_locked { pages } else { 0 };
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
        ..
    } = Sizes::of(&find(kernel, id)?);
    line(format_args!("{mapped} {resident} 0 {code} 0 {data} 0"))
}

/// All 52 fields, since programs find them by position. Those that nothing counts are zero.
pub fn stat(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let Description {
        ppid,
        pgid,
        sid,
        faults,
        ..
    } = process;
    let niceness = process.attributes.niceness;
    let (terminal, foreground) = process
        .terminal
        .map_or((0, -1), |(device, group)| (device, group.cast_signed()));
    let sizes = Sizes::of(&process);
    let [pending, blocked, ignored, caught] = process.signals.map(|set| set & OLD_SIGNALS);
    let mut text = Text::default();
    write!(text, "{id} (")?;
    text.push(&process.name)?;
    writeln!(
        text,
        ") {} {ppid} {pgid} {sid} {terminal} {foreground} 0 {faults} 0 0 0 {} 0 0 0 {} {niceness} {} 0 {} {} {} {} 0 0 {} 0 0 \
         {pending} {blocked} {ignored} {caught} 0 0 0 {SIGCHLD} 0 0 0 0 0 0 0 0 0 0 0 0 0 0",
        char::from(process.state),
        ticks(process.cpu_time),
        20 + niceness,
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
            files.context.umask.load(Ordering::Relaxed)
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
        "\nState:\t{state}\nTgid:\t{pid}\nPid:\t{tid}\nPPid:\t{ppid}\nTracerPid:\t0"
    )?;
    let credentials = &process.attributes.credentials;
    for (name, kind) in [("Uid", ids::Kind::User), ("Gid", ids::Kind::Group)] {
        let [real, effective, saved, for_files] = credentials.of(kind);
        writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{for_files}")?;
    }
    write!(
        text,
        "FDSize:\t{}\nGroups:\t",
        process
            .files
            .as_ref()
            .map_or(0, |it| it.descriptors.bound().next_power_of_two().max(64))
    )?;
    credentials
        .groups
        .iter()
        .flat_map(|it| it.iter())
        .try_for_each(|group| write!(text, "{group} "))?;
    writeln!(text, "\nNSpid:\t{tid}")?;
    if process.memory.is_some() {
        let (sizes, stack) = (Sizes::of(&process), process.stack.page_count());
        for (name, pages) in [
            ("VmSize", sizes.mapped),
            ("VmLck", sizes.locked),
            ("VmRSS", sizes.resident),
            ("VmData", sizes.data.saturating_sub(stack)),
            ("VmStk", stack),
            ("VmExe", sizes.code),
            ("VmSwap", 0),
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
    for (name, set) in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
        .iter()
        .zip(credentials.privileges.all_sets())
    {
        writeln!(text, "{name}:\t{set:016x}")?;
    }
    writeln!(
        text,
        "NoNewPrivs:\t{}\nSeccomp:\t0\nMems_allowed_list:\t0",
        u8::from(process.attributes.no_new_privileges)
    )?;
    writeln!(text, "Cpus_allowed_list:\t{}", cpu::list(kernel,))?;
    Ok(text.0)
}
