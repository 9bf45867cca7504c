//! CREATE, ADD_PAGES and INIT.

use bellows_emu::Options;
use libc::{EACCES, EBUSY, EFAULT, EINVAL, EIO, ENOTTY, EPERM};
use sha2::Digest;

use crate::code::{Route, Routine};
use crate::harness::{
    CREATE, DATA, EENTER, Enclave, GP, HEAP, NEW_PAGE, PAGE, Page, R, REG, REMOVE, RESTRICT,
    RETYPE, RW, RWX, TCS,
};
use crate::signer::sigstruct;
use crate::sys::{self, address_of};

fn loaded(secs_changes: &[(usize, usize)]) -> Enclave {
    let mut enclave = Enclave::open(Options::default());
    enclave.load_image(Route::Thunk, secs_changes);
    enclave
}

#[test]
fn create_refuses_a_bad_secs() {
    let mut enclave = Enclave::open(Options::default());
    assert_eq!(enclave.create(&[(0, 3 << 20)]), Err(EINVAL));
    let misaligned = enclave.base + PAGE;
    for change in [
        (0, PAGE),
        (8, misaligned),
        (16, 0),
        (20, 2),
        (24, 1),
        (48, 5),
        (48, 0),
        (56, 1),
        (192, 1),
    ] {
        assert_eq!(enclave.create(&[change]), Err(EIO), "{change:?}");
    }
    assert_eq!(sys::ioctl(&enclave.device, CREATE, &mut [8]), Err(EFAULT));
    assert_eq!(sys::ioctl(&enclave.device, CREATE, &mut []), Err(EFAULT));
    assert_eq!(enclave.create(&[]), Ok(()));
    assert_eq!(enclave.create(&[]), Err(EINVAL));
    assert_eq!(enclave.device.stats().epc_bytes, 4096);
}

#[test]
fn requests_out_of_turn_are_refused() {
    let mut enclave = Enclave::open(Options::default());
    assert_eq!(
        enclave.add_range(sys::zero_pages(PAGE), 0, PAGE, REG).0,
        Err(EINVAL)
    );
    assert_eq!(enclave.init(&[0; 1808]), Err(EINVAL));
    assert_eq!(
        sys::ioctl(&enclave.device, 0x4008_a4ff, &mut [0]),
        Err(ENOTTY)
    );
    assert_eq!(
        sys::ioctl(&enclave.device, 0x4008_a403, &mut [0]),
        Err(EINVAL)
    );
    enclave.load_image(Route::Thunk, &[]);
    for request in [RESTRICT, RETYPE, REMOVE] {
        assert_eq!(
            sys::ioctl(&enclave.device, request, &mut [DATA, PAGE, 0, 0, 0]),
            Err(EINVAL)
        );
    }
    let thread = enclave.thread(0);
    assert_eq!(
        thread.enter(EENTER, &thread.record(Routine::Return, [0; 4])),
        Err(GP)
    );
    assert_eq!(enclave.init(&enclave.sign(&[])), Ok(()));
    assert_eq!(enclave.init(&enclave.sign(&[])), Err(EINVAL));
    assert_eq!(
        enclave.add_range(sys::zero_pages(PAGE), 0, PAGE, REG).0,
        Err(EINVAL)
    );
}

#[test]
fn add_pages_checks_its_arguments_and_counts_what_it_did() {
    let mut enclave = loaded(&[]);
    let (zeros, size) = (sys::zero_pages(4 * PAGE), enclave.size);
    for (offset, len) in [
        (1, PAGE),
        (0, 0),
        (0, 1),
        (size, PAGE),
        (PAGE, PAGE.wrapping_neg()),
    ] {
        assert_eq!(enclave.add_range(zeros, offset, len, REG), (Err(EINVAL), 0));
    }
    for flags in [0, 0x400, REG | 2, TCS | R, NEW_PAGE, REG | 1 << 16] {
        assert_eq!(
            enclave.add_range(zeros, 0, PAGE, flags),
            (Err(EINVAL), 0),
            "{flags:#x}"
        );
    }
    assert_eq!(enclave.add_range(zeros + 8, 0, PAGE, REG), (Err(EINVAL), 0));
    assert_eq!(enclave.add_range(0, 0, PAGE, REG), (Err(EFAULT), 0));
    assert_eq!(
        enclave.add_range(address_of(&Page::with(&[(72, 1)])), 0, PAGE, TCS),
        (Err(EIO), 0)
    );
    assert_eq!(
        enclave.add_range(zeros, 0xe000, 4 * PAGE, REG),
        (Err(EBUSY), 2 * PAGE)
    );
    assert_eq!(
        enclave.device.measurement(),
        Some(enclave.hash.clone().finalize().into())
    );
}

#[test]
fn einit_gives_each_code() {
    let enclave = loaded(&[]);
    let flipped = |offset: usize| {
        let mut bytes = enclave.sign(&[]);
        bytes[offset] ^= 1;
        bytes
    };
    let cases = [
        (flipped(0), 1),
        (flipped(512), 1),
        (flipped(1030), 1),
        (flipped(20), 8),
        (flipped(600), 8),
        (flipped(1040), 8),
        (flipped(1424), 8),
        (sigstruct(&[7; 32], &[]), 4),
        (enclave.sign(&[(928, 6), (944, 2)]), 2),
        (enclave.sign(&[(936, 3), (952, 7)]), 2),
        (enclave.sign(&[(900, 1 << 32)]), 2),
    ];
    for (index, (bytes, code)) in cases.into_iter().enumerate() {
        assert_eq!(enclave.init(&bytes), Err(EPERM), "case {index}");
        assert_eq!(enclave.device.einit_error(), Some(code), "case {index}");
    }
    assert_eq!(enclave.init(&flipped(16)), Err(EINVAL));
    assert_eq!(
        enclave.init(&enclave.sign(&[(928, 1 << 20), (944, 1 << 20)])),
        Err(EINVAL)
    );
    assert_eq!(
        enclave.init(&enclave.sign(&[(928, 4), (944, usize::MAX)])),
        Ok(())
    );
}

#[test]
fn the_provision_key_needs_a_grant() {
    let enclave = loaded(&[(48, 0x14)]);
    assert_eq!(enclave.init(&enclave.sign(&[])), Err(EACCES));
}

#[test]
fn half_a_gigabyte_is_added_and_usable() {
    let mut enclave = loaded(&[]);
    let len = 512 << 20;
    assert_eq!(
        enclave.add_range(sys::zero_pages(len), HEAP, len, REG | RWX),
        (Ok(()), len)
    );
    enclave.init(&enclave.sign(&[])).unwrap();
    assert_eq!(enclave.thread(0).load(enclave.heap(len / PAGE - 1)), Ok(0));
    assert_eq!(
        enclave.device.stats().epc_bytes,
        (enclave.count("eadd") + 1) * 4096
    );
}

#[test]
fn the_largest_enclave_at_base_zero_can_be_closed_and_opened_again() {
    for _ in 0..2 {
        let mut enclave = Enclave::open(Options::default());
        (enclave.base, enclave.size) = (0, 1 << 44);
        let enclave = enclave.launch(Route::Thunk);
        let (thread, last) = (enclave.thread(0), enclave.size - PAGE);
        assert_eq!(thread.accept(NEW_PAGE, last), Ok(0));
        assert_eq!(thread.load(last), Ok(0));
        assert_eq!(thread.store(last, RW), Ok(()));
        assert_eq!(thread.load(8), crate::harness::page_fault(4, 0));
    }
}

#[test]
fn copies_stop_where_the_callers_access_does() {
    let mut enclave = Enclave::open(Options::default());
    enclave.create(&[]).unwrap();
    assert_eq!(
        enclave.add_range(sys::last_readable_page(), 0, 2 * PAGE, REG | R),
        (Err(EFAULT), PAGE)
    );
    let enclave = Enclave::start(Options::default(), Route::Thunk);
    // The count cannot be written back to the first, and the second cannot be read whole.
    for offset in [1, PAGE - 9] {
        let outcome = sys::ioctl_read_only(&enclave.device, REMOVE, offset);
        assert_eq!(outcome, Err(EFAULT));
    }
}
