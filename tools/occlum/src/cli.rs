//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use bellows_instance::Emulation;
use bellows_pal::HostRead;
use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::backup::BackupArgs;
use crate::bom::BomArgs;
use crate::completions::CompletionsArgs;
use crate::config::{Edmm, Size};
use crate::gdb::GdbArgs;
use crate::image_key::KeyArg;
use crate::import::ImportArgs;
use crate::kss::KssArgs;
use crate::mode::SgxMode;
use crate::mount::MountArgs;
use crate::package::PackageArgs;
use crate::print::PrintArgs;
use crate::sdk_patch::SdkPatchArgs;
use crate::secrets::SecretsCommand;
use crate::server::{ExecArgs, StartArgs, StatusArgs, StopArgs};
use crate::sign_command::{SignCommandArgs, SignerArg};
use crate::top::TopArgs;
use crate::tune::TuneArgs;
use crate::update::UpdateArgs;
use crate::verify::VerifyArgs;
use crate::watching::WatchingArgs;

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (Bellows)");

const LEAST_EPC: Size = Size(1 << 20);

/// Occlum's flags that Bellows lacks, and what to do without them.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (
        &["--init-ra"],
        "run `occlum secrets serve`, and name it under attestation.key_server in Occlum.json, as docs/attestation.md shows",
    ),
    (
        &["--sign-tool"],
        "it signs enclaves itself, with --sign-key if given",
    ),
];

/// Runs Linux programs in an Intel SGX2 enclave, on the Bellows library OS.
///
/// Every command but `new`, `copy-bom`, `completions`, `gen-image-key`, `sdk-patch`, `verify`, `secrets` and `doctor` acts on the instance in the current folder.
#[derive(Parser)]
#[command(name = "occlum", version = VERSION)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a folder and initialise it as an instance
    New {
        /// A path that does not exist yet
        dir: PathBuf,
        #[command(flatten)]
        image: ImportArgs,
    },
    /// Initialise the current folder as an instance
    Init,
    /// Copy host files or folders into image/, with their links, loader and libraries
    Add {
        /// Each lands at the same absolute path in the image
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Copy the files that a YAML bill of materials lists into an image, as `copy_bom` does
    CopyBom(BomArgs),
    /// Check Occlum.json, pack image/ and sign the enclave
    Build(BuildArgs),
    /// Run a program in the enclave and exit with its status
    Run(RunArgs),
    /// Start a server that keeps the enclave running, for `exec`
    Start(StartArgs),
    /// Run a program in the running enclave and exit with its status
    Exec(ExecArgs),
    /// End the server's programs, commit the stores and end the server
    Stop(StopArgs),
    /// Print `initialized`, `built` or `running`
    Status(StatusArgs),
    /// Show the running enclave's memory, exits and processes, live
    Top(TopArgs),
    /// Debug a program in a debuggable enclave, with gdb
    Gdb(GdbArgs),
    /// Print the backtrace of a crash report or a core file, by the files in image/
    Backtrace {
        /// A file from process.crash_folder, or a core file
        file: PathBuf,
    },
    /// Show a debuggable instance's files in a folder, until Ctrl-C
    Mount(MountArgs),
    /// Run an ordinary program, and lend it idle EPC when memory is short. This protects nothing
    Lend(LendArgs),
    /// Replace image/ with a new version of a container image, and keep the settings and stores
    Update(UpdateArgs),
    /// Copy the stores as they are at one moment, even while the enclave runs
    Backup(BackupArgs),
    /// Put the stores of a backup in place, and set the present ones aside
    Restore {
        /// What `occlum backup` has made
        folder: PathBuf,
    },
    /// Copy a file or a tree out of a debuggable instance, as its programs see it
    Export(ExportArgs),
    /// Write the last build and the runtime as an archive or a container image
    Package(PackageArgs),
    /// Make a random key for `build --image-key`
    GenImageKey {
        /// A path that does not exist yet
        file: PathBuf,
    },
    /// Run a program many times on the emulator, and recommend memory settings for it
    Tune(TuneArgs),
    /// Copy the Intel SGX SDK's runtime archive, with Bellows's memory manager in place of its own
    SdkPatch(SdkPatchArgs),
    /// Print an identity of the built enclave, or a policy for it
    Print(PrintArgs),
    /// Print a line for the file `signed-commands`, which lets a host without the key run one command
    #[command(name = "sign-command")]
    Sign(SignCommandArgs),
    /// Check a quote, an RA-TLS certificate or a TLS server against a policy
    Verify(VerifyArgs),
    /// Run the key server that gives secrets to attested enclaves
    #[command(subcommand)]
    Secrets(SecretsCommand),
    /// Print a script that completes this command in a shell
    Completions(CompletionsArgs),
    /// Check whether this machine can run enclaves in hardware mode
    Doctor {
        /// Measure what SGX events cost here, and end with a file for `run --costs`
        #[arg(long)]
        measure: bool,
    },
}

#[derive(Args)]
pub struct BuildArgs {
    /// Read every file and sign again, even if nothing seems to have changed
    #[arg(short, long)]
    pub force: bool,
    /// Make the enclave debuggable, so that its host can read it and run any command
    #[arg(long)]
    pub debug: bool,
    /// Erase the files that programs have stored, in every store that Occlum.json names
    #[arg(long)]
    pub reset: bool,
    /// An RSA-3072 key with exponent 3, in PEM form [default: one made at the first build]
    #[arg(long, value_name = "FILE")]
    pub sign_key: Option<PathBuf>,
    /// Encrypt the image with a key from `gen-image-key`
    #[arg(long, value_name = "FILE")]
    pub image_key: Option<PathBuf>,
    /// Store that key in the signed enclave: runs need none, and anyone with build/ can read it
    #[arg(long, requires = "image_key")]
    pub buildin_image_key: bool,
    /// HW for SGX hardware, SIM for the emulator [default: $SGX_MODE, or else HW]
    #[arg(long, value_name = "MODE")]
    pub sgx_mode: Option<SgxMode>,
    /// Y turns EDMM on, whatever Occlum.json says
    #[arg(long, value_name = "Y|N")]
    pub enable_edmm: Option<Edmm>,
}

#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub key: KeyArg,
    /// An absolute path in the enclave
    pub path: OsString,
    /// A host folder to copy into, or a new name for the copy
    pub dest: PathBuf,
}

#[derive(Args, Default)]
pub struct RunArgs {
    #[command(flatten)]
    pub kss: KssArgs,
    #[command(flatten)]
    pub key: KeyArg,
    #[command(flatten)]
    pub emulator: EmulatorArgs,
    #[command(flatten)]
    pub signer: SignerArg,
    #[command(flatten)]
    pub resctrl: ResctrlArg,
    #[command(flatten)]
    pub watching: WatchingArgs,
    /// Add EPC use over time to the --stats file
    #[arg(long, requires = "stats")]
    pub timeline: bool,
    /// Make FILE once the program listens on a TCP socket; `tune --load` waits for that
    #[arg(long, value_name = "FILE", hide = true)]
    pub listening: Option<PathBuf>,
    /// The program's absolute path in the image, then its arguments [default: process.default_command]
    #[arg(trailing_var_arg = true, value_names = ["PATH", "ARGS"], num_args = 1..)]
    pub command: Vec<OsString>,
}

#[derive(Args, Default)]
pub struct ResctrlArg {
    /// Confine the host's workers to a quarter of the last-level cache [default: /sys/fs/resctrl]
    #[arg(long, value_name = "MOUNT", num_args = 0..=1, require_equals = true, default_missing_value = "/sys/fs/resctrl")]
    resctrl: Option<PathBuf>,
}

impl ResctrlArg {
    pub fn apply(&self) -> anyhow::Result<()> {
        Ok(self
            .resctrl
            .as_deref()
            .map_or(Ok(()), bellows_pal::confine_workers)?)
    }
}

#[derive(Args, Default)]
pub struct EmulatorArgs {
    /// Pad each SGX event to its cost on hardware (emulator only)
    #[arg(long)]
    pub timed: bool,
    /// Take the costs of SGX events from a JSON file (emulator only)
    #[arg(long, value_name = "FILE")]
    pub costs: Option<PathBuf>,
    /// What the host's read of an absent enclave page does (emulator only)
    #[arg(long, value_name = "OUTCOME")]
    pub host_read: Option<ReadOutcome>,
    /// Emulate a processor without AEX-Notify (emulator only)
    #[arg(long)]
    pub no_aex_notify: bool,
    /// Emulate a processor that has no protection keys
    #[arg(long)]
    pub no_protection_keys: bool,
    /// Have only this much EPC, such as 93MB, and evict pages beyond it (emulator only)
    #[arg(long, value_name = "SIZE", value_parser = epc_size)]
    pub epc_size: Option<Size>,
    /// Be another processor, with keys of its own; 255 is out of date (emulator only) [default: 0]
    #[arg(long, value_name = "NUMBER")]
    pub processor: Option<u8>,
    /// Add the interrupts and repaired faults of a real machine, from this seed (emulator only)
    #[arg(long, value_name = "SEED", overrides_with = "noise")]
    pub noise: Option<u64>,
}

#[derive(Args)]
#[command(
    after_help = "The enclave is only a place for memory: the host can read and change all of it."
)]
pub struct LendArgs {
    /// Lend once the program has this much ordinary memory, such as 2GB [default: when memory is 95% full]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub after: Option<Size>,
    /// Lend at most this much EPC [default: all of it]
    #[arg(long, value_name = "SIZE", value_parser = epc_size)]
    pub limit: Option<Size>,
    /// Write statistics to this file as JSON, when the program has ended
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Pad each SGX event to its cost on hardware (emulator only)
    #[arg(long)]
    pub timed: bool,
    /// Have a running program give back its EPC, and stay out until the pressure has passed
    #[arg(long = "return", value_name = "PID", exclusive = true)]
    pub recall: Option<u32>,
    /// Have a running program move in now
    #[arg(long, value_name = "PID", exclusive = true)]
    pub borrow: Option<u32>,
    /// A dynamically linked program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn size(text: &str) -> anyhow::Result<Size> {
    Ok(serde_json::from_value(text.into())?)
}

pub fn epc_size(text: &str) -> anyhow::Result<Size> {
    let size = size(text)?;
    anyhow::ensure!(size >= LEAST_EPC, "give at least {LEAST_EPC}");
    Ok(size)
}

impl From<EmulatorArgs> for Emulation {
    fn from(args: EmulatorArgs) -> Self {
        Self {
            timed: args.timed,
            costs: args.costs,
            host_read: args.host_read.map(|outcome| match outcome {
                ReadOutcome::Returns => HostRead::Returns,
                ReadOutcome::Faults => HostRead::Faults,
            }),
            no_aex_notify: args.no_aex_notify,
            no_protection_keys: args.no_protection_keys,
            epc_size: args.epc_size.map(|size| size.0),
            processor: args.processor,
            noise: args.noise,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReadOutcome {
    Returns,
    Faults,
}

/// The refusal, if parsing failed on something that only Occlum has.
pub fn unsupported(error: &clap::Error) -> Option<String> {
    let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg) else {
        return None;
    };
    let (_, advice) = UNSUPPORTED
        .iter()
        .find(|(words, _)| words.contains(&word.as_str()))?;
    Some(format!(
        "Bellows does not support Occlum's `{word}`; {advice}"
    ))
}
