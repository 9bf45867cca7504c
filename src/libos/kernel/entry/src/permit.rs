//! What the host may start and see.

use alloc::format;
use alloc::string::String;
use core::iter;

use bellows_abi::call::{Debugging, Job, Program};
use bellows_abi::config::Config;
use bellows_attest::command;
use linux_raw_sys::errno::{EACCES, EINVAL};

use crate::launch::Refusal;

const SIGN: &str = ", or have the holder of the signing key run `occlum sign-command`";

/// Whether the host may have this done. A server's programs are checked as they come.
pub fn check_job(job: &Job, config: &Config) -> Result<(), String> {
    match job {
        Job::Run(program) => check(program, config).map_err(|refusal| refusal.why),
        // Any host can ask for this, so it is only for an enclave that the host could read anyway.
        Job::Export(_) if !bellows_rt::is_debuggable() => Err(
            "the enclave is not debuggable, so only its own programs may read its files; have one \
             of them copy the files to /host"
                .into(),
        ),
        Job::Export(_) | Job::Serve => Ok(()),
    }
}

/// As much of `asked` as the host may have. All of it shows programs' data.
pub fn debugging(asked: &Debugging, config: &Config) -> Debugging {
    match (bellows_rt::is_debuggable(), config.log_allowed) {
        (true, true) => asked.clone(),
        (true, false) => Debugging {
            core_limit: asked.core_limit,
            ..Debugging::default()
        },
        (false, _) => Debugging::default(),
    }
}

/// Whether the host may start this.
pub fn check(asked: &Program, config: &Config) -> Result<(), Refusal> {
    let refuse = |errno, why| Err(Refusal { errno, why });
    let path = &asked.path;
    let mut strings = iter::once(path).chain(&asked.args).chain(&asked.env);
    if strings.any(|string| string.contains(&0)) {
        return refuse(
            EINVAL,
            "its path, arguments or environment hold a NUL byte; remove it".into(),
        );
    }
    if !path.starts_with(b"/") || components(path).any(|name| name == b"..") {
        return refuse(
            EINVAL,
            "give its absolute path in the image, without `..`".into(),
        );
    }
    let is_under = |entry: &String| {
        let mut names = components(path);
        components(entry.as_bytes()).all(|name| names.next() == Some(name))
    };
    if !config.entry_points.iter().any(is_under) {
        return refuse(
            EACCES,
            format!(
                "it is not under entry_points ({}); add its directory to them in Occlum.json and run \
             `occlum build`",
                config.entry_points.join(", ")
            ),
        );
    }
    let rights = &config.host_rights;
    if config.measured_commands().any(|words| asked.is(words))
        || bellows_rt::is_debuggable()
        || rights.signed_commands && command::is_signed(asked)
    {
        return Ok(());
    }
    let (fault, or_else) = match (rights.signed_commands, &asked.signature) {
        (false, _) => ("is not measured, and process.signed_commands is false", ""),
        (true, None) => ("is neither measured nor signed", SIGN),
        (true, Some(_)) => (
            "is not measured, and its signature is not this build's signer's",
            SIGN,
        ),
    };
    refuse(
        EACCES,
        format!(
            "the enclave is not debuggable, and this command {fault}; list it with all its \
             arguments in process.commands in Occlum.json and run `occlum build`{or_else}"
        ),
    )
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
}
