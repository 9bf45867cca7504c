//! The three kinds of file system, file locks and pipes, on the fake host.

mod locks;
mod mappings;
mod names;
mod pipes;
mod system;

/// A folder in the store, one in memory and one of the host.
const FOLDERS: [&str; 3] = ["", "/mem", "/host"];
