//! `occlum backtrace`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::instance::Instance;
use crate::terminal::say_lines;

const MAX_LEN: u64 = 1 << 30;

pub fn backtrace(file: &Path) -> Result<()> {
    let image = Instance::current()?.image_folder();
    let describe = || {
        let found = fs::metadata(file)?;
        ensure!(found.is_file(), "it is not a regular file");
        ensure!(
            found.len() <= MAX_LEN,
            "it is larger than the limit of 1GB; open it with `occlum gdb --core`"
        );
        bellows_debug::backtrace::of_image(&image, &fs::read(file)?)
    };
    say_lines(describe().with_context(|| format!("cannot read {}", file.display()))?)
}
