//! What programs find at their start that the host never sees: the key server's secrets, and the
//! RA-TLS key.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bellows_abi::config::Config;
use bellows_abi::image::ImageKey;
use bellows_attest::{key_server, tls};
use bellows_channel::{Answer, Request};
use bellows_fs::{FileOwner, Vfs};

use crate::claims::{self, Claims};

/// As Docker's secrets have them, since a server may give up root before it reads one.
const SECRET_MODE: u32 = 0o444;
const CERTIFICATE_MODE: u32 = 0o644;
/// PostgreSQL refuses a key that others can read.
const KEY_MODE: u32 = 0o600;

/// What the key server has given, apart from variables.
#[derive(Default)]
pub struct Secrets {
    pub image_key: Option<ImageKey>,
    pub claims: Option<&'static Claims>,
    /// By their paths.
    files: Vec<(String, Vec<u8>)>,
}

impl Secrets {
    /// Asks the key server, if there is one, and adds the variables to `env.default`.
    pub fn fetch(config: &mut Config) -> Result<Self, String> {
        let Some(server) = &config.key_server else {
            return Ok(Self::default());
        };
        let named = server
            .files
            .iter()
            .chain(&server.variables)
            .map(|(_, name)| name);
        let names: Vec<_> = named.chain(&server.image_key).cloned().collect();
        let (count, stores_of) = (
            names.len(),
            config.application.id.filter(|_| server.store_keys),
        );
        let (mut values, key) =
            match key_server::ask(&server.public_key, &Request::Fetch { names, stores_of }) {
                Ok(Answer::Secrets(values, key))
                    if values.len() == count && key.is_some() == stores_of.is_some() =>
                {
                    (values.into_iter(), key)
                }
                other => return Err(claims::failure(other).to_string()),
            };
        let files = server
            .files
            .iter()
            .map(|(path, _)| path.clone())
            .zip(&mut values)
            .collect();
        for ((variable, name), value) in server.variables.iter().zip(&mut values) {
            let value = as_variable(&value).ok_or_else(|| {
                format!("the secret {name} is not UTF-8 text, so it cannot be the variable {variable}; save it as that, or fetch it as a file")
            })?;
            let prefix = format!("{variable}=");
            config
                .env_default
                .retain(|entry| !entry.starts_with(&prefix));
            config.env_default.push(prefix + value);
        }
        let image_key = server
            .image_key
            .iter()
            .zip(values)
            .next()
            .map(|(name, value)| {
                let key = String::from_utf8_lossy(&value).parse::<ImageKey>();
                key.map_err(|why| format!("the secret {name} is not an image key: {why}"))
            });
        let claims = stores_of
            .zip(key)
            .map(|(id, key)| Claims::new(server.public_key.clone(), id, key));
        Ok(Self {
            image_key: image_key.transpose()?,
            claims: claims.map(|claims| &*Box::leak(Box::new(claims))),
            files,
        })
    }

    /// Makes the secrets' files and those of RA-TLS, for this run.
    pub fn provide(&self, vfs: &Vfs, config: &Config) -> Result<(), String> {
        let provide = |path: &str, bytes: &[u8], mode, owner| {
            vfs.provide_secret(path, bytes, mode, owner).map_err(|error| {
                format!("cannot make {path} ({}); choose another path under `attestation` in Occlum.json", error.reason)
            })
        };
        for (path, bytes) in &self.files {
            provide(path, bytes, SECRET_MODE, FileOwner::ROOT)?;
        }
        if let Some(settings) = &config.tls {
            let identity = tls::identity(&settings.names)
                .map_err(|why| format!("attestation.tls is set, but {why}"))?;
            let [user, group] = settings.owner;
            let owner = FileOwner { user, group };
            provide(
                &settings.certificate,
                identity.certificate.as_bytes(),
                CERTIFICATE_MODE,
                owner,
            )?;
            provide(&settings.key, identity.key.as_bytes(), KEY_MODE, owner)?;
        }
        Ok(())
    }
}

/// A file's text without what an editor adds: a byte order mark, and line breaks at the end.
fn as_variable(file: &[u8]) -> Option<&str> {
    let text = str::from_utf8(file)
        .ok()
        .filter(|text| !text.contains('\0'))?;
    Some(
        text.trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']),
    )
}
