//! What the ABI remembers of a region, kept in its reservation's tag.

use bellows_abi::page::{PageRange, Perms};
use bellows_vm::{Kind, Reservation, Tag};

use crate::args::PageType;
use crate::{Errno, Result, require};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Traits: u16 {
        const ON_DEMAND = 1;
        const HAS_HANDLER = 1 << 1;
        /// A stack of the runtime's, or loaded pages that may be one. They are lent while they are RW.
        const GROWS = 1 << 2;
        /// Lazy free may keep its RW pages.
        const MAY_CACHE = 1 << 3;
        const TCS = 1 << 4;
        const SHADOW_STACK = 1 << 5;
        /// The manager's own, which no call can reach.
        const RECORDS = 1 << 6;
        /// Its pages were loaded before start.
        const LOADED = 1 << 7;
        /// Reserved, but with pages, because the stack that freed them was running on them.
        const UNDERFOOT = 1 << 8;
    }
}

impl From<PageType> for Traits {
    fn from(page_type: PageType) -> Self {
        match page_type {
            PageType::Regular => Self::empty(),
            PageType::Tcs => Self::TCS,
            PageType::ShadowStack => Self::SHADOW_STACK,
        }
    }
}

/// A region's fault handler: the addresses of a function and of its argument.
pub type Handler = [usize; 2];

#[derive(Clone, Copy)]
pub struct Terms {
    pub traits: Traits,
    words: [usize; 2],
}

impl Terms {
    pub fn with_handler(traits: Traits, handler: Handler) -> Self {
        Self {
            traits: traits | Traits::HAS_HANDLER,
            words: handler,
        }
    }

    /// Neighbours with different serial numbers stay apart, so no speculation passes from one to another.
    pub fn anonymous(traits: Traits, serial: usize) -> Self {
        Self {
            traits,
            words: [serial, 0],
        }
    }

    pub fn handler(self) -> Option<Handler> {
        self.traits
            .contains(Traits::HAS_HANDLER)
            .then_some(self.words)
    }
}

impl From<Terms> for Tag {
    fn from(terms: Terms) -> Self {
        Self {
            bits: terms.traits.bits(),
            words: terms.words,
        }
    }
}

/// The part of a region that a call is about.
#[derive(Clone, Copy)]
pub struct Part {
    pub range: PageRange,
    pub perms: Perms,
    pub kind: Kind,
    pub terms: Terms,
}

impl Part {
    pub fn has(&self, traits: Traits) -> bool {
        self.terms.traits.contains(traits)
    }

    pub fn is_reserved(&self) -> bool {
        self.kind == Kind::Held
    }

    pub fn is_lent(&self) -> bool {
        self.has(Traits::GROWS) && self.perms == Perms::RW
    }

    /// Fails unless these are ordinary pages that allow `perms`.
    pub(crate) fn check_regular(&self, perms: Perms) -> Result {
        let is_special = self
            .terms
            .traits
            .intersects(Traits::TCS | Traits::SHADOW_STACK);
        let is_allowed = !self.is_reserved() && !is_special && self.perms.contains(perms);
        require(is_allowed, Errno::Access)
    }
}

impl From<Reservation> for Part {
    fn from(reservation: Reservation) -> Self {
        Self {
            range: reservation.range,
            perms: reservation.perms,
            kind: reservation.kind,
            terms: Terms {
                traits: Traits::from_bits_retain(reservation.tag.bits),
                words: reservation.tag.words,
            },
        }
    }
}

impl From<Part> for Reservation {
    fn from(part: Part) -> Self {
        Self {
            range: part.range,
            perms: part.perms,
            kind: part.kind,
            tag: part.terms.into(),
        }
    }
}
