//! The first stage of exception handling.
//!
//! It runs on its own stack with the interrupted code frozen in SSA frame 0, takes no lock and
//! makes no host call. All it does is edit that frame, so that ERESUME lands in the second stage:
//! the caller of [`Context::run`] or of a user copy.
//!
//! With AEX-Notify, the frame asks for notifications while a program runs, and only then. Every
//! AEX there comes to [`notified`] and goes on to the second stage by EDECCSSA, with no exit.
//!
//! The host can enter here whenever it has interrupted a thread, and can cause page faults at
//! will. So an exception counts only if the processor recorded it, and counts once. The host's word
//! on whether the kernel reported it decides only what the host could bring about anyway: a fault
//! on its own memory, or for a split lock.

#![allow(unsafe_code)]

use crate::clock;
use crate::thread::Control;
use crate::vdso;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering;

use bellows_abi::entry::REPORTED;
use bellows_abi::layout::{LOWEST_ADDRESS, SSA_FRAME_PAGES, SSA_FRAMES};
use bellows_abi::page::{PAGE_SIZE, Perms, page_floor};

use crate::edmm;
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
    unused: [u8; 3],
    notify: u8,
    fs_base: u64,
    gs_base: u64,
}

const _: () = assert!(size_of::<Frame>() == 16 + 184);

const FRAME_SIZE: usize = SSA_FRAME_PAGES * PAGE_SIZE;
/// Where frame 0, which starts with the vector state, lies from the thread's data page.
pub const FRAME_FROM_GS: isize = -(SSA_FRAMES * FRAME_SIZE).cast_signed();
pub const NOTIFY_FROM_GS: isize = field_from_gs(offset_of!(Frame, notify));
pub const FS_BASE_FROM_GS: isize = field_from_gs(offset_of!(Frame, fs_base));

const fn field_from_gs(offset: usize) -> isize {
    FRAME_FROM_GS + (FRAME_SIZE - size_of::<Frame>() + offset).cast_signed()
}

unsafe extern "C" {
    safe static __ehdr_start: u8;
    safe static _end: u8;
}

fn libos_image() -> Range<u64> {
    (&raw const __ehdr_start).addr() as u64..(&raw const _end).addr() as u64
}

/// # Safety
/// CSSA must be 1 for as long as the frame is used, so that the processor leaves it alone.
unsafe fn interrupted_frame(thread: &Thread) -> &'static mut Frame {
    let frame = thread.header.ssa + FRAME_SIZE - size_of::<Frame>();
    // SAFETY: passed on to the caller.
    unsafe { &mut *(frame as *mut Frame) }
}

/// Takes the frame's exception, unless its instruction should just run again.
fn take_exception(frame: &mut Frame, thread: &Thread, hint: usize) -> Option<Exception> {
    let (rip, is_reported) = (frame.registers.rip, hint == REPORTED);
    let is_in_program = is_in_program(frame, thread);
    let Some(exception) = take_record(frame) else {
        return (is_reported && is_in_program).then_some(Exception {
            vector: Vector::STACK_FAULT,
            error_code: 0,
            address: 0,
        });
    };
    let grows = |control: &Control| control.stack.grow_to(exception.address);
    if exception.vector == Vector::PAGE_FAULT
        && !is_in_program
        && thread.control().is_some_and(grows)
    {
        return None;
    }
    let has_second_stage = is_in_program || copy::recovery(rip, exception).is_some();
    let is_repaired = !is_reported
        && matches!(
            exception.vector,
            Vector::PAGE_FAULT | Vector::ALIGNMENT_CHECK
        );
    let counts = (is_on_user_memory(exception) && has_second_stage)
        || !(is_repaired || is_transient(thread, exception, rip));
    counts.then_some(exception)
}

fn take_record(frame: &mut Frame) -> Option<Exception> {
    let exit_info = core::mem::take(&mut frame.exit_info);
    let vector = Vector(exit_info.to_le_bytes()[0]);
    // EXINFO is written for these two alone, and is stale otherwise.
    let has_details = matches!(vector, Vector::PAGE_FAULT | Vector::GENERAL_PROTECTION);
    (exit_info & EXIT_INFO_VALID != 0).then_some(Exception {
        vector,
        error_code: if has_details { frame.error_code } else { 0 },
        address: if has_details { frame.fault_address } else { 0 },
    })
}

/// The first stage after an AEX that asked for a notification. It says why `Context::run` stops.
pub extern "C" fn notified(hint: usize) -> Stop {
    let thread = Thread::current();
    // SAFETY: the entry code calls this at CSSA 1, and lowers that afterwards.
    let frame = unsafe { interrupted_frame(thread) };
    let rip = frame.registers.rip;
    let exception = take_exception(frame, thread, hint);
    if let Some(exception) = exception {
        thread.exception.set(exception);
        thread.exception_rip.set(rip);
    }
    // SAFETY: notifications are asked for only while `Context::run` lends this context.
    let context = unsafe { &mut *thread.context.get() };
    let is_launching = user::launch_code().contains(&rip);
    let is_calling = rip == user::syscall_entry();
    if exception.is_some() && (is_launching || is_calling) {
        return Stop::Broken;
    }
    if is_launching {
        // The context is as it was, and the registers are partly loaded from it.
        return Stop::Relaunch;
    }
    context.registers = frame.registers;
    if is_calling {
        let registers = &mut context.registers;
        (registers.rip, registers.r11) = (registers.rcx, registers.rflags);
        return Stop::Syscall;
    }
    exception.map_or(Stop::Resume, |_| Stop::Exception)
}

/// The first stage after any other AEX.
pub extern "C" fn first_stage(hint: usize) {
    let thread = Thread::current();
    // SAFETY: the entry code calls this at CSSA 1, which only the host's ERESUME lowers.
    let frame = unsafe { interrupted_frame(thread) };
    let rip = frame.registers.rip;
    let is_in_program = is_in_program(frame, thread);
    let Some(exception) = take_exception(frame, thread, hint) else {
        return take_interrupt(frame, thread);
    };

    thread.exception.set(exception);
    thread.exception_rip.set(rip);
    if is_in_program {
        stop_program(frame, thread, Stop::Exception);
    } else if let Some(recovery) = copy::recovery(rip, exception) {
        frame.registers.rip = recovery;
    } else {
        // The interrupted stack may be the host's, or the cause, so the report starts afresh.
        let top = thread.control().map(|control| control.stack.top);
        let stack = top.unwrap_or(match thread.idle_stack_top.get() {
            0 => thread.header.stack_top,
            idle => idle,
        }) as u64
            - 8;
        redirect(
            frame,
            thread,
            report as extern "C" fn() -> ! as usize,
            stack,
        );
    }
}

fn is_in_program(frame: &Frame, thread: &Thread) -> bool {
    let rip = frame.registers.rip;
    !thread.context.get().is_null()
        && (!libos_image().contains(&rip) || vdso::image().contains(&rip))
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

/// Such a fault goes to the manager even if the page was missing. The address may be closed, or
/// the driver has just added a page that is still pending; either way it would only fault again.
fn is_on_user_memory(exception: Exception) -> bool {
    memory::user_span().contains(exception.address)
}

/// Whether to run the instruction again. The page tables are the host's, so a missing page says
/// nothing about the program: the driver may have lost a race.
fn is_transient(thread: &Thread, exception: Exception, rip: u64) -> bool {
    let could_be_present = (LOWEST_ADDRESS..thread.header.enclave_size)
        .contains(&exception.address)
        && !memory::is_permanent_hole(exception.address);
    let is_missing =
        !exception.page_was_present() && (could_be_present || rip == enclu::address() as u64);
    // A patched system call reads this page from the program's code, and it is always readable.
    let is_own_page =
        page_floor(exception.address) == thread.header.this && exception.access() == Perms::READ;
    // The vDSO's own pages always allow what it does.
    let address = exception.address as u64;
    let is_vdsos = match exception.access() {
        Perms::EXEC => vdso::image().contains(&address),
        _ => vdso::image().contains(&rip) && clock::addresses().contains(&address),
    };
    // After EMODPE an access can fault by a stale TLB entry, but only once, since that flushes it.
    let is_stale = || {
        let extensions = edmm::extensions();
        exception.is_from_epcm() && thread.extensions_at_flush.replace(extensions) != extensions
    };
    exception.vector == Vector::PAGE_FAULT && (is_missing || is_own_page || is_vdsos || is_stale())
}

fn redirect(frame: &mut Frame, thread: &Thread, rip: usize, rsp: u64) {
    frame.registers.rip = rip as u64;
    frame.registers.rsp = rsp;
    frame.registers.rflags = CLEAN_FLAGS;
    frame.gs_base = thread.header.this as u64;
}

/// Stops the enclave for the exception in the LibOS that the first stage has recorded.
pub extern "C" fn report() -> ! {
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
