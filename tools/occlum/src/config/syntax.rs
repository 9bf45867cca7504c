//! The text of `Occlum.json` as a tree that keeps each key's place, and keeps repeated keys.

use anyhow::{Context, Result, bail};
use jsonc_parser::ast::Value;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::de::IgnoredAny;

/// Parses strict JSON. The habits of other formats are refused by name.
pub fn parse(text: &str) -> Result<Value<'_>> {
    let options = ParseOptions {
        allow_comments: false,
        allow_trailing_commas: false,
        ..ParseOptions::default()
    };
    let tree = parse_to_ast(text, &CollectOptions::default(), &options);
    if let Err(error) = &tree {
        let line = error.line_display();
        let is_hash = text.as_bytes().get(error.range().start) == Some(&b'#');
        match error.kind() {
            ParseErrorKind::TrailingCommasNotAllowed => {
                bail!("line {line} has a trailing comma, which JSON does not allow; remove it")
            }
            ParseErrorKind::NestingDepthExceeded => {
                bail!("line {line} nests deeper than the limit of 512")
            }
            kind if is_hash || matches!(kind, ParseErrorKind::CommentsNotAllowed) => {
                bail!("line {line} has a comment, which JSON does not allow; remove it")
            }
            _ => {}
        }
    }
    // The tree's parser lets through more than JSON does.
    serde_json::from_str::<IgnoredAny>(text).context("not valid JSON")?;
    let tree = tree.context("not valid JSON")?;
    tree.value.context("not valid JSON")
}
