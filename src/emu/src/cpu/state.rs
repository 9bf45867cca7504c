//! What the emulator knows of one thread.

use std::sync::Arc;

use super::accepts::Accepts;
use super::interrupts::Mailbox;
use super::noise::Noise;
use super::xsave::Xsave;
use crate::arch::Exception;
use crate::enclave::Enclave;
use crate::meter::Purpose;

macro_rules! registers {
    ($($name:ident)*) => {
        /// The registers up to RIP are in the order of GPRSGX. The stubs rely on that order too.
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct Registers {
            $(pub $name: usize,)*
            pub fs: usize,
            pub gs: usize,
        }

        impl Registers {
            pub fn in_order(&mut self) -> [&mut usize; 18] {
                [$(&mut self.$name),*]
            }
        }
    };
}

registers!(rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rflags rip);

impl Registers {
    pub fn leaf(&self) -> usize {
        self.rax & 0xffff_ffff
    }
}

/// What the processor keeps from an entry until the exit.
pub struct Visit {
    pub tcs: usize,
    pub aep: usize,
    /// The index and the address of the SSA frame that an AEX fills.
    pub cssa: usize,
    pub frame: usize,
    /// Whether the frame below asked for a notification at the entry, and is still in use.
    pub is_notified: bool,
    pub host_fs: usize,
    pub host_gs: usize,
    pub enclave: Arc<Enclave>,
}

#[repr(C)]
pub struct Cpu {
    /// Boxed, since a `Cpu` may be made on a small signal stack.
    pub xsave: Box<Xsave>,
    pub registers: Registers,
    /// Set while the thread is in enclave mode.
    pub visit: Option<Visit>,
    pub mailbox: Arc<Mailbox>,
    pub accepts: Accepts,
    /// Bit `i` says that SSA frame `i` was saved for a memory event.
    pub memory_frames: u64,
    /// The RIP at which the host is about to get its deferred signals, after that of an exception.
    pub signal_due: Option<(Option<Exception>, usize)>,
    pub noise: Noise,
}

impl Cpu {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            xsave: Xsave::boxed(),
            registers: Registers::default(),
            visit: None,
            mailbox,
            accepts: Accepts::default(),
            memory_frames: 0,
            signal_due: None,
            noise: Noise::default(),
        }
    }

    /// Records why SSA frame `index` was saved.
    pub fn mark_frame(&mut self, index: usize, purpose: Purpose) {
        let bit = 1 << (index % 64);
        self.memory_frames &= !bit;
        if purpose == Purpose::Memory {
            self.memory_frames |= bit;
        }
    }

    /// Why the frame below `cssa` was saved, which is what a transition at that depth is for.
    pub fn purpose_at(&self, cssa: usize) -> Purpose {
        match cssa.checked_sub(1) {
            Some(index) if self.memory_frames >> (index % 64) & 1 != 0 => Purpose::Memory,
            _ => Purpose::Other,
        }
    }
}
