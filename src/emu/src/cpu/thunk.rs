//! ENCLU thunks: padded sites that are rewritten to call the emulator, which saves a SIGILL.
//!
//! ```text
//!  0  jmp 4                       was `enclu`
//!  3  ret                         unchanged
//!  4  lea rsp, [rsp - SCRATCH]    past the red zone
//! 12  call [24]
//! 24  the address of the emulator's stub
//! ```

use super::state::Registers;
use super::stubs;
use crate::arch::{ENCLU, put};
use crate::enclave::Enclave;

const SIZE: usize = 32;
const MARKER: &[u8] = b"\xc3ENCLUTHK";
const PADDING: u8 = 0xcc;

/// The red zone, and room below it for the registers that the stub needs.
pub const SCRATCH: usize = 128 + 32;
const CALL: usize = 12;
/// The offset of the return address that the stub finds on the stack.
pub const AFTER_CALL: usize = 18;
const TARGET: usize = 24;

/// The addresses of an enclave's thunks, in order once they are redirected.
#[derive(Default)]
pub struct Thunks(Vec<usize>);

impl Thunks {
    /// Notes the thunks in a measured, executable page.
    pub fn find_in(&mut self, address: usize, page: &[u8]) {
        for (index, slot) in page.chunks_exact(SIZE).enumerate() {
            let padding = slot
                .strip_prefix(&ENCLU)
                .and_then(|rest| rest.strip_prefix(MARKER));
            if padding.is_some_and(|padding| padding.iter().all(|&byte| byte == PADDING)) {
                self.0.push(address + index * SIZE);
            }
        }
    }

    pub fn redirect(&mut self, enclave: &Enclave) {
        let mut code = [PADDING; SIZE];
        put(
            &mut code,
            0,
            &[0xeb, 0x02, PADDING, 0xc3, 0x48, 0x8d, 0xa4, 0x24],
        );
        put(&mut code, 8, &SCRATCH.wrapping_neg().to_le_bytes()[..4]);
        put(&mut code, CALL, &[0xff, 0x15]);
        put(
            &mut code,
            CALL + 2,
            &(TARGET - AFTER_CALL).to_le_bytes()[..4],
        );
        put(&mut code, TARGET, &stubs::thunk_target().to_le_bytes());
        self.0.sort_unstable();
        for &thunk in &self.0 {
            enclave.memory.write(thunk, &code);
        }
    }

    pub fn starts_at(&self, address: usize) -> bool {
        self.0.binary_search(&address).is_ok()
    }

    /// Takes a thread that was stopped in a thunk's added code back to the thunk's first byte, and
    /// says whether it was.
    pub fn rewind(&self, registers: &mut Registers) -> bool {
        let offset = registers.rip % SIZE;
        let inside = matches!(offset, 4 | CALL) && self.starts_at(registers.rip - offset);
        if inside {
            registers.rip -= offset;
            if offset == CALL {
                registers.rsp = registers.rsp.wrapping_add(SCRATCH);
            }
        }
        inside
    }
}
