//! Changes keys in JSON text, and leaves every other byte as it was.
//!
//! The parser gives each key's place. Its own editor is not used, because that reflows an object
//! which was written on one line.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use jsonc_parser::ast::{Object, ObjectProp, Value as Node};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value;

/// A new value for one key.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The names that lead to it from the top.
    pub key: Vec<&'static str>,
    /// `None` removes the key.
    pub value: Option<Value>,
    /// What in the measurements speaks for it.
    pub reason: String,
}

/// Makes the changes, and any objects that they lack. New keys are laid out like their neighbours.
pub fn apply(text: &str, changes: &[Change]) -> Result<String> {
    let mut body = text.trim_start_matches('\u{feff}').to_owned();
    let byte_order_mark = &text[..text.len() - body.len()];
    for Change { key, value, .. } in changes {
        let Some(value) = value else {
            remove(&mut body, key)?;
            continue;
        };
        for depth in 1..key.len() {
            if value_text(&body, &key[..depth]).is_none() {
                set(&mut body, &key[..depth], "{}")?;
            }
        }
        set(&mut body, key, &value.to_string())?;
    }
    Ok([byte_order_mark, &body].concat())
}

/// A key's value as it is written.
pub fn value_text(text: &str, key: &[&str]) -> Option<String> {
    let (name, parents) = key.split_last()?;
    let root = parse(text).ok()?;
    let value = &descend(&root, parents)?.get(name)?.value;
    Some(text[value.start()..value.end()].to_owned())
}

fn parse(text: &str) -> Result<Object<'_>> {
    match parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default())?.value {
        Some(Node::Object(root)) => Ok(root),
        _ => bail!("it is not a JSON object"),
    }
}

fn descend<'a>(root: &'a Object<'a>, names: &[&str]) -> Option<&'a Object<'a>> {
    names
        .iter()
        .try_fold(root, |object, name| object.get_object(name))
}

fn set(text: &mut String, key: &[&str], value: &str) -> Result<()> {
    let (name, parents) = key.split_last().context("a key has no name")?;
    let root = parse(text)?;
    let object = descend(&root, parents)
        .with_context(|| format!("{} is not an object", parents.join(".")))?;
    let (place, new) = match object.get(name) {
        Some(old) => (old.value.start()..old.value.end(), value.to_owned()),
        None => insertion(text, &root, object, name, value),
    };
    text.replace_range(place, &new);
    Ok(())
}

/// Where a new last key of `object` goes, and its text.
fn insertion(
    text: &str,
    root: &Object,
    object: &Object,
    name: &str,
    value: &str,
) -> (Range<usize>, String) {
    let first = root.properties.first();
    let model = object.properties.last().or(first);
    let colon = model.map_or(": ", |model| &text[model.name.end()..model.value.start()]);
    let entry = format!("\"{name}\"{colon}{value}");
    if let Some(last) = object.properties.last() {
        return (
            last.end()..last.end(),
            format!(",{}{entry}", lead(text, last)),
        );
    }
    let inside = object.start() + 1;
    let outer = line_break_before(text, object.start());
    let step = first.map_or("", |first| lead(text, first));
    let step = step.trim_start_matches(['\r', '\n']);
    let new = match outer {
        None => entry,
        Some(outer) if text[inside..object.end()].contains(['\r', '\n']) => {
            format!("{outer}{step}{entry}")
        }
        Some(outer) => format!("{outer}{step}{entry}{outer}"),
    };
    (inside..inside, new)
}

/// The white space before a key, without any empty lines.
fn lead<'a>(text: &'a str, key: &ObjectProp) -> &'a str {
    let before = &text[..key.start()];
    let space = &before[before.trim_end().len()..];
    line_break_before(space, space.len()).unwrap_or(space)
}

/// The line ending and the indentation that begin the line in which `at` lies.
fn line_break_before(text: &str, at: usize) -> Option<&str> {
    let line = text[..at].rfind(['\r', '\n'])? + 1;
    let ending = if text[..line].ends_with("\r\n") { 2 } else { 1 };
    let indentation = at - line - text[line..at].trim_start().len();
    Some(&text[line - ending..line + indentation])
}

fn remove(text: &mut String, key: &[&str]) -> Result<()> {
    let (name, parents) = key.split_last().context("a key has no name")?;
    let root = parse(text)?;
    let Some(object) = descend(&root, parents) else {
        return Ok(());
    };
    let keys = &object.properties;
    let place = match keys.iter().position(|key| key.name.as_str() == *name) {
        None => return Ok(()),
        Some(0) if keys.len() == 1 => object.start() + 1..object.end() - 1,
        Some(0) => keys[0].start()..keys[1].start(),
        Some(at) => keys[at - 1].end()..keys[at].end(),
    };
    text.replace_range(place, "");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, changes: &[(&'static str, Option<u32>)]) -> String {
        let changes = changes.iter().map(|&(key, value)| Change {
            key: key.split('.').collect(),
            value: value.map(Value::from),
            reason: String::new(),
        });
        apply(text, &changes.collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn every_style_of_file_keeps_its_bytes_and_lends_its_layout() {
        let before = "{\n>\"é\": {\"b\": 1e2},\n\n>\"a\": {\n>>\"b\": 1,\n>>\"c\": {}\n>}\n}";
        let after = "{\n>\"é\": {\"b\": 1e2},\n\n>\"a\": {\n>>\"b\": 7,\n>>\"c\": {\n\
                     >>>\"d\": 8,\n>>>\"e\": 9\n>>}\n>},\n>\"f\": {\n>>\"g\": 0\n>}\n}";
        let changes = [("a.b", 7), ("a.c.d", 8), ("a.c.e", 9), ("f.g", 0)];
        let changes = changes.map(|(key, value)| (key, Some(value)));
        for mark in ["", "\u{feff}"] {
            for (ending, step) in [("\n", "  "), ("\r\n", "\t"), ("\r", "    "), ("", "")] {
                for colon in [": ", ":", " : "] {
                    let style = |text: &str| {
                        let text = text.replace('\n', ending).replace('>', step);
                        format!("{mark}{}", text.replace(": ", colon))
                    };
                    assert_eq!(edited(&style(before), &changes), style(after));
                }
            }
        }
    }

    #[test]
    fn an_object_on_one_line_stays_there() {
        assert_eq!(
            edited("{\n  \"a\": { \"b\": 1 }\n}\n", &[("a.c", Some(2))]),
            "{\n  \"a\": { \"b\": 1, \"c\": 2 }\n}\n"
        );
    }

    #[test]
    fn an_empty_object_on_two_lines_gains_one() {
        assert_eq!(
            edited("{\n  \"a\": {\n  }\n}", &[("a.b", Some(1))]),
            "{\n  \"a\": {\n    \"b\": 1\n  }\n}"
        );
    }

    #[test]
    fn a_key_is_found_through_escapes_and_not_in_strings() {
        assert_eq!(
            edited(r#"{"x": "\"a\": 1", "\u0061": 1}"#, &[("a", Some(2))]),
            r#"{"x": "\"a\": 1", "\u0061": 2}"#
        );
    }

    #[test]
    fn removal_takes_one_comma_with_it() {
        let without = |keys: &[&'static str]| {
            let changes: Vec<_> = keys.iter().map(|&key| (key, None)).collect();
            edited(r#"{ "a": 1, "b": 2, "c": 3 }"#, &changes)
        };
        assert_eq!(without(&["a"]), r#"{ "b": 2, "c": 3 }"#);
        assert_eq!(without(&["b", "x", "x.y"]), r#"{ "a": 1, "c": 3 }"#);
        assert_eq!(without(&["c"]), r#"{ "a": 1, "b": 2 }"#);
        assert_eq!(without(&["a", "c", "b"]), "{}");
    }
}
