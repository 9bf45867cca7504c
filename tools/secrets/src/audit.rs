//! The audit log: one line of JSON for each event, in a file and on standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use bellows_abi::text::Escaped;
use serde_json::Value;

pub struct Audit(PathBuf);

impl Audit {
    pub fn open(path: &Path) -> Result<Self> {
        let audit = Self(path.into());
        audit.append(b"").map(|()| audit)
    }

    /// Adds the time to `event`, and makes it durable.
    pub fn write(&self, mut event: Value) -> Result<()> {
        event["time"] = humantime::format_rfc3339_seconds(SystemTime::now())
            .to_string()
            .into();
        self.append(format!("{event}\n").as_bytes())?;
        _ = writeln!(io::stdout(), "{}", Escaped(event));
        Ok(())
    }

    /// The file is opened each time, so that it can be rotated.
    fn append(&self, bytes: &[u8]) -> Result<()> {
        let append = || {
            let mut file = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&self.0)?;
            file.write_all(bytes)?;
            file.sync_data()
        };
        append().with_context(|| format!("cannot write {}", self.0.display()))
    }
}
