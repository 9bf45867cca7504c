//! The enclave's address space. Its base is 0, so offsets are addresses.
//!
//! ```text
//! 0x10000   user memory: programs linked at a fixed address lie below 4 GiB
//! >= 4 GiB  LibOS code and data | manifest | threads | the manager's records | LibOS heap
//! ```

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::page::{PAGE_SIZE, PageRange};
use crate::policy::Policy;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// The lowest address that Linux lets a process map, by default.
pub const LOWEST_ADDRESS: usize = 0x10000;
/// The smallest enclave that holds the low memory, some user memory and the LibOS.
pub const MIN_ENCLAVE_SIZE: usize = 16 * GIB;
/// The largest enclave, and the default with EDMM. The host's own mappings lie above it.
pub const MAX_ENCLAVE_SIZE: usize = 16 << 40;
/// The largest encoded manifest.
pub const MAX_MANIFEST_SIZE: usize = MIB;
/// The smallest LibOS stack.
pub const MIN_KERNEL_STACK_SIZE: usize = 256 * 1024;
/// The largest LibOS stack.
pub const MAX_KERNEL_STACK_SIZE: usize = 256 * MIB;
/// Pages in an SSA frame: room for every XSAVE feature in [`XFRM_ALLOWED`].
pub const SSA_FRAME_PAGES: usize = 1;
/// SSA frames of a thread: one for the interrupted code and one for the first-stage handler.
pub const SSA_FRAMES: usize = 2;
/// x87, SSE, AVX and AVX-512.
pub const XFRM_ALLOWED: u64 = 0xe7;
/// The bit of TCS.FLAGS that must be set exactly if the enclave has the AEXNOTIFY attribute.
pub const TCS_AEX_NOTIFY: u64 = 2;

const LOW_MEMORY: usize = 4 * GIB;
const MIN_HEAP_SPACE: usize = 2 * GIB;
/// The heap has this share of the spare addresses too, for the pages of forked processes.
const COPIES_DIVISOR: usize = 16;
const FIXED_PARTS_SPACE: usize = GIB;
const MIN_RECORDS_SPACE: usize = GIB;
/// Twice the share that records take if a page of every 2 MiB is touched.
const RECORDS_DIVISOR: usize = 1024;
const HANDLER_STACK_SIZE: usize = 2 * PAGE_SIZE;
/// Records that a small program needs, plus one page of them for this much pre-added memory.
const RECORDS_BASE_SIZE: usize = 32 * PAGE_SIZE;
const BYTES_PER_RECORD_PAGE: usize = 5 * MIB;

/// The threads that exist before start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InitialThread {
    /// Boots the LibOS and runs the program.
    Main = 0,
    /// Runs the executor.
    Background = 1,
}

/// What stands for an [`InitialThread`] in a thread that is made at run time.
pub const PROGRAM_THREAD: usize = 2;
/// The same, in one that helps with the background's work.
pub const HELPER_THREAD: usize = 3;

/// Addresses of which some are added, unmeasured, before start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    /// All of them.
    pub span: PageRange,
    /// Those added before start. They hold whatever the host chose.
    pub added: PageRange,
}

/// The pages of one thread. A hole lies below each stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadLayout {
    /// The LibOS stack; unmeasured.
    pub stack: PageRange,
    /// The stack of the first-stage exception handler; unmeasured.
    pub handler_stack: PageRange,
    /// The TCS.
    pub tcs: PageRange,
    /// The SSA frames; measured zeros.
    pub ssa: PageRange,
    /// The page at the FS and GS bases: a measured [`crate::entry::ThreadHeader`], then zeros.
    pub data: PageRange,
}

/// Where everything lies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// SECS.SIZE.
    pub size: usize,
    /// Programs' memory. Pages are added RWX, since EADD fixes their ceiling for good. The host
    /// maps the span RWX, but the added pages RW until [`crate::call::HostCall::AllowExec`].
    pub user: Area,
    /// The lowest address given to a mapping that asks for none.
    pub mapping_floor: usize,
    /// The LibOS's ELF image, relocated and measured. Every page of it is added.
    pub libos: PageRange,
    /// The manifest; read-only and measured.
    pub manifest: PageRange,
    /// Indexed by [`InitialThread`].
    pub threads: [ThreadLayout; 2],
    /// With `aex_notify`, a second TCS for each of those, which differs in [`TCS_AEX_NOTIFY`]. The
    /// attribute decides which of the two can be entered. A second signature leaves these out.
    pub notifying_tcss: PageRange,
    /// The manager's records; RW.
    pub records: Area,
    /// The LibOS heap; RW.
    pub heap: Area,
}

/// Why a configuration fits no enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The parts add up to more than [`MAX_ENCLAVE_SIZE`].
    #[error(
        "resource_limits.user_space_max_size and kernel_space_heap_max_size need an enclave \
         larger than the limit of 16TB, of which the LibOS takes at least 19GB; lower them"
    )]
    TooLarge,
    /// The parts need an enclave of this size, which is more than the configuration allows.
    #[error(
        "resource_limits.user_space_max_size and kernel_space_heap_max_size need an enclave of \
         {}GB; lower them, or raise resource_limits.address_space_size to that",
        .0 / GIB
    )]
    Needs(usize),
    /// No enclave can have the size that the configuration names.
    #[error("resource_limits.address_space_size must be a power of two from 16GB to 16TB")]
    AddressSpace,
    /// The manifest is longer than [`MAX_MANIFEST_SIZE`].
    #[error("entry_points, env and mount together exceed the limit of 1MB; shorten them")]
    ManifestTooLarge,
}

impl Layout {
    /// Lays out an enclave around a LibOS image and a manifest of at most the given sizes.
    pub fn new(
        config: &Config,
        libos_size: usize,
        manifest_size: usize,
    ) -> Result<Self, LayoutError> {
        if manifest_size > MAX_MANIFEST_SIZE {
            return Err(LayoutError::ManifestTooLarge);
        }
        let limit = config.address_space_size;
        if !limit.is_power_of_two() || !(MIN_ENCLAVE_SIZE..=MAX_ENCLAVE_SIZE).contains(&limit) {
            return Err(LayoutError::AddressSpace);
        }
        if config.user_max_size.max(config.heap_max_size) > MAX_ENCLAVE_SIZE {
            return Err(LayoutError::TooLarge);
        }
        let heap_space = Self::heap_ceiling(config);
        let system_space = |size| FIXED_PARTS_SPACE + records_space(size) + heap_space;
        let least = (MIN_ENCLAVE_SIZE.ilog2()..=MAX_ENCLAVE_SIZE.ilog2())
            .map(|bits| 1 << bits)
            .find(|&size| LOW_MEMORY + config.user_max_size + system_space(size) <= size)
            .ok_or(LayoutError::TooLarge)?;
        if least > limit {
            return Err(LayoutError::Needs(least));
        }
        let is_static = config.policy == Policy::Static;
        let size = if is_static { least } else { limit };

        let copies_space = (size - least) / COPIES_DIVISOR / GIB * GIB;
        let system = size - system_space(size) - copies_space;
        let heap_space = heap_space + copies_space;
        let (user, heap_added) = if is_static {
            let span = PageRange::sized(LOWEST_ADDRESS, config.user_max_size);
            (Area { span, added: span }, config.heap_max_size)
        } else {
            let span = PageRange::new(LOWEST_ADDRESS, system);
            let added = PageRange::sized(LOW_MEMORY, config.user_size);
            (Area { span, added }, config.heap_size)
        };

        let mut cursor = Cursor(system);
        let libos = cursor.after_hole(libos_size);
        let manifest = cursor.next(manifest_size);
        let threads = [(); 2].map(|()| cursor.thread(config.kernel_stack_size));
        let twins = if config.tuning.aex_notify {
            threads.len()
        } else {
            0
        };
        let notifying_tcss = cursor.next(twins * PAGE_SIZE);
        let record_pages = (user.added.len() + heap_added) / BYTES_PER_RECORD_PAGE;
        let records_added = RECORDS_BASE_SIZE + record_pages * PAGE_SIZE;
        Ok(Self {
            size,
            user,
            mapping_floor: user.added.start(),
            libos,
            manifest,
            threads,
            notifying_tcss,
            records: Area::new(
                system + FIXED_PARTS_SPACE,
                records_space(size),
                records_added,
            ),
            heap: Area::new(size - heap_space, heap_space, heap_added),
        })
    }

    /// The addresses that the heap has for everything but the pages of forked processes.
    #[must_use]
    pub fn heap_ceiling(config: &Config) -> usize {
        config
            .heap_max_size
            .max(MIN_HEAP_SPACE)
            .next_multiple_of(GIB)
    }

    /// The ranges that belong to no [`Area`]. They never grow or shrink.
    pub fn fixed_parts(&self) -> impl Iterator<Item = PageRange> {
        let threads = self.threads.iter();
        let threads = threads.flat_map(|t| [t.stack, t.handler_stack, t.tcs, t.ssa, t.data]);
        threads.chain([self.libos, self.manifest, self.notifying_tcss])
    }

    /// The pages held before start that are neither user memory nor heap, the SECS included.
    #[must_use]
    pub fn fixed_pages(&self) -> usize {
        let parts = self.fixed_parts().chain([self.records.added]);
        1 + parts.map(PageRange::page_count).sum::<usize>()
    }

    /// The EPC held before start.
    #[must_use]
    pub fn initial_bytes(&self) -> usize {
        self.fixed_pages() * PAGE_SIZE + self.user.added.len() + self.heap.added.len()
    }
}

/// The addresses kept for the manager's records in an enclave of `size` bytes.
fn records_space(size: usize) -> usize {
    (size / RECORDS_DIVISOR).max(MIN_RECORDS_SPACE)
}

impl ThreadLayout {
    /// Lays out a thread from `start`, where the hole below its stack begins.
    #[must_use]
    pub fn new(start: usize, stack_size: usize) -> Self {
        Cursor(start).thread(stack_size)
    }
}

impl Area {
    fn new(start: usize, len: usize, added: usize) -> Self {
        Self {
            span: PageRange::sized(start, len),
            added: PageRange::sized(start, added),
        }
    }
}

struct Cursor(usize);

impl Cursor {
    fn next(&mut self, len: usize) -> PageRange {
        let range = PageRange::sized(self.0, len.next_multiple_of(PAGE_SIZE));
        self.0 = range.end();
        range
    }

    fn after_hole(&mut self, len: usize) -> PageRange {
        self.0 += 16 * PAGE_SIZE;
        self.next(len)
    }

    fn thread(&mut self, stack_size: usize) -> ThreadLayout {
        ThreadLayout {
            stack: self.after_hole(stack_size.clamp(MIN_KERNEL_STACK_SIZE, MAX_KERNEL_STACK_SIZE)),
            handler_stack: self.after_hole(HANDLER_STACK_SIZE),
            tcs: self.next(PAGE_SIZE),
            ssa: self.next(SSA_FRAMES * SSA_FRAME_PAGES * PAGE_SIZE),
            data: self.next(PAGE_SIZE),
        }
    }
}
