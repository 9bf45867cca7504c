//! `occlum package`: the last build and the runtime, for a machine that has nothing installed.

mod destination;
mod folders;
mod key_server;
mod kubernetes;
mod oci;
mod reference;
mod runtime;
mod secrets;
mod tree;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bellows_abi::config::Config;
use bellows_instance::commands::{self, Terms};
use bellows_pal::{SignedEnclave, StoreFolder};
use clap::{ArgGroup, Args};
use flate2::Compression;
use flate2::write::GzEncoder;

use self::destination::Destination;
pub use self::key_server::{KeyServerImageArgs, key_server_image};
use self::reference::Reference;
pub use self::runtime::{arguments, link_runner, own_program};
use self::tree::{Entry, Tree};
use crate::config::{self, Edmm, Settings};
use crate::image_key::KeyArg;
use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::output::Output;
use crate::stores;
use crate::terminal::{say, warn};

const SUFFIX: &str = ".tar.gz";

#[derive(Args)]
#[command(group = ArgGroup::new("container").multiple(true).conflicts_with("name"))]
pub struct PackageArgs {
    /// Allow a debuggable or simulated enclave, which keeps no secrets from its host
    #[arg(long)]
    debug: bool,
    /// Write a container image for `docker load` instead; `-` is standard output
    #[arg(long, value_name = "FILE", group = "container")]
    oci: Option<PathBuf>,
    /// Write a Kubernetes manifest for that image, which asks for `commit_limit` of EPC
    #[arg(long, value_name = "FILE", group = "container")]
    kubernetes: Option<PathBuf>,
    /// The container image's name [default: after the instance's folder]
    #[arg(long, value_name = "NAME", requires = "container")]
    tag: Option<Reference>,
    #[command(flatten)]
    key: KeyArg,
    /// The archive is NAME.tar.gz, and unpacks to the folder NAME [default: the instance's name]
    name: Option<OsString>,
}

/// Packages the instance in the current folder.
pub fn package(args: &PackageArgs) -> Result<()> {
    let instance = Instance::current()?;
    let _lock = instance.lock()?;
    let output = instance.output()?;
    let build = Build {
        enclave: output.enclave()?,
        mode: instance.mode()?,
        output,
        instance,
    };
    if !args.debug {
        build.check_fit_for_production()?;
    }
    build.check_can_start()?;
    build.warn_if_stale();
    let folder_name = build.instance.root().file_name().unwrap_or_default();
    if args.oci.is_none() && args.kubernetes.is_none() {
        let name = archive_name(args.name.as_deref().unwrap_or(folder_name))?;
        return write_archive(&build, name, &args.key);
    }
    let name = args.tag.clone();
    let name = name.unwrap_or_else(|| Reference::after(&folder_name.to_string_lossy()));
    write_for_container(&build, &name, args)
}

/// The top folder of an archive, from its name with or without the suffix.
fn archive_name(given: &OsStr) -> Result<&Path> {
    let name = given.as_bytes();
    let name = name.strip_suffix(SUFFIX.as_bytes()).unwrap_or(name);
    ensure!(
        !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/'),
        "{given:?} cannot name the package's folder; give a name without `/`, and move the archive \
         afterwards"
    );
    Ok(Path::new(OsStr::from_bytes(name)))
}

fn write_archive(build: &Build, name: &Path, key: &KeyArg) -> Result<()> {
    let mut file = build.instance.root().join(name).into_os_string();
    file.push(SUFFIX);
    let destination = Destination::new(file.as_ref(), Some(&build.instance))?;
    build.check_contents(key)?;
    let mut tree = Tree::default();
    runtime::add_to(&mut tree, name)?;
    build.add_image(&mut tree, name)?;
    build.add_records(&mut tree, name)?;
    folders::add_to_archive(&mut tree, name, build.config())?;
    destination.write(|output| {
        let mut gzip = GzEncoder::new(output, Compression::fast());
        tree.write(&mut gzip)?;
        Ok(gzip.try_finish()?)
    })?;
    say(format_args!("Wrote the package {}", file.display()))
}

fn write_for_container(build: &Build, name: &Reference, args: &PackageArgs) -> Result<()> {
    let destination = |path: &Option<PathBuf>| {
        let path = path.as_ref();
        path.map(|path| Destination::new(path, Some(&build.instance)))
            .transpose()
    };
    let (image, manifest) = (destination(&args.oci)?, destination(&args.kubernetes)?);
    let files = [&image, &manifest].map(|it| it.as_ref().map(Destination::file));
    ensure!(
        files[0] != files[1],
        "--oci and --kubernetes name one file; give each its own"
    );
    image
        .iter()
        .try_for_each(Destination::check_takes_an_image)?;
    let text = (manifest.as_ref())
        .map(|_| kubernetes::manifest(build, name))
        .transpose()?;

    if let Some(image) = &image {
        build.check_contents(&args.key)?;
        let layers = oci::layers(build)?;
        image.write(|output| oci::write(output, &oci::settings(build), &layers, name))?;
    }
    if let Some((manifest, text)) = manifest.as_ref().zip(text) {
        manifest.write(|output| Ok(output.write_all(text.as_bytes())?))?;
    }
    if !files.contains(&Some(None)) {
        for (file, what) in files.iter().zip(["the image", "a manifest for"]) {
            if let Some(Some(file)) = file {
                say(format_args!("Wrote {what} {name} to {}", file.display()))?;
            }
        }
    }
    Ok(())
}

/// The last build. All that is said of a package comes from what it signed.
struct Build {
    instance: Instance,
    output: Output,
    enclave: SignedEnclave,
    mode: SgxMode,
}

impl Build {
    fn config(&self) -> &Config {
        &self.enclave.manifest().config
    }

    fn check_fit_for_production(&self) -> Result<()> {
        let (fault, remedy) = match (self.mode, self.enclave.identity().debuggable) {
            (SgxMode::Hardware, false) => return Ok(()),
            (SgxMode::Hardware, true) => (
                "debuggable, so its host can read it",
                "remove metadata.debuggable and run `occlum build` without --debug",
            ),
            (SgxMode::Emulator, _) => (
                "for the emulator, which protects nothing",
                "run `SGX_MODE=HW occlum build`",
            ),
        };
        bail!("the last build is {fault}; {remedy}, or package it all the same with --debug")
    }

    /// The instance's signed commands, if any are for this build.
    fn signed_commands(&self) -> Result<Option<PathBuf>> {
        let file = self.instance.root().join(commands::FILE_NAME);
        let is_used = self.config().host_rights.signed_commands
            && file.exists()
            && !Terms::of(&self.enclave).read(&file)?.is_empty();
        Ok(is_used.then_some(file))
    }

    /// A package has no signing key.
    fn check_can_start(&self) -> Result<()> {
        let or_sign = match self.config().host_rights.signed_commands {
            true => ", or run `occlum sign-command PATH ARGS >>signed-commands`",
            false => "",
        };
        ensure!(
            self.enclave.identity().debuggable
                || self.config().measured_commands().next().is_some()
                || self.signed_commands()?.is_some(),
            "the last build is not debuggable and has no measured or signed command, so the package \
             could start nothing; set process.default_command or process.commands in Occlum.json \
             and run `occlum build`{or_sign}"
        );
        Ok(())
    }

    fn warn_if_stale(&self) {
        let root = self.instance.root();
        let signed = (self.config().clone(), self.enclave.identity());
        let gives_build = |edmm| {
            let resolved = Settings::read(root).and_then(|it| {
                it.debuggable_by_default(signed.1.debuggable)
                    .resolve(root, edmm)
            });
            resolved.is_ok_and(|resolved| resolved == signed)
        };
        if !gives_build(Edmm::Off) && !gives_build(Edmm::On) {
            warn(
                "Occlum.json no longer matches the last build, whose settings the package has; \
                 `occlum build` applies the changes",
            );
        }
    }

    /// Refuses what must not go in, and tells of what stays behind.
    fn check_contents(&self, key: &KeyArg) -> Result<()> {
        let root = &self.enclave.manifest().image;
        let (file, folder) = (self.output.image_file(), self.instance.image_folder());
        secrets::check(&file, root, key.if_given(root)?, &folder)?;
        for (_, store) in stores::kept(self.instance.root(), &self.config().stores) {
            if store.join(StoreFolder::FILE_NAME).exists() && self.config().fetches_store_keys() {
                warn(format_args!(
                    "the package leaves out the store in {}; copy it to where the package runs",
                    store.display()
                ));
            } else if store.join(StoreFolder::FILE_NAME).exists() {
                warn(format_args!(
                    "the package leaves out the store in {}, since on hardware a store opens only \
                     on the processor that wrote it; put files that must travel in image/",
                    store.display()
                ));
            }
        }
        Ok(())
    }

    fn add_image(&self, tree: &mut Tree, root: &Path) -> Result<()> {
        let image = Entry::Copy(self.output.image_file());
        tree.add(root.join("build/current/image"), image)
    }

    fn add_records(&self, tree: &mut Tree, root: &Path) -> Result<()> {
        let settings = self.instance.root().join(config::FILE_NAME);
        let enclave = self.enclave.to_bytes();
        for (path, entry) in [
            (config::FILE_NAME, Entry::Copy(settings)),
            (".__occlum_status", Entry::Data("built\n".into())),
            (".sgx_mode", Entry::Data(format!("{}\n", self.mode).into())),
            ("build/current/enclave.signed", Entry::Data(enclave)),
        ] {
            tree.add(root.join(path), entry)?;
        }
        self.signed_commands()?.map_or(Ok(()), |file| {
            tree.add(root.join(commands::FILE_NAME), Entry::Copy(file))
        })
    }
}
