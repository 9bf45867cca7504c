//! Putting a backup's stores in place. Nothing is changed until all of them are checked and staged.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bellows_abi::seal::Label;
use bellows_pal::{SignedEnclave, StoreFolder};
use tempfile::NamedTempFile;

use super::contents::{Contents, Store};
use super::where_it_opens;
use crate::files::{self, if_present};
use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::stores::{self, Heads};
use crate::terminal::say;

/// A store whose folder is locked, and whose copy lies ready there.
struct Staged<'a> {
    store: &'a Store,
    label: Option<Label>,
    folder: PathBuf,
    file: Option<NamedTempFile>,
    _lock: Option<StoreFolder>,
}

pub fn restore(backup: &Path) -> Result<()> {
    let instance = Instance::current()?;
    let _lock = instance.lock()?;
    let (enclave, mode) = (instance.output()?.enclave()?, instance.mode()?);
    let failure = || format!("cannot restore {}", backup.display());
    let contents = Contents::load(backup).with_context(failure)?;
    let stage = |store| {
        let staged = stage(&instance, &enclave, backup, store, &contents, mode);
        staged.with_context(|| store.name()).with_context(failure)
    };
    let staged: Vec<_> = contents.stores.iter().map(stage).collect::<Result<_>>()?;
    let made_in = contents.sgx_mode.parse()?;
    let mut lines = Vec::new();
    for staged in staged {
        let (name, label) = (staged.store.name(), staged.label);
        let (mount_point, is_empty) = (staged.store.mount_point.as_deref(), staged.file.is_none());
        let aside = staged.put_in_place().with_context(failure)?;
        lines.push(format!(
            "Restored {name}{}",
            if is_empty { ", which was empty" } else { "" }
        ));
        lines.extend(aside.map(|path| {
            format!(
                "  What it has replaced is {}, which you may delete.",
                path.display()
            )
        }));
        lines.extend(label.map(|_| format!("  It opens {}.", where_it_opens(label, made_in))));
        if let Some(path) = mount_point.filter(|_| enclave.manifest().config.fetches_store_keys()) {
            lines.push(format!("  The key server takes it for a rollback, until its owner runs `occlum secrets allow-rollback FOLDER {path}`."));
        }
    }
    lines.iter().try_for_each(say)
}

/// Where this instance keeps the store, if its build would open it.
fn destination(
    instance: &Instance,
    enclave: &SignedEnclave,
    store: &Store,
    label: Option<&Label>,
) -> Result<PathBuf> {
    let Some(mount_point) = &store.mount_point else {
        let is_inside = Path::new(&store.source)
            .components()
            .all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        ensure!(
            is_inside,
            "it lies outside the instance; copy its file there yourself, as `store`, and take it out of backup.json"
        );
        return Ok(instance.root().join(&store.source));
    };
    let config = &enclave.manifest().config;
    let (index, folder) = stores::kept(instance.root(), &config.stores)
        .find(|&(index, _)| stores::mount_point(config, index) == mount_point)
        .context("this build keeps no store there; add it to `mount` in Occlum.json and run `occlum build`")?;
    let sealer = stores::sealer(enclave.identity(), enclave.mrsigner());
    label
        .map(|it| stores::opener(config, sealer, index).admits(it))
        .transpose()
        .map_err(|mismatch| anyhow!("this build would not open it: {mismatch}"))?;
    Ok(folder)
}

fn stage<'a>(
    instance: &Instance,
    enclave: &SignedEnclave,
    backup: &Path,
    store: &'a Store,
    contents: &Contents,
    mode: SgxMode,
) -> Result<Staged<'a>> {
    let copy = store.copy.as_ref().map(|it| backup.join(&it.file));
    let label = copy
        .as_deref()
        .map(Heads::of_file)
        .transpose()?
        .flatten()
        .and_then(|it| it.label());
    let made_in = &contents.sgx_mode;
    ensure!(
        label.is_none_or(|it| it.is_served()) || made_in.parse::<SgxMode>()? == mode,
        "it opens only in the SGX mode that wrote it; run `SGX_MODE={made_in} occlum build`"
    );
    let folder = destination(instance, enclave, store, label.as_ref())?;
    fs::create_dir_all(&folder)?;
    let _lock = StoreFolder::lock(&folder)?;
    let fill = |copy: PathBuf| {
        let file = files::stage(&folder.join(StoreFolder::FILE_NAME), b"", 0o666)?;
        io::copy(&mut File::open(copy)?, &mut file.as_file())?;
        file.as_file().sync_all().map(|()| file)
    };
    Ok(Staged {
        store,
        label,
        file: copy.map(fill).transpose()?,
        folder,
        _lock,
    })
}

impl Staged<'_> {
    /// Gives the new path of the store that was there.
    fn put_in_place(self) -> Result<Option<PathBuf>> {
        let path = self.folder.join(StoreFolder::FILE_NAME);
        let mut names = (1..).map(|number: u32| path.with_extension(format!("replaced-{number}")));
        let aside = names
            .find(|it| it.symlink_metadata().is_err())
            .context("no name is free")?;
        let moved = if_present(fs::rename(&path, &aside))?;
        self.file.map(|it| it.persist(&path)).transpose()?;
        File::open(&self.folder)?.sync_all()?;
        Ok(moved.map(|()| aside))
    }
}
