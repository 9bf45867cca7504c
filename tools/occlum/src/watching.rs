//! The flags by which a run or a server is watched.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use bellows_abi::call::{Debugging, TraceFilter};
use bellows_exec::Options;
use bellows_instance::Built;
use clap::Args;
use rustix::process::{Resource, getrlimit};
use syscalls::x86_64::Sysno;

/// Linux keeps no more of a process's name.
const NAME_LEN: usize = 15;

#[derive(Args, Default)]
pub struct WatchingArgs {
    /// Write times, exits and EPC use to FILE at the end, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Serve Prometheus metrics at ADDRESS, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Print system calls: all, those of a list such as openat,read, or all but those of one such as '!futex,poll'
    #[arg(long, value_name = "CALLS", num_args = 0..=1, require_equals = true, default_missing_value = "", value_parser = calls)]
    trace: Option<TraceFilter>,
    /// Print only the calls of the processes with this name or id; it may be repeated
    #[arg(long, value_name = "PROCESS")]
    trace_process: Vec<OsString>,
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text
        .trim()
        .to_socket_addrs()
        .ok()
        .and_then(|mut all| all.next());
    found
        .filter(|it| it.port() != 0)
        .context("give an address and a port, such as 127.0.0.1:9464")
}

fn calls(text: &str) -> Result<TraceFilter> {
    let number = |name: &str| {
        let call: Sysno = name
            .to_ascii_lowercase()
            .parse()
            .map_err(|()| anyhow!("Linux has no system call {name:?}"))?;
        Ok(call.id().cast_unsigned())
    };
    let numbers = |list: &str| -> Result<_> {
        list.split([',', ' '])
            .filter(|it| !it.is_empty())
            .map(number)
            .collect()
    };
    let mut filter = TraceFilter::default();
    match text.trim().strip_prefix('!') {
        Some(list) => filter.except = numbers(list)?,
        None => filter.calls = numbers(text)?,
    }
    Ok(filter)
}

impl WatchingArgs {
    pub fn options(&self) -> Options {
        Options {
            metrics: self.metrics,
            stats: self.stats.clone(),
            crash_reporter: Some(bellows_debug::backtrace::of_enclave),
        }
    }

    /// Tells the enclave what to show. It checks for itself what it may.
    pub fn apply(&self, built: &mut Built) -> Result<()> {
        let is_traced = self.trace.is_some() || !self.trace_process.is_empty();
        ensure!(
            !is_traced
                || built.enclave.identity().debuggable
                    && built.enclave.manifest().config.log_allowed,
            "a trace shows programs' data, so it needs a debuggable enclave that logs; run `occlum build --debug`, with metadata.disable_log not true"
        );
        let processes = self
            .trace_process
            .iter()
            .map(|it| it.as_bytes().iter().copied().take(NAME_LEN).collect());
        built.launch.debugging = Debugging {
            trace: is_traced.then(|| TraceFilter {
                processes: processes.collect(),
                ..self.trace.clone().unwrap_or_default()
            }),
            reports_crashes: true,
            core_limit: getrlimit(Resource::Core).current.unwrap_or(u64::MAX),
        };
        Ok(())
    }
}
