//! A process's mappings.

use alloc::format;
use alloc::vec::Vec;

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_base::errno::Result;
use bellows_fs::attributes::major_and_minor;
use bellows_fs::inode::node_of;
use bellows_mm::describe::MappingInfo;
use bellows_mm::space::AddressSpace;
use bellows_task::Kernel;

use super::process::find;
use super::text::Text;

/// The width of what comes before a name.
const NAME_COLUMN: usize = 73;

pub fn maps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    list(kernel, id, |_, _, _| Ok(()))
}

pub fn smaps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    list(kernel, id, |text, memory, mapping| {
        writeln!(text, "{:<16}{:>8} kB", "Size:", mapping.range.len() >> 10)?;
        put_sizes(text, sizes_of(memory, mapping))?;
        let flags = [
            ("rd", mapping.perms.contains(Perms::READ)),
            ("wr", mapping.perms.contains(Perms::WRITE)),
            ("ex", mapping.perms.contains(Perms::EXEC)),
            ("sh", mapping.is_shared),
            ("lo", mapping.is_locked),
        ];
        write!(text, "VmFlags: ")?;
        flags
            .iter()
            .filter(|(_, is_set)| *is_set)
            .try_for_each(|(name, _)| write!(text, "{name} "))?;
        text.push(b"\n")
    })
}

pub fn smaps_rollup(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let mut text = Text::default();
    if let Some(memory) = find(kernel, id)?.memory {
        let add = |sum: [usize; 3], one: [usize; 3]| {
            core::array::from_fn(|index| sum[index] + one[index])
        };
        writeln!(
            text,
            "{:08x}-{:08x} ---p 00000000 00:00 0 [rollup]",
            memory.span().start(),
            memory.span().end()
        )?;
        put_sizes(
            &mut text,
            memory
                .mappings()
                .iter()
                .map(|it| sizes_of(&memory, it))
                .fold([0; 3], add),
        )?;
    }
    Ok(text.0)
}

/// The pages that are used: private, shared and locked.
fn sizes_of(memory: &AddressSpace, mapping: &MappingInfo) -> [usize; 3] {
    let used = memory.used_pages_in(mapping.range);
    [!mapping.is_shared, mapping.is_shared, mapping.is_locked]
        .map(|counts| used * usize::from(counts))
}

/// Pages have no dirty bit, so all count as dirty.
fn put_sizes(text: &mut Text, [private, shared, locked]: [usize; 3]) -> Result<()> {
    let rows = [
        ("Rss:", private + shared),
        ("Pss:", private + shared),
        ("Shared_Clean:", 0),
        ("Shared_Dirty:", shared),
        ("Private_Clean:", 0),
        ("Private_Dirty:", private),
        ("AnonHugePages:", 0),
        ("Swap:", 0),
        ("Locked:", locked),
    ];
    rows.iter().try_for_each(|(name, pages)| {
        writeln!(text, "{name:<16}{:>8} kB", pages * (PAGE_SIZE >> 10))
    })
}

/// A line for each mapping, and after it what `details` adds.
fn list(
    kernel: &Kernel,
    id: u32,
    details: fn(&mut Text, &AddressSpace, &MappingInfo) -> Result<()>,
) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let (Some(memory), Some(files)) = (&process.memory, &process.files) else {
        return Ok(Vec::new());
    };
    let mut text = Text::default();
    for mapping in memory.mappings() {
        let offset = mapping.file.as_ref().map_or(0, |(_, offset)| *offset);
        let node = mapping
            .file
            .clone()
            .and_then(|(content, _)| node_of(content));
        let status = node.as_ref().and_then(|node| node.status().ok());
        let (device, inode) = status.map_or((0, 0), |status| (status.device, status.inode));
        let [major, minor] = major_and_minor(device);
        let [read, write, execute] = [(Perms::READ, 'r'), (Perms::WRITE, 'w'), (Perms::EXEC, 'x')]
            .map(|(perm, letter)| {
                if mapping.perms.contains(perm) {
                    letter
                } else {
                    '-'
                }
            });
        let head = format!(
            "{:08x}-{:08x} {read}{write}{execute}{} {offset:08x} {major:02x}:{minor:02x} {inode} ",
            mapping.range.start(),
            mapping.range.end(),
            if mapping.is_shared { 's' } else { 'p' },
        );
        let name = match &node {
            Some(node) => files.vfs.mounts().name_of(node).ok(),
            None if mapping.is_heap => Some(b"[heap]".into()),
            None if mapping.range.contains(process.stack_pointer_at_start) => {
                Some(b"[stack]".into())
            }
            None => None,
        };
        let width = if name.is_some() { NAME_COLUMN } else { 0 };
        write!(text, "{head:<width$}")?;
        text.push_escaped(&name.unwrap_or_default(), b"\n")?;
        text.push(b"\n")?;
        details(&mut text, memory, &mapping)?;
    }
    Ok(text.0)
}
