//! The signals that Linux gives for exceptions.

use bellows_rt::cpu::VectorState;
use bellows_rt::user::{Context, Exception, Vector};
use linux_raw_sys::general::{
    BUS_ADRALN, BUS_ADRERR, FPE_FLTDIV, FPE_FLTINV, FPE_FLTOVF, FPE_FLTRES, FPE_FLTUND, FPE_FLTUNK,
    FPE_INTDIV, ILL_ILLOPN, SEGV_ACCERR, SEGV_MAPERR, TRAP_TRACE,
};

use super::number::Signal;
use super::queue::Event;
use super::state::with_state;
use crate::Task;

const SEGMENT_NOT_PRESENT: Vector = Vector(11);

/// Bits of a page fault's error code.
const PRESENT: u32 = 0x1;
const USER: u32 = 0x4;
const WRITE_OR_FETCH: u32 = 0x12;

/// Offsets in an XSAVE image.
const X87_CONTROL: usize = 0;
const X87_STATUS: usize = 2;
const MXCSR: usize = 24;
/// How far above its flags MXCSR keeps their masks.
const MXCSR_MASK_SHIFT: u32 = 7;
/// The floating-point flags, most serious first.
const FLOAT_CODES: [(u16, u32); 5] = [
    (0x01, FPE_FLTINV),
    (0x04, FPE_FLTDIV),
    (0x08, FPE_FLTOVF),
    (0x12, FPE_FLTUND),
    (0x20, FPE_FLTRES),
];

/// What every signal frame reports, whichever signal it is for.
#[derive(Clone, Copy, Default)]
pub struct LastException {
    pub vector: u8,
    pub error_code: u32,
    /// That of the last page fault.
    pub address: u64,
}

/// Why an access cannot be granted.
#[derive(Clone, Copy)]
pub enum Miss {
    Unmapped,
    /// The page allows no access at all, so Linux would not have it present.
    Inaccessible,
    /// The page allows some other access.
    Protected,
    /// Its file has no bytes for it.
    Unreadable,
}

/// The processor's error code describes the enclave's pages, so Linux's is made from `miss`.
pub fn raise_page_fault(task: &Task, exception: Exception, miss: Miss) {
    let (signal, code, presence) = match miss {
        Miss::Unmapped => (Signal::SEGV, SEGV_MAPERR, 0),
        Miss::Inaccessible => (Signal::SEGV, SEGV_ACCERR, 0),
        Miss::Protected => (Signal::SEGV, SEGV_ACCERR, PRESENT),
        Miss::Unreadable => (Signal::BUS, BUS_ADRERR, 0),
    };
    let address = exception.address as u64;
    let error_code = exception.error_code & WRITE_OR_FETCH | USER | presence;
    with_state(task, |state| {
        state.own.last_exception = LastException {
            vector: exception.vector.0,
            error_code,
            address,
        };
        state.force(Event::fault(signal, code, address));
    });
}

/// Raises the signal for any exception but a page fault.
pub fn raise_exception(task: &Task, context: &Context, exception: Exception) {
    let here = |signal, code| Event::fault(signal, code, context.registers.rip);
    let event = match exception.vector {
        Vector::DIVIDE_ERROR => here(Signal::FPE, FPE_INTDIV),
        Vector::DEBUG => here(Signal::TRAP, TRAP_TRACE),
        Vector::BREAKPOINT => Event::from_kernel(Signal::TRAP),
        Vector::INVALID_OPCODE => here(Signal::ILL, ILL_ILLOPN),
        Vector::X87_ERROR | Vector::SIMD_ERROR => {
            here(Signal::FPE, float_code(context, exception.vector))
        }
        Vector::ALIGNMENT_CHECK => Event::fault(Signal::BUS, BUS_ADRALN, 0),
        SEGMENT_NOT_PRESENT | Vector::STACK_FAULT => Event::from_kernel(Signal::BUS),
        _ => Event::from_kernel(Signal::SEGV),
    };
    with_state(task, |state| {
        state.own.last_exception.vector = exception.vector.0;
        state.own.last_exception.error_code = exception.error_code;
        state.force(event);
    });
}

fn float_code(context: &Context, vector: Vector) -> u32 {
    let VectorState(image) = VectorState::capture(context);
    let word = |offset: usize| u16::from_le_bytes([image[offset], image[offset + 1]]);
    let unmasked = match vector {
        Vector::X87_ERROR => word(X87_STATUS) & !word(X87_CONTROL),
        _ => word(MXCSR) & !(word(MXCSR) >> MXCSR_MASK_SHIFT),
    };
    let found = FLOAT_CODES
        .into_iter()
        .find(|(flags, _)| unmasked & flags != 0);
    found.map_or(FPE_FLTUNK, |(_, code)| code)
}
