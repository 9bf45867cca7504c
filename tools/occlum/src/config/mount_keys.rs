//! Which keys of a mount entry have a meaning for its type and its place.

use anyhow::{Result, bail};

use super::schema::{FileSystem, MountEntry};

/// Refuses a key that the entry at `key` would ignore.
pub fn check(key: &str, entry: &MountEntry) -> Result<()> {
    for name in given(entry) {
        match (entry.kind.0, name) {
            (FileSystem::Unionfs, "options.layers") | (FileSystem::Hostfs, "source") => {}
            (FileSystem::Sefs | FileSystem::Ext2, _) if name != "options.layers" => {}
            (FileSystem::Unionfs, _) if name != "options.MAC" => bail!(
                "{key}.{name} has no effect on a \"unionfs\"; did you mean {}.{name}, of its \
                 writable layer?",
                layer_key(key, writable_layer(entry))
            ),
            _ => bail!(
                "{key}.{name} has no effect on this type of mount; it is for {}, so change the \
                 type or remove it",
                match name {
                    "source" => "a \"hostfs\", a \"sefs\" or an \"ext2\"",
                    "options.layers" => "a \"unionfs\"",
                    "options.MAC" => "the image's layer of a \"unionfs\"",
                    _ => "a \"sefs\" or an \"ext2\"",
                }
            ),
        }
    }
    Ok(())
}

/// The same for the two layers of the root's `unionfs`.
pub fn check_layers(key: &str, root: &MountEntry) -> Result<()> {
    let writable = writable_layer(root);
    for (index, layer) in root.options.layers.iter().enumerate() {
        let own = layer_key(key, index);
        check(&own, layer)?;
        for name in given(layer) {
            match name {
                "options.MAC" if index == writable => {
                    bail!("{own}.{name} marks the image, and so does the other layer's; remove one")
                }
                "options.temporary" | "options.disk_size" if index != writable => bail!(
                    "{own}.{name} has no effect on the image's layer; did you mean {}.{name}, of \
                     the writable layer?",
                    layer_key(key, writable)
                ),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Occlum gives the image's layer a cache, so its files may size one.
pub fn warnings(entries: &[MountEntry]) -> impl Iterator<Item = String> {
    entries.iter().enumerate().filter_map(|(index, entry)| {
        let (key, writable) = (format!("mount[{index}]"), writable_layer(entry));
        let image = 1 - writable;
        entry.options.layers.get(image)?.options.cache_size?;
        Some(format!(
            "{}.options.cache_size has no effect on the image's layer; the store's cache is \
             {}.options.cache_size",
            layer_key(&key, image),
            layer_key(&key, writable)
        ))
    })
}

/// The index of a `unionfs`'s writable layer. As in Occlum, a `MAC` marks the image wherever it
/// stands.
pub fn writable_layer(entry: &MountEntry) -> usize {
    let has_mac = entry
        .options
        .layers
        .iter()
        .map(|layer| layer.options.mac.is_some());
    usize::from(!has_mac.eq([false, true]))
}

/// The path of a layer of the `unionfs` at `key`.
pub fn layer_key(key: &str, index: usize) -> String {
    format!("{key}.options.layers[{index}]")
}

/// The optional keys to which `entry` gives anything but their default.
fn given(entry: &MountEntry) -> impl Iterator<Item = &'static str> {
    let options = &entry.options;
    let keys = [
        (
            "source",
            entry
                .source
                .as_ref()
                .is_some_and(|source| !source.is_empty()),
        ),
        ("options.layers", !options.layers.is_empty()),
        ("options.MAC", options.mac.is_some()),
        ("options.temporary", options.temporary),
        ("options.cache_size", options.cache_size.is_some()),
        ("options.disk_size", options.disk_size.is_some()),
    ];
    keys.into_iter()
        .filter_map(|(name, is_given)| is_given.then_some(name))
}
