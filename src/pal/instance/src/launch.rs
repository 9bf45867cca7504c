//! What an enclave is told of its caller's surroundings.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use bellows_abi::call::{LogLevel, ResolverFiles};

pub(crate) fn resolver_files() -> ResolverFiles {
    ResolverFiles {
        hosts: resolver_file("/etc/hosts"),
        hostname: resolver_file("/etc/hostname"),
        resolv_conf: resolver_file("/etc/resolv.conf"),
    }
}

/// One of the host's files, unless it is unreadable or too long for the enclave.
fn resolver_file(path: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)
        .ok()?
        .take(ResolverFiles::MAX_LEN as u64 + 1);
    file.read_to_end(&mut bytes).ok()?;
    (bytes.len() <= ResolverFiles::MAX_LEN).then_some(bytes)
}

/// Those of the caller's variables that `env.untrusted` names, as `NAME=value`.
pub fn passed_variables(
    caller: impl Iterator<Item = (OsString, OsString)>,
    allowed: &[String],
) -> Vec<Vec<u8>> {
    caller
        .filter(|(name, _)| allowed.iter().any(|allowed| name == allowed.as_str()))
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat())
        .collect()
}

/// What `OCCLUM_LOG_LEVEL` asks for.
pub fn requested_log_level() -> LogLevel {
    log_level(&env::var("OCCLUM_LOG_LEVEL").unwrap_or_default())
}

/// The level that Occlum knows by this name.
pub fn log_level(name: &str) -> LogLevel {
    match name.to_ascii_lowercase().as_str() {
        "error" | "panic" | "fatal" => LogLevel::Error,
        "warn" | "warning" => LogLevel::Warn,
        "info" => LogLevel::Info,
        "debug" => LogLevel::Debug,
        "trace" => LogLevel::Trace,
        _ => LogLevel::Off,
    }
}

#[cfg(test)]
mod tests {
    use bellows_abi::call::LogLevel;

    use super::{log_level, passed_variables};

    #[test]
    fn only_variables_named_exactly_are_passed() {
        let caller = [("TZ", "a=b"), ("TZDIR", "x"), ("tz", "x"), ("EMPTY", "")];
        let caller = caller
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        let allowed = ["TZ", "EMPTY", "UNSET"].map(String::from);
        assert_eq!(
            passed_variables(caller, &allowed),
            [&b"TZ=a=b"[..], b"EMPTY="]
        );
    }

    #[test]
    fn log_levels_follow_occlum() {
        assert_eq!(log_level("FATAL"), LogLevel::Error);
        assert_eq!(log_level("Warning"), LogLevel::Warn);
        assert_eq!(log_level("trace"), LogLevel::Trace);
        assert_eq!(log_level("loud"), LogLevel::Off);
    }
}
