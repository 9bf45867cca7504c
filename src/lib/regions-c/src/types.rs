//! The header's structures.

use std::time::Duration;

use regions::{AccessorId, Error, Identity, Permissions, Region, Stats};

/// `struct region_name`. Its booleans are bytes here, since C lets them hold anything.
#[repr(C)]
pub struct Name {
    signer: [u8; 32],
    measurement: [u8; 32],
    product_id: u16,
    least_version: u16,
    has_measurement: u8,
    has_product_id: u8,
}

impl Name {
    /// A field without its flag would silently name more enclaves than were meant.
    pub fn parse(&self) -> Result<regions::Name, Error> {
        let name = regions::Name {
            signer: self.signer,
            measurement: (self.has_measurement != 0).then_some(self.measurement),
            product_id: (self.has_product_id != 0).then_some(self.product_id),
            least_version: self.least_version,
        };
        let is_meant = name.measurement.unwrap_or_default() == self.measurement
            && name.product_id.unwrap_or(0) == self.product_id;
        is_meant.then_some(name).ok_or(Error::Invalid(
            "a name's measurement or product_id counts only with its has_ flag; set that",
        ))
    }
}

/// `struct region_accessor`.
#[repr(C)]
pub struct Accessor {
    id: AccessorId,
    identity: Identity,
    maximum: u32,
}

impl From<regions::Accessor> for Accessor {
    fn from(
        regions::Accessor {
            id,
            identity,
            maximum,
        }: regions::Accessor,
    ) -> Self {
        Self {
            id,
            identity,
            maximum: maximum.bits(),
        }
    }
}

/// `struct region_info`.
#[repr(C)]
pub struct Info {
    size: usize,
    own: Accessor,
    view: u32,
    stats: Stats,
}

impl From<&Region> for Info {
    fn from(region: &Region) -> Self {
        Self {
            size: region.size(),
            own: region.accessor().into(),
            view: region.view().bits(),
            stats: region.stats(),
        }
    }
}

pub fn permissions(bits: u32) -> Result<Permissions, Error> {
    Permissions::from_bits(bits).ok_or(Error::Invalid(
        "permissions must be REGION_READ, REGION_WRITE and REGION_LOCK",
    ))
}

pub fn timeout(milliseconds: i64) -> Duration {
    milliseconds
        .try_into()
        .map_or(Duration::MAX, Duration::from_millis)
}
