//! The programs that a `#!` line starts.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// As much of the line as Linux reads.
const MAX_LINE: u64 = 256;

/// A script's interpreter and, if that is `env`, the program that it finds in `search`. A program
/// that is in none of those folders is given as if it were in the last.
pub fn interpreters(script: &Path, search: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let mut start = Vec::new();
    File::open(script)?.take(MAX_LINE).read_to_end(&mut start)?;
    let Some(rest) = start.strip_prefix(b"#!") else {
        return Ok(Vec::new());
    };
    let line = rest.split(|&byte| byte == b'\n').next().unwrap_or(rest);
    let mut words = line
        .split(|byte| b" \t".contains(byte))
        .filter(|word| !word.is_empty());
    let Some(interpreter) = words
        .next()
        .map(|word| Path::new("/").join(OsStr::from_bytes(word)))
    else {
        return Ok(Vec::new());
    };
    let program = words
        .find(|word| !word.starts_with(b"-") && !word.contains(&b'='))
        .filter(|_| interpreter.ends_with("env"))
        .and_then(|name| {
            let mut paths = search
                .iter()
                .map(|folder| folder.join(OsStr::from_bytes(name)));
            paths
                .clone()
                .find(|path| path.is_file())
                .or(paths.next_back())
        });
    Ok([interpreter].into_iter().chain(program).collect())
}
