//! `occlum build`: checks the configuration, packs the image and signs the enclave.

use crate::attributes;
use crate::config::Size;
use bellows_abi::policy::Policy;
use bellows_instance::signing_key;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bellows_abi::config::Config;
use bellows_abi::image::{ImageKey, ImageRoot};
use bellows_pack::{Packed, Progress, Rebuild};
use bellows_pal::{Identity, SignedEnclave, SigningKey};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::BuildArgs;
use crate::config::{self, Edmm, Settings};
use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::output::Output;
use crate::stores::{self, Reset};
use crate::terminal::{say, warn};
use crate::{files, image_key, key, package, server};

/// The enclave's code.
pub static LIBOS: &[u8] = include_bytes!(env!("BELLOWS_ENCLAVE"));

/// Above this, the preallocated memory is more than most services use.
const LARGE_USER_SIZE: usize = 64 << 20;

/// Builds the instance in the current folder.
pub fn build(args: BuildArgs) -> Result<()> {
    let instance = Instance::current()?;
    let _lock = instance.lock()?;
    let mode = match args.sgx_mode {
        Some(mode) => mode,
        None => SgxMode::from_env()?.unwrap_or(SgxMode::Hardware),
    };
    let edmm = requested_edmm(args.enable_edmm)?;
    let (mut settings, warnings) = Settings::read_with_warnings(instance.root())?;
    for warning in warnings {
        warn(format_args!("{}: {warning}", config::FILE_NAME));
    }
    if args.debug {
        settings.make_debuggable();
    }
    let (config, identity) = settings
        .debuggable_by_default(mode == SgxMode::Emulator)
        .resolve(instance.root(), edmm)
        .context(config::FILE_NAME)?;
    if config.policy != Policy::Static && config.user_size > LARGE_USER_SIZE {
        warn(format_args!(
            "resource_limits.user_space_size is {}, all of which is added at each start and never given back; with EDMM, \"4MB\" starts sooner and holds only what programs use",
            Size(config.user_size)
        ));
    }
    let reset = args
        .reset
        .then(|| Reset::prepare(instance.root(), &config.stores))
        .transpose()?;
    let key_file = args.sign_key.map_or_else(key::ensure_default, Ok)?;
    let key = key::load(&key_file)?;
    if config.tuning.commit_limit.is_some() {
        // Only signing shows whether the LibOS fits the limit, and packing may take long.
        SignedEnclave::sign(LIBOS, config.clone(), ImageRoot::default(), identity, &key)
            .context(config::FILE_NAME)?;
    }
    key::warn_if_mounted(&key_file, instance.root(), &config.mounts);

    let encryption = Encryption::of(args.image_key, args.buildin_image_key)?;
    if let Some(encryption) = encryption.as_ref().filter(|it| !it.is_built_in) {
        image_key::warn_if_inside(&encryption.file, &instance);
    }

    let rebuild = if args.force {
        Rebuild::Everything
    } else {
        Rebuild::Incremental
    };
    let (output, root, contents) = prepare_image(&instance, encryption.as_ref(), rebuild)?;
    let root = encryption.map_or(Ok(root), |encryption| encryption.root_to_sign(root))?;
    ensure!(
        !config.fetches_image_key() || root.is_encrypted() && !root.has_built_in_key(),
        "attestation.key_server.image_key is set, so the image must be encrypted with that secret; \
         give --image-key with its file, and leave out --buildin-image-key"
    );
    let contents = contents + protection(&root);
    let inputs = Inputs {
        config,
        root,
        identity,
        key,
    };
    let is_current = !args.force && inputs.are_signed_in(&output)?;
    if !is_current {
        inputs.sign_into(&output)?;
    }
    output.publish()?;
    let last_mode = instance.mode().ok();
    instance.mark_built(mode)?;
    signing_key::remember(&instance, &key_file)?;
    if let Err(error) = package::link_runner(&instance.build_folder()) {
        warn(format_args!("{error:#}"));
    }
    reset.map_or(Ok(()), Reset::erase)?;
    let sealer = stores::sealer(identity, inputs.key.mrsigner());
    let mode_changes = last_mode.is_some_and(|last| last != mode);
    stores::warn_if_closed(instance.root(), &inputs.config, sealer, mode_changes);

    if last_mode == Some(SgxMode::Emulator) && mode == SgxMode::Hardware {
        warn(
            "the last build was for the emulator, but this one is for hardware; SGX_MODE=SIM selects the emulator",
        );
    }
    let is_unchanged = is_current && last_mode == Some(mode);
    if !is_unchanged && server::is_running(&instance) {
        warn("the running server keeps the earlier build, until `occlum stop` and `occlum start`");
    }
    if is_unchanged {
        say(format_args!(
            "Up to date (SGX mode {mode}): nothing has changed since the last build"
        ))
    } else {
        say(format_args!("Built for SGX mode {mode}: {contents}"))
    }
}

/// What the flag, if any, and `ENABLE_EDMM` ask for.
pub fn requested_edmm(flag: Option<Edmm>) -> Result<Edmm> {
    let variable = env::var_os("ENABLE_EDMM").filter(|value| !value.is_empty());
    match (flag, variable) {
        (Some(Edmm::On), _) => Ok(Edmm::On),
        (_, Some(value)) => value.to_string_lossy().parse().context("ENABLE_EDMM"),
        (_, None) => Ok(Edmm::Off),
    }
}

/// How the image is to be encrypted.
struct Encryption {
    file: PathBuf,
    key: ImageKey,
    is_built_in: bool,
}

impl Encryption {
    fn of(file: Option<PathBuf>, is_built_in: bool) -> Result<Option<Self>> {
        let Some(file) = file else { return Ok(None) };
        Ok(Some(Self {
            key: image_key::load(&file)?,
            file,
            is_built_in,
        }))
    }

    /// What to sign for an image that is already packed.
    fn root_to_sign(&self, root: ImageRoot) -> Result<ImageRoot> {
        ensure!(
            root.is_encrypted(),
            "the last build's image is not encrypted, and there is no image/ to pack again; bring \
             image/ back, or leave out --image-key"
        );
        image_key::check(&root, self.key, &self.file)?;
        Ok(root.with_built_in_key(self.is_built_in.then_some(self.key)))
    }
}

/// What to say of an image's encryption, after its contents.
fn protection(root: &ImageRoot) -> &'static str {
    match (root.is_encrypted(), root.has_built_in_key()) {
        (false, _) => "",
        (true, false) => ", encrypted",
        (true, true) => ", encrypted with the key built in",
    }
}

/// The root of the image of a build, which an older version may have made.
fn image_root(output: &Output) -> Result<ImageRoot> {
    let signed = output.enclave().map(|enclave| enclave.manifest().image);
    signed.or_else(|error| {
        SignedEnclave::image_of_older_version(&fs::read(output.enclave_file()).unwrap_or_default())
            .or_else(|| bellows_pack::root_from_first_index(&output.image_file()))
            .ok_or(error)
    })
}

/// The folder that holds the image to sign, the image's root, and a few words on it.
fn prepare_image(
    instance: &Instance,
    encryption: Option<&Encryption>,
    rebuild: Rebuild,
) -> Result<(Output, ImageRoot, String)> {
    let last = Output::current(&instance.build_folder());
    if !instance.image_folder().exists() {
        let last = last.filter(|last| last.image_file().exists()).context(
            "there is no image/ and no earlier image to reuse; make one with `occlum add PATH`",
        )?;
        let root = image_root(&last)?;
        return Ok((last, root, "the last build's image".to_owned()));
    }
    let next = Output::stage(&instance.build_folder(), last.as_ref())?;
    let key = encryption.map(|encryption| encryption.key);
    let packed = pack(instance, &next.image_file(), key, rebuild)?;
    let last_root = last.as_ref().filter(|_| key.is_none()).map(image_root);
    if matches!(last_root, Some(Ok(root)) if root.is_encrypted()) {
        warn("the last build's image was encrypted, but this one is not; --image-key encrypts it");
    }
    let contents = format!(
        "{} files ({}, {} read), {} of {} syscall sites patched",
        packed.files,
        HumanBytes(packed.bytes),
        packed.files_read,
        packed.sites_patched,
        packed.sites_patched + packed.sites_left
    );
    let output = last.filter(|_| next.borrows_image()).unwrap_or(next);
    Ok((output, packed.root, contents))
}

fn pack(
    instance: &Instance,
    image_file: &Path,
    key: Option<ImageKey>,
    rebuild: Rebuild,
) -> Result<Packed> {
    // The bar hides itself unless standard error is a terminal.
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(
            "Packing {wide_bar} {bytes}/{total_bytes}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    let mut show = |progress: Progress| {
        bar.set_length(progress.total_bytes);
        bar.set_position(progress.done_bytes);
    };
    let records = attributes::load(instance.root())?;
    let extra = |path: &Path| {
        records
            .get(&attributes::key(path))
            .cloned()
            .unwrap_or_default()
    };
    let options = bellows_pack::Options {
        epoch: source_date_epoch()?,
        extra: &extra,
    };
    Ok(bellows_pack::pack_with(
        &instance.image_folder(),
        image_file,
        key,
        rebuild,
        &options,
        &mut show,
    )?)
}

/// The latest time that a file may have in the image, if the user wants reproducible builds.
fn source_date_epoch() -> Result<Option<u32>> {
    let value = env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty());
    let parse = |value: OsString| {
        value.to_string_lossy().trim().parse().ok().with_context(|| {
            format!(
                "SOURCE_DATE_EPOCH is {value:?}; it must be the seconds since 1970, as `date +%s` \
                 prints them"
            )
        })
    };
    value.map(parse).transpose()
}

/// All that goes into a signed enclave, apart from the LibOS.
struct Inputs {
    config: Config,
    root: ImageRoot,
    identity: Identity,
    key: SigningKey,
}

impl Inputs {
    fn are_signed_in(&self, output: &Output) -> Result<bool> {
        match (
            fs::read(output.stamp_file()),
            fs::read(output.enclave_file()),
        ) {
            (Ok(saved), Ok(enclave)) => Ok(saved == self.stamp(&enclave)?.as_bytes()),
            _ => Ok(false),
        }
    }

    fn sign_into(&self, output: &Output) -> Result<()> {
        let (config, key) = (self.config.clone(), &self.key);
        let bytes = SignedEnclave::sign(LIBOS, config, self.root, self.identity, key)?.to_bytes();
        files::replace(&output.stamp_file(), self.stamp(&bytes)?.as_bytes())?;
        files::replace(&output.enclave_file(), &bytes)
    }

    fn stamp(&self, enclave: &[u8]) -> Result<blake3::Hash> {
        let Identity {
            product_id,
            version,
            debuggable,
            kss,
        } = self.identity;
        let settings = (
            bellows_abi::VERSION,
            &self.config,
            self.root,
            product_id,
            version,
            debuggable,
            kss,
        );
        Ok(blake3::Hasher::new()
            .update(&postcard::to_allocvec(&settings)?)
            .update(self.key.to_pem().as_bytes())
            .update(LIBOS)
            .update(enclave)
            .finalize())
    }
}
