use std::sync::Arc;

use bellows_abi::page::{PAGE_SIZE, PageRange};
use bellows_base::user::UserAddr;
use bellows_fake::Host;
use bellows_fs::OpenFile;
use bellows_mm::{AddressSpace, Map, Mappable};
use linux_raw_sys::errno::ENOSPC;

use crate::FOLDERS;
use crate::system::{Thread, boot};

fn mapped(thread: &Thread, path: &str) -> (Arc<OpenFile>, Arc<AddressSpace>, PageRange) {
    let (file, space) = (
        thread.open(path),
        AddressSpace::new(thread.files.vfs.memory),
    );
    thread.write(&file, 0, &[b'.'; 2 * PAGE_SIZE]);
    let Ok(Mappable::File { content, .. }) = file.mappable() else {
        panic!("{path} cannot be mapped");
    };
    let range = space.map(Map::shared(2, content)).unwrap();
    (file, space, range)
}

#[test]
fn every_opening_and_mapping_of_a_file_agrees_and_a_read_writes_nothing() {
    for folder in FOLDERS {
        let (host, path) = (Host::default(), format!("{folder}/file"));
        let thread = boot(&host);
        let (file, space, range) = mapped(&thread, &path);
        space.write(UserAddr(range.start()), b"mapped").unwrap();
        thread.write(&file, 6, b" written");
        let writes = host.writes();
        assert!(
            thread
                .read(&thread.open(&path))
                .starts_with(b"mapped written.")
        );
        assert_eq!(
            space
                .read_value::<[u8; 14]>(UserAddr(range.start()))
                .unwrap(),
            *b"mapped written"
        );
        assert_eq!(host.writes(), writes);
    }
}

#[test]
fn a_synced_mapping_outlasts_a_power_failure_and_is_not_stored_plain() {
    let host = Host::default();
    let (file, space, range) = mapped(&boot(&host), "/file");
    space.write(UserAddr(range.start()), b"a secret").unwrap();
    file.sync().unwrap();
    assert!(!host.store().windows(8).any(|bytes| bytes == b"a secret"));
    let thread = boot(&host.after_power_failure());
    assert!(thread.read(&thread.open("/file")).starts_with(b"a secret."));
}

#[test]
fn write_back_spares_what_the_host_changed_in_a_page_that_was_only_read() {
    let host = Host::default();
    let (_file, space, range) = mapped(&boot(&host), "/host/file");
    assert_eq!(
        space.read_value::<u8>(UserAddr(range.start())).unwrap(),
        b'.'
    );
    space
        .write(UserAddr(range.start() + PAGE_SIZE), b"m")
        .unwrap();
    host.with_file("file", |bytes| bytes[0] = b'h');
    space.unmap(range).unwrap();
    assert_eq!(
        host.with_file("file", |bytes| [bytes[0], bytes[PAGE_SIZE]]),
        *b"hm"
    );
}

#[test]
fn a_failed_write_back_is_reported_and_loses_nothing() {
    let host = Host::default();
    let (_file, space, range) = mapped(&boot(&host), "/host/file");
    space.write(UserAddr(range.start()), b"m").unwrap();
    host.fail_writes(Some(ENOSPC));
    assert_eq!(space.sync(range, true).unwrap_err().errno, ENOSPC);
    host.fail_writes(None);
    space.sync(range, true).unwrap();
    assert_eq!(host.with_file("file", |bytes| bytes[0]), b'm');
}
