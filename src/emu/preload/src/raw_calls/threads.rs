//! Threads that a raw `clone` asks for.
//!
//! Such a thread would share its parent's thread-local storage, which the C library and the
//! emulator both use. So it is a thread of the C library's, which moves to the program's stack and
//! comes back when it calls `exit`.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::mpsc;
use std::{io, thread};

use bellows_emu::interpose;
use libc::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, REG_RIP, REG_RSP, ucontext_t,
};

use super::register;
use crate::exports::refuse;

thread_local! {
    /// The stack pointer that `run` left, or 0 on any other thread.
    static OWN_STACK: Cell<i64> = const { Cell::new(0) };
}

/// Starts a thread that goes on from `context`, and returns its id.
///
/// # Safety
/// As for `clone`.
pub unsafe fn start(
    flags: i32,
    stack: i64,
    words: [*mut i32; 2],
    context: &ucontext_t,
) -> io::Result<i32> {
    let mut registers = context.uc_mcontext.gregs;
    if stack != 0 {
        registers[REG_RSP as usize] = stack;
    }
    let word = |index: usize, flag| {
        // SAFETY: the caller offers the words that its flags name.
        (flags & flag != 0).then(|| unsafe { AtomicI32::from_ptr(words[index]) })
    };
    let set = [word(0, CLONE_PARENT_SETTID), word(1, CLONE_CHILD_SETTID)];
    let cleared = word(1, CLONE_CHILD_CLEARTID);
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        interpose::arm_thread()
            .unwrap_or_else(|error| refuse(&format!("cannot set up a thread: {error}")));
        // SAFETY: the call has no effect.
        let id = unsafe { libc::gettid() };
        set.into_iter()
            .flatten()
            .for_each(|word| word.store(id, SeqCst));
        _ = sender.send(id);
        // SAFETY: the program asked for a thread with these registers.
        OWN_STACK.with(|own| unsafe { run(registers.as_ptr(), own.as_ptr()) });
        if let Some(word) = cleared {
            word.store(0, SeqCst);
            // SAFETY: waking touches no memory.
            unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    })?;
    receiver.recv().map_err(io::Error::other)
}

/// Makes `context` return from `run`, if this thread is in it.
pub fn end(context: &mut ucontext_t) -> bool {
    let own_stack = OWN_STACK.take();
    if own_stack != 0 {
        *register(context, REG_RSP) = own_stack;
        *register(context, REG_RIP) = (come_back as *const ()).addr() as i64;
    }
    own_stack != 0
}

/// Loads registers that are in the order of a signal frame, with the 0 that a child gets in RAX.
#[unsafe(naked)]
unsafe extern "C" fn run(registers: *const i64, own_stack: *mut i64) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov [rsi], rsp",
        "mov rax, rdi",
        ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rcx, rcx, rsp, rcx",
        "mov \\register, [rax]",
        "add rax, 8",
        ".endr",
        "xor eax, eax",
        "jmp rcx",
    )
}

#[unsafe(naked)]
unsafe extern "C" fn come_back() {
    naked_asm!(
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "pop \\register",
        ".endr",
        "ret"
    )
}
