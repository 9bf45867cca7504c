//! Files that boot fills with a secret. They last for one run.

use alloc::vec;

use bellows_abi::file_call::{Access, Change};
use bellows_base::ensure;
use bellows_base::errno::Result;
use bellows_base::rt::logging::tell_user;

use crate::inode::{Object, Provision};
use crate::{FileOwner, Node, Vfs};

impl Vfs {
    /// Makes one at an absolute path, with the directories above it.
    pub fn provide_secret(
        &self,
        path: &str,
        bytes: &[u8],
        mode: u32,
        owner: FileOwner,
    ) -> Result<()> {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let folder = self.mounts().make_directories(folder)?;
        ensure!(!folder.is_on_host(), EPERM, "the host could read it there");
        let node = folder.provide(name.as_bytes(), Provision::File(bytes))?;
        if !holds(&node, bytes)? {
            tell_user(format_args!(
                "{path} is a file that a program has stored, and hides what `attestation` puts \
                 there; have a program remove it"
            ));
            return Ok(());
        }
        node.change(Change::Owner(Some(owner.user), Some(owner.group)))?;
        node.change(Change::Mode(mode))
    }
}

fn holds(node: &Node, bytes: &[u8]) -> Result<bool> {
    let Ok(Object::Regular(file)) = node.clone().open(Access::Read) else {
        return Ok(false);
    };
    let mut found = vec![0; bytes.len() + 1];
    let len = file.pages().read(0, &mut found)?;
    Ok(found[..len] == *bytes)
}
