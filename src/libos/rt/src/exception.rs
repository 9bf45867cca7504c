//! The first stage of exception handling.
//!
//! It runs on its own stack with the interrupted code frozen in SSA frame 0, takes no lock and
//! makes no host call. All it does is edit that frame, so that ERESUME lands in the second stage:
//! the caller of [`Context::run`] or of a user copy.
//!
//! The host can enter here whenever it has interrupted a thread, and can cause page faults at
//! will. So an exception counts only if the processor recorded it, and counts once.

#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::Ordering;

use bellows_abi::layout::{LOWEST_ADDRESS, SSA_FRAME_PAGES};
use bellows_abi::page::{PAGE_SIZE, Perms, page_floor};

use crate::thread::page::Thread;
use crate::user::{Exception, Registers, Stop, Vector};
use crate::{copy, enclu, fatal, memory, user};

const EXIT_INFO_VALID: u32 = 1 << 31;
const CLEAN_FLAGS: u64 = 0x202;

/// The end of an SSA frame: EXINFO, then GPRSGX.
#[repr(C)]
struct Frame {
    fault_address: usize,
    error_code: u32,
    reserved: u32,
    registers: Registers,
    host_stack: [u64; 2],
    exit_info: u32,
    notify: u32,
    fs_base: u64,
    gs_base: u64,
}

const _: () = assert!(size_of::<Frame>() == 16 + 184);

unsafe extern "C" {
    safe static __ehdr_start: u8;
    safe static _end: u8;
}

fn libos_image() -> Range<u64> {
    (&raw const __ehdr_start).addr() as u64..(&raw const _end).addr() as u64
}

pub extern "C" fn first_stage() {
    let thread = Thread::current();
    let frame = thread.header.ssa + SSA_FRAME_PAGES * PAGE_SIZE - size_of::<Frame>();
    // SAFETY: CSSA is 1, so the processor has filled frame 0 and leaves it alone until ERESUME.
    let frame = unsafe { &mut *(frame as *mut Frame) };
    let exit_info = core::mem::take(&mut frame.exit_info);
    if exit_info & EXIT_INFO_VALID == 0 {
        return take_interrupt(frame, thread);
    }
    let vector = Vector(exit_info.to_le_bytes()[0]);
    // EXINFO is written for these two alone, and is stale otherwise.
    let has_details = matches!(vector, Vector::PAGE_FAULT | Vector::GENERAL_PROTECTION);
    let exception = Exception {
        vector,
        error_code: if has_details { frame.error_code } else { 0 },
        address: if has_details { frame.fault_address } else { 0 },
    };
    let rip = frame.registers.rip;
    if is_transient(thread, exception, rip) {
        return take_interrupt(frame, thread);
    }

    thread.exception.set(exception);
    thread.exception_rip.set(rip);
    if is_in_program(frame, thread) {
        stop_program(frame, thread, Stop::Exception);
    } else if let Some(recovery) = copy::recovery(rip, exception) {
        frame.registers.rip = recovery;
    } else {
        // The interrupted stack may be the host's, or the cause, so the report starts afresh.
        let stack = thread.header.stack_top as u64 - 8;
        redirect(
            frame,
            thread,
            report as extern "C" fn() -> ! as usize,
            stack,
        );
    }
}

fn is_in_program(frame: &Frame, thread: &Thread) -> bool {
    !thread.context.get().is_null() && !libos_image().contains(&frame.registers.rip)
}

fn stop_program(frame: &mut Frame, thread: &Thread, stop: Stop) {
    // SAFETY: `Context::run` lent this context for as long as the program runs.
    unsafe { (*thread.context.get()).registers = frame.registers };
    redirect(frame, thread, user::landing(), thread.kernel_rsp.get());
    frame.registers.rax = stop as u64;
}

/// Stops the program if another enclave thread has asked for that. The LibOS is left to run, since
/// it looks for the request before it next enters the program.
fn take_interrupt(frame: &mut Frame, thread: &Thread) {
    if !thread
        .control()
        .is_some_and(|control| control.is_interrupted.load(Ordering::SeqCst))
    {
        return;
    }
    let launch = user::launch_code();
    if is_in_program(frame, thread) {
        stop_program(frame, thread, Stop::Interrupt);
    } else if launch.contains(&frame.registers.rip) {
        let way_back = usize::try_from(launch.end).expect("usize has 64 bits");
        redirect(frame, thread, way_back, thread.kernel_rsp.get());
    }
}

/// Whether to run the instruction again. The page tables are the host's, so a missing page says
/// nothing about the program: the driver lost a race, or the kernel has repaired the fault since.
fn is_transient(thread: &Thread, exception: Exception, rip: u64) -> bool {
    let could_be_present = (LOWEST_ADDRESS..thread.header.enclave_size)
        .contains(&exception.address)
        && !memory::is_permanent_hole(exception.address);
    let is_missing =
        !exception.page_was_present() && (could_be_present || rip == enclu::address() as u64);
    // A patched system call reads this page from the program's code, and it is always readable.
    let is_own_page =
        page_floor(exception.address) == thread.header.this && exception.access() == Perms::READ;
    exception.vector == Vector::PAGE_FAULT && (is_missing || is_own_page)
}

fn redirect(frame: &mut Frame, thread: &Thread, rip: usize, rsp: u64) {
    frame.registers.rip = rip as u64;
    frame.registers.rsp = rsp;
    frame.registers.rflags = CLEAN_FLAGS;
    frame.gs_base = thread.header.this as u64;
}

extern "C" fn report() -> ! {
    let thread = Thread::current();
    let exception = thread.exception.get();
    let offset = thread.exception_rip.get().wrapping_sub(libos_image().start);
    let page = page_floor(exception.address);
    if exception.vector == Vector::PAGE_FAULT && !memory::is_permanent_hole(page) {
        fatal::violation(format_args!(
            "the page at {page:#x} was taken from the LibOS (error code {:#x}, LibOS+{offset:#x})",
            exception.error_code
        ));
    }
    let is_in_leaf = thread.exception_rip.get() == enclu::address() as u64;
    if exception.vector == Vector::GENERAL_PROTECTION && is_in_leaf {
        fatal::violation(format_args!(
            "the host worked on a page at the same time as the enclave"
        ));
    }
    let vector = exception.vector.0;
    fatal::bug(format_args!(
        "exception {vector} at LibOS+{offset:#x}, page {page:#x}"
    ))
}
