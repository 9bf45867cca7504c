//! The host's `/etc/hosts`, `/etc/hostname` and `/etc/resolv.conf`, in place of the image's.
//!
//! They are the host's word, as the network is. The checks keep out only what no such file holds.

use alloc::vec::Vec;
use core::net::IpAddr;

use bellows_abi::call::ResolverFiles;
use bellows_base::ensure;
use bellows_base::errno::Result;

use crate::Vfs;
use crate::inode::Provision;

const DEFAULT_HOST_NAME: &[u8] = b"bellows";
/// What `uname` has room for.
const MAX_HOST_NAME_LEN: usize = 64;

impl Vfs {
    /// Puts in `/etc` those of the host's files that are well-formed.
    pub fn adopt_resolver_files(&self, files: &ResolverFiles) {
        self.adopt("hosts", files.hosts.as_deref(), |lines| {
            lines.iter().all(|words| is_hosts_line(words))
        });
        self.adopt("resolv.conf", files.resolv_conf.as_deref(), |lines| {
            lines.iter().all(|words| is_resolver_line(words))
        });
        self.adopt("hostname", files.hostname.as_deref(), |lines| {
            let [words] = lines else { return false };
            let name = match words[..] {
                [name] if is_name(name) && name.len() <= MAX_HOST_NAME_LEN => name,
                _ => return false,
            };
            *self.host_name.lock() = Some(name.into());
            true
        });
    }

    fn adopt(&self, name: &str, bytes: Option<&[u8]>, accept: impl Fn(&[Vec<&str>]) -> bool) {
        let Some(bytes) = bytes else { return };
        if !lines(bytes).is_some_and(|lines| accept(&lines)) {
            log::warn!("the host's /etc/{name} is malformed, and is not used");
        } else if let Err(error) = self.replace_in_etc(name.as_bytes(), bytes) {
            log::warn!("the host's /etc/{name} is not used: {}", error.reason);
        }
    }

    pub(crate) fn replace_in_etc(&self, name: &[u8], bytes: &[u8]) -> Result<()> {
        ensure!(!self.mounts().root().is_on_host(), EPERM, "/ is the host's");
        let etc = self.mounts().make_directories("/etc")?;
        ensure!(!etc.is_on_host(), EPERM, "/etc is the host's");
        etc.provide(name, Provision::File(bytes)).map(drop)
    }
}

/// The words of each line that has any outside a comment.
fn lines(bytes: &[u8]) -> Option<Vec<Vec<&str>>> {
    if bytes.len() > ResolverFiles::MAX_LEN || bytes.contains(&0) {
        return None;
    }
    let lines = str::from_utf8(bytes).ok()?.lines();
    let bare = lines.filter_map(|line| line.split(['#', ';']).next());
    let words = bare.map(|line| line.split_ascii_whitespace().collect::<Vec<_>>());
    Some(words.filter(|words| !words.is_empty()).collect())
}

fn is_hosts_line(words: &[&str]) -> bool {
    matches!(words, [address, names @ ..]
        if is_address(address) && names.iter().all(|name| is_name(name)))
}

fn is_resolver_line(words: &[&str]) -> bool {
    match words {
        ["nameserver", address] => is_address(address),
        ["domain" | "search", names @ ..] => names.iter().all(|name| is_name(name)),
        ["options" | "sortlist" | "lookup" | "family", rest @ ..] => rest
            .iter()
            .all(|word| word.bytes().all(|byte| byte.is_ascii_graphic())),
        _ => false,
    }
}

/// An IP address, perhaps with a zone.
fn is_address(word: &str) -> bool {
    let (address, zone) = word.split_once('%').unwrap_or((word, ""));
    address.parse::<IpAddr>().is_ok() && is_name(zone)
}

fn is_name(word: &str) -> bool {
    word.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Vfs {
    /// The node name of `uname`.
    pub fn host_name(&self) -> Vec<u8> {
        let name = self.host_name.lock().clone();
        name.unwrap_or_else(|| DEFAULT_HOST_NAME.to_vec())
    }
}

impl Vfs {
    pub fn set_host_name(&self, name: Vec<u8>) {
        *self.host_name.lock() = Some(name);
    }
}
