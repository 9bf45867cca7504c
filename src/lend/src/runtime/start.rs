//! The ways into the runtime: at the program's `exec`, at its entry point, and at each move in.
#![allow(unsafe_code)]

use std::arch::{asm, naked_asm};
use std::ffi::{CStr, c_char};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::arrange::{self, Program};
use super::gate::{XSAVE_LEN, Xsave};
use super::{frame, stay, sys};
use crate::control::{Control, MARKER, Place, Start};

static CONTROL: OnceLock<&'static Control> = OnceLock::new();
static PROGRAM: OnceLock<Program> = OnceLock::new();
/// The runtime's first stack and thread-local storage.
static STACK: AtomicUsize = AtomicUsize::new(0);
static FS: AtomicUsize = AtomicUsize::new(0);
/// The XSAVE features that an enclave has.
pub static XFRM: AtomicUsize = AtomicUsize::new(0);
static ALL_SIGNALS: u64 = u64::MAX;

pub fn control() -> &'static Control {
    CONTROL.get().expect("the runtime has started")
}

pub fn program() -> &'static Program {
    PROGRAM.get().expect("only an arranged program moves")
}

/// It runs before `main`, since Rust's start-up would change the program's signals and descriptors.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: unsafe extern "C" fn(i32, *const *const c_char) = before_main;

unsafe extern "C" {
    static mut __curbrk: usize;
}

/// # Safety
/// The arguments must be the process's, as glibc passes them.
unsafe extern "C" fn before_main(count: i32, arguments: *const *const c_char) {
    // SAFETY: there are that many strings.
    let last = (count == 2).then(|| unsafe { CStr::from_ptr(*arguments.add(1)) }.to_bytes());
    let fd = last.and_then(|it| it.strip_prefix(MARKER.to_bytes())?.strip_prefix(b"="));
    let Some(fd) = fd.and_then(|it| str::from_utf8(it).ok()?.parse().ok()) else {
        return;
    };
    // SAFETY: there is one thread. The break is the program's: from this one, every `sbrk` overflows. The
    // supervisor has opened the descriptor for the runtime.
    let file = unsafe {
        __curbrk = usize::MAX;
        OwnedFd::from_raw_fd(fd)
    };
    let control =
        *CONTROL.get_or_init(|| Control::map(&file).expect("the supervisor's control block maps"));
    drop(file);
    let launch = control.launch.get();
    sys::call(libc::SYS_close, &[launch.executable]);
    // The kernel must not write to the runtime's thread data for a thread that is the program's.
    sys::call(libc::SYS_set_tid_address, &[0]);
    let fs;
    // SAFETY: the instruction only reads. The supervisor starts the runtime only where it is allowed.
    unsafe { asm!("mov {}, fs:0", out(reg) fs, options(nostack)) };
    FS.store(fs, SeqCst);
    STACK.store(launch.stack, SeqCst);
    XFRM.store(
        usize::try_from(bellows_pal::cpu::xfrm()).unwrap_or(0),
        SeqCst,
    );
    control.prepare.set(&Start {
        rip: prepare as *const () as usize,
        rsp: launch.stack,
        fs,
    });
    let rip = match arrange::arrange(&launch, at_entry as *const () as usize) {
        Ok(program) => PROGRAM.get_or_init(|| program).loader_entry,
        Err(error) => {
            control.set_obstacle(&format!("{error:#}"));
            launch.rip
        }
    };
    sys::set_blocked(launch.blocked);
    // SAFETY: this is the state after an `exec`. The runtime's frames are never returned to.
    unsafe {
        asm!("mov rsp, {}", "xor edx, edx", "xor ebp, ebp", "jmp rax", in(reg) launch.rsp, in("rax") rip, options(noreturn))
    }
}

/// The program's loader jumps here in place of its entry point, with a function in RDX.
#[unsafe(naked)]
extern "C" fn at_entry() {
    naked_asm!(
        "mov r12, rdx",
        "mov r13, rsp",
        "rdfsbase r14",
        "mov eax, {sigprocmask}",
        "mov edi, {set}",
        "lea rsi, [rip + {all}]",
        "lea rdx, [rsp - 8]",
        "mov r10d, 8",
        "syscall",
        "mov r15, [rsp - 8]",
        "mov rsp, [rip + {stack}]",
        "mov rax, [rip + {fs}]",
        "wrfsbase rax",
        "call {libraries_are_loaded}",
        "mov rbx, rax",
        "wrfsbase r14",
        "mov rsp, r13",
        "mov [rsp - 8], r15",
        "mov eax, {sigprocmask}",
        "mov edi, {set}",
        "lea rsi, [rsp - 8]",
        "xor edx, edx",
        "mov r10d, 8",
        "syscall",
        "mov rdx, r12",
        "jmp rbx",
        sigprocmask = const libc::SYS_rt_sigprocmask,
        set = const libc::SIG_SETMASK,
        all = sym ALL_SIGNALS,
        stack = sym STACK,
        fs = sym FS,
        libraries_are_loaded = sym libraries_are_loaded,
    )
}

extern "C" fn libraries_are_loaded() -> usize {
    match program().finish() {
        Ok(()) => control().set_place(Place::Outside),
        Err(error) => control().set_obstacle(&format!("{error:#}")),
    }
    program().entry
}

/// Saves the vector registers below an aligned RSP, and leaves that at them.
macro_rules! save_vectors {
    () => {
        "sub rsp, {len}
         xor eax, eax
         .irp at, 512, 520, 528, 536, 544, 552, 560, 568
         mov [rsp + \\at], rax
         .endr
         mov eax, [rip + {xfrm}]
         xor edx, edx
         xsave64 [rsp]
         mov dword ptr [rsp - 8], 0x1f80
         ldmxcsr [rsp - 8]"
    };
}

/// Where the supervisor sends the first thread. It takes it from the last loop.
#[unsafe(naked)]
extern "C" fn prepare() {
    naked_asm!(
        save_vectors!(),
        "call {move_in}",
        "mov eax, [rip + {xfrm}]",
        "xor edx, edx",
        "xrstor64 [rsp]",
        "2: mov eax, {pause}",
        "syscall",
        "jmp 2b",
        len = const XSAVE_LEN,
        xfrm = sym XFRM,
        move_in = sym stay::move_in,
        pause = const libc::SYS_pause,
    )
}

/// Where it then sends every thread.
#[unsafe(naked)]
pub extern "C" fn arrive() {
    naked_asm!(save_vectors!(), "mov rsi, rsp", "call {arrived}", len = const XSAVE_LEN, xfrm = sym XFRM, arrived = sym arrived)
}

extern "C" fn arrived(index: usize, vectors: &Xsave) -> ! {
    frame::depart(stay::arrival(index, vectors).run())
}
