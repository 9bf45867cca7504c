use bellows_abi::file_call::{NewKind, Removal, RenameMode};
use bellows_fake::Host;
use bellows_fs::inode::New;
use linux_raw_sys::errno::{EINVAL, ELOOP, ENOTDIR, ENOTEMPTY};

use crate::FOLDERS;
use crate::system::boot;

fn link(target: &str) -> New<'_> {
    New {
        target: target.as_bytes(),
        ..New::of(NewKind::Symlink, 0o777)
    }
}

#[test]
fn paths_cross_links_and_mounts() {
    let host = Host::default();
    host.with_file("file", |bytes| bytes.extend(b"the host's"));
    let thread = boot(&host);
    thread.create("/mem/out", link("../host"));
    thread.create("/in", link("/mem/out/./file"));
    thread.create("/loop", link("loop"));
    assert_eq!(thread.read(&thread.open("/in")), b"the host's");
    let errno = |path| thread.find(path).err().map(|it| it.errno);
    assert_eq!(
        [errno("/loop"), errno("/in/x")],
        [Some(ELOOP), Some(ENOTDIR)]
    );
}

#[test]
fn a_directory_neither_moves_into_itself_nor_goes_while_it_has_a_name_in_it() {
    for folder in &FOLDERS[..2] {
        let thread = boot(&Host::default());
        thread.create(&format!("{folder}/a"), New::of(NewKind::Directory, 0o755));
        let file = thread.open(&format!("{folder}/a/file"));
        let found = thread.find(&format!("{folder}/a")).unwrap();
        let (parent, inner) = (|| found.directory.clone(), found.existing().unwrap());
        let moved = parent().rename(b"a", inner.clone(), b"b", RenameMode::Replace);
        assert_eq!(moved.unwrap_err().errno, EINVAL);
        assert_eq!(
            parent().remove(b"a", Removal::Directory).unwrap_err().errno,
            ENOTEMPTY
        );

        inner
            .as_directory()
            .unwrap()
            .remove(b"file", Removal::File)
            .unwrap();
        parent().remove(b"a", Removal::Directory).unwrap();
        thread.write(&file, 0, b"still open");
        assert_eq!(thread.read(&file), b"still open");
    }
}

#[test]
fn closing_a_host_file_gives_its_handle_back() {
    let host = Host::default();
    let thread = boot(&host);
    let before = host.handles();
    let file = thread.open("/host/file");
    assert_eq!(host.handles(), before + 1);
    drop(file);
    assert_eq!(host.handles(), before);
}
