//! The loop that runs a thread: program code, then whatever stopped it.

use crate::stack_fault;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bellows_abi::page::Perms;
use bellows_base::user::{UserAddr, address_in, low_half};
use bellows_mm::Fault;
use bellows_rt::heap;
use bellows_rt::user::{Context, Exception, Registers, Trap, Vector};
use bellows_task::signal::Signal;
use bellows_task::{Task, cpuid, debug, oom, process, signal};

const TWO_BYTE_OPCODE: u8 = 0x0f;
const SYSCALL: u8 = 0x05;
const CPUID: u8 = 0xa2;
const INT3: u8 = 0xcc;
const LONGEST_INSTRUCTION: usize = 15;
/// The processor sets it in the flags that it saves for a fault. `syscall` leaves it clear.
const RESUME_FLAG: u64 = 1 << 16;

/// Runs the thread until it ends.
pub fn run(mut task: Task, mut context: Context) {
    loop {
        task.turn.renew();
        end_if_out_of_memory(&task);
        if task.has_pending_work.take() || task.thread.needs_attention() {
            if let Some(program) = task.next_program.take() {
                context = process::switch_program(&mut task, *program);
            }
            if let ControlFlow::Break(ending) = signal::deliver(&task, &mut context) {
                return process::exit_thread(task, ending);
            }
            // It may have been marked while it was stopped, and then its pages are not in place.
            if task.memory().is_out_of_memory() {
                continue;
            }
        }
        match context.run() {
            Trap::Syscall => {
                task.patched_calls.add_one();
                bellows_syscall::serve(&task, &mut context);
            }
            Trap::Exception(exception) => match exception.vector {
                Vector::PAGE_FAULT => page_fault(&task, exception),
                Vector::INVALID_OPCODE => invalid_opcode(&task, &mut context, exception),
                Vector::STACK_FAULT if !is_stack_fault(&task, &context.registers) => {}
                _ => signal::raise_exception(&task, &context, exception),
            },
            Trap::Interrupt => {}
        }
    }
}

/// Kills the process if its memory ran out where no error could say so.
fn end_if_out_of_memory(task: &Task) {
    if heap::take_overdraft() && !signal::is_killed(task) && !oom::repay(task.kernel) {
        task.memory().mark_out_of_memory();
    }
    if task.memory().is_out_of_memory() {
        signal::end_process(task, Signal::KILL.ending());
    }
}

fn page_fault(task: &Task, exception: Exception) {
    task.kernel.counts.page_faults.add_one();
    task.thread.count_fault();
    let address = exception.address;
    let miss = match task.memory().fault(address, exception.access()) {
        Ok(()) | Err(Fault::OutOfMemory) => return,
        Err(Fault::Unmapped) => signal::Miss::Unmapped,
        Err(Fault::Unreadable) => signal::Miss::Unreadable,
        Err(Fault::Forbidden) => {
            match task.memory().accessible(UserAddr(address), 1, Perms::READ) {
                0 => signal::Miss::Inaccessible,
                _ => signal::Miss::Protected,
            }
        }
    };
    signal::raise_page_fault(task, exception, miss);
}

fn is_stack_fault(task: &Task, registers: &Registers) -> bool {
    let rip = address_in(registers.rip);
    let code = (0..LONGEST_INSTRUCTION)
        .map_while(|index| task.memory().read_value::<u8>(rip.offset(index)).ok());
    stack_fault::is_certain(&Vec::from_iter(code), registers)
}

/// Emulates the instructions that are invalid only because they are in an enclave.
fn invalid_opcode(task: &Task, context: &mut Context, mut exception: Exception) {
    let registers = &mut context.registers;
    let rip = address_in(registers.rip);
    let byte = |index| task.memory().read_value::<u8>(rip.offset(index)).ok();
    match (byte(0), byte(1)) {
        (Some(TWO_BYTE_OPCODE), Some(SYSCALL)) => {
            task.trapped_calls.add_one();
            registers.rip += 2;
            registers.rflags &= !RESUME_FLAG;
            (registers.rcx, registers.r11) = (registers.rip, registers.rflags);
            return bellows_syscall::serve(task, context);
        }
        (Some(TWO_BYTE_OPCODE), Some(CPUID)) => return emulate_cpuid(registers),
        (Some(INT3), _) if debug::stop_at_breakpoint(task, context) => return,
        _ if debug::is_stale_trap(task) => return,
        // It is invalid in a thread that no debugger has opted in.
        (Some(INT3), _) => {
            context.registers.rip += 1;
            exception.vector = Vector::BREAKPOINT;
        }
        _ => {}
    }
    signal::raise_exception(task, context, exception);
}

fn emulate_cpuid(registers: &mut Registers) {
    [registers.rax, registers.rbx, registers.rcx, registers.rdx] =
        cpuid::answer(low_half(registers.rax), low_half(registers.rcx)).map(u64::from);
    registers.rip += 2;
}
