//! `image-attributes.json`: the owners and extended attributes of the image's files.
//!
//! The files under `image/` cannot hold them, since only root may give a file away.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bellows_abi::image::Extra;
use bellows_abi::xattr;
use serde::{Deserialize, Serialize};

use crate::files;

pub const FILE_NAME: &str = "image-attributes.json";
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    files: BTreeMap<String, Ownership>,
}

/// What one file has, unless it is root's and has no extended attributes.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ownership {
    pub uid: u32,
    pub gid: u32,
    /// The values are in hexadecimal.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, String>,
}

impl Ownership {
    pub fn encode(&self) -> Result<Extra> {
        ensure!(self.uid.max(self.gid) < u32::MAX, "4294967295 is not an id");
        let values: Vec<_> = self
            .xattrs
            .values()
            .map(hex::decode)
            .collect::<Result<_, _>>()
            .context("a value is not hexadecimal")?;
        let xattrs = xattr::encode(
            self.xattrs
                .keys()
                .map(String::as_bytes)
                .zip(values.iter().map(Vec::as_slice)),
        );
        let xattrs = xattrs.context(
            "its extended attributes are over the limit of 4 KiB, or a name is over 255 bytes",
        )?;
        Ok(Extra {
            owner: [self.uid, self.gid],
            xattrs,
        })
    }
}

/// How the file names a path. One that is not UTF-8 has `\xNN` escapes.
pub fn key(path: &Path) -> String {
    path.to_str().map_or_else(
        || path.as_os_str().as_bytes().escape_ascii().to_string(),
        str::to_owned,
    )
}

/// An instance's records by [`key`]. It need not have the file.
pub fn load(instance: &Path) -> Result<BTreeMap<String, Extra>> {
    let path = instance.join(FILE_NAME);
    if !path.exists() {
        return Ok(BTreeMap::new());
    }
    let parse = || {
        let Document { version, files } = serde_json::from_str(&files::read_text(&path)?)?;
        ensure!(
            version == VERSION,
            "it has version {version}; use the newer Bellows that wrote it"
        );
        let encode = |(path, it): (String, Ownership)| {
            ensure!(
                path.starts_with('/'),
                "{path:?} must be an absolute path in the image"
            );
            let extra = it.encode().with_context(|| format!("{path:?}"))?;
            Ok((
                key(&Path::new(&path)
                    .components()
                    .collect::<std::path::PathBuf>()),
                extra,
            ))
        };
        files.into_iter().map(encode).collect::<Result<_>>()
    };
    parse().context(FILE_NAME)
}

pub fn save(instance: &Path, files: BTreeMap<String, Ownership>) -> Result<()> {
    let text = serde_json::to_string_pretty(&Document {
        version: VERSION,
        files,
    })? + "\n";
    files::replace(&instance.join(FILE_NAME), text.as_bytes())
}
