//! A scratch folder that holds an instance, `app`, and whatever host files a test makes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use tempfile::TempDir;

pub struct Sandbox {
    _folder: TempDir,
    root: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let sandbox = Self {
            _folder: folder,
            root,
        };
        succeeds(sandbox.occlum(["new", "app"]).current_dir(&sandbox.root));
        sandbox
    }

    /// The command, in the instance. Sandboxes share a default key, since making one is slow.
    pub fn occlum(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = cargo_bin_cmd!("occlum");
        command.args(args).current_dir(self.path("app")).env_clear();
        command.env("XDG_CONFIG_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    /// `occlum add`, with paths relative to the sandbox.
    pub fn add(&self, paths: &[&str]) -> Command {
        let mut command = self.occlum(["add"]);
        command.args(paths.iter().map(|path| self.path(path)));
        command
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// Where the image has its copy of a path.
    pub fn copy_of(&self, path: &str) -> PathBuf {
        self.path("app/image")
            .join(self.path(path).strip_prefix("/").unwrap())
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write(&self.path(path), content);
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        link(&self.path(path), target);
    }

    /// Replaces some text in `Occlum.json`.
    pub fn configure(&self, old: &str, new: &str) {
        let text = read(self.path("app/Occlum.json"));
        assert!(text.contains(old));
        self.write("app/Occlum.json", text.replace(old, new));
    }
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub fn link(path: &Path, target: impl AsRef<Path>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

#[track_caller]
pub fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

/// Expects status 0, and returns both streams.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.assert().success().get_output().clone();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Expects status 1, and `words` on standard error.
#[track_caller]
pub fn refuses(command: &mut Command, words: &str) {
    let result = command.assert().code(1);
    let message = String::from_utf8_lossy(&result.get_output().stderr);
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}
