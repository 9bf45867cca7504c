//! What Rust asks of a program. All of it is local to the object, so a Rust enclave keeps its own.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::panic::PanicInfo;

use crate::runtime;

#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    runtime::abort()
}

/// The manager lies beneath `malloc`. Only unused parts of `bellows_abi` ask for a heap.
struct NoHeap;

// SAFETY: it hands out no memory.
unsafe impl GlobalAlloc for NoHeap {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static HEAP: NoHeap = NoHeap;
