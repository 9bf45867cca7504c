//! Making a thread's pages at run time, and removing them.

#![allow(unsafe_code)]

use super::stack::{FIRST_SIZE, Stack};
use alloc::sync::Arc;

use bellows_abi::call::HostCall;
use bellows_abi::entry::ThreadHeader;
use bellows_abi::layout::{SSA_FRAMES, TCS_AEX_NOTIFY, ThreadLayout};
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::{Error, Kind, Placement, Request};

use super::carrier::Carrier;
use super::control::Handle;
use super::page::Thread;
use crate::enclu::Change;
use crate::heap::{refusable, reserve};
use crate::{edmm, gauges, host, memory, stall};

/// The start of a TCS. The rest of its page is zero.
#[repr(C)]
struct Tcs {
    state: u64,
    flags: u64,
    ssa: usize,
    current_frame: u32,
    frames: u32,
    entry: usize,
    exit_pointer: usize,
    fs_base: usize,
    gs_base: usize,
    limits: [u32; 2],
}

unsafe extern "C" {
    safe static _start: u8;
}

/// Twice what it takes to sleep, to free a little heap, or to stop the enclave.
const IDLE_STACK_SIZE: usize = 4 * PAGE_SIZE;

/// A thread, on a carrier that the host can enter.
pub struct Slot {
    /// With its guard.
    stack: PageRange,
    pub handle: Handle,
}

fn reserve(len: usize, placement: Placement, perms: Perms, kind: Kind) -> Result<PageRange, Error> {
    memory::system().reserve(
        Request {
            len,
            placement,
            perms,
            kind,
        },
        None,
    )
}

/// The bytes that a thread takes, at the least.
#[must_use]
pub fn size() -> usize {
    let layout = layout_at(0);
    let upper = PageRange::new(layout.handler_stack.start(), layout.data.end());
    layout.stack.len() - room_to_grow(&layout).len() + upper.len()
}

/// The part of a stack that gets no pages at first. Growing cannot be refused, so under
/// `commit_limit` there is none; nor under a policy that is not out to be small.
fn room_to_grow(layout: &ThreadLayout) -> PageRange {
    let grows = memory::system().trims_unused() && memory::manager().usage().limit.is_none();
    let len = if grows {
        layout.stack.len() - FIRST_SIZE
    } else {
        0
    };
    PageRange::sized(layout.stack.start(), len)
}

fn span() -> usize {
    layout_at(0).data.end()
}

fn layout_at(start: usize) -> ThreadLayout {
    ThreadLayout::new(start, memory::kernel_stack_size())
}

/// Reserves a thread's pages, with a guard below each stack.
fn reserve_pages() -> Result<PageRange, Error> {
    let range = reserve(span(), Placement::Anywhere, Perms::empty(), Kind::Held)?;
    let layout = layout_at(range.start());
    let upper = PageRange::new(layout.handler_stack.start(), range.end());
    let room = room_to_grow(&layout);
    let stack = PageRange::new(room.end(), layout.stack.end());
    memory::system().remove(room);
    memory::system()
        .prepare(room)
        .inspect_err(|_| _ = memory::system().release(range))?;
    let guards = [(range.start(), stack), (layout.stack.end(), upper)];
    let furnished = guards.into_iter().try_for_each(|(guard, part)| {
        reserve(
            part.start() - guard,
            Placement::Replace(guard),
            Perms::empty(),
            Kind::Stack,
        )?;
        reserve(
            part.len(),
            Placement::Replace(part.start()),
            Perms::RW,
            Kind::Stack,
        )
        .map(drop)
    });
    furnished.inspect_err(|_| _ = memory::system().release(range))?;
    Ok(range)
}

/// Reserves a carrier's idle stack, above a guard. Nobody needs room made for it.
pub fn make_idle_stack() -> Option<PageRange> {
    let len = PAGE_SIZE + IDLE_STACK_SIZE;
    let take = || {
        let range = reserve(len, Placement::Anywhere, Perms::empty(), Kind::Stack)?;
        let stack = Placement::Replace(range.start() + PAGE_SIZE);
        let furnished = reserve(IDLE_STACK_SIZE, stack, Perms::RW, Kind::Stack);
        furnished
            .map(|_| range)
            .inspect_err(|_| _ = memory::system().release(range))
    };
    stall::measure(|| reserve::if_spare(|| reserve::grow(len, take)))
}

impl Slot {
    /// `index` says what it is for, as in its header.
    pub fn make(index: usize) -> Option<Self> {
        stall::measure(|| {
            let range = refusable(|| reserve::grow(span(), reserve_pages))?;
            let layout = layout_at(range.start());
            let stack = PageRange::new(range.start(), layout.stack.end());
            let pages = PageRange::new(stack.end(), range.end());
            let carrier = Carrier::new(layout.tcs.start(), Some(pages));
            // Otherwise many new threads would queue for the heap as they first park.
            _ = carrier
                .idle_stack
                .try_call_once(|| make_idle_stack().ok_or(()));
            let handle = Handle::new(carrier, Stack::new(stack.end(), room_to_grow(&layout)));
            activate(&layout, &handle, index);
            Some(Self { stack, handle })
        })
    }

    /// Frees the pages. An honest host has left them; from a dishonest one, trimming the TCS takes
    /// the thread away, and only then can its stack be used again.
    pub fn destroy(self) {
        let carrier = self.handle.carrier();
        memory::system().remove(PageRange::page_of(carrier.tcs));
        self.handle.0.stack.hand_in();
        let ranges = [
            Some(self.stack),
            carrier.pages,
            carrier.idle_stack.get().copied(),
        ];
        ranges.into_iter().flatten().for_each(reserve::shrink);
        gauges::publish();
    }
}

/// Fills in the thread's data and its TCS, which are zero, and has the latter made one.
fn activate(layout: &ThreadLayout, handle: &Handle, index: usize) {
    let data = layout.data.start();
    let header = ThreadHeader {
        this: data,
        stack_top: layout.stack.end(),
        handler_stack_top: layout.handler_stack.end(),
        ssa: layout.ssa.start(),
        index,
        ..Thread::current().header
    };
    let notifies = Thread::current().notifies.get();
    let tcs = Tcs {
        state: 0,
        flags: if notifies { TCS_AEX_NOTIFY } else { 0 },
        ssa: layout.ssa.start(),
        current_frame: 0,
        frames: u32::try_from(SSA_FRAMES).expect("there are two"),
        entry: (&raw const _start).addr(),
        exit_pointer: 0,
        fs_base: data,
        gs_base: data,
        limits: [u32::try_from(PAGE_SIZE - 1).expect("a page is small"); 2],
    };
    // SAFETY: both pages are committed and ours alone, and zeros are a valid `Thread`. The slot
    // keeps the control block until the TCS is gone.
    unsafe {
        let thread = &mut *(data as *mut Thread);
        thread.header = header;
        thread.notifies.set(notifies);
        thread.control.set(Arc::as_ptr(&handle.0));
        (layout.tcs.start() as *mut Tcs).write(tcs);
    }
    stall::in_machine(|| {
        host::require(HostCall::MakeTcs(layout.tcs));
        edmm::accept_each(layout.tcs, Change::MadeTcs);
    });
}
