//! `occlum backup` and `restore`. Both handle only ciphertext, and need no key.

mod contents;
mod restore;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_abi::config::Config;
use bellows_abi::seal::Label;
use bellows_exec::Client;
use bellows_pal::{StoreCopy, StoreFolder};
use clap::Args;
use indicatif::HumanBytes;

use self::contents::{Contents, Copy, Store};
pub use self::restore::restore;
use crate::files::{folder_of, if_present};
use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::server::EnclaveArg;
use crate::stores::{self, Heads};
use crate::terminal::say;

#[derive(Args)]
pub struct BackupArgs {
    #[command(flatten)]
    enclave: EnclaveArg,
    /// A path that does not exist yet
    folder: PathBuf,
}

/// The folder appears only when it is whole.
pub fn back_up(args: &BackupArgs) -> Result<()> {
    let (instance, folder) = (Instance::current()?, path::absolute(&args.folder)?);
    ensure!(
        folder.symlink_metadata().is_err(),
        "{} exists, and nothing is overwritten; choose another name",
        folder.display()
    );
    let (enclave, mode) = (instance.output()?.enclave()?, instance.mode()?);
    let config = &enclave.manifest().config;
    let make = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder_of(&folder))?;
        let scratch = tempfile::Builder::new()
            .prefix(".occlum-backup-")
            .tempdir_in(folder_of(&folder))?;
        let opened = File::open(scratch.path())?;
        let copies = match Client::is_running(&instance)? {
            true => Client::connect(&instance, args.enclave.host_pid)?.copy_stores(&opened)?,
            false => copy_at_rest(&instance, config, scratch.path())?,
        };
        let stores = copies
            .into_iter()
            .map(|copy| describe(copy, config, scratch.path()));
        let contents = Contents::new(mode, stores.collect::<Result<_>>()?);
        ensure!(
            contents.stores.iter().any(|it| it.copy.is_some()),
            "no program has stored anything yet"
        );
        contents.save(scratch.path())?;
        opened.sync_all()?;
        fs::rename(scratch.path(), &folder)?;
        File::open(folder_of(&folder))?.sync_all()?;
        anyhow::Ok(contents)
    };
    let contents = make().with_context(|| format!("cannot back up to {}", folder.display()))?;
    say(format_args!("Backed up to {}", folder.display()))?;
    for store in &contents.stores {
        if let Some(copy) = &store.copy {
            say(format_args!(
                "  {} ({})",
                store.name(),
                HumanBytes(copy.bytes)
            ))?;
            let label = Heads::of_file(&folder.join(&copy.file))?.and_then(|it| it.label());
            say(format_args!(
                "    It opens {}.",
                where_it_opens(label, mode)
            ))?;
        }
    }
    Ok(())
}

/// All are locked first, so that no enclave starts between two.
fn copy_at_rest(instance: &Instance, config: &Config, to: &Path) -> Result<Vec<StoreCopy>> {
    let kept: Vec<_> = stores::kept(instance.root(), &config.stores).collect();
    let _locks = kept
        .iter()
        .map(|(_, folder)| StoreFolder::lock(folder))
        .collect::<Result<Vec<_>, _>>()?;
    let copy = |(index, folder): &(usize, PathBuf)| {
        let name = StoreCopy::name(*index);
        let copied = if_present(fs::copy(
            folder.join(StoreFolder::FILE_NAME),
            to.join(&name),
        ))?;
        copied
            .map(|_| File::open(to.join(&name))?.sync_all())
            .transpose()?;
        Ok(StoreCopy {
            index: *index,
            source: config.stores[*index].source.clone(),
            file: copied.map(|_| name),
        })
    };
    kept.iter().map(copy).collect()
}

/// The enclave that runs may be of an earlier build, so stores are matched by their folders.
fn describe(copy: StoreCopy, config: &Config, folder: &Path) -> Result<Store> {
    let index = config
        .stores
        .iter()
        .position(|it| it.source == copy.source && !it.temporary);
    Ok(Store {
        mount_point: index.map(|index| stores::mount_point(config, index).into()),
        source: copy.source,
        copy: copy.file.map(|file| Copy::of(folder, file)).transpose()?,
    })
}

fn where_it_opens(label: Option<Label>, mode: SgxMode) -> String {
    let Some(label) = label else {
        return "under the key that its program gave".into();
    };
    let sealer = label.sealer;
    let place = match mode {
        _ if label.is_served() => "on any machine, for an enclave that its key server admits,",
        SgxMode::Hardware => "only on the processor that wrote it,",
        _ => "only on the emulator,",
    };
    let mut needs = Vec::new();
    if !label.is_served() {
        needs.push(format!("MRSIGNER {}", hex::encode(sealer.signer)));
        needs.push(format!("product_id {}", sealer.product_id));
    }
    let application = label.binding.and_then(|it| it.application);
    needs.extend(application.map(|id| format!("application_id {}", hex::encode(id))));
    let kind = if sealer.debuggable {
        "debuggable"
    } else {
        "production"
    };
    needs.push(format!("version_number {} or higher", sealer.version));
    format!("{place} in a {kind} build with {}", needs.join(", "))
}
