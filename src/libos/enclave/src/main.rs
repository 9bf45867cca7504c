//! The enclave image: the runtime and the kernel, linked with nothing else.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod mem;

use core::panic::PanicInfo;

use bellows_rt::heap::{self, Heap};

#[global_allocator]
static HEAP: Heap = Heap;

/// Called by the entry code at each thread's first entry.
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
extern "C" fn bellows_start(call_block: usize, shared: usize) {
    bellows_rt::start(call_block, shared, bellows_entry::main);
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    // On stable Rust, a failed allocation arrives as a panic.
    if heap::is_at_limit() {
        bellows_entry::out_of_memory();
    }
    bellows_entry::commit_after_panic();
    bellows_rt::bug(format_args!("{info}"))
}

// The precompiled `alloc` names these two. A panic aborts, so nothing ever calls them.
core::arch::global_asm!(
    ".globl _Unwind_Resume, rust_eh_personality",
    ".hidden _Unwind_Resume, rust_eh_personality",
    "_Unwind_Resume:",
    "rust_eh_personality:",
    "ud2",
);
