//! Deciding on a request.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use bellows_channel::{
    Answer, Incoming, MAX_SECRETS, MAX_SECRETS_LEN, Request, StoreName, is_secret_name,
};
use bellows_verify::{Evidence, Policy};
use serde_json::{Value, json};

use crate::Server;

/// The most characters of a reason that an enclave can show.
const MAX_REASON_LEN: usize = 700;

impl Server {
    /// Fills `event` with what the log is to say, which holds no secret.
    pub(crate) fn answer(&self, incoming: &Incoming, event: &mut Value) -> Answer {
        event["event"] = json!(match incoming.request {
            Request::Fetch { .. } => "fetch",
            Request::Claim(..) => "claim",
            Request::Record { is_last: false, .. } => "record",
            Request::Record { is_last: true, .. } => "end",
        });
        let answer = self
            .attest(incoming, event)
            .and_then(|enclave| self.grant(&incoming.request, &enclave, event));
        let answer = answer.unwrap_or_else(|error| {
            Answer::Refused(format!("{error:#}").chars().take(MAX_REASON_LEN).collect())
        });
        event["outcome"] = json!(match &answer {
            Answer::Refused(reason) => {
                event["reason"] = json!(reason);
                "refused"
            }
            Answer::Superseded => "superseded",
            _ => "granted",
        });
        answer
    }

    fn attest(&self, incoming: &Incoming, event: &mut Value) -> Result<Evidence> {
        let enclave = bellows_verify::examine(
            &incoming.quote,
            &self.settings.collateral,
            bellows_verify::now(),
        )?;
        ensure!(
            enclave.report_data == *incoming.report_data(),
            "the quote was not made for this connection"
        );
        event["mrenclave"] = json!(hex::encode(enclave.mrenclave));
        event["mrsigner"] = json!(hex::encode(enclave.mrsigner));
        event["version_number"] = json!(enclave.version);
        let faults = Policy::read(&self.settings.policy)?.faults(&enclave);
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(enclave)
    }

    fn grant(&self, request: &Request, enclave: &Evidence, event: &mut Value) -> Result<Answer> {
        let mut describe = |store: &StoreName, generation: u64| {
            event["application"] = json!(hex::encode(store.application));
            event["store"] = json!(store.target);
            event["generation"] = json!(generation);
        };
        Ok(match request {
            Request::Fetch { names, stores_of } => {
                ensure!(
                    names.len() <= MAX_SECRETS,
                    "over {MAX_SECRETS} secrets are asked for"
                );
                event["secrets"] = json!(names);
                event["application"] = json!(stores_of.map(hex::encode));
                let mut room = MAX_SECRETS_LEN;
                let values = names
                    .iter()
                    .map(|name| self.secret(name, &mut room))
                    .collect::<Result<_>>()?;
                Answer::Secrets(
                    values,
                    stores_of.map(|id| self.state.version_key(&id, enclave)),
                )
            }
            Request::Claim(store, progress) => {
                describe(store, progress.generation);
                Answer::Claimed(self.state.claim(store, *progress, enclave.version)?)
            }
            Request::Record {
                store,
                claim,
                progress,
                ..
            } => {
                describe(store, progress.generation);
                if self.state.record(store, *claim, *progress)? {
                    Answer::Recorded
                } else {
                    Answer::Superseded
                }
            }
        })
    }

    /// Reads a secret, and takes its length from `room`.
    fn secret(&self, name: &str, room: &mut usize) -> Result<Vec<u8>> {
        let path = self.settings.secrets.join(name);
        ensure!(
            is_secret_name(name) && path.is_file(),
            "it has no secret named {name:?}; put a file of that name in its folder"
        );
        let mut value = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(*room as u64 + 1).read_to_end(&mut value));
        let len = read.with_context(|| format!("it cannot read the secret {name}"))?;
        *room = room.checked_sub(len).context(
            "the secrets together exceed the limit of 512KB; put large files in an encrypted image",
        )?;
        Ok(value)
    }
}
