//! A store's label, as the host may offer it.

use bellows_abi::config::Application;
use bellows_abi::seal::{Binding, Label, Mismatch, Opener, Place, Sealer};

const SEALER: Sealer = Sealer {
    signer: [0xab; 32],
    product_id: 7,
    version: 3,
    debuggable: false,
};
const LABEL: Label = Label {
    sealer: SEALER,
    cpu_svn: [1; 16],
    key_id: [9; 32],
    fingerprint: [5; 32],
    binding: None,
};

#[test]
fn an_unbound_label_starts_with_a_request_for_the_signers_seal_key() {
    let bytes = LABEL.encode();
    assert_eq!(bytes[..8], [4, 0, 2, 0, 3, 0, 0, 0]);
    assert_eq!(bytes[8..24], [1; 16]);
    assert_eq!(bytes[24..40], 7_u128.to_le_bytes());
    assert_eq!(bytes[40..72], [9; 32]);
    assert_eq!(bytes[72..512], [0; 440]);
    assert_eq!(Label::decode(&bytes), Some(LABEL));
}

#[test]
fn only_the_versions_and_the_key_id_of_a_request_are_the_hosts_choice() {
    for at in 0..512 {
        let mut bytes = LABEL.encode();
        bytes[at] ^= 2;
        assert_eq!(Label::decode(&bytes), None);
        let (rest, checksum) = bytes.split_at_mut(608);
        checksum.copy_from_slice(blake3::hash(rest).as_bytes());
        let is_free = matches!(at, 4..6 | 8..24 | 40..72);
        assert_eq!(Label::decode(&bytes).is_some(), is_free, "byte {at}");
    }
}

#[test]
fn only_a_later_version_of_the_same_enclave_is_admitted() {
    let admits = |change: fn(&mut Sealer)| {
        let mut opener = opener(None, false);
        change(&mut opener.sealer);
        opener.admits(&LABEL).err()
    };
    assert_eq!(admits(|it| it.version = 4), None);
    assert_eq!(admits(|it| it.version = 2), Some(Mismatch::Version(3)));
    assert_eq!(admits(|it| it.product_id = 8), Some(Mismatch::Product(7)));
    assert_eq!(
        admits(|it| it.debuggable = true),
        Some(Mismatch::Debuggable(false))
    );
    assert_eq!(
        admits(|it| it.signer[31] = 0),
        Some(Mismatch::Signer(0xabab_abab_abab_abab))
    );
}

fn opener(id: Option<[u8; 16]>, adopts_stores: bool) -> Opener {
    Opener {
        sealer: SEALER,
        application: Application { id, adopts_stores },
        place: Place::new("/"),
        is_served: false,
    }
}

fn label_of(opener: &Opener) -> Label {
    Label {
        binding: Some(opener.binding()),
        ..LABEL
    }
}

#[test]
fn only_a_store_of_no_application_is_adopted() {
    let [first, second] = [1, 2].map(|byte| Some([byte; 16]));
    let labels = [
        LABEL,
        label_of(&opener(None, false)),
        label_of(&opener(first, false)),
        label_of(&opener(second, false)),
    ];
    for (opener, expected) in [
        (opener(None, false), [true, true, false, false]),
        (opener(first, false), [false, false, true, false]),
        (opener(first, true), [true, true, true, false]),
    ] {
        assert_eq!(labels.map(|label| opener.admits(&label).is_ok()), expected);
    }
}

#[test]
fn every_part_of_a_binding_changes_the_key() {
    let own = opener(Some([1; 16]), false).binding();
    let long = |last| Place::new(&format!("{}{last}", "/a".repeat(200)));
    let bindings = [
        None,
        Some(own),
        Some(Binding {
            application: None,
            ..own
        }),
        Some(Binding {
            application: Some([0; 16]),
            ..own
        }),
        Some(Binding {
            is_served: true,
            ..own
        }),
        Some(Binding {
            place: long(1),
            ..own
        }),
        Some(Binding {
            place: long(2),
            ..own
        }),
    ];
    let labels = bindings.map(|binding| Label { binding, ..LABEL });
    assert!(
        labels
            .iter()
            .all(|label| Label::decode(&label.encode()) == Some(*label))
    );
    let keys = std::collections::BTreeSet::from(labels.map(|label| label.store_key(&[3; 16])));
    assert_eq!(keys.len(), labels.len());
}
