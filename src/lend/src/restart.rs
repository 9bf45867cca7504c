//! Registers, and what becomes of a system call that a stop has interrupted.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The kernel's own results, which no program sees.
const ERESTARTSYS: isize = -512;
const ERESTARTNOINTR: isize = -513;
pub const ERESTARTNOHAND: isize = -514;
pub const ERESTART_RESTARTBLOCK: isize = -516;
pub const EINTR: isize = -(libc::EINTR as isize);

/// In the order of an SSA frame, up to `rip`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Registers {
    pub rax: usize,
    pub rcx: usize,
    pub rdx: usize,
    pub rbx: usize,
    pub rsp: usize,
    pub rbp: usize,
    pub rsi: usize,
    pub rdi: usize,
    pub r8: usize,
    pub r9: usize,
    pub r10: usize,
    pub r11: usize,
    pub r12: usize,
    pub r13: usize,
    pub r14: usize,
    pub r15: usize,
    pub rflags: usize,
    pub rip: usize,
    pub fs: usize,
}

impl Registers {
    pub fn arguments(&self) -> [usize; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }
}

/// An interrupted call starts again, unless a handler runs first that makes it fail with EINTR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Always,
    /// After a handler with `SA_RESTART`.
    IfAsked,
    IfUnhandled,
}

impl Restart {
    /// `None` if the call has ended.
    pub fn of(call: isize, result: isize) -> Option<Self> {
        match result {
            // Its descriptor is gone, whatever it says.
            _ if call < 0 || call as i64 == libc::SYS_close => None,
            ERESTARTNOINTR => Some(Self::Always),
            ERESTARTSYS => Some(Self::IfAsked),
            ERESTARTNOHAND | ERESTART_RESTARTBLOCK | EINTR => Some(Self::IfUnhandled),
            _ => None,
        }
    }
}
