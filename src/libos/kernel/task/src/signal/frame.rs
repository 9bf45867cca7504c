//! Linux's signal frame for x86-64.
//!
//! ```text
//! return address | ucontext | siginfo | XSAVE image, magic word | red zone | interrupted stack
//! ```

use core::mem::offset_of;
use core::ops::Range;

use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::user::{UserAddr, address_in};
use bellows_mm::AddressSpace;
use bellows_rt::cpu;
use bellows_rt::cpu::VectorState;
use bellows_rt::user::{Context, Registers};
use linux_raw_sys::general::{MINSIGSTKSZ, SA_ONSTACK, SA_RESTORER};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::action::Action;
use super::alt_stack::AltStack;
use super::exception::LastException;
use super::number::SignalSet;
use super::queue::{Event, PaddedInfo};
use crate::cpuid::{XSAVE_BASE_SIZE, xsave_size};

const RED_ZONE: u64 = 128;
const STACK_ALIGNMENT: u64 = 16;
const XSAVE_ALIGNMENT: u64 = 64;
const RETURN_ADDRESS_SIZE: u64 = 8;
/// More than the second magic word and both alignments can add to a frame.
const MAX_PADDING: usize = 104;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 0b111;
/// CS, GS, FS and SS. In a frame they follow RSP, RIP and RFLAGS.
pub const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];
const DIRECTION_FLAG: u64 = 0x400;

/// The FXSAVE part of an XSAVE image. The next byte says which features are in use.
const LEGACY_SIZE: usize = 512;
const SOFTWARE_BYTES: Range<usize> = LEGACY_SIZE - size_of::<Extension>()..LEGACY_SIZE;
const X87_AND_SSE: u8 = 0b11;
const FIRST_MAGIC: u32 = 0x4650_5853;
const SECOND_MAGIC: u32 = 0x4650_5845;

/// `struct rt_sigframe`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: PaddedInfo,
}

/// The kernel's `struct ucontext`, with its `struct sigcontext` in line.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct UserContext {
    flags: u64,
    link: u64,
    alt_stack: AltStack,
    registers: [u64; 18],
    selectors: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: SignalSet,
    fault_address: u64,
    vector_state: u64,
    reserved: [u64; 8],
    mask: SignalSet,
}

const _: () = assert!(size_of::<Frame>() == 440 && offset_of!(UserContext, mask) == 296);

/// `struct _fpx_sw_bytes`, which says that an XSAVE image goes on past its legacy part.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Extension {
    magic: u32,
    size_with_magic: u32,
    features: u64,
    size: u32,
    padding: [u32; 7],
}

/// What a frame keeps of a thread, beside its registers.
pub struct Saved {
    pub mask: SignalSet,
    pub alt_stack: AltStack,
}

/// The registers in the order of `struct sigcontext`.
fn in_frame_order(registers: &mut Registers) -> [&mut u64; 18] {
    let Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rflags,
        rip,
    } = registers;
    [
        r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags,
    ]
}

/// `AT_MINSIGSTKSZ`: room for a frame at any alignment, and enough for `sigaltstack`.
pub fn least_stack_size() -> usize {
    (size_of::<Frame>() + xsave_size() + MAX_PADDING).max(MINSIGSTKSZ as usize)
}

/// Writes a frame and points `context` at the handler. A failure leaves `context` as it was.
pub fn push(
    memory: &AddressSpace,
    context: &mut Context,
    event: Event,
    action: Action,
    saved: &Saved,
    exception: LastException,
) -> Result<()> {
    ensure!(
        action.has(SA_RESTORER),
        EFAULT,
        "the handler has nowhere to return"
    );
    let interrupted = context.registers.rsp;
    let below = interrupted.wrapping_sub(RED_ZONE);
    let switched = saved
        .alt_stack
        .entry(below)
        .filter(|_| action.has(SA_ONSTACK));
    let vectors_len = (xsave_size() + size_of_val(&SECOND_MAGIC)) as u64;
    let vectors = switched.unwrap_or(below).wrapping_sub(vectors_len) & !(XSAVE_ALIGNMENT - 1);
    let aligned = vectors.wrapping_sub(size_of::<Frame>() as u64) & !(STACK_ALIGNMENT - 1);
    let address = aligned.wrapping_sub(RETURN_ADDRESS_SIZE);
    if switched.is_some() || saved.alt_stack.is_in_use(interrupted) {
        ensure!(
            saved.alt_stack.holds(address),
            EFAULT,
            "the alternate stack overflows"
        );
    }

    let frame = Frame {
        return_address: action.restorer,
        context: UserContext {
            flags: CONTEXT_FLAGS,
            link: 0,
            alt_stack: saved.alt_stack,
            registers: in_frame_order(&mut context.registers).map(|register| *register),
            selectors: SELECTORS,
            error_code: exception.error_code.into(),
            vector: exception.vector.into(),
            old_mask: saved.mask,
            fault_address: exception.address,
            vector_state: vectors,
            reserved: [0; 8],
            mask: saved.mask,
        },
        info: event.info(),
    };
    write_vectors(memory, address_in(vectors), VectorState::capture(context))?;
    memory.write_value(address_in(address), &frame)?;

    let registers = &mut context.registers;
    registers.rip = action.handler;
    registers.rsp = address;
    registers.rdi = event.signal.number().into();
    registers.rsi = address + offset_of!(Frame, info) as u64;
    registers.rdx = address + offset_of!(Frame, context) as u64;
    registers.rax = 0;
    registers.rflags &= !DIRECTION_FLAG;
    VectorState::INITIAL.install(context);
    Ok(())
}

/// Restores `context` from the frame whose handler has just returned, unless it is unreadable.
pub fn pop(memory: &AddressSpace, context: &mut Context) -> Result<Saved> {
    let frame: UserContext = memory.read_value(address_in(context.registers.rsp))?;
    read_vectors(memory, address_in(frame.vector_state))?.install(context);
    for (register, value) in in_frame_order(&mut context.registers)
        .into_iter()
        .zip(frame.registers)
    {
        *register = value;
    }
    Ok(Saved {
        mask: frame.mask,
        alt_stack: frame.alt_stack,
    })
}

fn write_vectors(memory: &AddressSpace, to: UserAddr, mut state: VectorState) -> Result<()> {
    let len = xsave_size();
    let size = u32::try_from(len).expect("an XSAVE image is under a page");
    let extension = Extension {
        magic: FIRST_MAGIC,
        size_with_magic: size + u32::BITS / 8,
        features: cpu::vector_features(),
        size,
        padding: [0; 7],
    };
    state.0[SOFTWARE_BYTES].copy_from_slice(extension.as_bytes());
    memory.write(to, &state.0[..len])?;
    memory.write_value(to.offset(len), &SECOND_MAGIC)
}

/// Without both magic words only the legacy part counts, and the other features start afresh.
fn read_vectors(memory: &AddressSpace, from: UserAddr) -> Result<VectorState> {
    let mut state = VectorState::INITIAL;
    if from.is_null() {
        return Ok(state);
    }
    memory.read(from, &mut state.0[..LEGACY_SIZE])?;
    let extension =
        Extension::read_from_bytes(&state.0[SOFTWARE_BYTES]).expect("the range has its size");
    let len = extension.size as usize;
    if extension.magic == FIRST_MAGIC
        && (XSAVE_BASE_SIZE..=xsave_size()).contains(&len)
        && extension.size <= extension.size_with_magic
        && memory.read_value::<u32>(from.offset(len))? == SECOND_MAGIC
    {
        memory.read(from.offset(LEGACY_SIZE), &mut state.0[LEGACY_SIZE..len])?;
        state.0[LEGACY_SIZE] &= extension.features.to_le_bytes()[0];
    } else {
        state.0[LEGACY_SIZE] = X87_AND_SSE;
    }
    Ok(state)
}
