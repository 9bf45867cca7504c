//! Messages as a terminal may get them. Any name in one is escaped here.

use std::fmt::{self, Display, Formatter};

use bellows_abi::text::Escaped;

/// Text whose line breaks are its own, and not a name's. All else in it is escaped.
#[derive(Debug)]
pub struct Lines(pub String);

impl Display for Lines {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.split_inclusive(['\n', '\t']).try_for_each(|piece| {
            let text = piece.trim_end_matches(['\n', '\t']);
            write!(f, "{}{}", Escaped(text), &piece[text.len()..])
        })
    }
}

impl std::error::Error for Lines {}

/// An error and its causes. That is one line, unless one of them is meant to have more.
#[must_use]
pub fn of(error: &anyhow::Error) -> Lines {
    let parts = error.chain().map(|cause| {
        let is_table = matches!(cause.downcast_ref(), Some(bellows_pal::Error::NoSgx(_)));
        if is_table || cause.is::<Lines>() {
            cause.to_string()
        } else {
            Escaped(cause).to_string()
        }
    });
    Lines(parts.collect::<Vec<_>>().join(": "))
}
