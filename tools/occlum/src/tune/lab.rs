//! Builds each variant as an instance of its own in a temporary folder, and runs it there.

use std::cell::LazyCell;
use std::os::unix::fs::symlink;

use anyhow::ensure;
use anyhow::{Context, Result};
use bellows_abi::config::{Config, MountKind};
use bellows_abi::image::ImageRoot;
use bellows_pal::{Identity, ORIGIN_LINK, SignedEnclave, SigningKey};

use super::TuneArgs;
use super::edit::{self, Change};
use super::figures::Run;
use super::search::Bench;
use super::snapshot::{self, Snapshot};
use super::system::{self, Interrupts};
use super::workload::{Attempt, Failure, Workload};
use crate::build::{LIBOS, requested_edmm};
use crate::config::{self, Edmm, Settings};
use crate::files;
use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::output::Output;
use crate::terminal::{complain, warn};

pub struct Lab<'a> {
    instance: &'a Instance,
    args: &'a TuneArgs,
    interrupts: &'a Interrupts,
    text: String,
    edmm: Edmm,
    /// Whether the last build is.
    is_debuggable: bool,
    built: Output,
    image: ImageRoot,
    /// Variants always allow logging, so the user's key vouches for them only if the instance
    /// allows it too, and they need that key for the snapshot.
    key: LazyCell<SigningKey>,
    snapshot: Option<Snapshot>,
}

impl<'a> Lab<'a> {
    pub fn new(
        instance: &'a Instance,
        args: &'a TuneArgs,
        interrupts: &'a Interrupts,
    ) -> Result<Self> {
        let built = instance.output()?;
        let enclave = built.enclave()?;
        ensure!(
            !Settings::read(instance.root())?.has_key_server(),
            "each variant has a measurement of its own, to which a key server gives nothing; tune \
             a copy of the instance that has no attestation.key_server"
        );
        args.key.for_image(&enclave.manifest().image)?;
        let mut lab = Self {
            instance,
            args,
            interrupts,
            text: files::read_text(&instance.root().join(config::FILE_NAME))?,
            edmm: requested_edmm(None)?,
            is_debuggable: enclave.identity().debuggable,
            built,
            image: enclave.manifest().image,
            key: LazyCell::new(SigningKey::generate),
            snapshot: None,
        };
        if lab.configure(&[]).context(config::FILE_NAME)? != enclave.manifest().config {
            warn("the last build had other settings; tuning starts from Occlum.json as it is now");
        }
        lab.snapshot = Snapshot::take(instance, &lab.resolve(&[])?, args.sign_key.as_deref())?;
        Ok(lab)
    }

    /// `Occlum.json`, as it was when tuning began.
    pub fn settings_text(&self) -> &str {
        &self.text
    }

    /// Variants go through the same editor as `--write`, so what is written is what was run.
    fn resolve(&self, changes: &[Change]) -> Result<(Config, Identity)> {
        Settings::parse(&edit::apply(&self.text, changes)?)?
            .debuggable_by_default(self.is_debuggable)
            .resolve(self.instance.root(), self.edmm)
    }

    fn sign(&self, changes: &[Change]) -> Result<SignedEnclave> {
        let (mut config, identity) = self.resolve(changes)?;
        config.log_allowed = true;
        if !identity.debuggable {
            let words = self
                .args
                .command
                .iter()
                .map(|word| word.to_string_lossy().into());
            config.host_rights.commands.push(words.collect());
        }
        for mount in &mut config.mounts {
            if let MountKind::Host { source } = &mut mount.kind {
                let path = self.instance.root().join(&source);
                let path = path.to_str().context("the instance's path is not UTF-8")?;
                *source = path.to_owned();
            }
        }
        for (index, store) in config.stores.iter_mut().enumerate() {
            store.source = snapshot::source(index);
        }
        let key = match &self.snapshot {
            Some(snapshot) => &snapshot.key,
            None => &*self.key,
        };
        Ok(SignedEnclave::sign(
            LIBOS, config, self.image, identity, key,
        )?)
    }
}

impl Bench for Lab<'_> {
    fn configure(&self, changes: &[Change]) -> Result<Config> {
        Ok(self.resolve(changes)?.0)
    }

    fn sets(&self, key: &[&str]) -> Option<String> {
        edit::value_text(&self.text, key)
    }

    fn tell(&self, line: &str) {
        complain(line);
    }

    fn run(&self, changes: &[Change], expected: Option<i32>) -> Attempt<Run> {
        let enclave = match self.sign(changes) {
            Ok(enclave) => enclave,
            Err(error) => return Ok(Err(Failure::last(format!("it cannot be built: {error:#}")))),
        };
        // The emulator backs EPC with real memory.
        let needed = enclave.manifest().layout.initial_bytes();
        if needed > system::available_memory()? / 2 {
            return Ok(Err(Failure::last(format!(
                "it adds {} MiB before start, which is over half of this host's free memory",
                needed >> 20
            ))));
        }
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let variant = Instance::bare(folder.path().to_owned());
        let output = Output::stage(&variant.build_folder(), Some(&self.built))?;
        files::replace(&output.enclave_file(), &enclave.to_bytes())?;
        output.publish()?;
        variant.mark_built(SgxMode::Emulator)?;
        symlink(self.instance.root(), variant.root().join(ORIGIN_LINK))
            .context("cannot write to a temporary folder")?;
        if let Some(snapshot) = &self.snapshot {
            snapshot.copy_into(variant.root())?;
        }
        self.interrupts.check()?;
        Workload::start(self.args, self.interrupts, variant.root())?.finish(expected)
    }
}
