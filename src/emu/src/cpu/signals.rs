//! The emulator's signal handler, which stands in front of the host's.
//!
//! The pointers here come from the kernel, through the stub that has already restored the host's
//! FS. The thread's `Cpu` is borrowed only where `dispatch` cannot be what was interrupted: in
//! enclave mode, at an ENCLU, or at the stub that raises signals.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, ptr, slice};

use libc::{
    REG_CR2, REG_EFL, REG_ERR, REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14,
    REG_R15, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
    REG_TRAPNO, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, siginfo_t, ucontext_t,
};

use super::actions::{self, OWN};
use super::deferred::Info;
use super::interpose::{self, interposer};
use super::interrupts::SIGNAL as INTERRUPT;
use super::step::Stop;
use super::thread::{self, Block, Cpuid};
use super::{latency, stubs, xsave};
use crate::arch::{Access, ENCLU, Exception, field, pf, vector};
use crate::costs::Event;
use crate::driver::fault::{self, Outcome};
use crate::driver::paging::{self, Origin};
use crate::enclave::Enclave;
use crate::meter::Meter;
use crate::{HostRead, protection_keys, sys};

/// Where a signal frame keeps the registers, in the order of GPRSGX.
const FRAME_ORDER: [i32; 18] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP,
];

const SYS_USER_DISPATCH: i32 = 2;
const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
const SEGV_PKUERR: i32 = 4;
const SYSCALL_BYTES: usize = 2;
const CPUID: [u8; 2] = [0x0f, 0xa2];
const LONGEST_INSTRUCTION: usize = 15;

/// What the stub found, before it switched to the host's FS and allowed system calls.
#[repr(C)]
pub struct Interrupted {
    fs: usize,
    gs: usize,
    selector: usize,
}

struct Signal<'a> {
    number: i32,
    info: &'a mut siginfo_t,
    context: &'a mut ucontext_t,
    interrupted: &'a Interrupted,
}

/// Handles any signal. It returns the thread's block to send it to `dispatch`, abandoning the
/// signal frame, or null to resume what was interrupted.
pub extern "C" fn handle<'a>(
    number: i32,
    info: &'a mut siginfo_t,
    context: &'a mut ucontext_t,
    block: Option<&'a Block>,
    interrupted: &'a Interrupted,
) -> Option<&'a Block> {
    // SAFETY: errno is this thread's, and stays at one address.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let mut signal = Signal {
        number,
        info,
        context,
        interrupted,
    };
    signal.restore_key_rights();
    let next = match block {
        _ if !signal.is_synchronous() => signal.asynchronous(block),
        Some(block) if interrupted.selector != 0 => signal.in_enclave_mode(block),
        _ => signal.in_host_code(block),
    };
    // SAFETY: as above.
    unsafe { *errno = saved };
    next
}

impl<'a> Signal<'a> {
    fn get(&self, register: i32) -> usize {
        let value = self.context.uc_mcontext.gregs[register.unsigned_abs() as usize];
        usize::from_ne_bytes(value.to_ne_bytes())
    }

    fn set(&mut self, register: i32, value: usize) {
        self.context.uc_mcontext.gregs[register.unsigned_abs() as usize] = value as i64;
    }

    /// Linux resets PKRU for a handler, and this one may never return. The model goes by it too.
    fn restore_key_rights(&self) {
        let Some(offset) = protection_keys::image_offset() else {
            return;
        };
        let image = self.context.uc_mcontext.fpregs.cast::<u8>();
        // SAFETY: the kernel has saved every feature of XCR0 at `fpregs`, in the standard format.
        let image = unsafe { slice::from_raw_parts(image, offset + size_of::<u32>()) };
        let is_saved = xsave::components(image) >> protection_keys::COMPONENT & 1 != 0;
        let rights = u32::from_le_bytes(field(image, offset));
        protection_keys::restore_rights(if is_saved { rights } else { 0 });
    }

    /// Whether the interrupted instruction caused the signal.
    fn is_synchronous(&self) -> bool {
        self.number != INTERRUPT && OWN.contains(&self.number) && self.info.si_code > 0
    }

    fn exception(&self) -> Exception {
        let vector = self.get(REG_TRAPNO).to_le_bytes()[0];
        let code = u16::from_le_bytes(field(&self.get(REG_ERR).to_le_bytes(), 0));
        Exception {
            vector,
            code,
            address: if vector == vector::PF {
                self.get(REG_CR2)
            } else {
                0
            },
        }
    }

    fn asynchronous(&mut self, block: Option<&'a Block>) -> Option<&'a Block> {
        let rip = self.get(REG_RIP);
        let is_restoring = stubs::restore_range().contains(&rip);
        let mut is_deferred = false;
        match block {
            Some(block) if self.number == INTERRUPT => block.mailbox.signal_arrived(),
            Some(block) if is_restoring || block.defers_signals.load(SeqCst) => {
                // SAFETY: a `siginfo_t` is that many words.
                let info = unsafe { ptr::from_ref(self.info).cast::<Info>().read() };
                is_deferred = block.mailbox.deferred.push(info);
                if !is_deferred {
                    self.pass_to_host();
                }
            }
            _ => self.pass_to_host(),
        }
        let block =
            block.filter(|_| self.interrupted.selector != 0 || is_deferred && is_restoring)?;
        if !stubs::system_call_range().contains(&rip) {
            self.capture(block, Stop::Interrupt);
        } else if !is_restoring {
            // The thread is on its way to `dispatch`, and will see what it owes.
            return None;
        }
        block.defers_signals.store(true, SeqCst);
        if self.number != INTERRUPT {
            // SAFETY: this restores the mask as the skipped sigreturn would have.
            unsafe {
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.context.uc_sigmask, ptr::null_mut())
            };
        }
        Some(block)
    }

    /// Runs the host's handlers on the state that an exit has left.
    // Its frame is large, and other signals may come on a small stack.
    #[inline(never)]
    fn raise(&mut self, block: &Block, exception: Option<Exception>, rip: usize) {
        block.defers_signals.store(false, SeqCst);
        let deferred = block.mailbox.deferred.take();
        self.set(REG_RIP, rip);
        if let Some(exception) = exception {
            self.disguise_as(exception, rip);
            self.pass_to_host();
        }
        for info in deferred {
            // SAFETY: the words are those of a `siginfo_t`.
            let mut info = unsafe { mem::transmute::<Info, siginfo_t>(info) };
            actions::deliver_deferred(&mut info, self.context);
        }
    }

    fn in_enclave_mode(&mut self, block: &'a Block) -> Option<&'a Block> {
        let rip = self.get(REG_RIP);
        let exception = self.exception();
        if self.number == SIGSYS && self.info.si_code == SYS_USER_DISPATCH {
            self.set(REG_RIP, rip - SYSCALL_BYTES);
            self.capture(block, Stop::Syscall);
        } else if stubs::system_call_range().contains(&rip) {
            // The stub has touched the enclave's stack just as its protection was dropped.
            // SAFETY: the stubs do not run within `dispatch` in enclave mode.
            let visit = unsafe { &(*block.cpu.get()).visit }.as_ref();
            let access = Access::from_error_code(exception.code);
            let refault = |enclave: &Enclave| {
                let meter = &mut Meter::for_processor(&enclave.machine, latency::get().signal);
                enclave.refault(exception.address, access, meter)
            };
            if visit.is_none_or(|visit| refault(&visit.enclave).is_err()) {
                self.pass_to_host();
            }
            return None;
        } else {
            self.capture(block, Stop::Trap(exception));
        }
        Some(block)
    }

    fn in_host_code(&mut self, block: Option<&'a Block>) -> Option<&'a Block> {
        let rip = self.get(REG_RIP);
        let exception = self.exception();
        let mut code = [0; ENCLU.len()];
        if let Some(block) = block.filter(|_| rip == stubs::raise_signal()) {
            // SAFETY: `dispatch` has returned, to send the thread here.
            if let Some((exception, rip)) = unsafe { (*block.cpu.get()).signal_due.take() } {
                self.raise(block, exception, rip);
                return None;
            }
        } else if rip == stubs::probe() {
            latency::probe_arrived();
            self.set(REG_RIP, stubs::probe_end());
            return None;
        } else if self.number == SIGSYS
            && interposer().is_some_and(|it| (it.system_call)(self.info, self.context))
        {
            return None;
        } else if self.number == SIGILL && interposer().is_some_and(|i| (i.stands_for_cpuid)(rip)) {
            self.run_cpuid();
            return None;
        } else if self.number != SIGSYS && matches!(exception.vector, vector::UD | vector::GP) {
            sys::read_some(rip, &mut code);
        } else if self.number == SIGSEGV
            && exception.vector == vector::PF
            && let Some(enclave) = Enclave::at(exception.address)
            && self.access_from_outside(&enclave, exception)
        {
            return None;
        }

        if code == ENCLU {
            // SAFETY: the block lives as long as the thread.
            let block = unsafe { &*thread::current() };
            block.defers_signals.store(true, SeqCst);
            self.capture(block, Stop::Enclu);
            return Some(block);
        }
        if !(code.starts_with(&CPUID) && self.run_faulting_cpuid().is_ok()) {
            self.pass_to_host();
        }
        None
    }

    /// Takes a host access to an enclave through the driver, and says whether it has completed.
    fn access_from_outside(&mut self, enclave: &Enclave, exception: Exception) -> bool {
        let (address, rip) = (exception.address, self.get(REG_RIP));
        let access = Access::from_error_code(exception.code);
        let meter = &mut Meter::for_driver(&enclave.machine);
        let added = enclave.epcm.page(address).is_none()
            && fault::handle_for_host(enclave, address, access, meter) == Outcome::Added;
        if added || enclave.translate(address, access).is_ok() {
            paging::touch(enclave, address, Origin::Outside, meter);
            if enclave.machine.options.host_read == HostRead::Returns
                && access != Access::Fetch
                && let Some(interposer) = interposer()
            {
                let mut code = [0; LONGEST_INSTRUCTION];
                let len = sys::read_some(rip, &mut code);
                if (interposer.finish_access)(&code[..len], &mut self.context.uc_mcontext) {
                    return true;
                }
            }
            self.disguise_as(access.epcm_fault(address), rip);
        }
        meter.spend(Event::HostSignal);
        false
    }

    fn run_faulting_cpuid(&mut self) -> io::Result<()> {
        thread::set_cpuid(Cpuid::Runs)?;
        self.run_cpuid();
        thread::set_cpuid(Cpuid::Faults)
    }

    /// Runs a `cpuid` of the host's that has trapped.
    fn run_cpuid(&mut self) {
        let [leaf, subleaf] = [REG_RAX, REG_RCX]
            .map(|name| u32::from_le_bytes(field(&self.get(name).to_le_bytes(), 0)));
        let out = interpose::cpuid(leaf, subleaf);
        for (name, value) in [
            (REG_RAX, out.eax),
            (REG_RBX, out.ebx),
            (REG_RCX, out.ecx),
            (REG_RDX, out.edx),
        ] {
            self.set(name, value as usize);
        }
        self.set(REG_RIP, self.get(REG_RIP) + CPUID.len());
    }

    /// Stores the interrupted state in the block.
    fn capture(&self, block: &Block, stop: Stop) {
        let features = xsave::supported();
        let image = self.context.uc_mcontext.fpregs.cast::<u8>();
        // SAFETY: `dispatch` is not what was interrupted. The kernel has saved every feature of
        // XCR0 at `fpregs`, in the standard format.
        let (cpu, image) = unsafe {
            (
                &mut *block.cpu.get(),
                slice::from_raw_parts(image, xsave::size(features)),
            )
        };
        for (register, name) in cpu.registers.in_order().into_iter().zip(FRAME_ORDER) {
            *register = self.get(name);
        }
        cpu.registers.fs = self.interrupted.fs;
        cpu.registers.gs = self.interrupted.gs;
        cpu.xsave.load(image, features);
        block.stop.set(stop);
    }

    /// Turns this signal into the one that Linux sends for `exception` at `rip`.
    fn disguise_as(&mut self, exception: Exception, rip: usize) {
        let (number, code, address) = match exception.vector {
            vector::PF if exception.code & pf::PRESENT == 0 => {
                (SIGSEGV, SEGV_MAPERR, exception.address)
            }
            vector::PF if exception.code & pf::KEY != 0 => {
                (SIGSEGV, SEGV_PKUERR, exception.address)
            }
            vector::PF => (SIGSEGV, SEGV_ACCERR, exception.address),
            // ILL_ILLOPN, FPE_INTDIV and FPE_FLTINV.
            vector::UD => (SIGILL, 2, rip),
            vector::DE => (SIGFPE, 1, rip),
            vector::MF | vector::XM => (SIGFPE, 7, rip),
            vector::SS => (SIGBUS, libc::SI_KERNEL, 0),
            vector::AC => (SIGBUS, libc::BUS_ADRALN, 0),
            vector::DB | vector::BP => (SIGTRAP, libc::SI_KERNEL, 0),
            _ => (SIGSEGV, libc::SI_KERNEL, 0),
        };
        self.number = number;
        self.info.si_signo = number;
        self.info.si_code = code;
        // SAFETY: `si_addr` is the third 64-bit word of a `siginfo_t`.
        unsafe {
            ptr::from_mut(self.info)
                .cast::<usize>()
                .add(2)
                .write(address)
        };
        self.set(REG_RIP, rip);
        self.set(REG_TRAPNO, exception.vector.into());
        self.set(REG_ERR, exception.code.into());
        self.set(REG_CR2, exception.address);
    }

    /// Does what would have happened to the signal without the emulator.
    fn pass_to_host(&mut self) {
        if self.is_synchronous() || !actions::is_ignored(self.number) {
            actions::deliver(self.number, self.info, self.context);
        }
    }
}
