//! What acts on the pages of mappings and leaves the mappings as they are.

use alloc::vec::Vec;

use bellows_abi::file_call::Allocation;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};

use crate::area::{Area, OnFork};
use crate::maps::Maps;
use crate::space::AddressSpace;
use crate::timeshare::group::MapsGuard;

#[derive(Clone, Copy)]
pub enum Advice {
    /// Nothing that a program can observe, with no swap, core dumps or huge pages.
    Hint,
    SetOnFork(OnFork),
    ClearOnFork(OnFork),
    DontNeed,
    /// The same, even for pages that are locked.
    DontNeedLocked,
    SetLocked(bool),
    Free,
    Remove,
    Populate(Perms),
}

impl Advice {
    fn apply(self, maps: &mut MapsGuard<'_>, part: PageRange, area: &Area) -> Result<()> {
        let discards = matches!(self, Self::DontNeed | Self::Free | Self::Remove);
        ensure!(
            !(discards && area.is_locked),
            EINVAL,
            "the pages are locked"
        );
        match (self, &area.file, area.shared_file()) {
            (Self::SetLocked(is_locked), ..) => maps.set(
                part,
                Area {
                    is_locked,
                    ..area.clone()
                },
            ),
            // Shared pages keep their content, and another process may be writing them.
            (Self::Hint, ..) | (Self::DontNeed | Self::DontNeedLocked, _, Some(_)) => {}
            (Self::SetOnFork(OnFork::Wipe), Some(_), _)
            | (Self::Free, Some(_), _)
            | (Self::Remove, None, _) => {
                return Err(error!(EINVAL, "not for this kind of mapping"));
            }
            (Self::SetOnFork(rule), ..) => maps.set_on_fork(part, rule),
            (Self::ClearOnFork(rule), ..) if area.on_fork == rule => {
                maps.set_on_fork(part, OnFork::Inherit)
            }
            (Self::ClearOnFork(_), ..) => {}
            (Self::DontNeed | Self::DontNeedLocked | Self::Free, ..) => {
                let parts: Vec<_> = maps.absent.gaps(part).collect();
                parts
                    .into_iter()
                    .try_for_each(|part| maps.discard(part, area))?;
            }
            (Self::Remove, _, Some(file)) => {
                file.check_writable()?;
                file.pages()
                    .allocate(Allocation::PunchHole, file.bytes_of(part))?;
            }
            (Self::Remove, ..) => return Err(error!(EACCES, "the mapping is private")),
            (Self::Populate(access), ..) => {
                ensure!(
                    area.perms.contains(access),
                    EINVAL,
                    "the mapping forbids that access"
                );
                maps.populate(part)?;
                ensure!(
                    area.pages_in_file(part) == part,
                    EFAULT,
                    "the range passes the file's end"
                );
            }
        }
        Ok(())
    }
}

/// As on Linux, a hole is reported only after the rest has been done.
fn check_mapped(maps: &Maps, range: PageRange) -> Result<()> {
    ensure!(
        maps.is_mapped(range),
        ENOMEM,
        "part of the range is not mapped"
    );
    Ok(())
}

impl AddressSpace {
    pub fn advise(&self, range: PageRange, advice: Advice) -> Result<()> {
        self.inner.lock(|maps| {
            let mut rest = range;
            while let Some((part, area)) = maps.take_first(&mut rest) {
                advice.apply(maps, part, &area)?;
            }
            check_mapped(maps, range)
        })
    }

    /// Writes back the shared mappings of `range`, and if it `waits`, makes their files durable.
    pub fn sync(&self, range: PageRange, waits: bool) -> Result<()> {
        let maps = self.inner.maps.read();
        maps.write_back(range)?;
        let mapped = check_mapped(&maps, range);
        if waits {
            let files = maps
                .within(range)
                .filter_map(|(_, area)| area.shared_file());
            let contents: Vec<_> = files.map(|file| file.content.clone()).collect();
            // Other threads can map memory while the host syncs.
            drop(maps);
            contents.iter().try_for_each(|content| content.sync())?;
        }
        mapped
    }

    /// Sets the byte of each page of `range` that the program has used, whatever the policy has
    /// committed.
    pub fn mark_resident(&self, range: PageRange, resident: &mut [u8]) -> Result<()> {
        let maps = self.inner.maps.read();
        check_mapped(&maps, range)?;
        maps.memory.pages.each_used_run(range, |run| {
            let first = (run.start() - range.start()) / PAGE_SIZE;
            resident[first..first + run.page_count()].fill(1);
        });
        Ok(())
    }

    /// The bytes of `range` that are locked.
    pub fn locked_len(&self, range: PageRange) -> usize {
        let maps = self.inner.maps.read();
        maps.within(range)
            .filter(|(_, area)| area.is_locked)
            .map(|(part, _)| part.len())
            .sum()
    }

    pub fn check_mapped(&self, range: PageRange) -> Result<()> {
        check_mapped(&self.inner.maps.read(), range)
    }

    /// Commits the accessible pages of `range` now.
    pub fn populate(&self, range: PageRange) -> Result<()> {
        self.inner.lock(|maps| maps.populate(range))
    }
}

impl AddressSpace {
    /// Writes back every shared mapping, as the process's exit must.
    pub fn write_back_all(&self) {
        let maps = self.inner.maps.read();
        let named = maps
            .in_place(maps.memory.span)
            .filter(|(_, area)| !area.is_anonymous());
        named.for_each(|(part, area)| area.write_back_before_loss(part));
    }
}

impl Maps {
    pub(super) fn write_back(&self, range: PageRange) -> Result<()> {
        self.in_place(range).try_for_each(|(part, area)| {
            area.shared_file()
                .map_or(Ok(()), |file| file.pages().write_back(file.bytes_of(part)))
        })
    }
}

impl Area {
    /// Writes back for a call that has no way to report a failure, and says so if data is lost.
    pub(super) fn write_back_before_loss(&self, range: PageRange) {
        if let Some(file) = self.shared_file()
            && let Err(error) = file.pages().write_back(file.bytes_of(range))
        {
            bellows_base::rt::logging::tell_user(format_args!(
                "changes to a shared mapping could not be written to its file: {}",
                error.reason
            ));
        }
    }
}
