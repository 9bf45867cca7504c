//! Prints how many `syscall` sites the rewriter redirects in each file given, and with `--list`
//! the file offset and length of each window.

use std::{env, fs, io};

use bellows_pack::rewrite::find_patches;

fn main() -> io::Result<()> {
    let (flags, paths): (Vec<_>, Vec<_>) = env::args_os().skip(1).partition(|arg| arg == "--list");
    for path in paths {
        let rewrite = find_patches(&fs::read(&path)?);
        let (patched, left) = (rewrite.sites_patched, rewrite.sites_left);
        println!("{}: {patched} of {}", path.display(), patched + left);
        if !flags.is_empty() {
            for site in rewrite.table.segments.iter().flat_map(|s| &s.sites) {
                println!("  {:#x} {}", site.offset, site.len);
            }
        }
    }
    Ok(())
}
