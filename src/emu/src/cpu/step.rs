//! Runs the machine from the moment that a thread stops until it has native code to run again.

use std::sync::Arc;

use super::interrupts::Interrupt;
use super::noise::Turn;
use super::state::Cpu;
use super::{keys, latency, leaves, stubs, transitions};
use crate::arch::{
    Access, ENCLU, Exception, PAGE, is_canonical, leaf, page_of, pf, require, rflags, vector,
};
use crate::costs::Event;
use crate::driver::fault::{self, Outcome};
use crate::enclave::Enclave;
use crate::meter::{Meter, Purpose};
use crate::stats::Cause;

const INT3: u8 = 0xcc;

/// Why a thread has come to the emulator.
#[derive(Clone, Copy)]
pub enum Stop {
    /// RIP is at an ENCLU.
    Enclu,
    /// The real processor raised this in enclave mode.
    Trap(Exception),
    /// RIP is at a system call in enclave mode.
    Syscall,
    /// Nothing is to be done, except perhaps an interrupt.
    Interrupt,
}

/// What the machine does next.
#[derive(Clone, Copy)]
enum Step {
    Enclu,
    Raise(Exception),
    /// Go on at RIP, after any interrupts that are owed.
    Continue,
}

pub fn run(cpu: &mut Cpu, stop: Stop) {
    match (&cpu.visit, stop) {
        (Some(visit), _) => run_in(cpu, &visit.enclave.clone(), stop),
        (None, Stop::Interrupt) => {}
        (None, _) => match Enclave::at(cpu.registers.rbx) {
            Some(enclave) => run_in(cpu, &enclave, stop),
            None => {
                let no_tcs = Access::Write.fault(cpu.registers.rbx, 0);
                report(cpu, check_entry(cpu).err().unwrap_or(no_tcs));
            }
        },
    }
    if cpu.visit.is_none() && cpu.signal_due.is_none() && !cpu.mailbox.deferred.is_empty() {
        raise_signals(cpu, None);
    }
}

fn run_in(cpu: &mut Cpu, enclave: &Arc<Enclave>, stop: Stop) {
    let unseen = match stop {
        Stop::Enclu => latency::get().thunk,
        _ => latency::get().signal,
    };
    let meter = &mut Meter::for_processor(&enclave.machine, unseen);
    let mut step = if cpu.visit.is_some() {
        interpret(cpu, enclave, stop, meter)
    } else {
        Step::Enclu
    };
    loop {
        step = match step {
            Step::Enclu => enclu(cpu, enclave, meter).map_or_else(Step::Raise, |()| Step::Continue),
            Step::Raise(exception) => raise(cpu, enclave, exception, meter),
            Step::Continue if cpu.visit.is_none() => break,
            Step::Continue => match cpu.mailbox.take() {
                Some(interrupt) => take_interrupt(cpu, enclave, interrupt, meter),
                None => match cpu.noise.turn(enclave, &mut cpu.registers) {
                    Turn::Run => return,
                    Turn::Exit(repaired) => {
                        meter.purpose = Purpose::Other;
                        exit_and_retry(cpu, repaired, meter)
                    }
                },
            },
        };
    }
    cpu.mailbox.stop_running();
    cpu.accepts.end_run(enclave);
    cpu.mailbox.await_signal();
}

/// Works out what an SGX processor would have done where the real one stopped in enclave mode.
fn interpret(cpu: &mut Cpu, enclave: &Enclave, stop: Stop, meter: &mut Meter) -> Step {
    let registers = &mut cpu.registers;
    let in_thunk = enclave
        .thunks
        .get()
        .is_some_and(|thunks| thunks.rewind(registers));
    let trap = match stop {
        Stop::Interrupt => return Step::Continue,
        _ if !enclave.contains(registers.rip) => return Step::Raise(Exception::GP),
        Stop::Enclu => return Step::Enclu,
        Stop::Syscall => return Step::Raise(Exception::UD),
        Stop::Trap(trap) => trap,
    };
    match trap.vector {
        // Single-stepping is suppressed in an enclave.
        vector::DB if registers.rflags & rflags::TF != 0 || cpu.noise.is_walking() => {
            registers.rflags &= !rflags::TF;
            Step::Continue
        }
        // The added code could not use the stack, which the instruction does not need.
        _ if in_thunk => Step::Enclu,
        // With no debugger opted in, INT3 is a #UD and a fault (SDM vol. 3D, "Behavior of INT3
        // Inside an Enclave"). The real processor has stepped past it, or past INT 3.
        vector::BP => {
            let mut last = [0];
            enclave.memory.read_into(registers.rip - 1, &mut last);
            registers.rip -= if last == [INT3] { 1 } else { 2 };
            Step::Raise(Exception::UD)
        }
        vector::PF if enclave.contains(trap.address) => {
            cpu.accepts.end_run(enclave);
            let access = Access::from_error_code(trap.code);
            let refault = (cpu.noise.check_tlb(enclave, trap.address, access))
                .and_then(|()| enclave.refault(trap.address, access, meter));
            refault.map_or_else(Step::Raise, |()| Step::Continue)
        }
        vector::UD | vector::GP => {
            let mut code = [0; 15];
            let len = code.len().min(enclave.secs.range.end - registers.rip);
            enclave.memory.read_into(registers.rip, &mut code[..len]);
            if code.starts_with(&ENCLU) {
                Step::Enclu
            } else {
                Step::Raise(if is_forbidden(&code) {
                    Exception::UD
                } else {
                    trap
                })
            }
        }
        _ => Step::Raise(trap),
    }
}

/// Whether an instruction that raised #GP on the real processor is a #UD in an enclave.
fn is_forbidden(code: &[u8]) -> bool {
    match code {
        // Operand-size, repeat and REX prefixes.
        [0x66 | 0xf2 | 0xf3 | 0x40..=0x4f, rest @ ..] => is_forbidden(rest),
        // CPUID, RDPMC, SYSENTER and GETSEC.
        [0x0f, 0xa2 | 0x33 | 0x34 | 0x37, ..] => true,
        // Port I/O, segment loads, far returns, INT n and IRET.
        [
            0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef | 0x8e | 0xca | 0xcb | 0xcd | 0xcf,
            ..,
        ] => true,
        _ => false,
    }
}

fn check_entry(cpu: &Cpu) -> Result<(), Exception> {
    require(matches!(cpu.registers.leaf(), leaf::EENTER | leaf::ERESUME))?;
    require(cpu.registers.rbx.is_multiple_of(PAGE))
}

fn enclu(cpu: &mut Cpu, enclave: &Arc<Enclave>, meter: &mut Meter) -> Result<(), Exception> {
    if cpu.visit.is_none() {
        check_entry(cpu)?;
        return transitions::enter(cpu, enclave, meter);
    }
    let number = cpu.registers.leaf();
    let run_leaf = match number {
        leaf::EREPORT => keys::ereport,
        leaf::EGETKEY => keys::egetkey,
        leaf::EACCEPT => leaves::eaccept,
        leaf::EACCEPTCOPY => leaves::eacceptcopy,
        leaf::EMODPE => leaves::emodpe,
        leaf::EDECCSSA => transitions::edeccssa,
        leaf::EEXIT => {
            require(is_canonical(cpu.registers.rbx))?;
            // An interrupt that is owed comes first, and the instruction then runs again.
            if let Some(visit) = cpu.visit.take_if(|_| cpu.mailbox.try_stop_running()) {
                meter.count_exit(Cause::Eexit);
                transitions::eexit(cpu, visit, meter);
            }
            return Ok(());
        }
        _ => return Err(Exception::GP),
    };
    meter.purpose = match number {
        leaf::EREPORT | leaf::EGETKEY => Purpose::Other,
        _ => Purpose::Memory,
    };
    run_leaf(cpu, enclave, meter)?;
    cpu.registers.rip += ENCLU.len();
    cpu.registers.rflags &= !rflags::RF;
    Ok(())
}

fn take_interrupt(
    cpu: &mut Cpu,
    enclave: &Enclave,
    interrupt: Interrupt,
    meter: &mut Meter,
) -> Step {
    meter.purpose = match interrupt {
        Interrupt::Ipi => Purpose::Memory,
        Interrupt::HostSignal => {
            meter.count_exit(Cause::Signal);
            Purpose::Other
        }
        Interrupt::Timer => {
            cpu.noise.tick(enclave);
            return Step::Continue;
        }
    };
    // Interrupts that are owed come back to back, and so share one notification. Spaced out, as they
    // may be on hardware, each would have its own.
    if cpu.visit.as_ref().is_some_and(|visit| visit.is_notified) {
        meter.charge(Event::Edeccssa);
    }
    exit_and_retry(cpu, None, meter)
}

/// An AEX for an interrupt, or for an exception that the kernel deals with.
fn exit_and_retry(cpu: &mut Cpu, exception: Option<Exception>, meter: &mut Meter) -> Step {
    if let Some(visit) = cpu.visit.take() {
        transitions::aex(cpu, visit, exception, meter);
    }
    retry(cpu)
}

/// Takes an exception through the AEX, if the thread is inside, and then through the kernel.
fn raise(cpu: &mut Cpu, enclave: &Enclave, mut exception: Exception, meter: &mut Meter) -> Step {
    let is_page_fault = exception.vector == vector::PF;
    meter.purpose = if is_page_fault {
        Purpose::Memory
    } else {
        Purpose::Other
    };
    cpu.mailbox.stop_running();
    let visit = cpu.visit.take();
    let was_inside = visit.is_some();
    if let Some(visit) = visit {
        transitions::aex(cpu, visit, Some(exception), meter);
        exception.address = page_of(exception.address);
    }

    meter.spend(Event::KernelFault);
    let access = Access::from_error_code(exception.code);
    let repaired = is_page_fault
        && exception.code & pf::PRESENT == 0
        && fault::handle(enclave, exception.address, access, meter) == Outcome::Added;
    if was_inside {
        meter.count_exit(match exception.vector {
            _ if repaired => Cause::Eaug,
            vector::PF => Cause::PageFault,
            vector::UD => Cause::InvalidOpcode,
            _ => Cause::OtherException,
        });
    }
    if repaired {
        return retry(cpu);
    }
    report(cpu, exception);
    Step::Continue
}

/// Returns to the host at RIP, unless that is the vDSO's ENCLU, which would only come back here.
fn retry(cpu: &Cpu) -> Step {
    if cpu.registers.rip == stubs::vdso_enclu() && cpu.mailbox.deferred.is_empty() {
        Step::Enclu
    } else {
        Step::Continue
    }
}

/// Hands the host an exception, through the vDSO if it happened there and else as a signal.
fn report(cpu: &mut Cpu, exception: Exception) {
    let registers = &mut cpu.registers;
    if registers.rip == stubs::vdso_enclu() && !exception.is_trap() {
        registers.rdi = exception.vector.into();
        registers.rsi = exception.code.into();
        registers.rdx = exception.address;
        registers.rip = stubs::vdso_exception();
    } else {
        raise_signals(cpu, Some(exception));
    }
}

fn raise_signals(cpu: &mut Cpu, exception: Option<Exception>) {
    cpu.signal_due = Some((exception, cpu.registers.rip));
    cpu.registers.rip = stubs::raise_signal();
}
