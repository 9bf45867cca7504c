//! Copies at every alignment move exactly the bytes asked for.
#![allow(unsafe_code)]

#[repr(align(8))]
struct Memory([u8; 48]);

#[test]
fn every_start_and_length_is_copied_and_no_neighbour_changes() {
    let pattern = |first: u8| -> Vec<u8> { (first..).take(48).collect() };
    for (start, len) in (0..16).flat_map(|start| (0..=32).map(move |len| (start, len))) {
        let mut host = Memory(pattern(1).try_into().unwrap());
        let (address, mut found) = (
            host.0.as_mut_ptr().expose_provenance() + start,
            vec![0; len],
        );
        // SAFETY: the words lie in `host`.
        unsafe {
            bellows_untrusted::read(address, &mut found);
            bellows_untrusted::write(address, &pattern(100)[..len]);
        }
        let mut expected = pattern(1);
        assert_eq!(found, expected[start..][..len]);
        expected[start..][..len].copy_from_slice(&pattern(100)[..len]);
        assert_eq!(host.0[..], expected);
    }
}
