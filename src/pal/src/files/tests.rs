use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};

use bellows_abi::config::{Mount, MountKind};
use bellows_abi::file_call::{
    Access, Change, FileCall, Handle, LIST_LEN, NewKind, NewTime, Record, Removal, RenameMode,
    Seek, Status, Time,
};
use rustix::io::Errno;
use tempfile::TempDir;
use zerocopy::FromBytes;

use super::Files;

const ROOT: Handle = 3;
const FILE: Handle = 4;

/// An instance whose `shared` directory is mounted and held as `ROOT`.
struct Host {
    instance: TempDir,
    files: Files,
    data: Vec<u8>,
}

fn mounts() -> [Mount; 1] {
    [Mount {
        target: "/host".into(),
        kind: MountKind::Host {
            source: "shared".into(),
        },
    }]
}

impl Host {
    fn new() -> Self {
        let instance = TempDir::new().unwrap();
        fs::create_dir(instance.path().join("shared")).unwrap();
        let files = Files::new(instance.path(), &mounts()).unwrap();
        let mut host = Self {
            instance,
            files,
            data: vec![0; LIST_LEN],
        };
        host.call(
            FileCall::Root {
                mount: 0,
                new: ROOT,
            },
            b"",
        )
        .unwrap();
        host
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.instance.path().join("shared").join(name)
    }

    fn call(&mut self, call: FileCall, input: &[u8]) -> Result<usize, Errno> {
        self.data[..input.len()].copy_from_slice(input);
        match self.files.serve(call, &mut self.data) {
            Ok(value) => Ok(value.try_into().unwrap()),
            Err(error) => Err(Errno::from_io_error(&error).unwrap()),
        }
    }

    fn lookup(&mut self, name: &str) -> Result<Status, Errno> {
        self.call(
            FileCall::Lookup {
                directory: ROOT,
                new: FILE,
                len: name.len(),
            },
            name.as_bytes(),
        )?;
        Ok(Status::read_from_prefix(&self.data).unwrap().0)
    }

    fn create(&mut self, kind: NewKind, mode: u32, input: &[u8]) -> Result<usize, Errno> {
        self.call(
            FileCall::Create {
                directory: ROOT,
                new: FILE,
                kind,
                mode,
                len: input.len(),
            },
            input,
        )
    }

    fn open(&mut self, access: Access) -> Result<usize, Errno> {
        self.call(
            FileCall::Open {
                handle: FILE,
                access,
            },
            b"",
        )
    }

    fn read(&mut self, offset: Option<u64>) -> Result<&[u8], Errno> {
        let len = self.call(
            FileCall::Read {
                handle: FILE,
                offset,
                len: 100,
            },
            b"",
        )?;
        Ok(&self.data[..len])
    }
}

#[test]
fn a_missing_source_is_named_with_its_target() {
    let instance = TempDir::new().unwrap();
    let message = Files::new(instance.path(), &mounts())
        .unwrap_err()
        .to_string();
    assert!(message.contains("shared to mount it at /host"), "{message}");
}

#[test]
fn a_new_file_has_the_mode_asked_for_and_takes_writes() {
    let mut host = Host::new();
    host.create(NewKind::File, 0o466, b"new\0").unwrap();
    assert_eq!(
        host.call(
            FileCall::Write {
                handle: FILE,
                offset: Some(2),
                len: 2
            },
            b"ab"
        ),
        Ok(2)
    );
    assert_eq!(
        host.call(
            FileCall::Append {
                handle: FILE,
                len: 1
            },
            b"c"
        ),
        Ok(1)
    );
    assert_eq!(
        host.call(
            FileCall::Seek {
                handle: FILE,
                to: Seek::Current(0)
            },
            b""
        ),
        Ok(5)
    );
    assert_eq!(fs::read(host.path("new")).unwrap(), b"\0\0abc");
    assert_eq!(fs::metadata(host.path("new")).unwrap().mode(), 0o100_466);
    assert_eq!(
        host.create(NewKind::File, 0o600, b"new\0"),
        Err(Errno::EXIST)
    );
}

#[test]
fn a_handle_outlives_its_name_until_it_is_closed() {
    let mut host = Host::new();
    fs::write(host.path("old"), "text").unwrap();
    assert_eq!(host.lookup("old").unwrap().size, 4);
    assert_eq!(host.read(Some(0)), Err(Errno::BADF));
    host.call(
        FileCall::Remove {
            directory: ROOT,
            removal: Removal::File,
            len: 3,
        },
        b"old",
    )
    .unwrap();
    host.open(Access::Read).unwrap();
    assert_eq!(host.read(Some(1)).unwrap(), b"ext");
    host.call(FileCall::Close(FILE), b"").unwrap();
    assert_eq!(host.read(Some(0)), Err(Errno::BADF));
}

#[test]
fn only_single_components_are_names() {
    let mut host = Host::new();
    for name in ["", ".", "..", "../beside", "a/b", "a\0b"] {
        assert_eq!(host.lookup(name).unwrap_err(), Errno::INVAL, "{name:?}");
    }
    assert_eq!(
        host.create(NewKind::File, 0o600, b"../out\0"),
        Err(Errno::INVAL)
    );
    let too_long = FileCall::Lookup {
        directory: ROOT,
        new: FILE,
        len: usize::MAX,
    };
    assert_eq!(host.call(too_long, b""), Err(Errno::INVAL));
}

#[test]
fn no_call_follows_a_link() {
    let mut host = Host::new();
    let outside = host.instance.path().join("outside");
    fs::write(&outside, "text").unwrap();
    let before = fs::metadata(&outside).unwrap();
    symlink("../outside", host.path("link")).unwrap();

    assert_eq!(host.lookup("link").unwrap().mode, 0o120_777);
    assert_eq!(host.call(FileCall::ReadLink(FILE), b""), Ok(10));
    assert_eq!(&host.data[..10], b"../outside");
    assert_eq!(host.open(Access::Read), Err(Errno::ACCESS));
    let time = NewTime::At(Time {
        seconds: 7,
        nanos: 0,
    });
    host.call(
        FileCall::Change {
            handle: FILE,
            change: Change::Times(time, time),
        },
        b"",
    )
    .unwrap();
    // Whether a link's own mode can change depends on the kernel.
    _ = host.call(
        FileCall::Change {
            handle: FILE,
            change: Change::Mode(0),
        },
        b"",
    );
    host.call(
        FileCall::Link {
            handle: FILE,
            directory: ROOT,
            len: 4,
        },
        b"twin",
    )
    .unwrap();
    assert_eq!(
        host.create(NewKind::File, 0o600, b"link\0"),
        Err(Errno::EXIST)
    );

    assert_eq!(fs::symlink_metadata(host.path("twin")).unwrap().mtime(), 7);
    let after = fs::metadata(&outside).unwrap();
    assert_eq!(
        (after.mode(), after.mtime(), after.nlink()),
        (before.mode(), before.mtime(), 1)
    );
}

#[test]
fn a_rename_can_refuse_or_exchange() {
    let mut host = Host::new();
    fs::write(host.path("a"), "first").unwrap();
    host.create(NewKind::Directory, 0o700, b"b\0").unwrap();
    let rename = |mode| FileCall::Rename {
        from: ROOT,
        to: ROOT,
        mode,
        len: 3,
    };
    assert_eq!(
        host.call(rename(RenameMode::NoReplace), b"a\0b"),
        Err(Errno::EXIST)
    );
    host.call(rename(RenameMode::Exchange), b"a\0b").unwrap();
    assert_eq!(fs::read(host.path("b")).unwrap(), b"first");
    assert!(host.path("a").is_dir());
    assert_eq!(host.call(FileCall::Sync(FILE), b""), Ok(0));
}

#[test]
fn a_long_listing_gives_each_name_once() {
    let mut host = Host::new();
    let names: Vec<_> = (0..700).map(|number| format!("{number:0200}")).collect();
    for name in &names {
        fs::write(host.path(name), "").unwrap();
    }
    let (mut listed, mut cursor) = (Vec::new(), 0);
    while let len @ 1.. = host
        .call(
            FileCall::List {
                directory: ROOT,
                cursor,
            },
            b"",
        )
        .unwrap()
    {
        let mut rest = &host.data[..len];
        while let Ok((record, after)) = Record::read_from_prefix(rest) {
            let (name, after) = after.split_at(record.name_len as usize);
            listed.push(String::from_utf8(name.to_vec()).unwrap());
            (cursor, rest) = (record.next, after);
        }
    }
    listed.sort();
    assert_eq!(listed, names);
}

#[test]
fn a_pipe_reports_short_reads_and_its_end() {
    const FIONREAD: u32 = 0x541b;
    const TCGETS: u32 = 0x5401;
    let mut host = Host::new();
    let (reader, mut writer) = io::pipe().unwrap();
    host.files.adopt(FILE, OwnedFd::from(reader).into());
    let set_flags = |flags: i32| FileCall::SetFlags {
        handle: FILE,
        flags: flags.cast_unsigned(),
    };

    host.call(set_flags(libc::O_NONBLOCK), b"").unwrap();
    assert_eq!(host.read(None), Err(Errno::AGAIN));
    writer.write_all(b"abc").unwrap();
    host.call(
        FileCall::Control {
            handle: FILE,
            request: FIONREAD,
        },
        b"",
    )
    .unwrap();
    assert_eq!(host.data[..4], 3_i32.to_le_bytes());
    assert_eq!(
        host.call(
            FileCall::Control {
                handle: FILE,
                request: TCGETS
            },
            b""
        ),
        Err(Errno::NOTTY)
    );
    assert_eq!(host.read(None).unwrap(), b"abc");
    host.call(set_flags(0), b"").unwrap();
    drop(writer);
    assert_eq!(host.read(None).unwrap(), b"");
}
