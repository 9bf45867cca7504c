//! The ABI's arguments, as types.

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};

use crate::{Errno, Result, require};

pub const TYPE_TCS: u32 = 0x100;
pub const TYPE_REG: u32 = 0x200;
pub const TYPE_TRIM: u32 = 0x400;
const TYPE_SHADOW_FIRST: u32 = 0x500;
const TYPE_SHADOW_REST: u32 = 0x600;

bitflags::bitflags! {
    /// The low byte of a call's flags.
    #[derive(Clone, Copy)]
    pub struct Mode: u8 {
        const RESERVE = 0x01;
        const COMMIT_NOW = 0x02;
        const COMMIT_ON_DEMAND = 0x04;
        const GROWS_DOWN = 0x10;
        const FIXED = 0x40;
        const SYSTEM = 0x80;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageType {
    Regular,
    Tcs,
    ShadowStack,
}

/// Whose addresses a call is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The `sgx_mm_` calls', in the user range.
    User,
    /// The `mm_` calls', outside it.
    Runtime,
}

#[derive(Clone, Copy)]
pub struct Flags {
    pub mode: Mode,
    pub page_type: PageType,
    pub alignment: usize,
}

impl Flags {
    pub fn for_alloc(bits: u32, side: Side) -> Result<Self> {
        let flags = Self::parse(bits)?;
        let commits = Mode::RESERVE | Mode::COMMIT_NOW | Mode::COMMIT_ON_DEMAND;
        let is_allowed = side == Side::Runtime || !flags.mode.contains(Mode::SYSTEM);
        let is_valid = flags.mode.intersects(commits) && flags.page_type != PageType::Tcs;
        require(is_allowed && is_valid, Errno::Invalid)?;
        Ok(flags)
    }

    pub fn for_loaded_pages(bits: u32) -> Result<Self> {
        let flags = Self::parse(bits)?;
        let is_valid = (Mode::RESERVE | Mode::SYSTEM).contains(flags.mode) && bits >> 16 == 0;
        require(is_valid, Errno::Invalid)?;
        Ok(flags)
    }

    fn parse(bits: u32) -> Result<Self> {
        let [mode, _, _, alignment] = bits.to_le_bytes();
        let page_type = match bits & 0xff00 {
            0 | TYPE_REG => PageType::Regular,
            TYPE_TCS => PageType::Tcs,
            TYPE_SHADOW_FIRST | TYPE_SHADOW_REST => PageType::ShadowStack,
            _ => return Err(Errno::Invalid),
        };
        let alignment = match alignment {
            0 => PAGE_SIZE,
            12..64 => 1 << alignment,
            _ => return Err(Errno::Invalid),
        };
        Ok(Self {
            mode: Mode::from_bits_retain(mode),
            page_type,
            alignment,
        })
    }
}

/// Whole pages, which may be none.
pub fn pages(address: usize, len: usize) -> Result<PageRange> {
    let end = address.checked_add(len).ok_or(Errno::Invalid)?;
    PageRange::try_from((address, end)).or(Err(Errno::Invalid))
}

/// One or more whole pages.
pub fn some_pages(address: usize, len: usize) -> Result<PageRange> {
    require(len > 0, Errno::Invalid)?;
    pages(address, len)
}

/// Permissions that a page can be loaded with, among which is execution alone.
pub fn loaded_perms(bits: u32) -> Result<Perms> {
    u8::try_from(bits)
        .ok()
        .and_then(Perms::from_bits)
        .ok_or(Errno::Invalid)
}

/// Permissions that a page can be given.
pub fn perms(bits: u32) -> Result<Perms> {
    let perms = loaded_perms(bits)?;
    require(
        perms.is_empty() || perms.contains(Perms::READ),
        Errno::Invalid,
    )?;
    Ok(perms)
}
