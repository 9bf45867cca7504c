//! Which enclaves are accepted.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use bellows_instance::files;
use serde::{Deserialize, Serialize};

use crate::Evidence;

const VERSION: u32 = 1;
const ANY: &str = "any";

/// Something that fails unless a policy names it. Those of the TCB have Intel's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "`cause` describes them")]
pub enum Allowance {
    #[serde(rename = "debuggable")]
    Debuggable,
    #[serde(rename = "emulated")]
    Emulated,
    OutOfDate,
    ConfigurationNeeded,
    #[serde(rename = "SWHardeningNeeded")]
    SoftwareHardeningNeeded,
}

impl Allowance {
    fn cause(self) -> &'static str {
        match self {
            Self::Debuggable => "the enclave is debuggable, so its host can read it",
            Self::Emulated => "the quote is the emulator's, which anyone can forge",
            Self::OutOfDate => "the machine's TCB is out of date",
            Self::ConfigurationNeeded => {
                "the machine's BIOS settings leave it open to a known attack"
            }
            Self::SoftwareHardeningNeeded => {
                "the processor has a flaw that the enclave's code must work around"
            }
        }
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Allowance {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into())
    }
}

/// A policy, as its file has it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    version: u32,
    mrsigner: String,
    /// Each is a measurement, or `any`.
    mrenclave: Vec<String>,
    product_id: u16,
    min_version_number: u16,
    #[serde(default)]
    allow: Vec<Allowance>,
}

impl Policy {
    /// The one that just this enclave meets.
    #[must_use]
    pub fn pinning(
        mrsigner: [u8; 32],
        mrenclaves: &[[u8; 32]],
        product_id: u16,
        version: u16,
        allow: Vec<Allowance>,
    ) -> Self {
        Self {
            version: VERSION,
            mrsigner: hex::encode(mrsigner),
            mrenclave: mrenclaves.iter().map(hex::encode).collect(),
            product_id,
            min_version_number: version,
            allow,
        }
    }

    /// Reads and checks a policy's file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        Self::parse(&text).with_context(|| {
            format!(
                "{} is not a policy, as `occlum print policy` writes one",
                path.display()
            )
        })
    }

    fn parse(text: &str) -> Result<Self> {
        let mut json = serde_json::Deserializer::from_str(text);
        let policy: Self =
            serde_path_to_error::deserialize(&mut json).map_err(|error| anyhow!("{error}"))?;
        json.end()?;
        ensure!(
            policy.version == VERSION,
            "it has version {}, and this Bellows reads {VERSION}",
            policy.version
        );
        ensure!(
            digest(&policy.mrsigner).is_some(),
            "mrsigner must be 64 hex digits"
        );
        let is_valid = |text: &String| text == ANY || digest(text).is_some();
        ensure!(
            !policy.mrenclave.is_empty() && policy.mrenclave.iter().all(is_valid),
            "mrenclave must list measurements of 64 hex digits, or \"{ANY}\""
        );
        Ok(policy)
    }

    /// Each way in which the evidence falls short.
    #[must_use]
    pub fn faults(&self, evidence: &Evidence) -> Vec<String> {
        let mut faults = Vec::new();
        let Evidence {
            mrsigner,
            mrenclave,
            product_id,
            version,
            ..
        } = *evidence;
        if digest(&self.mrsigner) != Some(mrsigner) {
            faults.push(format!(
                "MRSIGNER is {}, and not the policy's",
                hex::encode(mrsigner)
            ));
        }
        if !self
            .mrenclave
            .iter()
            .any(|it| it == ANY || digest(it) == Some(mrenclave))
        {
            faults.push(format!(
                "MRENCLAVE is {}, which the policy does not list",
                hex::encode(mrenclave)
            ));
        }
        if product_id != self.product_id {
            faults.push(format!(
                "product_id is {product_id}, and the policy's is {}",
                self.product_id
            ));
        }
        if version < self.min_version_number {
            faults.push(format!(
                "version_number is {version}, and the policy's least is {}",
                self.min_version_number
            ));
        }
        for weakness in evidence
            .weaknesses
            .iter()
            .filter(|it| !self.allow.contains(it))
        {
            let is_of_tcb = !matches!(weakness, Allowance::Debuggable | Allowance::Emulated);
            let advisories = match &evidence.advisories[..] {
                ids @ [_, ..] if is_of_tcb => format!(" ({})", ids.join(", ")),
                _ => String::new(),
            };
            faults.push(format!(
                "{}{advisories}, and the policy does not allow \"{weakness}\"",
                weakness.cause()
            ));
        }
        faults
    }
}

fn digest(text: &str) -> Option<[u8; 32]> {
    hex::decode(text.trim()).ok()?.try_into().ok()
}
