//! The code that the runtime leaves among the program's. It runs alike outside and inside.
//!
//! - The loader's `mmap` asks for addresses in the enclave's range. So does the C library's, for code and for
//!   memory that there is no room for.
//! - The program's vDSO is a copy whose functions jump here. The real one cannot run inside.
//! - `resume` makes the rest of a call that a move has cut short.
#![allow(unsafe_code)]

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::AtomicUsize;
use std::{io, slice};

use anyhow::{Context, Result, ensure};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use object::{Object, ObjectSymbol};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::start::control;
use super::{clock, sys};
use crate::layout::POOL;

/// `mov eax, 9; syscall`.
const MMAP: [u8; 7] = [0xb8, 9, 0, 0, 0, 0x0f, 0x05];
const JUMP_LEN: usize = 5;
/// In the order of their stubs, which are this far apart.
const VDSO_FUNCTIONS: [&str; 6] = [
    "clock_gettime",
    "gettimeofday",
    "time",
    "getcpu",
    "clock_getres",
    "getrandom",
];
const STUB_LEN: usize = 32;

/// The page after the code.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Data {
    is_inside: usize,
    /// The next address to ask for. The kernel ignores one that is taken.
    next: usize,
    room: usize,
    clocks: usize,
    loader_return: usize,
    libc_return: usize,
    real_vdso: [usize; VDSO_FUNCTIONS.len()],
}

global_asm!(
    r"
    .pushsection .rodata
    .macro hook_label name
        .globl bellows_hook_\name
        .hidden bellows_hook_\name
        bellows_hook_\name:
    .endm
    .macro hook_call number
        mov eax, \number
        syscall
        ret
    .endm
    .balign {stub}
hook_label start
.Lhook_start:
    .set .Lhook_data, .Lhook_start + 4096
    .irp index, 0, 1, 2, 3, 4, 5
        cmp byte ptr [rip + .Lhook_data + {is_inside}], 0
        jne .Lhook_inside_\index
        jmp [rip + .Lhook_data + {real_vdso} + 8 * \index]
        .balign {stub}
    .endr

// Puts the nanoseconds of clock RCX in RAX, or sets the carry if its sample is stale.
.Lhook_now:
    lea r8, [rcx + 2 * rcx]
    shl r8, 3
    add r8, [rip + .Lhook_data + {clocks}]
    mov r9, [r8]
    mov r10, [r8 + 8]
    lfence
    rdtsc
    shl rdx, 32
    or rax, rdx
    cmp rax, r9
    cmc
    jc 2f
    mul qword ptr [r8 + 16]
    shrd rax, rdx, 32
    add rax, r10
    xor edx, edx
    mov ecx, 1000000000
    div rcx
    clc
2:  ret
.Lhook_inside_0:
    mov ecx, edi
    cmp ecx, {clock_count}
    jae 2f
    call .Lhook_now
    jc 2f
    mov [rsi], rax
    mov [rsi + 8], rdx
    xor eax, eax
    ret
2:  hook_call {clock_gettime}
.Lhook_inside_1:
    test rsi, rsi
    jnz 2f
    test rdi, rdi
    jz 2f
    xor ecx, ecx
    call .Lhook_now
    jc 2f
    mov [rdi], rax
    mov eax, edx
    xor edx, edx
    mov ecx, 1000
    div ecx
    mov [rdi + 8], rax
    xor eax, eax
    ret
2:  hook_call {gettimeofday}
.Lhook_inside_2:
    mov ecx, {coarse}
    call .Lhook_now
    jc 2f
    test rdi, rdi
    jz 3f
    mov [rdi], rax
3:  ret
2:  hook_call {time}
.Lhook_inside_3:
    hook_call {getcpu}
.Lhook_inside_4:
    hook_call {clock_getres}
.Lhook_inside_5:
    mov rax, -{enosys}
    cmp r8, -1
    jne 2f
    ret
2:  hook_call {getrandom}

// Each stands for a `mov eax, 9`, and goes on at the `syscall` after it.
hook_label loader
    mov r11, [rip + .Lhook_data + {loader_return}]
    test r10d, {denywrite}
    jnz .Lhook_place
    // It reserves a library's addresses so if they must be aligned.
    test edx, edx
    jz .Lhook_place
    jmp .Lhook_map
hook_label libc
    mov r11, [rip + .Lhook_data + {libc_return}]
    mov eax, r10d
    and eax, ~{harmless}
    cmp eax, {plain}
    jne .Lhook_map
    cmp byte ptr [rip + .Lhook_data + {is_inside}], 0
    jne .Lhook_map
    test edx, {exec}
    jnz .Lhook_place
    mov rax, [rip + .Lhook_data + {room}]
    mov rcx, [rax]
    sub rcx, rsi
    jb .Lhook_place
    mov [rax], rcx
    jmp .Lhook_map
.Lhook_place:
    test r10d, {fixed}
    jnz .Lhook_map
    test rdi, rdi
    jnz .Lhook_map
    mov rax, {pool_len}
    cmp rsi, rax
    jae .Lhook_map
    lea rdi, [rsi + 4095]
    and rdi, -4096
    lock xadd [rip + .Lhook_data + {next}], rdi
    lea rcx, [rdi + rsi]
    mov rax, {pool_end}
    cmp rcx, rax
    jb .Lhook_map
    mov rax, {pool_start}
    mov [rip + .Lhook_data + {next}], rax
    xor edi, edi
.Lhook_map:
    mov eax, {mmap}
    jmp r11

// The stack holds a `Rest`. RCX is free, since `syscall` changes it.
hook_label resume
    syscall
    pop rcx
    jrcxz 3f
    test rax, rax
    jns 2f
    xor eax, eax
2:  add rax, rcx
3:  pop rdi
    pop rsi
    pop rdx
        pop rcx
    pop rsp
    jmp rcx
hook_label end
    .purgem hook_label
    .purgem hook_call
    .popsection
    ",
    stub = const STUB_LEN,
    is_inside = const offset_of!(Data, is_inside),
    next = const offset_of!(Data, next),
    room = const offset_of!(Data, room),
    clocks = const offset_of!(Data, clocks),
    loader_return = const offset_of!(Data, loader_return),
    libc_return = const offset_of!(Data, libc_return),
    real_vdso = const offset_of!(Data, real_vdso),
    clock_count = const clock::COUNT,
    coarse = const libc::CLOCK_REALTIME_COARSE,
    clock_gettime = const libc::SYS_clock_gettime,
    gettimeofday = const libc::SYS_gettimeofday,
    time = const libc::SYS_time,
    getcpu = const libc::SYS_getcpu,
    clock_getres = const libc::SYS_clock_getres,
    getrandom = const libc::SYS_getrandom,
    mmap = const libc::SYS_mmap,
    enosys = const libc::ENOSYS,
    denywrite = const libc::MAP_DENYWRITE,
    harmless = const libc::MAP_NORESERVE | libc::MAP_POPULATE,
    plain = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    fixed = const libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE,
    exec = const libc::PROT_EXEC,
    pool_start = const POOL.start(),
    pool_len = const POOL.len() / 2,
    pool_end = const POOL.end(),
);

unsafe extern "C" {
    safe static bellows_hook_start: u8;
    safe static bellows_hook_loader: u8;
    safe static bellows_hook_libc: u8;
    safe static bellows_hook_resume: u8;
    safe static bellows_hook_end: u8;
}

fn offset(label: &u8) -> usize {
    sys::address(label) - sys::address(&bellows_hook_start)
}

/// `jmp`, if it can reach.
pub fn jump(from: usize, to: usize) -> Option<[u8; JUMP_LEN]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + JUMP_LEN).cast_signed())
        .ok()?
        .to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// The one place where this code makes an `mmap`.
pub fn mmap_site(code: PageRange) -> Option<usize> {
    memchr::memmem::find(&sys::load_all(code).ok()?, &MMAP).map(|at| code.start() + at)
}

/// The address of the code. The data and the vDSO follow.
pub struct Hooks(usize);

impl Hooks {
    pub fn install(at: usize, real_vdso: PageRange) -> Result<Self> {
        let (hooks, mut data) = (Self(at), Data::new_zeroed());
        let real = sys::load_all(real_vdso)?;
        let mut copy = real.clone();
        for symbol in object::File::parse(&*real)?.dynamic_symbols() {
            let name = symbol.name()?.strip_prefix("__vdso_");
            if let Some(index) = VDSO_FUNCTIONS.iter().position(|&it| Some(it) == name) {
                let start = usize::try_from(symbol.address())?;
                data.real_vdso[index] = real_vdso.start() + start;
                let jump = jump(hooks.vdso() + start, at + index * STUB_LEN)
                    .context("the stub is near")?;
                copy.get_mut(start..start + JUMP_LEN)
                    .context("the vDSO is not linked at 0")?
                    .copy_from_slice(&jump);
            } else {
                ensure!(
                    name.is_none_or(|it| it == "sgx_enter_enclave" || it.starts_with("futex_")),
                    "its vDSO has an unknown function"
                );
            }
        }
        data.next = sys::map_code(hooks.vdso(), &copy)?.end() + PAGE_SIZE;
        data.room = sys::address::<AtomicUsize>(&control().room);
        data.clocks = clock::address();
        // SAFETY: these are the bytes between two labels of one constant section.
        sys::map_code(at, unsafe {
            slice::from_raw_parts(&raw const bellows_hook_start, offset(&bellows_hook_end))
        })?;
        sys::map(
            PageRange::page_of(at + PAGE_SIZE),
            Perms::RW,
            libc::MAP_FIXED_NOREPLACE,
        )?;
        sys::store(at + PAGE_SIZE, &data)?;
        Ok(hooks)
    }

    pub fn vdso(&self) -> usize {
        self.0 + 2 * PAGE_SIZE
    }

    pub fn resume(&self) -> usize {
        self.0 + offset(&bellows_hook_resume)
    }

    fn set(&self, field: usize, value: usize) -> io::Result<()> {
        sys::store(self.0 + PAGE_SIZE + field, &value)
    }

    fn divert(&self, site: usize, label: &u8, field: usize) -> Result<()> {
        self.set(field, site + JUMP_LEN)?;
        let mut code: [u8; 8] = sys::load(site)?;
        code[..JUMP_LEN].copy_from_slice(
            &jump(site, self.0 + offset(label)).context("its libraries are too large")?,
        );
        Ok(sys::patch_code(site, code)?)
    }

    pub fn divert_loader(&self, site: usize) -> Result<()> {
        self.divert(site, &bellows_hook_loader, offset_of!(Data, loader_return))
    }

    /// Later mappings go to the pool, at a distance that is as random as that of the first.
    pub fn divert_libc(&self, code: PageRange) -> Result<()> {
        self.set(offset_of!(Data, next), POOL.start() + self.0 / 2)?;
        let site = mmap_site(code).context("its C library is not glibc")?;
        // A constructor may have started threads.
        ensure!(
            site % 64 <= 64 - JUMP_LEN || std::fs::read_dir("/proc/self/task")?.count() == 1,
            "it starts threads too early"
        );
        self.divert(site, &bellows_hook_libc, offset_of!(Data, libc_return))
    }

    /// Only while the data is ordinary memory. `next` is the end of the highest mapping in the pool.
    pub fn set_place(&self, is_inside: bool, next: usize) {
        let asked = sys::load(self.0 + PAGE_SIZE + offset_of!(Data, next)).unwrap_or(0);
        _ = self.set(offset_of!(Data, next), next.max(asked));
        _ = self.set(offset_of!(Data, is_inside), is_inside.into());
    }
}
