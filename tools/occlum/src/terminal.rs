//! Lines for the user. A closed stream never causes a panic.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Writes a result to standard output.
pub fn say(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").context("cannot write to standard output")
}

/// Tells of something that does not stop the command.
pub fn warn(line: impl Display) {
    complain(format_args!("warning: {line}"));
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "occlum: {line}");
}
