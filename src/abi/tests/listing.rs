//! The bytes of a listing with owners and extended attributes, as version 1 of those has them.

use bellows_abi::image::{Entry, Extra, Kind, decode_directory, encode_directory};

const FIXTURE: &[u8] = b"\x01\x01a\x07\x00\x02\x02\x01b\x01\x01\x00\x21\x22\x05\x01\x01\x00nv";

#[test]
fn the_fixture_decodes_and_a_later_version_does_not() {
    let extra = Extra {
        owner: [33, 34],
        xattrs: b"\x01\x01\x00nv".into(),
    };
    let entries = [Entry {
        name: b"a".into(),
        mode: 7,
        mtime: 0,
        inode: 2,
        kind: Kind::Symlink(b"b".into()),
        extra,
    }];
    assert_eq!(decode_directory(FIXTURE).unwrap(), entries);
    assert_eq!(encode_directory(&entries).unwrap(), FIXTURE);
    let mut later = FIXTURE.to_vec();
    later[9] = 2;
    assert!(decode_directory(&later).is_err());
}
