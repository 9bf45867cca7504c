//! `occlum print`.

use anyhow::{Result, ensure};
use bellows_verify::{Allowance, Policy};
use clap::{Args, ValueEnum};

use crate::instance::Instance;
use crate::mode::SgxMode;
use crate::terminal::{say, say_lines, warn};

#[derive(Args)]
pub struct PrintArgs {
    /// Which one
    identity: Subject,
    /// What the policy is to accept too: debuggable, emulated, OutOfDate, ConfigurationNeeded or SWHardeningNeeded
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    allow: Vec<Allowance>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Subject {
    /// The enclave's measurement
    Mrenclave,
    /// The hash of the signer's public key
    Mrsigner,
    /// A policy that only this build meets, for `verify` and `secrets serve`
    Policy,
}

pub fn print(args: PrintArgs) -> Result<()> {
    ensure!(
        args.allow.is_empty() || args.identity == Subject::Policy,
        "--allow is for `occlum print policy`; leave it out"
    );
    let instance = Instance::current()?;
    let enclave = instance.output()?.enclave()?;
    match args.identity {
        Subject::Mrenclave => say(hex::encode(enclave.mrenclave())),
        Subject::Mrsigner => say(hex::encode(enclave.mrsigner())),
        Subject::Policy => {
            let identity = enclave.identity();
            let is_emulated = instance.mode()? == SgxMode::Emulator;
            for (holds, weakness) in [
                (identity.debuggable, Allowance::Debuggable),
                (is_emulated, Allowance::Emulated),
            ] {
                if holds && !args.allow.contains(&weakness) {
                    warn(format_args!(
                        "the last build is {weakness}, so it fails this policy; `--allow {weakness}` accepts that, for a trial"
                    ));
                }
            }

            let policy = Policy::pinning(
                enclave.mrsigner(),
                &enclave.mrenclaves(),
                identity.product_id,
                identity.version,
                args.allow,
            );
            say_lines(serde_json::to_string_pretty(&policy)?)
        }
    }
}
