//! What tuning needs from the host: the signals that stop it, and how busy it is.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{error, fmt, fs, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Notes a signal in place of dying, so that the runs and their files are cleared away first.
pub struct Interrupts(Arc<AtomicUsize>);

/// The error that a noted signal becomes.
#[derive(Debug)]
pub struct Interrupted(u8);

impl Interrupts {
    /// A signal that the caller ignores, as under `nohup`, stays ignored.
    pub fn catch() -> Result<Self> {
        let ignored = u64::from_str_radix(&field("/proc/self/status", "SigIgn:")?, 16)?;
        let caught = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            if ignored & (1 << (signal - 1)) == 0 {
                signal_hook::flag::register_usize(signal, Arc::clone(&caught), signal.try_into()?)?;
            }
        }
        Ok(Self(caught))
    }

    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            0 => Ok(()),
            signal => Err(Interrupted(signal.try_into()?).into()),
        }
    }
}

impl Interrupted {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(128 + self.0)
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("interrupted; nothing was written")
    }
}

impl error::Error for Interrupted {}

/// The bytes that the host could give without swapping.
pub fn available_memory() -> Result<usize> {
    Ok(field("/proc/meminfo", "MemAvailable:")?.parse::<usize>()? << 10)
}

/// Whether other work has kept every processor in use over the last minute.
pub fn is_busy() -> Result<bool> {
    let averages = fs::read_to_string("/proc/loadavg").context("cannot read /proc/loadavg")?;
    let load: f64 = averages.split(' ').next().unwrap_or_default().parse()?;
    Ok(load > thread::available_parallelism()?.get() as f64)
}

/// The word after `name`.
fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let mut words = text.split_whitespace().skip_while(|&word| word != name);
    let word = words
        .nth(1)
        .with_context(|| format!("{path} lacks {name}"))?;
    Ok(word.to_owned())
}
