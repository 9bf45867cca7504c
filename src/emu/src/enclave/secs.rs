//! The SECS and the checks of ECREATE.

use std::ops::Range;

use crate::arch::{Exception, PAGE, dword, is_zero, quad, require};
use crate::cpu::xsave;

pub const DEBUG: usize = 1 << 1;
pub const MODE64BIT: usize = 1 << 2;
pub const KSS: usize = 1 << 7;
const PROVISIONKEY: usize = 1 << 4;
const EINITTOKENKEY: usize = 1 << 5;
pub const SUPPORTED_ATTRIBUTES: usize = DEBUG | MODE64BIT | PROVISIONKEY | EINITTOKENKEY | KSS;
/// The one supported bit of MISCSELECT.
pub const EXINFO: usize = 1;

pub const MAX_SIZE: usize = 1 << 42;
const USER_ADDRESSES: usize = 1 << 47;
const RESERVED: [Range<usize>; 4] = [24..48, 96..128, 160..192, 262..PAGE];
/// CONFIGID and CONFIGSVN.
const NEEDS_KSS: [Range<usize>; 2] = [192..256, 260..262];

pub struct Secs {
    pub range: Range<usize>,
    pub ssa_frame_pages: usize,
    pub miscselect: usize,
    pub attributes: usize,
    pub xfrm: usize,
}

impl Secs {
    pub fn parse(page: &[u8; PAGE]) -> Result<Self, Exception> {
        let (size, base) = (quad(page, 0), quad(page, 8));
        require(size.is_power_of_two() && (2 * PAGE..=MAX_SIZE).contains(&size))?;
        require(base.is_multiple_of(size) && base < USER_ADDRESSES)?;
        let secs = Self {
            range: base..base + size,
            ssa_frame_pages: dword(page, 16),
            miscselect: dword(page, 20),
            attributes: quad(page, 48),
            xfrm: quad(page, 56),
        };
        let all_zero = |parts: &[Range<usize>]| parts.iter().all(|at| is_zero(&page[at.clone()]));
        require(all_zero(&RESERVED) && (secs.attributes & KSS != 0 || all_zero(&NEEDS_KSS)))?;
        require(secs.attributes & !SUPPORTED_ATTRIBUTES == 0 && secs.attributes & MODE64BIT != 0)?;
        require(secs.miscselect & !EXINFO == 0 && xsave::is_legal(secs.xfrm))?;
        // One page holds the largest supported XSAVE image along with EXINFO and GPRSGX.
        require(secs.ssa_frame_pages > 0)?;
        Ok(secs)
    }
}
