//! Mounting a store, and the files that boot adds to the lower layer so that it need write nothing.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::config::{Config, StoreConfig};
use bellows_abi::file_call::{Change, Removal};
use bellows_abi::image::{Blob, ROOT_INODE};
use bellows_base::errno::Result;
use bellows_base::rt::logging::tell_user;
use bellows_base::rt::{Mutex, RwLock};
use bellows_store::{Lower, ROOT};
use linux_raw_sys::general::S_IFDIR;

use super::file::{FileBody, Original};
use super::origin::ImageDirectory;
use super::volume::Volume;
use super::{Body, FIRST_BOOT_NUMBER, Layer, UnionNode, upgrade};
use crate::attributes::now;
use crate::inode::{Directory, Provision, READABLE_FILE};
use crate::naming::check_removable;
use crate::store::Source;
use crate::store::Store;
use crate::{Vfs, attributes, store};

const ROOT_PERMISSIONS: u32 = 0o755;

/// Opens the store of that index, to be mounted at `target`, over the image with this root.
pub fn root(
    vfs: &'static Vfs,
    config: &Config,
    index: usize,
    target: &str,
    image: Option<Blob>,
) -> Result<Arc<dyn Directory>> {
    let settings = &config.stores[index];
    let source = Source::Bound(
        config.application,
        target,
        vfs.stores.key_server.get().copied(),
    );
    root_of(
        vfs,
        store::open(vfs, settings, index, source)?,
        settings,
        target,
        image,
    )
}

pub(super) fn root_of(
    vfs: &'static Vfs,
    store: Store,
    settings: &StoreConfig,
    target: &str,
    image: Option<Blob>,
) -> Result<Arc<dyn Directory>> {
    let layer = match store.inode(ROOT)? {
        Some(_) => Layer::Upper(ROOT),
        None => Layer::Lower(attributes::initial(S_IFDIR | ROOT_PERMISSIONS, now())),
    };
    let volume = Arc::new(Volume {
        vfs,
        device: vfs.new_device(),
        target: target.into(),
        is_temporary: settings.temporary,
        image,
        store,
        names: RwLock::new(()),
        nodes: Mutex::default(),
        open: Mutex::default(),
    });
    vfs.stores.watch(volume.clone());
    // Damage has been reported, and must not keep the user from what is whole.
    if let (Layer::Upper(_), Some(image)) = (layer, image)
        && let Err(error) = upgrade::follow(&volume, image)
    {
        let reason = error.reason;
        tell_user(format_args!(
            "cannot compare the stored files with the image: {reason}"
        ));
    }
    let path = Vec::new();
    let body = Body::directory(image.map(|listing| ImageDirectory { listing, path }));
    Ok(UnionNode::new(&volume, ROOT_INODE, layer, body))
}

impl UnionNode {
    /// What a program has put in the store under `name` stays, but a whiteout does not count.
    pub(super) fn add_at_boot(&self, name: &[u8], provision: Provision<'_>) -> Result<Arc<Self>> {
        let _names = self.volume.names.write();
        match self.child(name)? {
            Some(stored) if stored.id().is_some() => return Ok(stored),
            Some(lower) => check_removable(&*lower, Removal::File)?,
            None => {}
        }
        let (permissions, body) = match provision {
            Provision::Directory(permissions) => (permissions, Body::directory(None)),
            Provision::File(bytes) => {
                let original = Original::Boot(bytes.to_vec());
                (READABLE_FILE, Body::File(FileBody::lower(original)))
            }
        };
        let mut attributes = attributes::initial(body.format() | permissions, now());
        if self.stored_entry(name)?.is_some() {
            attributes.lower = Lower::Hidden;
        }
        let number = FIRST_BOOT_NUMBER + self.volume.vfs.new_inode();
        let child = Self::new(&self.volume, number, Layer::Lower(attributes), body);
        child.place.set(self.this(), name);
        self.with_entries(|entries| {
            entries.yield_name(name, None);
            entries.add_lower(name.to_vec(), child.clone());
        })?;
        Ok(child)
    }

    /// Changes the attributes of a regular file that boot made, for this run, and says whether it
    /// is one. A stored copy would hide what later boots make.
    pub(super) fn change_if_from_boot(&self, change: Change) -> bool {
        let file = match &self.body {
            Body::File(file) if file.is_from_boot() => file,
            _ => return false,
        };
        let (_copying, now) = (file.copying.lock(), now());
        match &mut *self.layer.lock() {
            Layer::Lower(attributes) => attributes::apply(attributes, change, now),
            Layer::Upper(_) => return false,
        }
        true
    }
}
