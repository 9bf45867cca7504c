//! A program's first stack.
//!
//! ```text
//! guard | room | argc, argv, envp, auxv | random bytes, platform | arguments, environment, path
//! ```

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::auxvec::AT_SYSINFO_EHDR;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::UserAddr;
use bellows_mm::{AddressSpace, Backing, Map};
use bellows_rt::cpu;
use bellows_vm::{Kind, Placement};
use linux_raw_sys::auxvec::{
    AT_BASE, AT_CLKTCK, AT_EGID, AT_ENTRY, AT_EUID, AT_EXECFN, AT_FLAGS, AT_GID, AT_HWCAP,
    AT_HWCAP2, AT_MINSIGSTKSZ, AT_NULL, AT_PAGESZ, AT_PHDR, AT_PHENT, AT_PHNUM, AT_PLATFORM,
    AT_RANDOM, AT_SECURE, AT_UID,
};
use zerocopy::IntoBytes;

use super::elf::PROGRAM_HEADER_SIZE;
use super::segments::Mapped;
use super::{Command, segments};
use crate::process::Credentials;
use crate::{cpuid, signal, time};

const GUARD_SIZE: usize = 64 * 1024;
const ALIGNMENT: usize = 16;
const WORD: usize = size_of::<usize>();
const RANDOM_SIZE: usize = 16;
const PLATFORM: &[u8] = b"x86_64";
const HWCAP2_FSGSBASE: usize = 1 << 1;

/// Maps `size` bytes of stack above a guard.
pub fn map(memory: &Arc<AddressSpace>, size: usize, perms: Perms) -> Result<PageRange> {
    let len = size.saturating_add(GUARD_SIZE);
    let kept = memory.hold_kept(None, len, Placement::Anywhere);
    let held = kept.map_or_else(|| segments::hold(memory, len, Placement::Anywhere), Ok)?;
    memory.note_extent(held, None);
    let part = |start, len, perms| {
        memory.map(Map {
            len,
            placement: Placement::Replace(start),
            perms,
            kind: Kind::Stack,
            backing: Backing::Zero,
        })
    };
    part(held.start(), GUARD_SIZE, Perms::empty())?;
    part(held.start() + GUARD_SIZE, size, perms)
}

/// The entries of the auxiliary vector that do not point into the stack.
pub fn auxiliary(
    program: &Mapped,
    loader: Option<&Mapped>,
    credentials: &Credentials,
) -> Vec<(u32, usize)> {
    let [_, _, _, features] = cpuid::answer(1, 0);
    let [[uid, euid], [gid, egid]] = credentials.for_program();
    vec![
        (AT_SYSINFO_EHDR, bellows_rt::vdso::address()),
        (AT_MINSIGSTKSZ, signal::least_stack_size()),
        (AT_HWCAP, features as usize),
        (AT_HWCAP2, HWCAP2_FSGSBASE),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_CLKTCK, time::TICKS_PER_SECOND as usize),
        (AT_PHDR, program.headers),
        (AT_PHENT, PROGRAM_HEADER_SIZE),
        (AT_PHNUM, program.header_count),
        (AT_BASE, loader.map_or(0, |loader| loader.bias)),
        (AT_FLAGS, 0),
        (AT_ENTRY, program.entry),
        (AT_UID, uid as usize),
        (AT_EUID, euid as usize),
        (AT_GID, gid as usize),
        (AT_EGID, egid as usize),
        (AT_SECURE, 0),
    ]
}

/// Writes what a program finds on its stack, and returns its stack pointer.
pub fn fill(
    memory: &AddressSpace,
    stack: PageRange,
    command: &Command<'_>,
    auxiliary: &[(u32, usize)],
) -> Result<usize> {
    let mut data = vec![0; RANDOM_SIZE];
    cpu::fill_random(&mut data);
    let mut append = |string: &[u8]| {
        let offset = data.len();
        data.extend_from_slice(string);
        data.push(0);
        offset
    };
    let platform = append(PLATFORM);
    let lists = [&command.args, &command.env]
        .map(|list| list.iter().map(|string| append(string)).collect::<Vec<_>>());
    let path = append(command.path);
    data.extend([0; WORD]);

    let base = stack.end().saturating_sub(data.len());
    let mut words = vec![command.args.len()];
    for offsets in lists {
        words.extend(offsets.iter().map(|offset| base + offset).chain([0]));
    }
    let last = [
        (AT_RANDOM, base),
        (AT_EXECFN, base + path),
        (AT_PLATFORM, base + platform),
        (AT_NULL, 0),
    ];
    words.extend(
        auxiliary
            .iter()
            .chain(&last)
            .flat_map(|&(key, value)| [key as usize, value]),
    );

    let len = (data.len() + words.len() * WORD).next_multiple_of(ALIGNMENT);
    ensure!(
        len <= stack.len() / 4,
        E2BIG,
        "the arguments and environment take more than a quarter of the stack"
    );
    let pointer = stack.end() - len;
    memory.write(UserAddr(base), &data)?;
    memory.write(UserAddr(pointer), words.as_bytes())?;
    Ok(pointer)
}
