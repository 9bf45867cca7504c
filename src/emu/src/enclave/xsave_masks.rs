//! Keeps XSAVE and XRSTOR to the features in XFRM.
//!
//! An entry sets XCR0 to XFRM, so runtimes give these instructions a mask of all ones. The real XCR0
//! cannot change, and they would overrun their area with state such as PKRU. So the constant in the
//! code is replaced.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::Enclave;
use crate::arch::{PAGE, X, intersection};

/// `mov eax, -1` and `mov rax, -1`, which both end in the constant.
const LOADS: [&[u8]; 2] = [b"\xb8\xff\xff\xff\xff", b"\x48\xc7\xc0\xff\xff\xff\xff"];
const CONSTANT_BYTES: usize = 4;
/// How far from the start of such a load the instruction that uses it can end.
const REACH: usize = 48;

/// Narrows the masks in and beside the page at `page`.
pub fn narrow(enclave: &Enclave, page: usize) {
    let around = intersection(
        &(page.saturating_sub(REACH)..page + PAGE + REACH),
        &enclave.secs.range,
    );
    let is_code = |at| {
        enclave
            .epcm
            .page(at)
            .is_some_and(|it| it.permissions() & X != 0)
    };
    let start = if is_code(around.start) {
        around.start
    } else {
        page
    };
    let end = if is_code(around.end - 1) {
        around.end
    } else {
        page + PAGE
    };
    let mut code = vec![0; end - start];
    enclave.memory.read_into(start, &mut code);
    for at in 0..code.len() {
        let rest = &code[at..code.len().min(at + REACH)];
        if let Some(load) = LOADS.iter().find(|load| rest.starts_with(load))
            && uses_mask(&rest[load.len()..])
        {
            let xfrm = &enclave.secs.xfrm.to_le_bytes()[..CONSTANT_BYTES];
            enclave
                .memory
                .write(start + at + load.len() - CONSTANT_BYTES, xfrm);
        }
    }
}

/// Whether the code runs straight into such an instruction, having at most copied EAX to EDX.
fn uses_mask(code: &[u8]) -> bool {
    let mut factory = InstructionInfoFactory::new();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        use Mnemonic::{Xrstor, Xrstor64, Xsave, Xsave64, Xsavec, Xsavec64, Xsaveopt, Xsaveopt64};
        if let Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64 =
            instruction.mnemonic()
        {
            return true;
        }
        let is_copy = instruction.op0_register().full_register() == Register::RDX;
        let mut used = factory.info(&instruction).used_registers().iter();
        let spoils = used.any(|it| {
            it.register().full_register() == Register::RAX
                && !(is_copy && it.access() == OpAccess::Read)
        });
        if spoils || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    false
}
