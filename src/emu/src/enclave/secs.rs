//! The SECS and the checks of ECREATE.

use std::ops::Range;
use std::sync::OnceLock;

use super::identity::{CONFIGID, CONFIGSVN, Identity};
use crate::Options;
use crate::arch::{Exception, PAGE, dword, field, is_zero, quad, require};
use crate::cpu::xsave;

pub const INIT: usize = 1;
pub const DEBUG: usize = 1 << 1;
pub const MODE64BIT: usize = 1 << 2;
pub const KSS: usize = 1 << 7;
pub const AEXNOTIFY: usize = 1 << 10;
const PROVISIONKEY: usize = 1 << 4;
const EINITTOKENKEY: usize = 1 << 5;
/// The one supported bit of MISCSELECT.
pub const EXINFO: usize = 1;

pub const MAX_SIZE: usize = 1 << 44;
const USER_ADDRESSES: usize = 1 << 47;
const RESERVED: [Range<usize>; 4] = [24..48, 96..128, 160..192, 262..PAGE];
/// These lie where they do in a report.
const NEEDS_KSS: [Range<usize>; 2] = [CONFIGID, CONFIGSVN];

/// The attributes that ECREATE takes.
pub fn supported_attributes(options: &Options) -> usize {
    let optional = if options.lacks_aex_notify {
        0
    } else {
        AEXNOTIFY
    };
    DEBUG | MODE64BIT | PROVISIONKEY | EINITTOKENKEY | KSS | optional
}

pub struct Secs {
    pub range: Range<usize>,
    pub ssa_frame_pages: usize,
    pub miscselect: usize,
    pub attributes: usize,
    pub xfrm: usize,
    pub config_id: [u8; 64],
    pub config_svn: [u8; 2],
    /// Set by EINIT.
    pub identity: OnceLock<Identity>,
}

impl Secs {
    pub fn parse(page: &[u8; PAGE], options: &Options) -> Result<Self, Exception> {
        let (size, base) = (quad(page, 0), quad(page, 8));
        require(size.is_power_of_two() && (2 * PAGE..=MAX_SIZE).contains(&size))?;
        require(base.is_multiple_of(size) && base < USER_ADDRESSES)?;
        let secs = Self {
            range: base..base + size,
            ssa_frame_pages: dword(page, 16),
            miscselect: dword(page, 20),
            attributes: quad(page, 48),
            xfrm: quad(page, 56),
            config_id: field(page, CONFIGID.start),
            config_svn: field(page, CONFIGSVN.start),
            identity: OnceLock::new(),
        };
        let all_zero = |parts: &[Range<usize>]| parts.iter().all(|at| is_zero(&page[at.clone()]));
        require(all_zero(&RESERVED) && (secs.attributes & KSS != 0 || all_zero(&NEEDS_KSS)))?;
        require(secs.attributes & !supported_attributes(options) == 0)?;
        require(secs.attributes & MODE64BIT != 0)?;
        require(secs.miscselect & !EXINFO == 0 && xsave::is_legal(secs.xfrm))?;
        // One page holds the largest supported XSAVE image along with EXINFO and GPRSGX.
        require(secs.ssa_frame_pages > 0)?;
        Ok(secs)
    }
}
