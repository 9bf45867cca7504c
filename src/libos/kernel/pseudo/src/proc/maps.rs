//! A process's mappings.

use alloc::format;
use alloc::vec::Vec;

use bellows_abi::page::Perms;
use bellows_base::errno::Result;
use bellows_fs::attributes::major_and_minor;
use bellows_fs::inode::node_of;
use bellows_task::Kernel;

use super::process::find;
use super::text::Text;

/// The width of what comes before a name.
const NAME_COLUMN: usize = 73;

pub fn maps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = find(kernel, id)?;
    let (Some(memory), Some(files)) = (&process.memory, &process.files) else {
        return Ok(Vec::new());
    };
    let mut text = Text::default();
    for mapping in memory.mappings() {
        let offset = mapping.file.as_ref().map_or(0, |(_, offset)| *offset);
        let node = mapping.file.and_then(|(content, _)| node_of(content));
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
    }
    Ok(text.0)
}
