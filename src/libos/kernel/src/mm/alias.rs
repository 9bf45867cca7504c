//! Second mappings of the same shared bytes.
//!
//! An EPC page has one address. So a shared mapping of bytes that are mapped already, by any
//! process, gets the same addresses or fails. Mappings that nobody can write are plain copies.

use alloc::vec::Vec;
use core::ops::Range;

use bellows_abi::page::{PageRange, Perms};
use bellows_vm::Placement;

use super::area::{Area, FileMap, SharedAccess, Sharing};
use super::{Content, Editor};
use crate::errno::{Error, Result, ensure, error};

const TWO_ADDRESSES: Error = error!(
    EOPNOTSUPP,
    "a writable shared page cannot have two addresses"
);

type Aliases = Vec<(PageRange, Area)>;

fn is_any_writable(aliases: &Aliases, perms: Perms) -> bool {
    let all = aliases
        .iter()
        .fold(perms, |all, (_, area)| all | area.perms);
    !aliases.is_empty() && all.contains(Perms::WRITE)
}

fn len_of(bytes: &Range<u64>) -> usize {
    usize::try_from(bytes.end - bytes.start).unwrap_or(usize::MAX)
}

impl Editor<'_> {
    /// The shared mappings of `bytes` of a file, in the spaces whose number passes `select`.
    fn aliases(
        &self,
        content: &dyn Content,
        bytes: &Range<u64>,
        select: impl Fn(u64) -> bool,
    ) -> Aliases {
        let mut aliases = Aliases::new();
        for view in content.views().live() {
            if let Some(space) = view.space.upgrade().filter(|space| select(space.number)) {
                self.inspect(&space, |maps| {
                    let parts = maps.parts_of(&view, bytes.clone());
                    aliases.extend(parts.map(|(part, area, _)| (part, area.clone())));
                });
            }
        }
        aliases
    }

    pub(super) fn other_aliases(&self, content: &dyn Content, bytes: &Range<u64>) -> Aliases {
        self.aliases(content, bytes, |number| number != self.member.number)
    }

    /// The addresses that a new shared mapping of `bytes` has in common with one of this process.
    /// They get the permissions of both.
    pub(super) fn join_own_alias(
        &mut self,
        content: &dyn Content,
        bytes: &Range<u64>,
        perms: Perms,
        placement: Placement,
    ) -> Result<Option<PageRange>> {
        let len = len_of(bytes);
        let mut aliases = self.aliases(content, bytes, |number| number == self.member.number);
        if let Placement::Replace(start) = placement {
            let replaced = PageRange::covering(start, len).unwrap_or_default();
            aliases.retain(|(part, _)| !replaced.covers(*part));
        }
        if !is_any_writable(&aliases, perms) {
            return Ok(None);
        }
        let range = PageRange::sized(aliases[0].0.start(), len);
        // What a program has made inaccessible must go on faulting.
        let fits = |(part, area): &(PageRange, Area)| {
            range.covers(*part) && (perms.is_empty() || !area.perms.is_empty())
        };
        let is_whole = aliases.iter().map(|(part, _)| part.len()).sum::<usize>() == len;
        if placement != Placement::Anywhere || !is_whole || !aliases.iter().all(fits) {
            return Err(TWO_ADDRESSES);
        }
        for (part, area) in aliases {
            if !area.perms.contains(perms) {
                self.widen(part, area, perms)?;
            }
        }
        let mut rest = range;
        while let Some((part, mut area)) = self.take_first(&mut rest) {
            if let Some(Sharing::Shared { mappers, .. }) = area.sharing_mut() {
                *mappers += 1;
            }
            self.set(part, area);
        }
        Ok(Some(range))
    }

    /// Adds to a shared mapping the permissions of a new one that is to have its addresses.
    fn widen(&mut self, part: PageRange, area: Area, perms: Perms) -> Result<()> {
        let mut allowed = area.clone();
        // The new mapping's descriptor gives the right to write.
        if let Some(Sharing::Shared { access, .. }) = allowed.sharing_mut()
            && *access == SharedAccess::ReadOnly
            && perms.contains(Perms::WRITE)
        {
            *access = SharedAccess::ReadWrite;
        }
        self.set(part, allowed);
        self.protect(part, area.perms | perms)
            .inspect_err(|_| self.set(part, area))
    }

    /// Where a new shared mapping of `bytes` must go to meet those of other processes, and with
    /// what permissions. It gets theirs if they are wider, or the two would have to take turns.
    pub(super) fn follow_aliases(
        &self,
        content: &dyn Content,
        bytes: &Range<u64>,
        perms: Perms,
        placement: Placement,
    ) -> Result<(Placement, Perms)> {
        let aliases = self.other_aliases(content, bytes);
        let mut biases = aliases
            .iter()
            .filter_map(|(_, area)| Some(area.file.as_ref()?.bias));
        let Some(bias) = biases.next() else {
            return Ok((placement, perms));
        };
        let start = bias.wrapping_add(usize::try_from(bytes.start).unwrap_or(usize::MAX));
        let range = PageRange::covering(start, len_of(bytes)).unwrap_or_default();
        let is_allowed = match placement {
            Placement::Anywhere => self.is_free(range),
            Placement::Exactly(wanted) | Placement::Replace(wanted) => wanted == start,
            Placement::Within(window) => window.covers(range) && self.is_free(range),
        };
        if is_allowed && biases.all(|other| other == bias) {
            let theirs = aliases[0].1.perms;
            let is_wider = theirs.contains(perms) && !perms.is_empty();
            let placement = if placement == Placement::Replace(start) {
                placement
            } else {
                Placement::Exactly(start)
            };
            return Ok((placement, if is_wider { theirs } else { perms }));
        }
        if is_any_writable(&aliases, perms) {
            Err(TWO_ADDRESSES)
        } else {
            Ok((placement, perms))
        }
    }

    /// Checks that `part` of a shared mapping may get `perms`, and saves what it would then hide.
    pub(super) fn prepare_shared_for(
        &self,
        perms: Perms,
        part: PageRange,
        file: &FileMap,
    ) -> Result<()> {
        if !perms.contains(Perms::WRITE) {
            return self.write_back(part);
        }
        let is_read_only = matches!(
            file.sharing,
            Sharing::Shared {
                access: SharedAccess::ReadOnly,
                ..
            }
        );
        ensure!(!is_read_only, EACCES, "the file is not open for writing");
        let bytes = file.offset_of(part.start())..file.offset_of(part.end());
        let is_alone = self
            .aliases(&*file.content, &bytes, |_| true)
            .iter()
            .all(|(alias, _)| part.covers(*alias));
        ensure!(
            is_alone,
            EACCES,
            "a writable shared page cannot have two addresses"
        );
        Ok(())
    }
}
