//! The calls that change mappings, and the choice between ordinary memory and the EPC.
//!
//! Each changes the shadow first, so that Linux checks the arguments. If the manager then refuses, the program
//! moves out and the call is made again, which changes nothing more.

use std::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_vm::Kind;
use libc::{
    MAP_ANONYMOUS, MAP_DENYWRITE, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_POPULATE,
    MAP_PRIVATE, MAP_STACK,
};

use super::memory::{Area, Content, Inside, addresses, effective};
use super::start::{control, program};
use super::sys::{self, errno, flag};
use super::{Leave, gate};
use crate::layout::{ENCLAVE, USER, shadow, touches};
use crate::proc;

/// What new mappings leave of `--limit`, for code and threads.
const RESERVE: usize = 8 << 20;
const FIXED: usize = flag(MAP_FIXED | MAP_FIXED_NOREPLACE);
const ANONYMOUS: usize = flag(MAP_PRIVATE | MAP_ANONYMOUS);

/// Whether there is ordinary memory for this much more, which then counts.
fn take_room(len: usize) -> bool {
    control()
        .room
        .fetch_update(SeqCst, SeqCst, |room| room.checked_sub(len))
        .is_ok()
}

/// The pages of a call's range, if they are in the enclave's.
fn pages(address: usize, len: usize) -> Result<Option<PageRange>, Leave> {
    Leave::unless(!touches(shadow(ENCLAVE), address, len))?;
    if !touches(ENCLAVE, address, len) {
        return Ok(None);
    }
    let range =
        PageRange::covering(address, len).filter(|&it| it.start() == address && USER.covers(it));
    // Its patches must stay as they are.
    range
        .filter(|&it| {
            program()
                .sites
                .get()
                .is_none_or(|sites| !sites.code.overlaps(it))
        })
        .map(Some)
        .ok_or(Leave::CALL)
}

fn perms_of(protection: usize) -> Result<Perms, Leave> {
    u8::try_from(protection)
        .ok()
        .and_then(Perms::from_bits)
        .ok_or(Leave::CALL)
}

impl Inside {
    fn has_epc(&self, len: usize) -> bool {
        let promised = || {
            self.areas
                .parts(USER)
                .filter(|it| it.1.may_differ)
                .map(|it| it.0.len())
                .sum::<usize>()
        };
        match control().limit.load(SeqCst) {
            0 => true,
            limit => (promised() + RESERVE).saturating_add(len) <= limit,
        }
    }

    /// Whether this much new memory is to come from the EPC.
    fn lends(&self, len: usize) -> bool {
        !take_room(len) && self.has_epc(len)
    }

    fn forget(&mut self, range: PageRange) {
        self.areas.0.remove(addresses(range));

        self.engine
            .space()
            .release(range)
            .expect("the manager's records are ordinary memory");
    }

    fn unmap(&mut self, range: PageRange) -> Result<(), Leave> {
        Leave::unless(sys::map(shadow(range), Perms::empty(), MAP_FIXED).is_ok())?;
        self.forget(range);
        Ok(())
    }

    fn is_free(&self, range: PageRange) -> bool {
        USER.covers(range) && self.areas.parts(range).next().is_none()
    }

    /// `arguments` are those of `mmap`.
    fn map_at(
        &mut self,
        range: PageRange,
        [_, _, protection, flags, fd, offset]: [usize; 6],
    ) -> Result<isize, Leave> {
        let perms = perms_of(protection)?;
        let in_shadow = flags & !(FIXED | flag(MAP_POPULATE)) | flag(MAP_FIXED);
        let result = sys::call(
            libc::SYS_mmap,
            &[
                shadow(range).start(),
                range.len(),
                protection,
                in_shadow,
                fd,
                offset,
            ],
        );
        if result < 0 {
            // Linux may have unmapped what was there.
            return if self.is_free(range) {
                self.unmap(range).map(|()| result)
            } else {
                Ok(result)
            };
        }
        self.forget(range);
        let content = if flags & flag(MAP_ANONYMOUS) == 0 {
            Content::File
        } else {
            Content::Zeros
        };
        let area = Area {
            perms,
            content,
            may_differ: perms.contains(Perms::WRITE),
        };
        self.areas.0.insert(addresses(range), area);
        let kind = if flags & flag(MAP_NORESERVE) == 0 {
            Kind::Dense
        } else {
            Kind::Sparse
        };
        // With too little EPC the first touch fails, as it would with too little memory.
        self.reserve(range, area, kind)
            .or_else(|_| self.reserve(range, area, Kind::Sparse))?;
        Ok(range.start().cast_signed())
    }

    fn choose(&self, len: usize) -> Option<PageRange> {
        self.engine.space().choose_on_cache(
            len.checked_next_multiple_of(PAGE_SIZE)
                .filter(|&it| it > 0 && it < USER.len())?,
        )
    }

    /// `None` if Linux is to make the call as it is. So for the others.
    pub fn mmap(
        &mut self,
        arguments @ [hint, len, protection, flags, ..]: [usize; 6],
    ) -> Result<Option<isize>, Leave> {
        let known =
            FIXED | ANONYMOUS | flag(MAP_NORESERVE | MAP_POPULATE | MAP_DENYWRITE | MAP_STACK);
        let is_simple = flags & !known == 0 && flags & flag(MAP_PRIVATE) != 0;
        if flags & FIXED != 0 {
            let Some(range) = pages(hint, len)? else {
                return Ok(None);
            };
            Leave::unless(is_simple)?;
            if flags & flag(MAP_FIXED_NOREPLACE) != 0 && !self.is_free(range) {
                return Ok(Some(errno(libc::EEXIST)));
            }
            return self.map_at(range, arguments).map(Some);
        }
        Leave::unless(flags & flag(libc::MAP_32BIT) == 0)?;
        let asked = PageRange::covering(hint, len)
            .filter(|&it| it.start() == hint && !it.is_empty() && self.is_free(it));
        let is_code = protection & flag(libc::PROT_EXEC) != 0 || flags & flag(MAP_DENYWRITE) != 0;
        // The kernel keeps pointers into a thread's stack.
        let is_data = flags & flag(MAP_ANONYMOUS | MAP_STACK) == flag(MAP_ANONYMOUS);
        let range = (is_simple && (is_code || is_data && (asked.is_some() || self.lends(len))))
            .then(|| asked.or_else(|| self.choose(len)));
        match range.flatten() {
            Some(range) => self.map_at(range, arguments).map(Some),
            None => Ok(None),
        }
    }

    pub fn munmap(&mut self, address: usize, len: usize) -> Result<Option<isize>, Leave> {
        pages(address, len)?
            .map(|range| self.unmap(range).map(|()| 0))
            .transpose()
    }

    pub fn mprotect(
        &mut self,
        address: usize,
        len: usize,
        protection: usize,
    ) -> Result<Option<isize>, Leave> {
        let Some(range) = pages(address, len)? else {
            return Ok(None);
        };
        let perms = perms_of(protection)?;
        Leave::unless(self.areas.cover(range) && sys::protect(shadow(range), perms).is_ok())?;
        self.engine.space().protect(range, effective(perms))?;
        for (part, old) in self.areas.parts(range).collect::<Vec<_>>() {
            self.areas.0.insert(
                addresses(part),
                Area {
                    perms,
                    may_differ: old.may_differ || perms.contains(Perms::WRITE),
                    ..old
                },
            );
        }
        Ok(Some(0))
    }

    pub fn madvise(
        &mut self,
        address: usize,
        len: usize,
        advice: usize,
    ) -> Result<Option<isize>, Leave> {
        let Some(range) = pages(address, len)? else {
            return Ok(None);
        };
        let discards = match i32::try_from(advice).map_err(|_| Leave::CALL)? {
            libc::MADV_DONTNEED | libc::MADV_FREE => true,
            libc::MADV_NORMAL..=libc::MADV_WILLNEED | libc::MADV_DONTFORK..=libc::MADV_PAGEOUT => {
                false
            }
            _ => return Err(Leave::CALL),
        };
        Leave::unless(self.areas.cover(range))?;
        let result = sys::call(
            libc::SYS_madvise,
            &[shadow(range).start(), range.len(), advice],
        );
        if discards && result == 0 {
            sys::discard(shadow(range));
            self.discard(range)?;
        }
        Ok(Some(result))
    }

    pub fn mremap(
        &mut self,
        [address, len, new_len, flags, ..]: [usize; 6],
    ) -> Result<Option<isize>, Leave> {
        Leave::unless(
            flags & !flag(libc::MREMAP_MAYMOVE) == 0
                && len > 0
                && new_len > 0
                && new_len < USER.len(),
        )?;
        let (may_move, new_len) = (flags != 0, new_len.next_multiple_of(PAGE_SIZE));
        let plain = [0, 0, Perms::RW.bits().into(), ANONYMOUS, usize::MAX, 0];
        let Some(old) = pages(address, len)? else {
            let old = PageRange::covering(address, len)
                .filter(|it| it.start() == address && it.len() < new_len);
            let old = old.filter(|it| {
                may_move && !take_room(new_len - it.len()) && self.has_epc(new_len) && is_plain(*it)
            });
            let Some((old, new)) = old.and_then(|old| Some((old, self.choose(new_len)?))) else {
                return Ok(None);
            };
            let result = self.copy_to(new, plain, old, &[old])?;
            (result >= 0).then(|| sys::unmap(old));
            return Ok(Some(result));
        };
        Leave::unless(self.areas.cover(old))?;
        if new_len <= old.len() {
            (new_len < old.len())
                .then(|| self.unmap(PageRange::new(address + new_len, old.end())))
                .transpose()?;
            return Ok(Some(address.cast_signed()));
        }
        Leave::unless(
            self.areas
                .parts(old)
                .all(|(_, it)| it.perms == Perms::RW && it.content != Content::File),
        )?;
        let added = PageRange::new(old.end(), address + new_len);
        if self.is_free(added) {
            // It has to stay one mapping, for the next `mremap` outside.
            sys::unmap(shadow(added));
            let result = sys::call(libc::SYS_mremap, &[shadow(old).start(), old.len(), new_len]);
            if result < 0 {
                return self.unmap(added).and(Err(Leave::CALL));
            }
            let area = Area {
                perms: Perms::RW,
                content: Content::Zeros,
                may_differ: true,
            };
            self.areas.0.insert(addresses(added), area);
            self.reserve(added, area, Kind::Sparse)
                .expect("that commits nothing");
            return Ok(Some(address.cast_signed()));
        }
        let Some(new) = self.choose(new_len).filter(|_| may_move) else {
            return Ok(Some(errno(libc::ENOMEM)));
        };
        let mut used = Vec::new();
        for (part, area) in self.areas.parts(old) {
            if area.content == Content::Anonymous {
                self.commit(part.start(), part.len(), Perms::READ)?;
            }
            self.engine
                .space()
                .each_used_run(part, |run| used.push(run));
        }
        let result = self.copy_to(new, plain, old, &used)?;
        (result >= 0).then(|| self.unmap(old)).transpose()?;
        Ok(Some(result))
    }

    /// Maps `new`, with the `used` parts of `old` in it.
    fn copy_to(
        &mut self,
        new: PageRange,
        arguments: [usize; 6],
        old: PageRange,
        used: &[PageRange],
    ) -> Result<isize, Leave> {
        let result = self.map_at(new, arguments)?;
        for run in used.iter().filter(|_| result >= 0) {
            let to = new.start() + (run.start() - old.start());
            if let Err(leave) = self.commit(to, run.len(), Perms::WRITE) {
                return self.unmap(new).and(Err(leave));
            }
            gate::copy(run.start(), to, run.len());
        }
        Ok(result)
    }

    /// The break is ordinary memory. When it is refused, `malloc` goes on with `mmap`.
    pub fn brk(&self, wanted: usize) -> Option<isize> {
        let now = sys::call(libc::SYS_brk, &[0]);
        let more = wanted.saturating_sub(now.cast_unsigned());
        (control().needs_break.load(SeqCst) == 0 && self.lends(more)).then_some(now)
    }
}

/// Whether ordinary memory is private, anonymous and writable.
fn is_plain(range: PageRange) -> bool {
    let vmas = proc::maps("/proc/thread-self").unwrap_or_default();
    vmas.iter().any(|it| {
        it.range.covers(range) && it.perms == Perms::RW && it.name.is_empty() && !it.is_shared
    })
}
