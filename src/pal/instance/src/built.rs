//! All that it takes to start an instance's enclave.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bellows_abi::call::{Job, Launch};
use bellows_pal::{Costs, EmulatorOptions, HostRead, Machine, SignedEnclave};

use crate::folder::Folder;
use crate::mode::SgxMode;
use crate::{files, image_key, launch};

const REVOKE_VARIABLE: &str = "BELLOWS_REVOKE_HOST_ACCESS";

/// The flags that only the emulator takes.
#[derive(Default)]
pub struct Emulation {
    /// `--timed`.
    pub timed: bool,
    /// `--costs`.
    pub costs: Option<PathBuf>,
    /// `--host-read`.
    pub host_read: Option<HostRead>,
    /// `--no-aex-notify`.
    pub no_aex_notify: bool,
    /// `--no-protection-keys`.
    pub no_protection_keys: bool,
    /// `--epc-size`, in bytes.
    pub epc_size: Option<usize>,
    /// `--processor`.
    pub processor: Option<u8>,
    /// `--noise`.
    pub noise: Option<u64>,
}

/// An instance's last good build, ready to load.
pub struct Built {
    /// The enclave.
    pub enclave: SignedEnclave,
    /// What it runs on.
    pub machine: Machine,
    /// Its packed image.
    pub image_file: PathBuf,
    /// All but the job.
    pub launch: Launch,
}

impl Built {
    /// Reads only what the build left behind, since start-up time matters.
    pub fn open(folder: &Folder, emulation: &Emulation, key_file: Option<&Path>) -> Result<Self> {
        let output = folder.output()?;
        let mut enclave = output.enclave()?;
        enclave.configure(None, None)?;
        Ok(Self {
            machine: machine(folder.mode()?, emulation)?,
            image_file: output.image_file(),
            launch: Launch {
                image_key: image_key::for_enclave(enclave.manifest(), key_file)?,
                log_level: launch::requested_log_level(),
                resolver: launch::resolver_files(),
                ..Launch::default()
            },
            enclave,
        })
    }

    /// What to start the enclave with, for this job.
    pub fn launch_for(&self, job: Job) -> Launch {
        Launch {
            job,
            ..self.launch.clone()
        }
    }

    /// The variables that programs may be given.
    pub fn untrusted_variables(&self) -> &[String] {
        &self.enclave.manifest().config.env_untrusted
    }
}

/// The machine for an instance that was built in this mode.
fn machine(built: SgxMode, args: &Emulation) -> Result<Machine> {
    if let Some(wanted) = SgxMode::from_env()?.filter(|&wanted| wanted != built) {
        bail!(
            "SGX_MODE is {wanted}, but this instance is built for {built}; rebuild it with \
             `SGX_MODE={wanted} occlum build`, or unset SGX_MODE"
        );
    }
    let revoke_host_access = env::var_os(REVOKE_VARIABLE).is_some_and(|value| value == "1");
    if built == SgxMode::Hardware {
        let options = [
            ("--timed", args.timed),
            ("--costs", args.costs.is_some()),
            ("--host-read", args.host_read.is_some()),
            ("--no-aex-notify", args.no_aex_notify),
            ("--no-protection-keys", args.no_protection_keys),
            ("--epc-size", args.epc_size.is_some()),
            ("--processor", args.processor.is_some()),
            ("--noise", args.noise.is_some()),
            (REVOKE_VARIABLE, revoke_host_access),
        ];
        if let Some((name, _)) = options.iter().find(|(_, given)| *given) {
            bail!(
                "{name} needs the emulator, but this instance is built for hardware; leave it \
                 out, or rebuild with `SGX_MODE=SIM occlum build`"
            );
        }
        return Ok(Machine::Hardware);
    }
    let costs = match &args.costs {
        Some(path) => Costs::from_json(&files::read_text(path)?)
            .with_context(|| format!("bad --costs file {}", path.display()))?,
        None => Costs::default(),
    };
    Ok(Machine::Emulator(EmulatorOptions {
        timed: args.timed,
        costs,
        host_read: args.host_read.unwrap_or(HostRead::Returns),
        revoke_host_access,
        lacks_aex_notify: args.no_aex_notify,
        lacks_protection_keys: args.no_protection_keys,
        epc_size: args.epc_size,
        processor: args.processor.unwrap_or_default(),
        noise: args.noise,
        ..EmulatorOptions::default()
    }))
}
