//! Signing the commands that an enclave which is not debuggable would refuse.
//!
//! A *signed command* is a line of four words: `bellows-command-1`, then MRENCLAVE, the BLAKE3 hash
//! of the command's message and the signature, in hex. That holds one for each of the enclave's
//! measurements.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bellows_abi::call::Program;
use bellows_abi::command::Signature;
use bellows_pal::{SignedEnclave, SigningKey};
use serde::{Deserialize, Serialize};

use crate::{Folder, files, signing_key};

/// The file of signed commands, in an instance.
pub const FILE_NAME: &str = "signed-commands";
const FILE_VARIABLE: &str = "BELLOWS_SIGNED_COMMANDS_FILE";
const FORMAT: &str = "bellows-command-1";

/// What it takes to sign commands for one enclave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    mrenclaves: Vec<[u8; 32]>,
    mrsigner: [u8; 32],
    modulus: Vec<u8>,
    /// `None` if no signature makes a difference.
    measured: Option<Vec<Vec<String>>>,
}

impl Terms {
    /// Those of this enclave.
    #[must_use]
    pub fn of(enclave: &SignedEnclave) -> Self {
        let config = &enclave.manifest().config;
        let takes_signatures = config.host_rights.signed_commands && !enclave.identity().debuggable;
        Self {
            mrenclaves: enclave.mrenclaves(),
            mrsigner: enclave.mrsigner(),
            modulus: enclave.modulus().into(),
            measured: takes_signatures.then(|| config.measured_commands().cloned().collect()),
        }
    }

    /// Gives `program` a signature, if it needs one and there is a signed command or the key.
    pub fn endorse(
        &self,
        instance: &Folder,
        key: Option<&Path>,
        program: &mut Program,
    ) -> Result<()> {
        if self
            .measured
            .as_ref()
            .is_none_or(|all| all.iter().any(|words| program.is(words)))
        {
            return Ok(());
        }
        let message = program.message(&self.mrenclaves[0]);
        let hash = blake3::hash(&message);
        let mut stored = self.stored(instance)?.into_iter();
        let value = match stored.find(|(signed, _)| signed == hash.as_bytes()) {
            Some((_, value)) => Some(value),
            None => signing_key::find(instance, key, &self.mrsigner)?
                .map(|key| self.sign(&key, program))
                .transpose()?,
        };
        program.signature = value.map(|value| Signature {
            modulus: self.modulus.clone(),
            value,
        });
        Ok(())
    }

    fn sign(&self, key: &SigningKey, program: &Program) -> Result<Vec<u8>> {
        let mut values = Vec::new();
        for mrenclave in &self.mrenclaves {
            values.extend(key.sign_command(&program.message(mrenclave))?);
        }
        Ok(values)
    }

    /// The signed command for `program`.
    pub fn line(&self, key: &SigningKey, program: &Program) -> Result<String> {
        let message = program.message(&self.mrenclaves[0]);
        let [mrenclave, value] =
            [&self.mrenclaves[0][..], &self.sign(key, program)?].map(hex::encode);
        Ok(format!(
            "{FORMAT} {mrenclave} {} {value}",
            blake3::hash(&message).to_hex()
        ))
    }

    /// The hash and the signature of each command that the instance's file has for this enclave.
    fn stored(&self, instance: &Folder) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let given = env::var_os(FILE_VARIABLE)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let own = Some(instance.root().join(FILE_NAME)).filter(|path| path.exists());
        given
            .or(own)
            .map_or(Ok(Vec::new()), |path| self.read(&path))
    }

    /// The same, from this file.
    pub fn read(&self, file: &Path) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut commands = Vec::new();
        for (number, line) in (1..).zip(files::read_text(file)?.lines()) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let words = line.strip_prefix(FORMAT).and_then(|rest| {
                let words: Option<Vec<_>> = rest
                    .split_whitespace()
                    .map(|word| hex::decode(word).ok())
                    .collect();
                words?.try_into().ok()
            });
            let [mrenclave, hash, value] = words.with_context(|| {
                format!(
                    "line {number} of {} is not what `occlum sign-command` prints; remove it",
                    file.display()
                )
            })?;
            if mrenclave == self.mrenclaves[0] {
                commands.push((hash, value));
            }
        }
        Ok(commands)
    }
}
