//! The stores that programs mount. Each stays open, and locked on the host, until the enclave ends.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use bellows_abi::config::{Config, StoreConfig};
use bellows_base::errno::Result;
use bellows_base::rt::{Mutex, heap};
use bellows_base::{ensure, error};
use bellows_store::Key;

use super::boot::root_of;
use crate::inode::Directory;
use crate::store::Source;
use crate::{Node, Vfs, store};

const MAX_STORES: usize = 64;

/// By the name of their folder. Its lock comes before those of any store.
#[derive(Default)]
pub struct Attached(Mutex<BTreeMap<String, Folder>>);

struct Folder {
    index: usize,
    /// The key that opened it, and its root.
    opened: Option<(Option<Key>, Arc<dyn Directory>)>,
}

/// The root of the store in a host folder, under a program's key or else under the seal key.
pub fn attach(
    vfs: &'static Vfs,
    config: &Config,
    source: &str,
    key: Option<Key>,
) -> Result<Arc<dyn Directory>> {
    let mut folders = vfs.attached.0.lock();
    heap::charging(None, || {
        if !folders.contains_key(source) {
            ensure!(
                folders.len() < MAX_STORES,
                ENOSPC,
                "programs have mounted 64 stores"
            );
            let index = config.stores.len() + folders.len();
            store::attach(index, source)?;
            folders.insert(
                source.into(),
                Folder {
                    index,
                    opened: None,
                },
            );
        }
        let folder = folders.get_mut(source).expect("it was just added");
        if let Some((own, root)) = &folder.opened {
            ensure!(*own == key, EACCES, "the store has another key");
            ensure!(
                !vfs.mounts().is_mounted(&(root.clone() as Node)),
                EBUSY,
                "the store is mounted"
            );
            return Ok(root.clone());
        }
        let settings = StoreConfig {
            source: source.into(),
            temporary: false,
            cache_size: None,
            disk_size: None,
        };
        // No mount point starts like this.
        let place = format!("the folder {source}, as a program mounts it");
        let bound = Source::Bound(config.application, &place, None);
        let opened = store::open(
            vfs,
            &settings,
            folder.index,
            key.as_ref().map_or(bound, Source::Given),
        );
        let store = opened.map_err(|_| error!(EACCES, "the store cannot be opened"))?;
        let root = root_of(
            vfs,
            store,
            &settings,
            "a store that a program mounted",
            None,
        )?;
        folder.opened = Some((key, root.clone()));
        Ok(root)
    })
}
