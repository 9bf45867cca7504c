//! How a run or a server is watched.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bellows_pal::{CrashReporter, Stats};

/// What `run` and `start` have in common.
#[derive(Default)]
pub struct Options {
    /// Where to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// Where to write the figures at the end.
    pub stats: Option<PathBuf>,
    /// What describes crashes.
    pub crash_reporter: Option<CrashReporter>,
}

/// The file of `--stats`. It is made first, so that a bad path costs no run.
pub struct StatsFile(Option<(File, PathBuf)>);

fn unwritable(path: &Path) -> String {
    format!("cannot write the --stats file {}", path.display())
}

impl StatsFile {
    /// Makes it, if `options` name one.
    pub fn create(options: &Options) -> Result<Self> {
        let create = |path: &PathBuf| {
            anyhow::Ok((
                File::create(path).with_context(|| unwritable(path))?,
                path.clone(),
            ))
        };
        options.stats.as_ref().map(create).transpose().map(Self)
    }

    /// Fills it.
    pub fn write(self, stats: &Stats) -> Result<()> {
        let Some((mut file, path)) = self.0 else {
            return Ok(());
        };
        writeln!(file, "{}", serde_json::to_string_pretty(stats)?)
            .with_context(|| unwritable(&path))
    }
}
