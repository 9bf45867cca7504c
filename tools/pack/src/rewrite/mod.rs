//! Finds the `syscall` instructions of an ELF that are clearly safe to redirect.
//!
//! A site left alone traps, which is slow but right, so every doubt leaves it alone. `elf` gathers
//! what the file says about its code, `flow` works out which bytes are instructions and where
//! control can arrive, `window` picks the instructions to displace and `stub` re-encodes them.

mod elf;
mod flow;
mod functions;
mod marks;
mod stub;
mod window;

use bellows_abi::patch::{PatchTable, SegmentPatches};
use memchr::memmem;

use self::elf::Program;

/// Larger files, and files whose code spans more addresses than this, get no patches.
pub const MAX_ELF_LEN: u64 = 1 << 30;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// What the rewriter made of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    /// The redirections.
    pub table: PatchTable,
    /// How many there are.
    pub sites_patched: u64,
    /// How many more `syscall` instructions a linear decoding shows.
    pub sites_left: u64,
}

/// Finds the patches of `file`. Anything but a well-formed x86-64 ELF with sections has none.
pub fn find_patches(file: &[u8]) -> Rewrite {
    let Some(program) = Program::parse(file) else {
        return Rewrite::default();
    };
    let (mut marks, sites) = flow::analyse(&program);
    let windows = window::choose(&program, &mut marks, &sites);

    let mut table = PatchTable::default();
    let mut sites_patched = 0;
    for segment in &program.segments {
        let mut patches = SegmentPatches {
            extent: segment.extent.clone(),
            ..SegmentPatches::default()
        };
        for window in windows.iter().filter(|w| segment.holds(&w.range())) {
            stub::emit(&mut patches, segment, window);
            sites_patched += 1;
        }
        if !patches.sites.is_empty() {
            table.segments.push(patches);
        }
    }
    Rewrite {
        table,
        sites_patched,
        sites_left: sites.len() as u64 - sites_patched,
    }
}

fn may_hold_syscall(code: &[u8]) -> bool {
    memmem::find(code, &SYSCALL).is_some()
}
