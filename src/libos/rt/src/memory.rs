//! The enclave's one EDMM manager, and its two address spaces.

use core::fmt;

use bellows_abi::layout::Area;
use bellows_abi::layout::{LOWEST_ADDRESS, Layout, MAX_ENCLAVE_SIZE};
use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_abi::policy::Tuning;
use bellows_vm::{Manager, Owner, Space};
use spin::Once;

use crate::cpu;
use crate::edmm::Edmm;

const MIB: usize = 1 << 20;
/// Version pages are mentioned when they take more than this share of the limit.
const NOTABLE_VERSIONS_DIVISOR: usize = 32;
/// Placement gives up at most this share of a space at each end, to be random.
const SLIDE_DIVISOR: usize = 64;
/// As on Linux, a break starts within this of its program's end.
const MAX_BREAK_OFFSET: usize = 32 * MIB;

static LAYOUT: Once<Layout> = Once::new();
static MACHINE: Once<Edmm> = Once::new();
static MANAGER: Once<Manager> = Once::new();
static SYSTEM: Once<Space> = Once::new();
static USER: Once<Space> = Once::new();

pub(crate) fn start(layout: Layout, tuning: Tuning) {
    let layout = LAYOUT.call_once(|| layout);
    let machine = MACHINE.call_once(|| Edmm::new(layout));
    let manager = MANAGER.call_once(|| Manager::new(machine, tuning, layout.fixed_pages()));
    let space = |area, floor, owner| {
        Space::new(manager, area, random_window(area, floor), owner)
            .expect("the first records are added before start")
    };
    SYSTEM.call_once(|| space(layout.heap, layout.heap.span.start(), Owner::System));
    USER.call_once(|| space(layout.user, layout.mapping_floor, Owner::Program));
}

/// Whole pages, of no more than `most` bytes.
fn random_offset(most: usize) -> usize {
    let mut bytes = [0; _];
    cpu::fill_random(&mut bytes);
    usize::from_le_bytes(bytes) % (most / PAGE_SIZE + 1) * PAGE_SIZE
}

/// The addresses that mappings get by choice. Those from its top and its bottom move independently.
fn random_window(Area { span, added }: Area, floor: usize) -> PageRange {
    let slide = span.len() / SLIDE_DIVISOR;
    // Pages that were added before start are of use only where they are.
    let rise = match added.len() {
        0 => slide,
        len => (len / SLIDE_DIVISOR).max(MIB.min(len / 4)),
    };
    PageRange::new(
        floor + random_offset(rise),
        span.end() - random_offset(slide),
    )
}

/// A new random distance between a program's end and its break.
#[must_use]
pub fn random_break_offset() -> usize {
    random_offset(MAX_BREAK_OFFSET.min(user_span().len() / SLIDE_DIVISOR))
}

/// The manager.
#[must_use]
pub fn manager() -> &'static Manager {
    MANAGER.wait()
}

/// Programs' memory.
#[must_use]
pub fn user() -> &'static Space {
    USER.wait()
}

/// The addresses of programs' memory.
#[must_use]
pub fn user_span() -> PageRange {
    LAYOUT
        .get()
        .map_or_else(PageRange::default, |layout| layout.user.span)
}

/// The pages that the enclave holds whatever it does.
pub(crate) fn fixed_pages() -> usize {
    LAYOUT.wait().fixed_pages()
}

pub(crate) fn kernel_stack_size() -> usize {
    LAYOUT.wait().threads[0].stack.len()
}

pub(crate) fn system() -> &'static Space {
    SYSTEM.wait()
}

/// Whether the host never maps `address`, as with null and the guards of LibOS stacks.
pub(crate) fn is_permanent_hole(address: usize) -> bool {
    let Some(layout) = LAYOUT.get() else {
        return address < LOWEST_ADDRESS;
    };
    let areas = [layout.user, layout.records, layout.heap].map(|area| area.span);
    let mut mapped = layout.fixed_parts().chain(areas);
    address < layout.size && !mapped.any(|range| range.contains(address))
}

/// The line that tells the user that there are no addresses for a mapping of this many bytes.
pub struct NoAddresses(pub usize);

impl fmt::Display for NoAddresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { size, user, .. } = LAYOUT.wait();
        write!(
            f,
            "out of enclave addresses: a mapping of {}MB was refused, and all programs together \
             have {}MB; ",
            self.0.div_ceil(MIB),
            user.span.len().div_ceil(MIB),
        )?;
        let key = if user.added == user.span {
            "user_space_max_size"
        } else if *size < MAX_ENCLAVE_SIZE {
            "address_space_size"
        } else {
            return f.write_str("no enclave has more, so set the program to reserve less");
        };
        write!(
            f,
            "raise resource_limits.{key} in Occlum.json and run `occlum build`"
        )
    }
}

/// The line that tells the user that `commit_limit`, or else the size of the heap, is in the way.
pub struct LimitReached;

impl fmt::Display for LimitReached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usage = manager().usage();
        let Some(limit) = usage.limit else {
            return f.write_str(
                "out of enclave memory: the LibOS heap is full; raise \
                 resource_limits.kernel_space_heap_max_size in Occlum.json and run `occlum build`",
            );
        };
        let megabytes = |pages: usize| (pages * PAGE_SIZE).div_ceil(MIB);
        write!(
            f,
            "out of enclave memory: resource_limits.edmm.commit_limit is {}MB and peak use was \
             {}MB; raise it in Occlum.json and run `occlum build`",
            megabytes(limit),
            megabytes(usage.peak),
        )?;
        if usage.versions > limit / NOTABLE_VERSIONS_DIVISOR {
            write!(
                f,
                "; the driver holds {}MB of it in version pages, which only a restart frees",
                megabytes(usage.versions)
            )?;
        }
        Ok(())
    }
}
