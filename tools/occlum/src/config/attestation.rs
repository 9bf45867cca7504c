//! The `attestation` section.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::config::{Config, KeyServer, MountKind, Tls};
use bellows_channel::{MAX_SECRETS, is_public_key, is_secret_name};

use super::start::user_and_group;
use super::{enclave_path, schema};

const DEFAULT_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const MAX_NAMES: usize = 100;

/// Adds the section to what the rest of the file resolves to.
pub fn resolve(section: &schema::Attestation, config: &mut Config) -> Result<()> {
    let mut check = Check {
        config,
        taken: HashSet::new(),
    };
    let tls = section.tls.as_ref().map(|it| check.tls(it)).transpose()?;
    let key_server = section
        .key_server
        .as_ref()
        .map(|it| check.key_server(it))
        .transpose()?;
    (config.tls, config.key_server) = (tls, key_server);
    Ok(())
}

struct Check<'a> {
    config: &'a Config,
    /// The paths of the files so far.
    taken: HashSet<String>,
}

impl Check<'_> {
    fn file(&mut self, key: &str, path: &str) -> Result<String> {
        let path = enclave_path(key, path)?;
        ensure!(
            path != "/" && self.taken.insert(path.clone()),
            "{key} is {path:?}; give each file a path of its own"
        );
        let mount = self
            .config
            .mounts
            .iter()
            .rfind(|mount| Path::new(&path).starts_with(&mount.target));
        ensure!(
            !mount.is_some_and(|mount| matches!(mount.kind, MountKind::Host { .. })),
            "{key} is {path:?}, where the host could read it; choose a path outside \"hostfs\" mounts, as under /run"
        );
        Ok(path)
    }

    fn tls(&mut self, tls: &schema::Tls) -> Result<Tls> {
        let names = tls
            .names
            .clone()
            .unwrap_or_else(|| DEFAULT_NAMES.map(String::from).into());
        ensure!(
            (1..=MAX_NAMES).contains(&names.len()),
            "attestation.tls.names must list from 1 to {MAX_NAMES} names"
        );
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.*_".contains(&byte);
        let is_name = |name: &String| {
            name.parse::<IpAddr>().is_ok()
                || (1..=253).contains(&name.len()) && name.bytes().all(is_plain)
        };
        if let Some(name) = names.iter().find(|name| !is_name(name)) {
            bail!(
                "attestation.tls.names has {name:?}; each must be an IP address or an ASCII host name"
            );
        }
        let user = &self.config.user;
        Ok(Tls {
            owner: tls
                .owner
                .as_ref()
                .map_or(Ok([user.uid, user.gid]), |text| {
                    user_and_group("attestation.tls.owner", text)
                })?,
            certificate: self.file("attestation.tls.certificate", &tls.certificate)?,
            key: self.file("attestation.tls.key", &tls.key)?,
            names,
        })
    }

    fn key_server(&mut self, server: &schema::KeyServer) -> Result<KeyServer> {
        const KEY: &str = "attestation.key_server";
        let address = server.address.trim();
        let parts = address
            .rsplit_once(':')
            .filter(|(host, _)| !host.is_empty() && !host.contains('/'));
        ensure!(
            parts.is_some_and(|(_, port)| port.parse::<u16>().is_ok()),
            "{KEY}.address is {address:?}; it must be HOST:PORT"
        );
        let public_key = hex::decode(server.public_key.trim())
            .ok()
            .filter(|key| is_public_key(key));
        let names: Vec<_> = server
            .files
            .values()
            .chain(server.variables.values())
            .chain(&server.image_key)
            .collect();
        ensure!(
            names.len() <= MAX_SECRETS,
            "{KEY} names over {MAX_SECRETS} secrets; put several in one file"
        );
        if let Some(name) = names.iter().find(|name| !is_secret_name(name)) {
            bail!(
                "{KEY} names the secret {name:?}; it must be the name of a file in the server's folder: up to 128 letters, digits, `-`, `_` and `.`, with no `.` first"
            );
        }
        for name in server.variables.keys() {
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "{KEY}.variables has {name:?}; it must be a variable's name"
            );
            ensure!(
                !self.config.env_untrusted.contains(name),
                "{KEY}.variables has {name}, which the host could replace; remove it from env.untrusted"
            );
        }
        let store_keys = server.store_keys.unwrap_or(true);
        ensure!(
            !store_keys || self.config.application.id.is_some(),
            "the key server keeps stores by metadata.application_id, which is missing; set it to what `openssl rand -hex 16` prints, or set {KEY}.store_keys to false"
        );
        let file = |(path, name): (&String, &String)| {
            Ok((
                self.file(&format!("a path in {KEY}.files"), path)?,
                name.clone(),
            ))
        };
        Ok(KeyServer {
            address: address.into(),
            public_key: public_key.with_context(|| format!("{KEY}.public_key is not a key server's; give what `occlum secrets init FOLDER` prints"))?,
            files: server.files.iter().map(file).collect::<Result<_>>()?,
            variables: server.variables.clone().into_iter().collect(),
            image_key: server.image_key.clone(),
            store_keys,
        })
    }
}
