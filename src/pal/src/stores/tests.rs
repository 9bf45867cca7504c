use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use bellows_abi::config::{Mount, MountKind, StoreConfig};
use bellows_abi::file_call::{Access, FileCall, NewKind, Removal, RenameMode};
use bellows_abi::store_call::{Operation, StoreCall};
use rustix::io::Errno;
use tempfile::tempdir;

use super::{StoreError, Stores};
use crate::files::Files;
use crate::hook::Honest;

pub(super) fn open(instance: &Path, temporary: bool) -> Result<Stores, StoreError> {
    let store = StoreConfig {
        source: "data".into(),
        temporary,
        cache_size: None,
        disk_size: None,
    };
    Stores::new(instance, &[store], Arc::new(Honest))
}

pub(super) fn serve(stores: &Stores, operation: Operation, data: &mut [u8]) -> u64 {
    stores
        .serve(
            StoreCall {
                store: 0,
                operation,
            },
            data,
        )
        .unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_store_is_made_on_request_and_found_again() {
    let instance = tempdir().unwrap();
    let stores = open(instance.path(), false).unwrap();
    assert_eq!(serve(&stores, Operation::Exists, &mut []), 0);
    serve(&stores, Operation::Create { len: 4096 }, &mut [1; 4096]);
    serve(&stores, Operation::Reserve { blocks: 3 }, &mut []);
    serve(
        &stores,
        Operation::Write {
            block: 1,
            len: 4096,
        },
        &mut [2; 4096],
    );
    assert!(matches!(
        open(instance.path(), false),
        Err(StoreError::InUse(_))
    ));
    drop(stores);

    let stores = open(instance.path(), false).unwrap();
    assert_eq!(serve(&stores, Operation::Exists, &mut []), 1);
    let mut data = [9; 16384];
    assert_eq!(
        serve(
            &stores,
            Operation::Read {
                block: 0,
                len: 16384
            },
            &mut data
        ),
        12288
    );
    assert_eq!(
        data[..12288],
        *[[1; 4096], [2; 4096], [0; 4096]].as_flattened()
    );
    assert_eq!(names(&instance.path().join("data")), ["store"]);
}

#[test]
fn temporary_stores_have_no_name_and_no_lock() {
    let instance = tempdir().unwrap();
    let both = [1, 2].map(|byte| {
        let stores = open(instance.path(), true).unwrap();
        serve(&stores, Operation::Create { len: 1 }, &mut [byte]);
        (stores, byte)
    });
    for (stores, byte) in &both {
        let mut data = [0];
        serve(stores, Operation::Read { block: 0, len: 1 }, &mut data);
        assert_eq!(data, [*byte]);
    }
    assert!(names(&instance.path().join("data")).is_empty());
}

#[test]
fn occlums_data_and_a_link_are_refused() {
    let instance = tempdir().unwrap();
    let folder = instance.path().join("data");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("metadata"), "x").unwrap();
    assert!(matches!(
        open(instance.path(), false),
        Err(StoreError::Occlum(_))
    ));
    symlink("metadata", folder.join("store")).unwrap();
    let message = open(instance.path(), false).err().unwrap().to_string();
    assert!(message.contains("not a regular file"), "{message}");
}

#[test]
fn a_host_mount_can_read_a_store_and_not_harm_it() {
    let instance = tempdir().unwrap();
    let stores = open(instance.path(), false).unwrap();
    serve(&stores, Operation::Create { len: 1 }, &mut [1]);
    let mount = Mount {
        target: "/host".into(),
        kind: MountKind::Host { source: ".".into() },
    };
    let files = Files::new(instance.path(), &[mount]).unwrap();
    let call = |call, input: &str| {
        let mut data = input.as_bytes().to_vec();
        data.resize(256, 0);
        stores
            .guard(&files, call, &data)
            .map(|()| files.serve(call, &mut data).unwrap())
    };
    let (root, folder, handle) = (3, 4, 5);
    call(
        FileCall::Root {
            mount: 0,
            new: root,
        },
        "",
    )
    .unwrap();
    for (directory, new, name) in [(root, folder, "data"), (folder, handle, "store")] {
        call(
            FileCall::Lookup {
                directory,
                new,
                len: name.len(),
            },
            name,
        )
        .unwrap();
    }
    let create = |len| FileCall::Create {
        directory: folder,
        new: 6,
        kind: NewKind::File,
        mode: 0o600,
        len,
    };
    let rename = |from, len| FileCall::Rename {
        from,
        to: folder,
        mode: RenameMode::Replace,
        len,
    };
    let remove = |len| FileCall::Remove {
        directory: folder,
        removal: Removal::File,
        len,
    };
    call(create(6), "other\0").unwrap();
    for (harm, input) in [
        (
            FileCall::Open {
                handle,
                access: Access::Write,
            },
            "",
        ),
        (create(11), ".store.new\0"),
        (remove(5), "store"),
        (rename(folder, 11), "other\0store"),
        (rename(folder, 7), "store\0x"),
        (rename(root, 6), "data\0x"),
    ] {
        assert_eq!(call(harm, input), Err(Errno::ROFS), "{harm:?}");
    }
    call(remove(5), "other").unwrap();
    call(
        FileCall::Open {
            handle,
            access: Access::Read,
        },
        "",
    )
    .unwrap();
    for handle in [handle, folder] {
        call(FileCall::Close(handle), "").unwrap();
    }
    assert!(matches!(
        open(instance.path(), false),
        Err(StoreError::InUse(_))
    ));
}
