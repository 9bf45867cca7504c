//! Lines for the user. Whatever names they hold are escaped, and a closed stream never causes a
//! panic.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Error, Result};
use bellows_abi::text::Escaped;
use bellows_instance::message::{self, Lines};

/// Writes a result of one line to standard output.
pub fn say(line: impl Display) -> Result<()> {
    say_lines(Escaped(line))
}

/// The same for a table or a script, whose line breaks stay.
pub fn say_lines(text: impl Display) -> Result<()> {
    let text = Lines(text.to_string());
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}

/// Tells of something that does not stop the command.
pub fn warn(line: impl Display) {
    complain(format_args!("warning: {line}"));
}

/// Writes one line to standard error.
pub fn complain(line: impl Display) {
    complain_lines(format_args!("occlum: {}", Escaped(line)));
}

/// Tells why the command stops.
pub fn report(error: &Error) {
    complain_lines(format_args!("occlum: {}", message::of(error)));
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn complain_lines(text: impl Display) {
    // Standard error has no buffer, and a message should reach it in one piece.
    let text = format!("{}\n", Lines(text.to_string()));
    _ = io::stderr().write_all(text.as_bytes());
}
