//! Second mappings of the same shared bytes.
//!
//! An EPC page has one address. So a shared mapping of bytes that are mapped already, by any
//! process, gets the same addresses or fails. Mappings that nobody can write are plain copies.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use bellows_abi::page::{PageRange, Perms};
use bellows_base::errno::{Error, Result};
use bellows_base::{ensure, error};
use bellows_vm::Placement;

use crate::Content;
use crate::area::{Area, FileMap, SharedAccess, Sharing};
use crate::cache::View;
use crate::maps::Maps;
use crate::timeshare::group::{MapsGuard, Outsider};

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

impl MapsGuard<'_> {
    /// The shared mappings of `bytes` of a file, in the spaces whose number passes `select`.
    fn aliases(
        &self,
        content: &dyn Content,
        bytes: &Range<u64>,
        select: impl Fn(u64) -> bool,
    ) -> Aliases {
        let mut aliases = Aliases::new();
        for view in content.cache().views() {
            if let Some(space) = view
                .space
                .upgrade()
                .filter(|space| self.is_in_group(space) && select(space.number))
            {
                self.inspect(&space, |maps| {
                    let parts = maps.parts_of(&view, bytes.clone());
                    aliases.extend(parts.map(|(part, area, _)| (part, area.clone())));
                });
            }
        }
        aliases
    }

    pub(super) fn other_aliases(&self, content: &dyn Content, bytes: &Range<u64>) -> Aliases {
        self.aliases(content, bytes, |number| number != self.space.number)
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
        let mut aliases = self.aliases(content, bytes, |number| number == self.space.number);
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

    /// Checks that `part` of a shared mapping may become writable.
    pub(super) fn check_may_write(&self, part: PageRange, file: &FileMap) -> Result<()> {
        file.check_writable()?;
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

    /// Keeps every other group from mapping the file shared while the result lives, so that this
    /// group's lock covers all of its aliases.
    pub(super) fn lock_aliases(&mut self, content: &dyn Content) -> Result<Arc<View>> {
        let view = content.cache().add_view(self.space, 0);
        let mut spaces = content
            .cache()
            .views()
            .into_iter()
            .filter_map(|it| it.space.upgrade());
        match spaces.find(|space| !self.is_in_group(space)) {
            Some(outsider) => Err(self.needs(Outsider::Space(outsider))),
            None => Ok(view),
        }
    }
}

impl Maps {
    /// Where `view` shows the pages that hold `bytes` of its file.
    fn parts_of<'a>(
        &'a self,
        view: &'a Arc<View>,
        bytes: Range<u64>,
    ) -> impl Iterator<Item = (PageRange, &'a Area, &'a FileMap)> {
        let span = self.memory.span;
        let [start, end] = [bytes.start, bytes.end].map(|offset| {
            let address = i128::from(offset) + view.bias.cast_signed() as i128;
            usize::try_from(address.max(0)).map_or(span.end(), |address| address.min(span.end()))
        });
        let range = PageRange::covering(start, end.saturating_sub(start)).filter(|_| start < end);
        self.within(range.unwrap_or_default())
            .filter_map(move |(part, area)| {
                let file = area.file.as_ref()?;
                let is_ours =
                    matches!(&file.sharing, Sharing::Shared { view: own, .. } if own == view);
                is_ours.then_some((part, area, file))
            })
    }
}
