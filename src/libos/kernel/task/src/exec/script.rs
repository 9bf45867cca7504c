//! The `#!` line of a script.

use bellows_base::ensure;
use bellows_base::errno::Result;

use super::HEAD_SIZE;

pub struct Script<'a> {
    pub interpreter: &'a [u8],
    /// The rest of the line, which is one argument whatever blanks it holds.
    pub argument: Option<&'a [u8]>,
}

impl<'a> Script<'a> {
    /// `None` if the file is no script. A line that is too long loses the end of its argument.
    pub fn parse(head: &'a [u8; HEAD_SIZE]) -> Result<Option<Self>> {
        let Some(text) = head.strip_prefix(b"#!") else {
            return Ok(None);
        };
        let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
        let line = trim(&text[..end.unwrap_or(text.len() - 1)]);
        let (interpreter, rest) =
            line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
        ensure!(
            !interpreter.is_empty(),
            ENOEXEC,
            "the #! line names no interpreter"
        );
        let is_whole = end.is_some() || text.iter().skip_while(|b| is_blank(b)).any(is_blank);
        ensure!(is_whole, ENOEXEC, "the #! line is longer than 255 bytes");
        let argument = Some(trim(rest)).filter(|argument| !argument.is_empty());
        Ok(Some(Self {
            interpreter,
            argument,
        }))
    }
}

/// A carriage return is not one, so `trim_ascii` would find interpreters that Linux does not.
fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = text {
        text = rest;
    }
    text
}
