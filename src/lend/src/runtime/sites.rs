//! The C library's `syscall` instructions, which inside would each take an exception.
//!
//! Its code is patched as it is copied in, so that they jump to the gate. No state that the program sees
//! ever points into a stub, so there is nothing to undo.

use anyhow::{Context, Result};
use bellows_abi::page::{PAGE_SIZE, PageRange, page_floor};
use memchr::memmem;

use super::hooks::jump;
use super::{gate, sys};
use crate::restart::SYSCALL;

const STUB_LEN: usize = 32;
/// `xor eax, eax` before `read` is too short for a jump. The jump therefore ends in the first byte of the
/// `cmp` after it, which fixes about how far away the stubs lie.
const READ: [u8; 6] = [0x31, 0xc0, 0x0f, 0x05, 0x48, 0x3d];
const DISTANCE: usize = 0x4880_0000;

struct Site {
    /// That of the instruction that sets the call's number.
    address: usize,
    jump: [u8; 5],
    is_read: bool,
}

pub struct Sites {
    pub code: PageRange,
    stubs: PageRange,
    /// By address.
    each: Vec<Site>,
}

impl Sites {
    pub fn find(code: PageRange) -> Result<Self> {
        let (bytes, start) = (sys::load_all(code)?, page_floor(code.start() + DISTANCE));
        let (mut each, mut stubs) = (Vec::new(), Vec::new());
        for at in memmem::find_iter(&bytes, &SYSCALL).filter(|&at| at >= 5) {
            let (len, number) = match bytes[at - 5..at] {
                [0xb8, low, high @ (0 | 1), 0, 0] => (5, [low, high]),
                _ if bytes[at - 2..].starts_with(&READ) => (2, [0, 0]),
                _ => continue,
            };
            let (address, stub) = (code.start() + at - len, start + stubs.len());
            let jump = jump(address, stub).context("too far")?;
            if len == 2 && jump[4] != READ[4] {
                continue;
            }
            // mov eax, NUMBER; mov rcx, AFTER; jmp gs:[SYSCALL_ENTRY]
            stubs.extend([0xb8, number[0], number[1], 0, 0, 0x48, 0xb9]);
            stubs.extend((address + len + SYSCALL.len()).to_le_bytes());
            stubs.extend([0x65, 0xff, 0x24, 0x25]);
            stubs.extend(u32::try_from(gate::SYSCALL_ENTRY)?.to_le_bytes());
            stubs.resize(stubs.len().next_multiple_of(STUB_LEN), 0xcc);
            each.push(Site {
                address,
                jump,
                is_read: len == 2,
            });
        }
        Ok(Self {
            code,
            stubs: sys::map_code(start, &stubs)?,
            each,
        })
    }

    /// `page` is a copy of the one at `address`.
    pub fn patch(&self, address: usize, page: &mut [u8; PAGE_SIZE]) {
        let first = self
            .each
            .partition_point(|it| it.address + it.jump.len() <= address);
        for site in self.each[first..]
            .iter()
            .take_while(|it| it.address < address + PAGE_SIZE)
        {
            for (at, byte) in (site.address..).zip(site.jump) {
                page.get_mut(at.wrapping_sub(address))
                    .into_iter()
                    .for_each(|it| *it = byte);
            }
        }
    }

    /// Where a thread at `rip` goes on, with or without the patches.
    pub fn settle(&self, rip: usize) -> usize {
        if self.stubs.contains(rip) {
            return self
                .each
                .get((rip - self.stubs.start()) / STUB_LEN)
                .map_or(rip, |it| it.address);
        }
        let before = self.code.contains(rip).then(|| {
            self.each
                .binary_search_by_key(&(rip - 2), |it| it.address)
                .ok()
        });
        before
            .flatten()
            .map(|at| &self.each[at])
            .filter(|it| it.is_read)
            .map_or(rip, |it| it.address)
    }
}
