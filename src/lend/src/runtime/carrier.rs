//! A stack and thread-local storage, on which one of the program's threads runs the runtime.
//!
//! The storage is that of a thread which the runtime's C library has started, and which has ended behind its
//! back. Carriers are never freed.
#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::{io, mem, thread};

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use memmap2::MmapOptions;
use parking_lot::Mutex;

use super::sys;

const STACK_LEN: usize = 512 << 10;

struct Parts {
    stack: usize,
    fs: usize,
    is_taken: AtomicBool,
}

static ALL: Mutex<Vec<&'static Parts>> = Mutex::new(Vec::new());

pub struct Carrier(&'static Parts);

impl Carrier {
    /// For a move in, when no thread is in the runtime.
    pub fn free_all() {
        ALL.lock()
            .iter()
            .for_each(|it| it.is_taken.store(false, SeqCst));
    }

    /// The caller must have every signal blocked.
    pub fn take() -> io::Result<Self> {
        if let Some(parts) = ALL.lock().iter().find(|it| !it.is_taken.swap(true, SeqCst)) {
            return Ok(Self(parts));
        }
        let stack = mem::ManuallyDrop::new(MmapOptions::new().len(STACK_LEN).stack().map_anon()?)
            .as_ptr()
            .expose_provenance();
        sys::protect(PageRange::sized(stack, PAGE_SIZE), Perms::empty())?;
        let (sender, receiver) = mpsc::channel();
        let donor = thread::Builder::new().stack_size(64 << 10).spawn(move || {
            let fs: usize;
            // SAFETY: the instruction only reads.
            unsafe { asm!("mov {}, fs:0", out(reg) fs, options(nostack)) };
            _ = sender.send((fs, sys::thread_id()));
            drop(sender);
            sys::call(libc::SYS_exit, &[0]);
        })?;
        mem::forget(donor);
        let (fs, id) = receiver.recv().map_err(io::Error::other)?;
        while sys::call(libc::SYS_tgkill, &[sys::process_id(), id, 0]) == 0 {
            thread::yield_now();
        }
        let parts = Box::leak(Box::new(Parts {
            stack: stack + STACK_LEN,
            fs,
            is_taken: AtomicBool::new(true),
        }));
        ALL.lock().push(parts);
        Ok(Self(parts))
    }

    /// The top of its stack, and its FS.
    pub fn place(&self) -> (usize, usize) {
        (self.0.stack, self.0.fs)
    }

    pub fn release(&self) {
        self.0.is_taken.store(false, SeqCst);
    }

    /// Ends the calling thread, which runs on this carrier.
    pub fn exit(self, status: usize) -> ! {
        // SAFETY: once the carrier is free, only registers are used.
        unsafe {
            asm!("mov byte ptr [{}], 0", "syscall", in(reg) &self.0.is_taken, in("rax") libc::SYS_exit, in("rdi") status, options(noreturn))
        }
    }
}

/// `clone`, of a thread that runs `start` with `value` at `place`. The value comes back with an error.
pub fn clone_thread<T>(
    [flags, parent_id, child_id]: [usize; 3],
    (stack, fs): (usize, usize),
    start: extern "C" fn(Box<T>) -> !,
    value: Box<T>,
) -> Result<isize, (isize, Box<T>)> {
    let value = Box::into_raw(value);
    let result: isize;
    // SAFETY: the child has a carrier to itself, takes the box, and never returns.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call r13",
            "2:",
            inout("rax") libc::SYS_clone => result, in("rdi") flags | sys::flag(libc::CLONE_SETTLS), in("rsi") stack,
            in("rdx") parent_id, in("r10") child_id, in("r8") fs, in("r12") value, in("r13") start, out("rcx") _, out("r11") _,
        );
        if result < 0 {
            Err((result, Box::from_raw(value)))
        } else {
            Ok(result)
        }
    }
}
