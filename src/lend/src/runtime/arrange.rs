//! Gives a program that has yet to start the addresses of [`crate::layout`].

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PT_LOAD, PT_PHDR, ProgramHeader64};
use object::read::elf::ProgramHeader;
use zerocopy::{Immutable, IntoBytes};

use super::hooks::{self, Hooks};
use super::sites::Sites;
use super::{clock, sys};
use crate::control::Launch;
use crate::layout::{BREAKS, IMAGES, USER};
use crate::proc;

/// Images keep their place within this much, and so their alignment.
const ALIGNMENT: usize = 2 << 20;
const HAS_FSGSBASE: usize = 2;

pub struct Program {
    pub loader_entry: usize,
    pub entry: usize,
    /// Where the auxiliary vector on its stack has that.
    entry_slot: usize,
    pub hooks: Hooks,
    pub sites: OnceLock<Sites>,
    pub first_tick: clock::Sample,
}

/// `struct prctl_mm_map`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct MemoryMap {
    bounds: [usize; 11],
    auxv: usize,
    auxv_size: u32,
    exe_fd: i32,
}

fn number(value: u64) -> usize {
    usize::from_ne_bytes(value.to_ne_bytes())
}

fn random_in(range: PageRange, alignment: usize) -> Result<usize> {
    Ok(range.start()
        + number(getrandom::u64().map_err(std::io::Error::other)?) % (range.len() / alignment)
            * alignment)
}

fn program_headers(at: usize, count: usize) -> Result<Vec<ProgramHeader64<LE>>> {
    let each = |index| {
        Ok(
            *object::pod::from_bytes(&sys::load::<[u8; 56]>(at + index * 56)?)
                .ok()
                .context("no header")?
                .0,
        )
    };
    (0..count).map(each).collect()
}

fn extent(headers: &[ProgramHeader64<LE>], bias: usize) -> Option<PageRange> {
    let loads = || headers.iter().filter(|it| it.p_type(LE) == PT_LOAD);
    let start = number(loads().map(|it| it.p_vaddr(LE)).min()?);
    let end = number(loads().map(|it| it.p_vaddr(LE) + it.p_memsz(LE)).max()?);
    PageRange::covering(bias.wrapping_add(start), end - start)
}

/// Tells the kernel of a new break, far from the enclave, and of what `/proc/PID/auxv` is to say.
fn tell_kernel(auxv: &[[usize; 2]], shift: usize) -> Result<()> {
    let stat = proc::read("/proc/self/stat")?;
    let fields: Vec<_> = stat
        .rsplit_once(')')
        .unwrap_or_default()
        .1
        .split_whitespace()
        .collect();
    let field = |number: usize| {
        fields
            .get(number - 3)
            .and_then(|it| it.parse::<usize>().ok())
            .unwrap_or(0)
    };
    let [code, code_end, data, data_end] = [26, 27, 45, 46].map(|it| field(it).wrapping_add(shift));
    let brk = random_in(BREAKS, PAGE_SIZE)?;
    let bounds = [
        code,
        code_end,
        data,
        data_end,
        brk,
        brk,
        field(28),
        field(48),
        field(49),
        field(50),
        field(51),
    ];
    let map = MemoryMap {
        bounds,
        auxv: sys::address(auxv),
        auxv_size: size_of_val(auxv).try_into()?,
        exe_fd: -1,
    };
    let request = [
        sys::flag(libc::PR_SET_MM),
        sys::flag(libc::PR_SET_MM_MAP),
        sys::address(&map),
        size_of_val(&map),
    ];
    sys::checked(libc::SYS_prctl, &request)
        .map(drop)
        .context("it needs a kernel with CONFIG_CHECKPOINT_RESTORE")
}

/// After an error the program starts as it would have. Otherwise its loader ends at `at_entry`.
pub fn arrange(launch: &Launch, at_entry: usize) -> Result<Program> {
    // The arguments and the environment come before the auxiliary vector.
    let mut auxv_at = launch.rsp + 8 * (sys::load::<usize>(launch.rsp)? + 2);
    while sys::load::<usize>(auxv_at)? != 0 {
        auxv_at += 8;
    }
    auxv_at += 8;
    let mut auxv: Vec<[usize; 2]> = Vec::new();
    while auxv.last().is_none_or(|it| it[0] != 0) {
        auxv.push(sys::load(auxv_at + size_of_val(&*auxv))?);
    }
    let index = |key| {
        auxv.iter()
            .position(|it| it[0] == number(key))
            .context("the auxiliary vector lacks an entry")
    };
    let [headers, count, entry, base, vdso, features] = [
        libc::AT_PHDR,
        libc::AT_PHNUM,
        libc::AT_ENTRY,
        libc::AT_BASE,
        libc::AT_SYSINFO_EHDR,
        libc::AT_HWCAP2,
    ]
    .map(index);
    let (headers, count, entry, base, vdso) = (headers?, count?, entry?, base?, vdso?);
    ensure!(
        auxv[features?][1] & HAS_FSGSBASE != 0,
        "it needs a processor with FSGSBASE"
    );

    let own = program_headers(auxv[headers][1], auxv[count][1])?;
    let table = own
        .iter()
        .find(|it| it.p_type(LE) == PT_PHDR)
        .context("it has no PT_PHDR")?;
    let bias = auxv[headers][1].wrapping_sub(number(table.p_vaddr(LE)));
    let image = extent(&own, bias).context("it has no segments")?;
    ensure!(
        bias != 0 || image.end() < IMAGES.start(),
        "it is linked at a high address"
    );
    let header = sys::load::<[u8; 64]>(auxv[base][1])?;
    let header: &FileHeader64<LE> = object::pod::from_bytes(&header)
        .ok()
        .context("no header")?
        .0;
    let loaders = program_headers(
        auxv[base][1] + number(header.e_phoff.get(LE)),
        header.e_phnum.get(LE).into(),
    )?;
    let loader = extent(&loaders, auxv[base][1]).context("its loader has no segments")?;

    let vmas = proc::maps("/proc/self")?;
    let text = vmas
        .iter()
        .find(|it| it.range.contains(launch.rip))
        .context("its loader has no code")?;
    let site = hooks::mmap_site(text.range).context("its loader is not glibc's")?;
    let real_vdso = vmas
        .iter()
        .find(|it| it.range.start() == auxv[vdso][1])
        .context("it has no vDSO")?
        .range;

    let mut next = random_in(IMAGES, ALIGNMENT)?;
    let mut place = |range: PageRange| {
        let start = next + range.start() % ALIGNMENT;
        next = (start + range.len() + PAGE_SIZE).next_multiple_of(ALIGNMENT);
        start.wrapping_sub(range.start())
    };
    let (image_shift, loader_shift) = (if bias == 0 { 0 } else { place(image) }, place(loader));
    let hooks = Hooks::install(next, real_vdso)?;
    for (index, shift) in [
        (headers, image_shift),
        (entry, image_shift),
        (base, loader_shift),
    ] {
        auxv[index][1] = auxv[index][1].wrapping_add(shift);
    }
    auxv[vdso][1] = hooks.vdso();
    tell_kernel(&auxv, image_shift)?;

    // There is no way back from here, and nothing that an honest kernel refuses.
    let program = Program {
        loader_entry: launch.rip.wrapping_add(loader_shift),
        entry: std::mem::replace(&mut auxv[entry][1], at_entry),
        entry_slot: auxv_at + entry * 16 + 8,
        hooks,
        sites: OnceLock::new(),
        first_tick: clock::Sample::now(),
    };
    for (range, shift) in [(image, image_shift), (loader, loader_shift)]
        .into_iter()
        .filter(|it| it.1 != 0)
    {
        for part in vmas
            .iter()
            .map(|it| it.range.intersect(range))
            .filter(|it| !it.is_empty())
        {
            sys::relocate(part, part.start().wrapping_add(shift))
                .expect("an image moves to free addresses");
        }
    }
    sys::store(auxv_at, &*auxv).expect("the stack is writable");
    // Without the hook its libraries lie outside, which `finish` finds.
    _ = program.hooks.divert_loader(site.wrapping_add(loader_shift));
    Ok(program)
}

impl Program {
    /// Once the loader has loaded the libraries.
    pub fn finish(&self) -> Result<()> {
        sys::store(self.entry_slot, &self.entry)?;
        let vmas = proc::maps("/proc/self")?;
        let libc = vmas.iter().find(|it| {
            USER.covers(it.range) && it.perms.contains(Perms::EXEC) && it.name.contains("/libc.so")
        });
        let libc = libc
            .context("its C library is not where it has to be")?
            .range;
        self.hooks.divert_libc(libc)?;
        if let Ok(sites) = Sites::find(libc) {
            self.sites.get_or_init(|| sites);
        }
        Ok(())
    }
}
