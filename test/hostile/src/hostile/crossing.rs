//! An entry that chooses the state going in, and records all of the state coming out.
//!
//! It keeps the vDSO's contract, and puts the thread's own flags and vector state back before any
//! Rust runs. The emulator catches the enclave's faults, whatever addresses it is given.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;
use std::mem::offset_of;

use bellows_abi::layout::XFRM_ALLOWED;
use fastrand::Rng;
use zerocopy::IntoBytes;

use super::{breach, leaks};
use bellows_pal::Error;
use bellows_pal::cpu;
use bellows_pal::thread::{Entry, Exit, Run};

const CLEAN_FLAGS: u64 = 0x202;
const DIRECTION_AND_ALIGNMENT: u64 = 0x4_0400;
const MXCSR: usize = 24;
const X87_REGISTERS: usize = 32;
const HEADER: usize = 512;
const EXTENDED: usize = 576;

/// A standard XSAVE image.
#[repr(C, align(64))]
struct Vectors([u8; 2688]);

#[repr(C)]
struct State {
    own: Vectors,
    given: Vectors,
    left: Vectors,
    /// RDI, RSI, RDX and R8 to R15, both ways. The rest are the processor's or the vDSO's.
    registers: [u64; 11],
    flags: u64,
    leaf: u32,
    function: *const c_void,
    run: *mut Run,
}

impl Vectors {
    fn clean() -> Self {
        let mut image = [0; _];
        image[MXCSR..][..4].copy_from_slice(&0x1f80_u32.to_le_bytes());
        Self(image)
    }

    /// Every exception unmasked, rounding towards zero, denormals flushed, the x87 stack full.
    fn dirty(rng: &mut Rng) -> Self {
        let mut image = [0; _];
        leaks::fill_harmlessly(rng, &mut image[X87_REGISTERS..]);
        image[..5].copy_from_slice(&[0x40, 0x0c, 0, 0, 0xff]);
        image[MXCSR..][..4].copy_from_slice(&0xe040_u32.to_le_bytes());
        image[HEADER..EXTENDED].fill(0);
        image[HEADER] = cpu::xfrm().to_le_bytes()[0];
        Self(image)
    }
}

/// Makes one entry, with junk from `dirt` wherever the protocol leaves room for it. An ERESUME
/// must come from the same depth of the stack as the EENTER that it continues.
#[inline(never)]
pub(super) fn cross(entry: Entry, dirt: Option<Rng>) -> Result<Exit, Error> {
    let mut run = Run::on(entry.tcs);
    let mut state = State {
        own: Vectors::clean(),
        given: Vectors::clean(),
        left: Vectors::clean(),
        registers: [0; _],
        flags: CLEAN_FLAGS,
        leaf: 0,
        function: entry.function,
        run: &raw mut run,
    };
    // The emulator sets a thread up on its first call. That code expects clean flags, and leaves
    // pieces of the host's stack in the registers, which an entry that fails would hand back as if
    // they were the enclave's. There is no leaf 0, so this call does nothing else.
    call(&mut state);
    state.registers = [0; _];
    if let Some(mut rng) = dirt {
        leaks::fill_harmlessly(&mut rng, state.registers.as_mut_bytes());
        state.given = Vectors::dirty(&mut rng);
        state.flags |= DIRECTION_AND_ALIGNMENT;
    }
    state.leaf = entry.leaf as u32;
    state.registers[..3].copy_from_slice(&[entry.command, entry.block as u64, entry.shared as u64]);
    let status = call(&mut state);
    leaks::watch("the general registers", state.registers.as_bytes())?;
    leaks::watch("the vector state", &state.left.0)?;
    let exit = run.exit(status, state.registers[0])?;
    // The LibOS's own values match no pattern, so these must be clear.
    let rest = &state.registers[1..];
    if !matches!(exit, Exit::Exception(_)) && rest.iter().any(|&value| value != 0) {
        return Err(breach(format!("it left {rest:x?} in the registers")));
    }
    Ok(exit)
}

fn call(state: &mut State) -> i32 {
    let status;
    // SAFETY: see the module's note. The images are aligned, large enough and valid for XRSTOR.
    unsafe {
        asm!(
            "push rbx",
            "mov rbx, rdi",
            "mov eax, {features}",
            "xor edx, edx",
            "xsave64 [rbx + {own}]",
            "xrstor64 [rbx + {given}]",
            "lea rax, [rbx + {registers}]",
            ".irp register, rdi, rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15",
            "mov \\register, [rax]",
            "add rax, 8",
            ".endr",
            "mov ecx, [rbx + {leaf}]",
            "pushfq",
            "push qword ptr [rbx + {run}]",
            "push qword ptr [rbx + {run}]",
            "push qword ptr [rbx + {flags}]",
            "popfq",
            "call qword ptr [rbx + {function}]",
            "add rsp, 16",
            "popfq",
            "mov ecx, eax",
            "lea rax, [rbx + {registers}]",
            ".irp register, rdi, rsi, rdx, r8, r9, r10, r11, r12, r13, r14, r15",
            "mov [rax], \\register",
            "add rax, 8",
            ".endr",
            "mov eax, {features}",
            "xor edx, edx",
            "xsave64 [rbx + {left}]",
            "xrstor64 [rbx + {own}]",
            "pop rbx",
            features = const XFRM_ALLOWED,
            own = const offset_of!(State, own),
            given = const offset_of!(State, given),
            left = const offset_of!(State, left),
            registers = const offset_of!(State, registers),
            flags = const offset_of!(State, flags),
            leaf = const offset_of!(State, leaf),
            function = const offset_of!(State, function),
            run = const offset_of!(State, run),
            in("rdi") state,
            lateout("ecx") status,
            out("r12") _,
            out("r13") _,
            out("r14") _,
            out("r15") _,
            clobber_abi("C"),
        );
    }
    status
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use sgx_isa::Enclu;

    use super::*;

    thread_local! {
        /// How many more calls of [`failing_entry`] leave junk behind.
        static UNTIDY_CALLS: Cell<u32> = const { Cell::new(0) };
    }

    /// Stands for the vDSO, and leaves the run as an entry that faults does.
    extern "C" fn failing_entry() -> i32 {
        let is_untidy = UNTIDY_CALLS.replace(UNTIDY_CALLS.get().saturating_sub(1)) > 0;
        if is_untidy {
            let junk = u64::from_ne_bytes([leaks::JUNK; 8]);
            // SAFETY: it only sets the registers that it names.
            unsafe { asm!("movq xmm8, r10", in("r10") junk, out("xmm8") _) };
        }
        0
    }

    fn error_after(untidy_calls: u32) -> Option<Error> {
        UNTIDY_CALLS.set(untidy_calls);
        let entry = Entry {
            function: failing_entry as *const c_void,
            leaf: Enclu::EEnter,
            tcs: 0,
            command: 0,
            block: 0,
            shared: 0,
        };
        cross(entry, None).err()
    }

    #[test]
    fn junk_from_setting_a_thread_up_is_no_leak_but_junk_from_its_entry_is() {
        let (set_up, entered) = (error_after(1), error_after(2));
        assert!(matches!(set_up, Some(Error::Enter(_))), "{set_up:?}");
        assert!(matches!(entered, Some(Error::Hook(_))), "{entered:?}");
    }
}
