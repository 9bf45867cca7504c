//! The kinds of value in `Occlum.json`. Each says what it allows when it is given anything else.

use std::fmt;

use bellows_abi::layout::MAX_ENCLAVE_SIZE;
use bellows_abi::page::PAGE_SIZE;
use serde::de::{Error, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Longer names come first, since each ends in the last.
const UNITS: [(&str, u32); 5] = [("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10), ("B", 0)];
const SIZE_SYNTAX: &str =
    "a size such as \"32MB\": a string of a whole number and B, KB, MB, GB or TB, at most 16TB";

/// A number of bytes. One that is read from a file is rounded up to whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Size {
    fn parse(text: &str) -> Option<Self> {
        let (digits, shift) = UNITS
            .iter()
            .find_map(|&(unit, shift)| Some((text.trim().strip_suffix(unit)?, shift)))?;
        let count: usize = digits.trim_end().parse().ok()?;
        let bytes = count.checked_mul(1 << shift)?;
        (bytes <= MAX_ENCLAVE_SIZE).then(|| Self(bytes.next_multiple_of(PAGE_SIZE)))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exact = |&(_, shift): &(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let (unit, shift) = UNITS.into_iter().find(exact).unwrap_or(("B", 0));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(Self::parse, &[SIZE_SYNTAX]))
    }
}

/// A size in bytes, or `"unlimited"`.
#[derive(Clone, Copy)]
pub struct Limit(pub Option<usize>);

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| match text.trim() {
            "unlimited" => Some(Self(None)),
            size => Size::parse(size).map(|size| Self(Some(size.0))),
        };
        deserializer.deserialize_str(Text(parse, &["\"unlimited\"", SIZE_SYNTAX]))
    }
}

/// A parser of strings, and the forms that it takes.
struct Text<T>(fn(&str) -> Option<T>, &'static [&'static str]);

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.1.join(" or "))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// A variant's name. Whatever is given instead, even a number, the refusal lists the names.
#[derive(Clone, Copy)]
pub struct Name<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Name<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = match Value::deserialize(deserializer)? {
            Value::String(name) => name,
            other => other.to_string(),
        };
        T::deserialize(name.into_deserializer()).map(Self)
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub struct Number<const MIN: u32 = 0, const MAX: u32 = { u32::MAX }>(pub u32);

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Number<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u32(Between(MIN, MAX)).map(Self)
    }
}

struct Between(u32, u32);

impl Visitor<'_> for Between {
    type Value = u32;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from {} to {}", self.0, self.1)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u32, E> {
        u32::try_from(number)
            .ok()
            .filter(|number| (self.0..=self.1).contains(number))
            .ok_or_else(|| E::invalid_value(Unexpected::Unsigned(number), &self))
    }
}
