//! `occlum mount`: an enclave's files, through FUSE.

mod attributes;
mod filesystem;
mod inodes;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_abi::file_call::Status;
use bellows_abi::inspect::FileQuery;
use bellows_pal::Inspect;
use clap::Args;
use fuser::{Config, MountOption, Session};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::filesystem::EnclaveFiles;
use self::inodes::id;
use crate::inspection::InspectionArgs;
use crate::instance::Instance;
use crate::terminal::say;

/// How often it looks whether it should end.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct MountArgs {
    #[command(flatten)]
    inspection: InspectionArgs,
    /// As Occlum takes it; nothing has to be signed
    #[arg(long = "sign-key", value_name = "FILE", hide = true)]
    _sign_key: Option<PathBuf>,
    /// An empty folder
    folder: PathBuf,
}

pub fn mount(args: &MountArgs) -> Result<()> {
    let (instance, folder) = (Instance::current()?, &args.folder);
    let unfit = || {
        format!(
            "cannot mount on {}; make an empty folder, and name that",
            folder.display()
        )
    };
    ensure!(
        fs::read_dir(folder).with_context(unfit)?.next().is_none(),
        unfit()
    );
    args.inspection
        .with_session(&instance, |session| serve(Arc::new(session), folder))
}

fn serve(enclave: Arc<dyn Inspect>, folder: &Path) -> Result<()> {
    let is_ended = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, is_ended.clone())?;
    }
    let root: Status = enclave.file(FileQuery::Resolve(b"/".into()))?;
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName("bellows".into()),
        MountOption::NoSuid,
        MountOption::NoDev,
    ];
    let mut session = Session::new(
        EnclaveFiles::new(enclave.clone(), id(&root)),
        folder,
        &config,
    )
    .with_context(|| {
        format!(
            "cannot mount on {}, which takes /dev/fuse and the package fuse3",
            folder.display()
        )
    })?;
    let mut unmounter = session.unmount_callable();
    let worker = thread::Builder::new().spawn(move || session.run())?;
    let said = say(format_args!(
        "The enclave's files are in {}, until Ctrl-C.",
        folder.display()
    ));
    while said.is_ok() && !is_ended.load(Ordering::Relaxed) && !worker.is_finished() {
        thread::sleep(PAUSE);
    }
    unmounter.unmount().with_context(|| {
        format!(
            "cannot unmount {}; run `fusermount3 -uz` on it",
            folder.display()
        )
    })?;
    enclave
        .file::<()>(FileQuery::Sync(id(&root)))
        .context("cannot commit the changes")?;
    said
}
