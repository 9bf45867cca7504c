//! The `occlum` command, with the test modes.

use std::process::ExitCode;

fn main() -> ExitCode {
    bellows_hostile::install();
    occlum::main()
}
