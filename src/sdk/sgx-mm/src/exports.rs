//! The C side: 17 functions, the fault handler, and the one setting.
//!
//! The callers keep the contracts of `sgx_mm.h` and `emm_private.h`. Their memory is touched only
//! here, with no lock held and nothing to drop, because it may fault and a handler may `longjmp`.

#![allow(unsafe_code)]

use core::{mem, slice};

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_vm::Page;

use crate::args::{self, Flags, Side, TYPE_TCS};
use crate::calls::{self, Verdict};
use crate::runtime::{FaultInfo, is_within_enclave};
use crate::terms::Handler;
use crate::{Errno, Result, require};

const CONTINUE_SEARCH: i32 = 0;
const CONTINUE_EXECUTION: i32 = -1;

type HandlerFunction = unsafe extern "C" fn(&FaultInfo, usize) -> i32;

/// `occlum sdk-patch --lazy-free` writes this. So it is measured, and the host has no say in it.
// SAFETY: the section holds nothing else, and is `bellows_abi::sdk::LAZY_FREE_SECTION`.
#[unsafe(link_section = ".rodata.bellows_lazy_free")]
#[used]
static LAZY_FREE_BYTES: usize = 0;

pub fn lazy_free_bytes() -> usize {
    // SAFETY: it is a static. The read is volatile because the compiler does not know the value.
    unsafe { (&raw const LAZY_FREE_BYTES).read_volatile() }
}

fn status(outcome: Result) -> i32 {
    outcome.map_or_else(|errno| errno as i32, |()| 0)
}

fn handler(function: Option<HandlerFunction>, argument: usize) -> Option<Handler> {
    function.map(|function| [function as usize, argument])
}

extern "C" fn handle_fault(info: &FaultInfo) -> i32 {
    match calls::fault(info.address, info.error_code) {
        Verdict::Retry => CONTINUE_EXECUTION,
        Verdict::Search => CONTINUE_SEARCH,
        // SAFETY: `handler` made the address of such a function, which its region's owner gave.
        Verdict::Ask([function, argument]) => unsafe {
            mem::transmute::<usize, HandlerFunction>(function)(info, argument)
        },
    }
}

fn alloc(
    side: Side,
    address: usize,
    len: usize,
    flags: u32,
    handler: Option<Handler>,
) -> Result<usize> {
    let flags = Flags::for_alloc(flags, side)?;
    let is_whole = len > 0 && len.is_multiple_of(PAGE_SIZE);
    require(
        is_whole && address.is_multiple_of(flags.alignment),
        Errno::Invalid,
    )?;
    require(
        address == 0 || is_within_enclave(address, len),
        Errno::Access,
    )?;
    calls::alloc(side, PageRange::sized(address, len), flags, handler)
}

fn commit_data(side: Side, address: usize, len: usize, data: *const Page, perms: u32) -> Result {
    let (range, perms) = (args::some_pages(address, len)?, args::perms(perms)?);
    let source = args::pages(data.addr(), len)?;
    require(
        !data.is_null() && is_within_enclave(data.addr(), len),
        Errno::Invalid,
    )?;
    for page in source.pages() {
        // SAFETY: the caller offers the page. If it faults, its handler runs now.
        unsafe { (page as *const u8).read_volatile() };
    }
    // Such a page has been touched, even if it was accepted ahead and shows no sign of that.
    require(!source.overlaps(range), Errno::Access)?;
    // SAFETY: the pages are aligned and readable, and only EACCEPTCOPY reads them.
    let content = unsafe { slice::from_raw_parts(data, range.page_count()) };
    calls::commit_data(side, range, content, perms)
}

/// Defines a side's seven functions.
macro_rules! define {
    ($side:expr, $alloc:ident, $commit:ident, $commit_data:ident, $uncommit:ident, $dealloc:ident,
     $modify_permissions:ident, $modify_type:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $alloc(
            address: usize,
            len: usize,
            flags: u32,
            function: Option<HandlerFunction>,
            argument: usize,
            out: *mut usize,
        ) -> i32 {
            let outcome = alloc($side, address, len, flags, handler(function, argument));
            if let (Ok(address), false) = (outcome, out.is_null()) {
                // SAFETY: the caller offers the word.
                unsafe { out.write(address) };
            }
            status(outcome.map(drop))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $commit(address: usize, len: usize) -> i32 {
            status(args::pages(address, len).and_then(|range| calls::commit($side, range)))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $commit_data(
            address: usize,
            len: usize,
            data: *const Page,
            perms: u32,
        ) -> i32 {
            status(commit_data($side, address, len, data, perms))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $uncommit(address: usize, len: usize) -> i32 {
            status(args::pages(address, len).and_then(|range| calls::uncommit($side, range)))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $dealloc(address: usize, len: usize) -> i32 {
            status(args::some_pages(address, len).and_then(|range| calls::dealloc($side, range)))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $modify_permissions(address: usize, len: usize, perms: u32) -> i32 {
            let range = args::some_pages(address, len);
            status(range.and_then(|range| calls::protect($side, range, args::perms(perms)?)))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $modify_type(address: usize, len: usize, page_type: u32) -> i32 {
            let page = require(page_type == TYPE_TCS, Errno::Perm)
                .and(require(len == PAGE_SIZE, Errno::Invalid))
                .and(args::pages(address, len));
            status(page.and_then(|page| calls::make_tcs($side, page)))
        }
    };
}

define!(
    Side::User,
    sgx_mm_alloc,
    sgx_mm_commit,
    sgx_mm_commit_data,
    sgx_mm_uncommit,
    sgx_mm_dealloc,
    sgx_mm_modify_permissions,
    sgx_mm_modify_type
);
define!(
    Side::Runtime,
    mm_alloc,
    mm_commit,
    mm_commit_data,
    mm_uncommit,
    mm_dealloc,
    mm_modify_permissions,
    mm_modify_type
);

#[unsafe(no_mangle)]
extern "C" fn mm_init_ema(
    address: usize,
    len: usize,
    flags: u32,
    perms: u32,
    function: Option<HandlerFunction>,
    argument: usize,
) -> i32 {
    let record = || {
        require(is_within_enclave(address, len), Errno::Access)?;
        let (range, flags) = (args::pages(address, len)?, Flags::for_loaded_pages(flags)?);
        calls::record_loaded(
            range,
            flags,
            args::loaded_perms(perms)?,
            handler(function, argument),
        )
    };
    status(record())
}

#[unsafe(no_mangle)]
extern "C" fn sgx_mm_init(user_start: usize, user_end: usize) -> i32 {
    let user = args::some_pages(user_start, user_end.wrapping_sub(user_start));
    status(
        user.or(Err(Errno::Fault))
            .and_then(|user| calls::init(user, handle_fault)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn emalloc_init_with_reserved_mem(len: usize) -> i32 {
    status(calls::commit_records(len))
}
