//! The enclave's only code of ours: it loads and saves a thread's state, copies bytes, and runs leaves.
//!
//! It trusts the host in everything. An entry has an [`Order`] in RDI, and an exit its result.
#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::mem::offset_of;
use std::slice;
use std::sync::atomic::Ordering::SeqCst;

use bellows_abi::layout::Area;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_pal::BareBlueprint;
use bellows_pal::thread::Run;
use bellows_pal::{Fault, thread::Exit as RawExit};
use sgx_isa::{Enclu, Tcs};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::signals::{self, MAILBOX};
use super::start::XFRM;
use super::sys;
use crate::layout::{GATE, SIZE, THREAD_LEN, THREADS, USER};
use crate::restart::Registers;

/// Room for every feature up to PKRU.
pub const XSAVE_LEN: usize = 3072;
pub const STAGED_LEN: usize = 64 << 10;
pub const SYSCALL_ENTRY: usize = offset_of!(Context, syscall_entry);
pub const PAGE_FAULT: u16 = 14;
pub const INVALID_OPCODE: u16 = 6;
/// How often a service is tried again. It faults when another thread adds or changes its page just then.
const MAX_RETRIES: usize = 100_000;

const PENDING: usize = 0x08;
const MODIFIED: usize = 0x10;
const RESTRICTED: usize = 0x20;
const TCS: usize = 0x100;
const REGULAR: usize = 0x200;
const TRIM: usize = 0x400;

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct Xsave(pub [u8; XSAVE_LEN]);

/// The program's state while its thread is outside. GS points at it inside.
#[derive(Clone)]
#[repr(C)]
pub struct Context {
    pub vectors: Xsave,
    pub registers: Registers,
    /// The first bytes of the instruction that raised #UD.
    pub opcode: [u8; 8],
    /// Page-aligned room for [`STAGED_LEN`] bytes and a page. On the way out for a `write` or a `sendto`, the gate puts
    /// its bytes there, at their place in a page. That saves an entry.
    pub staged: usize,
    /// The source, target and length of a copy that it makes on the way in, for the same reason.
    pub delivery: [usize; 3],
    attention: usize,
    xfrm: usize,
    syscall_entry: usize,
    /// RSP, RBP and the return address.
    host: [usize; 3],
}

#[derive(Clone, Copy)]
pub enum Order {
    /// Runs the context at RSI.
    Run,
    /// Fills it from the frame of an asynchronous exit, which then resumes as [`Self::Run`]. With RDX, `opcode` too.
    Save,
    /// From RSI to RDX, a leaf in R8's upper half with the flags in its lower. R9 is the source, if any.
    Leaf,
    /// RDX bytes from RSI to R8.
    Copy,
    Zero,
    IsZero,
}

const CALLED: u64 = 1;
const ATTENDED: u64 = 2;
const SAVED: u64 = 3;
/// The thread was in the gate, where the context holds all its state or soon will.
const IN_GATE: u64 = 4;

global_asm!(
    r"
    .pushsection .rodata
    .macro gate_label name
        .globl bellows_gate_\name
        .hidden bellows_gate_\name
        bellows_gate_\name:
    .endm
    .macro gate_each do
        \do rax, 0
        \do rcx, 1
        \do rdx, 2
        \do rbx, 3
        \do rbp, 5
        \do rsi, 6
        \do rdi, 7
        .irp n, 8, 9, 10, 11, 12, 13, 14, 15
            \do r\n, \n
        .endr
        \do rsp, 4
    .endm
    .macro gate_load name, index
        mov \name, gs:[{registers} + 8 * \index]
    .endm
    .macro gate_store name, index
        mov gs:[{registers} + 8 * \index], \name
    .endm
    .balign 32
gate_label start
.Lgate_start:
    mov r12, rcx
    mov r15, rsp
    cmp edi, {save}
    jb .Lgate_run
    je .Lgate_save
    cld
    mov rcx, rdx
    cmp edi, {copy}
    jb .Lgate_leaf
    cmp edi, {zero}
    mov rdi, rsi
    mov eax, 0
    ja .Lgate_is_zero
    je 2f
    mov rdi, r8
    rep movsb
2:  rep stosb
.Lgate_done:
    xor edi, edi
.Lgate_exit:
    mov rsp, r15
    mov rbx, r12
    mov eax, {eexit}
    jmp .Lgate_enclu

.Lgate_is_zero:
    or rax, [rsi + rcx - 8]
    jnz .Lgate_done
    sub ecx, 8
    jnz .Lgate_is_zero
    mov edi, 1
    jmp .Lgate_exit

.Lgate_leaf:
    mov r13, rsi
    mov r14, rdx
    lea rdx, [rbx + 3 * 4096]
    test r9, r9
    jz 2f
    mov rsi, r9
    mov rdi, rdx
    mov ecx, 4096
    rep movsb
    // SECINFO and a stack lie in the unused middle of the first SSA frame. The host's stack would not outlast an exit.
2:  add rbx, 4096 + {xsave_len}
    lea rsp, [rbx + 768]
    mov [rbx], r8d
    shr r8, 32
3:  mov eax, r8d
    mov rcx, r13
    call .Lgate_enclu
    mov edi, eax
    cmp r8d, {emodpe}
    je 4f
    test eax, eax
    jnz .Lgate_exit
4:  add r13, 4096
    cmp r13, r14
    jb 3b
    jmp .Lgate_done

.Lgate_save:
    cld
    mov r13, rsi
    lea r14, [rbx + 2 * 4096 - 184]
    mov r8, [r14 + 136]
    lea rax, [rip + .Lgate_start]
    neg rax
    add rax, r8
    cmp rax, 4096
    jae 2f
    mov edi, {in_gate}
    lea rax, [rip + .Lgate_whole]
    cmp r8, rax
    jb .Lgate_exit
    lea rax, [rip + .Lgate_leave]
    cmp r8, rax
    jae .Lgate_exit
    jmp 4f
2:  mov qword ptr [r13 + {opcode}], 0
    test edx, edx
    jz 3f
    cmp byte ptr [r8], 0x0f
    jne 3f
    mov ax, [r8]
    mov [r13 + {opcode}], ax
3:  lea rsi, [rbx + 4096]
    mov rdi, r13
    mov ecx, {xsave_len}
    rep movsb
    mov rsi, r14
    lea rdi, [r13 + {registers}]
    mov ecx, 144
    rep movsb
    mov rax, [r14 + 168]
    mov [r13 + {fs}], rax
    mov edi, {saved}
4:  lea rax, [rip + .Lgate_load]
    mov [r14 + 136], rax
    mov qword ptr [r14 + 128], 2
    mov [r14 + 176], r13
    jmp .Lgate_exit

.Lgate_run:
    mov [rsi + {host}], rsp
    mov [rsi + {host} + 8], rbp
    mov [rsi + {host} + 16], rcx
    wrgsbase rsi
    jmp .Lgate_load

// RCX holds the address after the call.
gate_label syscall
    gate_each gate_store
    lea rcx, [rcx - 2]
    mov gs:[{rip}], rcx
    rdgsbase rbx
    lea rsp, [rbx + {rflags} + 8]
    pushfq
    rdfsbase rax
    mov [rbx + {fs}], rax
    mov eax, [rbx + {xfrm}]
    mov rcx, rdx
    xor edx, edx
    xsave64 [rbx]
// From here to `leave` the context is whole, so a thread can start over at `load`.
.Lgate_whole:
    mov rax, [rbx + {registers}]
    cmp rax, {write}
    je 2f
    cmp rax, {sendto}
    jne 3f
2:  cmp rcx, {staged_len}
    ja 3f
    mov edi, esi
    and edi, 4095
    add rdi, [rbx + {staged}]
    cld
    rep movsb
3:  mov edi, {called}
    jmp .Lgate_leave

.Lgate_load:
    mov rcx, gs:[{delivery} + 16]
    jrcxz 2f
    mov rsi, gs:[{delivery}]
    mov rdi, gs:[{delivery} + 8]
    cld
    rep movsb
    mov gs:[{delivery} + 16], rcx
2:
    mov rax, gs:[{attention}]
    mov edi, {attended}
    cmp qword ptr [rax], 0
    jne .Lgate_leave
    rdgsbase rbx
    mov eax, [rbx + {xfrm}]
    xor edx, edx
    xrstor64 [rbx]
    mov rax, [rbx + {fs}]
    wrfsbase rax
    lea rsp, [rbx + {rflags}]
    popfq
    gate_each gate_load
    jmp gs:[{rip}]

.Lgate_leave:
    mov r15, gs:[{host}]
    mov rbp, gs:[{host} + 8]
    mov r12, gs:[{host} + 16]
    jmp .Lgate_exit

    .balign 32
.Lgate_enclu:
    enclu
    ret
    .quad {marker}
    .fill 20, 1, 0xcc
gate_label end
    .purgem gate_label
    .purgem gate_each
    .purgem gate_load
    .purgem gate_store
    .popsection
    ",
    registers = const offset_of!(Context, registers),
    rflags = const offset_of!(Context, registers.rflags),
    rip = const offset_of!(Context, registers.rip),
    fs = const offset_of!(Context, registers.fs),
    opcode = const offset_of!(Context, opcode),
    attention = const offset_of!(Context, attention),
    xfrm = const offset_of!(Context, xfrm),
    host = const offset_of!(Context, host),
    staged = const offset_of!(Context, staged),
    delivery = const offset_of!(Context, delivery),
    staged_len = const STAGED_LEN,
    write = const libc::SYS_write,
    sendto = const libc::SYS_sendto,
    xsave_len = const XSAVE_LEN,
    save = const Order::Save as u32,
    copy = const Order::Copy as u32,
    zero = const Order::Zero as u32,
    eexit = const Enclu::EExit as u32,
    emodpe = const Enclu::EModpe as u32,
    called = const CALLED,
    attended = const ATTENDED,
    saved = const SAVED,
    in_gate = const IN_GATE,
    marker = const u64::from_le_bytes(*b"ENCLUTHK"),
);

unsafe extern "C" {
    safe static bellows_gate_start: u8;
    safe static bellows_gate_syscall: u8;
    safe static bellows_gate_end: u8;
}

fn offset(label: &u8) -> usize {
    sys::address(label) - sys::address(&bellows_gate_start)
}

pub const FIRST_TCS: usize = THREADS.start();

/// The content of the TCS at `address`.
pub fn tcs(address: usize) -> Tcs {
    Tcs {
        ossa: (address + PAGE_SIZE) as u64,
        nssa: 2,
        oentry: GATE as u64,
        fslimit: 0xfff,
        gslimit: 0xfff,
        ..Tcs::default()
    }
}

/// The same for every program, which is unmeasured.
pub fn blueprint() -> BareBlueprint {
    BareBlueprint {
        size: SIZE,
        user: USER,
        // SAFETY: these are the bytes between two labels of one constant section.
        code: (GATE, unsafe {
            slice::from_raw_parts(&raw const bellows_gate_start, offset(&bellows_gate_end))
        }),
        threads: Area {
            span: THREADS,
            added: PageRange::sized(FIRST_TCS, THREAD_LEN),
        },
        tcs: tcs(FIRST_TCS),
    }
}

/// A TCS, and the function by which it is entered.
#[derive(Clone, Copy)]
pub struct Door {
    pub tcs: usize,
    pub function: usize,
}

thread_local! {
    pub static DOOR: Cell<Door> = const { Cell::new(Door { tcs: 0, function: 0 }) };
}

/// After an asynchronous exit the processor reloads the RSP of the last EENTER. So an ERESUME must come from
/// the same chain of calls.
#[inline(never)]
fn enter(leaf: Enclu, order: Order, [rsi, rdx, r8, r9]: [usize; 4]) -> Result<u64, Fault> {
    let door = DOOR.get();
    let mut run = Run::on(door.tcs);
    let (status, result): (i32, u64);
    // SAFETY: this is the vDSO's contract: a C call with `run` as its seventh argument, which keeps only RBX,
    // RBP and RSP. The program's flags and MXCSR are left behind. The enclave writes only what the order names.
    unsafe {
        asm!(
            "pushfq",
            "push r10",
            "call r11",
            "mov dword ptr [rsp], 0x1f80",
            "ldmxcsr [rsp]",
            "pop r10",
            "popfq",
            inout("rdi") order as u64 => result, in("rsi") rsi, in("rdx") rdx, in("ecx") leaf as u32, in("r8") r8,
            in("r9") r9, in("r10") &raw mut run, in("r11") door.function, lateout("eax") status,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
    match run.exit(status, result) {
        Ok(RawExit::Exception(fault)) => Err(fault),
        Ok(_) => Ok(result),
        Err(error) => signals::die(&format!(
            "the enclave is lost, and the program's memory with it: {error}"
        )),
    }
}

fn serve(order: Order, arguments: [usize; 4]) -> u64 {
    let mut last = None;
    for leaf in
        std::iter::once(Enclu::EEnter).chain([Enclu::EResume].into_iter().cycle().take(MAX_RETRIES))
    {
        match enter(leaf, order, arguments) {
            Ok(result) => return result,
            Err(fault) => last = Some(fault),
        }
        std::thread::yield_now();
    }
    signals::die(&format!("the enclave cannot reach its pages: {last:?}"))
}

fn leaf(leaf: Enclu, flags: usize, range: PageRange, source: usize) {
    let code = serve(
        Order::Leaf,
        [
            range.start(),
            range.end(),
            (leaf as usize) << 32 | flags,
            source,
        ],
    );
    if code != 0 {
        signals::die(&format!("{leaf:?} gave code {code} in {range:?}"));
    }
}

fn regular(perms: Perms) -> usize {
    REGULAR | usize::from(perms.bits())
}

/// What the driver has done to a page.
pub enum Change {
    Added,
    Restricted(Perms),
    MadeTcs,
    Trimmed,
}

pub fn accept(range: PageRange, change: &Change) {
    let flags = match *change {
        Change::Added => regular(Perms::RW) | PENDING,
        Change::Restricted(perms) => regular(perms) | RESTRICTED,
        Change::MadeTcs => TCS | MODIFIED,
        Change::Trimmed => TRIM | MODIFIED,
    };
    if !range.is_empty() {
        leaf(Enclu::EAccept, flags, range, 0);
    }
}

pub fn accept_copy(page: usize, content: &[u8; PAGE_SIZE], perms: Perms) {
    leaf(
        Enclu::EAcceptcopy,
        regular(perms),
        PageRange::page_of(page),
        sys::address(content),
    );
}

pub fn extend(range: PageRange, perms: Perms) {
    if !range.is_empty() {
        leaf(Enclu::EModpe, perms.bits().into(), range, 0);
    }
}

/// Either side may be EPC, if it is committed. Whatever is written must be the program's, or lent by the caller.
pub fn copy(from: usize, to: usize, len: usize) {
    serve(Order::Copy, [from, len, to, 0]);
}

pub fn zero(range: PageRange) {
    serve(Order::Zero, [range.start(), range.len(), 0, 0]);
}

pub fn is_zero(page: usize) -> bool {
    serve(Order::IsZero, [page, PAGE_SIZE, 0, 0]) != 0
}

/// Why the program has stopped. The context holds its state.
pub enum Stop {
    /// RIP is at the call.
    Call,
    Exception(Fault),
    Signal,
}

impl Context {
    pub fn new(registers: Registers, vectors: Xsave) -> Self {
        let syscall_entry = GATE + offset(&bellows_gate_syscall);
        Self {
            vectors,
            registers,
            opcode: [0; _],
            staged: 0,
            delivery: [0; _],
            attention: 0,
            xfrm: XFRM.load(SeqCst),
            syscall_entry,
            host: [0; _],
        }
    }

    /// Runs the program, unless a signal waits. `is_suspended` says whether the TCS holds a frame.
    /// One function must make all the calls; see [`enter`].
    #[inline(never)]
    pub fn run(&mut self, is_suspended: &mut bool) -> Stop {
        self.attention = MAILBOX.with(|it| sys::address(&it.attention));
        let this = sys::address_mut(self);
        loop {
            let leaf = if *is_suspended {
                Enclu::EResume
            } else {
                Enclu::EEnter
            };
            MAILBOX.with(|it| it.running.store(this, SeqCst));
            let result = enter(leaf, Order::Run, [this, 0, 0, 0]);
            MAILBOX.with(|it| it.running.store(0, SeqCst));
            *is_suspended = !matches!(result, Ok(CALLED | ATTENDED));
            return match result {
                Ok(CALLED) => Stop::Call,
                Ok(IN_GATE) => continue,
                Ok(_) => Stop::Signal,
                Err(fault) => {
                    serve(
                        Order::Save,
                        [this, (fault.vector == INVALID_OPCODE).into(), 0, 0],
                    );
                    Stop::Exception(fault)
                }
            };
        }
    }
}
