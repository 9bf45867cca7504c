//! Finds the keys that the schema lacks. One that resembles a key of the schema, in any place, is
//! refused with the key that was meant. The others are only warned of, since Occlum ignores them.

use std::collections::HashMap;

use anyhow::{Result, bail};
use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;
use serde::de::value::Error;
use serde::de::{Error as _, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::schema::{
    Attestation, Edmm, Env, Feature, KeyServer, KssId, Metadata, MountEntry, MountOptions, Process,
    ResourceLimits, Settings, Tls,
};

/// Stands for a mount entry, where a key that belongs in one is found outside any.
const ANY_ENTRY: &str = "mount[N]";
/// Shorter names are too much alike to be told from each other by a letter.
const LEAST_FOR_ONE_SLIP: usize = 4;
const LEAST_FOR_TWO_SLIPS: usize = 8;
/// The shortest start of a name that is taken for it, as `debug` is for `debuggable`.
const LEAST_PREFIX: usize = 5;

/// An object of the schema: its path, and its keys.
type Section = (String, &'static [&'static str]);

/// The objects of the schema, with those of the mount entry at `entry`. Where two have the same
/// key, the earlier is the one to suggest.
fn sections(entry: &str) -> [Section; 14] {
    [
        (String::new(), keys_of::<Settings>()),
        ("resource_limits".into(), keys_of::<ResourceLimits>()),
        ("resource_limits.edmm".into(), keys_of::<Edmm>()),
        ("process".into(), keys_of::<Process>()),
        ("env".into(), keys_of::<Env>()),
        ("feature".into(), keys_of::<Feature>()),
        ("metadata".into(), keys_of::<Metadata>()),
        ("metadata.family_id".into(), keys_of::<KssId>()),
        ("metadata.ext_prod_id".into(), keys_of::<KssId>()),
        ("attestation".into(), keys_of::<Attestation>()),
        ("attestation.tls".into(), keys_of::<Tls>()),
        ("attestation.key_server".into(), keys_of::<KeyServer>()),
        (entry.into(), keys_of::<MountEntry>()),
        (join(entry, "options"), keys_of::<MountOptions>()),
    ]
}

/// Checks every key of `file`, the tree of `text`, and returns the paths of those that resemble
/// none of the schema.
pub fn check(text: &str, file: &Value) -> Result<Vec<String>> {
    let mut walk = Walk {
        text,
        unknown: Vec::new(),
    };
    if let Value::Object(file) = file {
        walk.object(file, "", ANY_ENTRY)?;
    }
    Ok(walk.unknown)
}

struct Walk<'a> {
    text: &'a str,
    unknown: Vec<String>,
}

impl Walk<'_> {
    /// `entry` is the path of the innermost mount entry around `object`.
    fn object(&mut self, object: &Object, path: &str, entry: &str) -> Result<()> {
        let sections = sections(entry);
        // Where the schema has no object, it is the value that gets refused.
        let Some((_, keys)) = sections.iter().find(|(at, _)| at == path) else {
            return Ok(());
        };
        let mut seen = HashMap::new();
        for property in &object.properties {
            let (name, start) = (property.name.as_str(), property.start());
            let key = join(path, name);
            if !keys.contains(&name) {
                if let Some(meant) = meant(name, path, &sections) {
                    bail!(
                        "line {}: {key} is not a setting; did you mean {meant}? Correct or remove it",
                        self.line(start)
                    );
                }
                self.unknown.push(key);
                continue;
            }
            if let Some(first) = seen.insert(name, start) {
                let [first, second] = [first, start].map(|start| self.line(start));
                bail!("{key} is given twice, at lines {first} and {second}; keep one");
            }
            match &property.value {
                Value::Object(inner) => self.object(inner, &key, entry)?,
                Value::Array(list) if matches!(name, "mount" | "layers") => {
                    for (index, item) in list.elements.iter().enumerate() {
                        if let Value::Object(inner) = item {
                            let entry = format!("{key}[{index}]");
                            self.object(inner, &entry, &entry)?;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn line(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

/// The key that is most like `name`, which was found in the object at `path`.
fn meant(name: &str, path: &str, sections: &[Section]) -> Option<String> {
    // These mark a note, or a setting that is put aside on purpose.
    if name.starts_with(['_', '/', '#', '$']) {
        return None;
    }
    // A whole path may have been written as one key.
    let name = folded(name.rsplit('.').next()?);
    let keys = sections
        .iter()
        .flat_map(|(at, keys)| keys.iter().map(move |key| (at, key)));
    let alike = keys.filter_map(|(at, key)| {
        let (known, is_elsewhere) = (folded(key), at != path);
        let is_cut_short = !is_elsewhere && name.len() >= LEAST_PREFIX && known.starts_with(&name);
        let slips = slips(&name, &known).or(is_cut_short.then_some(usize::MAX))?;
        Some(((slips, is_elsewhere), join(at, key)))
    });
    alike.min_by_key(|(rank, _)| *rank).map(|(_, key)| key)
}

/// A name without its case and its separators, so that `commitLimit` is `commit_limit`.
fn folded(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_lowercase()
}

/// How many slips of the hand make one name the other, if few enough do.
fn slips(name: &str, known: &str) -> Option<usize> {
    let most = match name.len().max(known.len()) {
        LEAST_FOR_TWO_SLIPS.. => 2,
        LEAST_FOR_ONE_SLIP.. => 1,
        _ => 0,
    };
    let is_near = name.chars().count().abs_diff(known.len()) <= most;
    let slips = is_near.then(|| strsim::osa_distance(name, known));
    slips.filter(|&slips| slips <= most)
}

/// The keys of a struct of the schema, as its `Deserialize` announces them.
fn keys_of<'de, T: Deserialize<'de>>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    _ = T::deserialize(KeysOnly(&mut keys));
    keys
}

/// Notes the keys that it is asked for, and gives no value.
struct KeysOnly<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for KeysOnly<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
