//! The kinds of value in `Occlum.json`. Each says what it allows when it is given anything else.

use std::fmt;

use bellows_abi::layout::MAX_ENCLAVE_SIZE;
use bellows_abi::page::PAGE_SIZE;
use serde::de::{Error, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Each unit's letter and its power of two, largest first.
const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];
/// What may follow the letter. Whichever does, the unit is a power of 1024.
const UNIT_ENDINGS: [&str; 4] = ["", "B", "I", "IB"];
const SIZE_SYNTAX: &str = "a size such as \"32MB\" or \"1.5GB\": a string of a number and B, KB, \
                           MB, GB or TB, at most 16TB";

/// A number of bytes. One that is read from a file is rounded up to whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl Size {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let shift = match &text[number.len()..] {
            "B" => 0,
            // Any other bare number could be bytes or megabytes.
            "" if number == "0" => 0,
            unit => UNITS.into_iter().find_map(|(letter, shift)| {
                UNIT_ENDINGS
                    .contains(&unit.strip_prefix(letter)?)
                    .then_some(shift)
            })?,
        };
        let number = number.trim_end();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        let bytes = usize::try_from(digits.checked_mul(1 << shift)?.div_ceil(scale)).ok()?;
        (bytes <= MAX_ENCLAVE_SIZE).then(|| Self(bytes.next_multiple_of(PAGE_SIZE)))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exact = |&(_, shift): &(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let (letter, shift) = UNITS.into_iter().find(exact).unwrap_or(("", 0));
        write!(f, "{}{letter}B", self.0 >> shift)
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
            word if word.eq_ignore_ascii_case("unlimited") => Some(Self(None)),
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
