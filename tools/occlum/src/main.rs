//! The `occlum` command.

fn main() -> std::process::ExitCode {
    occlum::main()
}
