//! Telling the user what an export leaves out.

use alloc::format;
use alloc::string::String;
use core::fmt;

use bellows_base::errno::Error;
use bellows_base::rt::logging::tell_user;
use linux_raw_sys::errno::{EACCES, EDQUOT, EEXIST, EFBIG, EMFILE, ENOSPC, ENOTDIR, EPERM, EROFS};

/// The most bytes of a path in a message. Escaped, they still fit a line of the log.
const SHOWN_LEN: usize = 128;

pub type Outcome<T> = Result<T, Failure>;

/// Why a file has no faithful copy.
pub enum Failure {
    Refused(&'static str),
    Read(Error),
    Write(Error),
    Attributes(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Read(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errno = match self {
            Self::Refused(why) => return out.write_str(why),
            Self::Read(error) => return out.write_str(error.reason),
            Self::Attributes(Error { errno, .. }) => {
                return write!(
                    out,
                    "it is copied, but without its mode or times (errno {errno})"
                );
            }
            Self::Write(error) => error.errno,
        };
        out.write_str(match errno {
            EEXIST => "the destination has that name already, and nothing is overwritten",
            ENOTDIR => "the destination is not a directory",
            ENOSPC | EDQUOT => "the destination's disk is full",
            EACCES | EPERM | EROFS => "the destination does not permit it",
            EFBIG => "it is too large for the destination's file system",
            EMFILE => "it lies too deep for the limit on open files; raise `ulimit -n`",
            _ => return write!(out, "the host cannot write its copy (errno {errno})"),
        })
    }
}

#[derive(Default)]
pub struct Notes {
    has_failed: bool,
}

impl Notes {
    /// Names a file that no export copies.
    pub fn skip(&self, path: &[u8], why: &str) {
        tell_user(format_args!("skipped {}: {why}", shown(path)));
    }

    pub fn fail(&mut self, path: &[u8], failure: Failure) {
        self.has_failed = true;
        tell_user(format_args!("cannot export {}: {failure}", shown(path)));
    }

    pub fn is_clean(&self) -> bool {
        !self.has_failed
    }
}

/// The end of a path, as text that cannot steer a terminal.
fn shown(path: &[u8]) -> String {
    let cut = path.len().saturating_sub(SHOWN_LEN);
    let dots = if cut > 0 { "..." } else { "" };
    let end = String::from_utf8_lossy(&path[cut..]);
    format!("{dots}{}", end.escape_debug())
}
