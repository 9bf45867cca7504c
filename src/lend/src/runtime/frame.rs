//! Signal frames, exactly as Linux makes them. So a handler that starts inside can return outside, and the
//! other way round. A thread also leaves the runtime by one.
#![allow(unsafe_code)]

use std::arch::asm;
use std::mem::offset_of;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Leave;
use super::carrier::Carrier;
use super::gate::{Context, XSAVE_LEN, Xsave};
use super::memory::Memory;
use super::signals::{Action, Info};
use super::start::{XFRM, control};
use super::sys::{self, flag};
use crate::restart::Registers;

pub const RED_ZONE: usize = 128;
const AUTODISARM: usize = 1 << 31;
/// UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS.
const CONTEXT_FLAGS: usize = 7;
/// CS, GS, FS and SS.
const SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];
/// The flags that a frame can set, less TF, and those that a handler starts without.
const USER_FLAGS: usize = 0x4_0cd5;
const CLEARED_FLAGS: usize = 0x1_0500;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
/// In an XSAVE area: the kernel's description of it, and the features that are present.
const SOFTWARE: usize = 464;
const HEADER: usize = 512;
const MXCSR: usize = 24;
const PKRU: usize = 1 << 9;

/// The features that a frame holds, and their length.
static FEATURES: LazyLock<(usize, usize)> = LazyLock::new(|| {
    let has_keys = std::arch::x86_64::__cpuid_count(7, 0).ecx & 1 << 4 != 0;
    let features = XFRM.load(SeqCst) | if has_keys { PKRU } else { 0 };
    let ends = (2..=PKRU.ilog2())
        .filter(|it| features >> it & 1 != 0)
        .map(|it| std::arch::x86_64::__cpuid_count(0xd, it));
    (
        features,
        ends.map(|it| (it.eax + it.ebx) as usize)
            .max()
            .unwrap_or(HEADER + 64),
    )
});

/// `cpuid` may trap later.
pub fn prepare() {
    LazyLock::force(&FEATURES);
}

/// `stack_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AltStack {
    pub base: usize,
    /// Only the lower half counts.
    pub flags: usize,
    pub len: usize,
}

impl AltStack {
    pub const NONE: Self = Self {
        base: 0,
        flags: flag(libc::SS_DISABLE),
        len: 0,
    };

    pub fn holds(&self, rsp: usize) -> bool {
        self.flags & AUTODISARM == 0 && rsp > self.base && rsp - self.base <= self.len
    }

    /// As the kernel would keep it, unless it would refuse it.
    pub fn checked(self) -> Option<Self> {
        match i32::try_from(self.flags & 0xffff_ffff & !AUTODISARM).ok()? {
            libc::SS_DISABLE => Some(Self::NONE),
            0 | libc::SS_ONSTACK if self.len >= libc::MINSIGSTKSZ => Some(Self {
                flags: self.flags & AUTODISARM,
                ..self
            }),
            _ => None,
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct UserContext {
    flags: usize,
    link: usize,
    stack: AltStack,
    registers: [usize; 18],
    segments: [u16; 4],
    fault: [usize; 4],
    vectors: usize,
    reserved: [usize; 8],
    blocked: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    restorer: usize,
    context: UserContext,
    info: Info,
}

fn in_frame_order(it: &mut Registers) -> [&mut usize; 18] {
    [
        &mut it.r8,
        &mut it.r9,
        &mut it.r10,
        &mut it.r11,
        &mut it.r12,
        &mut it.r13,
        &mut it.r14,
        &mut it.r15,
        &mut it.rdi,
        &mut it.rsi,
        &mut it.rbp,
        &mut it.rbx,
        &mut it.rdx,
        &mut it.rax,
        &mut it.rcx,
        &mut it.rsp,
        &mut it.rip,
        &mut it.rflags,
    ]
}

fn put<T: IntoBytes + Immutable>(vectors: &mut Xsave, at: usize, value: T) {
    vectors.0[at..][..size_of::<T>()].copy_from_slice(value.as_bytes());
}

fn features_in(vectors: &Xsave) -> usize {
    usize::from_ne_bytes(vectors.0[HEADER..].as_chunks().0[0])
}

fn initial_vectors() -> Xsave {
    let mut vectors = Xsave::new_zeroed();
    put(&mut vectors, MXCSR, 0x1f80_u32);
    vectors
}

/// All of a thread's state that a frame holds.
pub struct State {
    pub context: Context,
    pub blocked: u64,
    pub stack: AltStack,
}

impl State {
    /// `vectors_at` is where the second part will lie.
    fn save(&self, vectors_at: usize) -> (UserContext, Xsave) {
        let ((features, len), mut vectors) = (*FEATURES, self.context.vectors.clone());
        let present = features_in(&vectors) & features & !PKRU;
        put(&mut vectors, HEADER, present);
        // SAFETY: the area is aligned and long enough. Only PKRU is saved, which stays in its register inside.
        unsafe {
            asm!("xsave64 [{}]", in(reg) &raw mut vectors, in("rax") features & PKRU, in("rdx") 0, options(nostack))
        };
        let short = |it: usize| u32::try_from(it).expect("it is small");
        put(
            &mut vectors,
            SOFTWARE,
            [
                MAGIC[0],
                short(len + 4),
                short(features),
                0,
                short(len),
                0,
                0,
                0,
                0,
                0,
                0,
                0,
            ],
        );
        put(&mut vectors, len, MAGIC[1]);
        let context = UserContext {
            flags: CONTEXT_FLAGS,
            stack: self.stack,
            registers: in_frame_order(&mut self.context.registers.clone()).map(|it| *it),
            segments: SEGMENTS,
            vectors: vectors_at,
            blocked: self.blocked,
            ..UserContext::new_zeroed()
        };
        (context, vectors)
    }

    /// Starts a handler, and gives the frame's address and bytes for the caller to write.
    pub fn push(&mut self, info: Info, action: &Action) -> (usize, Vec<u8>) {
        let rsp = self.context.registers.rsp;
        let switches =
            action.has(libc::SA_ONSTACK) && self.stack.len != 0 && !self.stack.holds(rsp);
        let top = if switches {
            self.stack.base.wrapping_add(self.stack.len)
        } else {
            rsp.wrapping_sub(RED_ZONE)
        };
        let vectors_at = top.wrapping_sub(FEATURES.1 + 4) & !63;
        let at = (vectors_at.wrapping_sub(size_of::<Frame>()) & !15).wrapping_sub(8);
        let (context, vectors) = self.save(vectors_at);
        let mut bytes = Frame {
            restorer: action.restorer,
            context,
            info,
        }
        .as_bytes()
        .to_vec();
        bytes.resize(vectors_at.wrapping_sub(at), 0);
        bytes.extend(&vectors.0[..FEATURES.1 + 4]);

        let registers = &mut self.context.registers;
        (registers.rip, registers.rsp, registers.rax) = (action.handler, at, 0);
        registers.rdi = flag(info.signal);
        registers.rsi = at.wrapping_add(offset_of!(Frame, info));
        registers.rdx = at.wrapping_add(offset_of!(Frame, context));
        registers.rflags &= !CLEARED_FLAGS;
        self.context.vectors = initial_vectors();
        if self.stack.flags & AUTODISARM != 0 {
            self.stack = AltStack::NONE;
        }
        (at, bytes)
    }

    /// The state that `rt_sigreturn` gives.
    pub fn popped(&self, memory: &Memory) -> Result<Self, Leave> {
        let saved: UserContext = memory.load(self.context.registers.rsp)?;
        let mut context = self.context.clone();
        in_frame_order(&mut context.registers)
            .into_iter()
            .zip(saved.registers)
            .for_each(|(register, value)| *register = value);
        Leave::unless(saved.segments[0] == SEGMENTS[0] && context.registers.rflags & 0x100 == 0)?;
        context.registers.rflags = context.registers.rflags & USER_FLAGS | 0x202;
        memory.read(
            saved.vectors,
            &mut context.vectors.0[..FEATURES.1.min(XSAVE_LEN)],
        )?;
        Leave::unless(context.vectors.0[SOFTWARE..].starts_with(MAGIC[0].as_bytes()))?;
        let present = features_in(&context.vectors) & XFRM.load(SeqCst);
        put(&mut context.vectors, HEADER, present);
        let stack = saved
            .stack
            .checked()
            .filter(|_| !self.stack.holds(context.registers.rsp));
        Ok(Self {
            context,
            blocked: saved.blocked,
            stack: stack.unwrap_or(self.stack),
        })
    }
}

/// How a thread leaves the runtime, with every signal blocked and nothing left to drop.
#[expect(clippy::large_enum_variant, reason = "a box could not be freed")]
pub enum Departure {
    Outside(State),
    Exit(usize, Carrier),
}

pub fn depart(departure: Departure) -> ! {
    match departure {
        Departure::Exit(status, carrier) => carrier.exit(status),
        Departure::Outside(state) => {
            let (mut context, vectors) = state.save(0);
            context.vectors = sys::address(&vectors);
            control().departing.fetch_sub(1, SeqCst);
            // SAFETY: the kernel loads the rest of the program's state at once, and nothing returns here.
            unsafe {
                asm!(
                    "wrfsbase {}",
                    "mov rsp, {}",
                    "syscall",
                    in(reg) state.context.registers.fs, in(reg) &raw const context, in("rax") libc::SYS_rt_sigreturn,
                    options(noreturn),
                )
            }
        }
    }
}
