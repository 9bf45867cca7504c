//! An instance in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use bellows_pal::SignedEnclave;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::artefacts::{Program, occlum, signing_key, source, work_folder};
use crate::machine::Machine;
use crate::outcome::Outcome;
use crate::run::Run;
use crate::running::Running;

/// An instance made by `occlum new`. Dropping it deletes it and the folder around it.
pub struct Instance {
    parent: TempDir,
    pub(crate) machine: Machine,
}

impl Instance {
    /// Makes an instance with the default template and these programs. It is not built.
    pub fn new<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Self {
        let parent = TempDir::new_in(work_folder()).unwrap();
        let instance = Self {
            parent,
            machine: Machine::chosen(),
        };
        Outcome::of(Command::new(occlum()).arg("new").arg(instance.path(""))).success();
        for program in programs {
            // This brings the loader and libraries, but leaves the program outside entry_points.
            instance.add(&[program.host_path.to_str().unwrap()]);
            let target = instance.path(&format!("image{}", program.path));
            fs::copy(&program.host_path, target).unwrap();
        }
        instance
    }

    /// Makes an instance of a container image's archive. It is not built.
    pub fn from_image(archive: &str, flags: &[&str]) -> Self {
        let instance = Self {
            parent: TempDir::new_in(work_folder()).unwrap(),
            machine: Machine::chosen(),
        };
        let mut command = Command::new(occlum());
        command.arg("new").arg(instance.path(""));
        Outcome::of(command.args(["--from-image", archive]).args(flags)).success();
        instance
    }

    /// Builds and runs on this machine, in place of the one that the environment names.
    #[must_use]
    pub fn on(self, machine: Machine) -> Self {
        if machine != self.machine {
            println!("machine: {machine:?}");
        }
        Self { machine, ..self }
    }

    /// Leaves the folder in place when this is dropped.
    pub fn keep(&mut self) {
        self.parent.disable_cleanup(true);
    }

    /// The host path of a file of the instance, which programs see under `/host`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.parent.path().join("app").join(relative)
    }

    /// Writes a file of the instance, and makes its folders.
    pub fn write(&self, relative: &str, contents: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Runs `occlum add`.
    pub fn add(&self, paths: &[&str]) {
        Outcome::of(self.command("add").args(paths)).success();
    }

    /// Sets a dotted key of `Occlum.json`, in which a number is an index.
    pub fn set(&self, key: &str, value: impl Into<Value>) -> &Self {
        let text = fs::read(self.path("Occlum.json")).unwrap();
        let mut config: Value = serde_json::from_slice(&text).unwrap();
        let place = key
            .split('.')
            .fold(&mut config, |at, name| match name.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[name],
            });
        *place = value.into();
        self.write("Occlum.json", &config.to_string());
        self
    }

    /// Adds an entry to `mount`.
    pub fn mount(&self, entry: Value) -> &Self {
        let text = fs::read(self.path("Occlum.json")).unwrap();
        let mut config: Value = serde_json::from_slice(&text).unwrap();
        config["mount"].as_array_mut().unwrap().push(entry);
        self.write("Occlum.json", &config.to_string());
        self
    }

    /// Sets a key of `resource_limits.edmm`.
    pub fn tune(&self, key: &str, value: impl Into<Value>) -> &Self {
        self.set(&format!("resource_limits.edmm.{key}"), value)
    }

    /// Sets an option of the root's writable layer.
    pub fn set_layer(&self, option: &str, value: impl Into<Value>) -> &Self {
        self.set(&format!("mount.0.options.layers.1.options.{option}"), value)
    }

    /// The host file of the root's writable layer.
    pub fn store(&self) -> PathBuf {
        self.path("run/mount/__ROOT/store")
    }

    /// Deletes what programs have written to that layer.
    pub fn forget_files(&self) {
        if self.store().exists() {
            fs::remove_file(self.store()).unwrap();
        }
    }

    /// Runs `occlum build`.
    pub fn build(&self) -> &Self {
        self.build_signed_by(&signing_key())
    }

    /// Runs `occlum build` with this key, in place of the one that all tests share.
    pub fn build_signed_by(&self, key: &Path) -> &Self {
        Outcome::of(self.command("build").arg("--sign-key").arg(key)).success();
        self
    }

    /// Builds with this policy, and names it in the output of a failing test.
    pub fn build_with(&self, policy: &str) -> &Self {
        println!("policy: {policy}");
        self.tune("policy", policy).build()
    }

    /// What `occlum print` gives.
    pub fn print(&self, what: &str) -> String {
        Outcome::of(self.command("print").arg(what))
            .success()
            .stdout
    }

    /// Runs any subcommand, on the instance's machine.
    pub fn occlum(&self, subcommand: &str, args: &[&str]) -> Outcome {
        let mut command = self.command(subcommand);
        self.machine.preload(&mut command);
        Outcome::of(command.args(args))
    }

    /// Starts any subcommand, and leaves its standard input open.
    pub fn spawn(&self, subcommand: &str, args: &[&str]) -> Running {
        let mut command = self.command(subcommand);
        self.machine.preload(&mut command);
        Running::start(command.args(args))
    }

    /// Runs a shell script in the instance's folder, in which `$OCCLUM` is the command.
    pub fn script(&self, text: &str) -> Outcome {
        let mut shell = Command::new("/bin/sh");
        shell.current_dir(self.path("")).env("OCCLUM", occlum());
        shell.env("SGX_MODE", self.machine.sgx_mode());
        shell.env_remove("OCCLUM_LOG_LEVEL");
        self.machine.preload(&mut shell);
        Outcome::of(shell.args(["-ec", text]))
    }

    /// The same, on a disk that has room for as many bytes of the root's store as the instance's
    /// file `disk-size` says, whenever that exists.
    pub fn script_on_a_small_disk(&self, text: &str) -> Outcome {
        self.script(&format!(
            r#"gcc '@{}' -shared -fPIC '{}' -o ../small_disk.so
               export DISK_SIZE="$PWD/disk-size" LD_PRELOAD="$PWD/../small_disk.so $LD_PRELOAD"
               {text}"#,
            source("compile_flags.txt").display(),
            source("small_disk.c").display(),
        ))
    }

    /// Runs `occlum tune`.
    pub fn run_tune(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.command("tune").args(args))
    }

    /// What the last build signed.
    pub fn signed_enclave(&self) -> SignedEnclave {
        let file = fs::read(self.path("build/current/enclave.signed")).unwrap();
        SignedEnclave::from_bytes(&file).unwrap()
    }

    /// Prepares `occlum run`.
    pub fn run(&self) -> Run<'_> {
        Run::new(self, &occlum())
    }

    /// The same with the command that has the test modes, which is built beside the product's.
    pub fn run_with_modes(&self) -> Run<'_> {
        Run::new(self, &occlum().with_file_name("occlum-hostile"))
    }

    pub(crate) fn command(&self, subcommand: &str) -> Command {
        self.command_of(&occlum(), subcommand)
    }

    pub(crate) fn command_of(&self, occlum: &Path, subcommand: &str) -> Command {
        // A debuggable enclave inherits it, and tests crash on purpose.
        let limit = Rlimit {
            current: Some(0),
            ..getrlimit(Resource::Core)
        };
        setrlimit(Resource::Core, limit).unwrap();
        let mut command = Command::new(occlum);
        command.current_dir(self.path("")).arg(subcommand);
        command.env("SGX_MODE", self.machine.sgx_mode());
        command.env_remove("OCCLUM_LOG_LEVEL").env_remove("EXAMPLE");
        command
    }
}
