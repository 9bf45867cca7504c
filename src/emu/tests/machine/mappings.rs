//! Mappings, their ceilings, and the host's real protections.

use bellows_emu::Options;
use libc::{EACCES, EINVAL, ENOMEM};

use crate::code::Route;
use crate::harness::{
    CODE, DATA, Enclave, FIXED, NEW_PAGE, PAGE, R, RW, RWX, RX, on_both_routes, page_fault,
};
use crate::sys;

#[test]
fn page_tables_are_checked_before_the_epcm() {
    on_both_routes(|enclave| {
        let (thread, data, hole) = (enclave.thread(0), enclave.base + DATA, enclave.heap(0));
        enclave.protect(data, R).unwrap();
        assert_eq!(thread.store(data, 1), page_fault(7, data));
        enclave.protect(data, 0).unwrap();
        assert_eq!(thread.load(data), page_fault(4, data));
        sys::munmap(&enclave.device, data, PAGE).unwrap();
        assert_eq!(thread.store(data, 1), page_fault(6, data));
        sys::mmap(&enclave.device, data, PAGE, RW, FIXED).unwrap();
        assert_eq!(thread.load(data), Ok(0xda7a));

        enclave.protect(hole, R).unwrap();
        assert_eq!(thread.store(hole, 1), page_fault(6, hole));
        enclave.protect(hole, 0).unwrap();
        assert_eq!(thread.accept(NEW_PAGE, hole), page_fault(4, hole));
        assert_eq!(enclave.count("eaug"), 0);
    });
}

#[test]
fn a_protection_key_keeps_out_the_threads_that_lack_it() {
    on_both_routes(|enclave| {
        let (thread, data, hole) = (enclave.thread(0), enclave.base + DATA, enclave.heap(0));
        let set_key = |address, key| sys::pkey_mprotect(&enclave.device, address, PAGE, key);
        assert_eq!(set_key(data, 15), Err(EINVAL), "it is not allocated");
        let Some((held, lacked)) = sys::new_key(true).zip(sys::new_key(false)) else {
            return assert_eq!(set_key(data, 1), Err(EINVAL));
        };
        set_key(data, held).unwrap();
        assert_eq!(thread.load(data), Ok(0xda7a));

        set_key(data, lacked).unwrap();
        assert_eq!(thread.load(data), page_fault(0x25, data));
        enclave.protect(data, RW).unwrap();
        assert_eq!(thread.store(data, 1), page_fault(0x27, data));
        set_key(hole, lacked).unwrap();
        assert!(thread.load(hole).is_err());
        assert_eq!(enclave.count("eaug"), 0);

        set_key(data, 0).unwrap();
        assert_eq!(thread.load(data), Ok(0xda7a));
    });
}

#[test]
fn a_mapping_cannot_exceed_the_ceiling_or_the_enclave() {
    let enclave = Enclave::open(Options::default());
    let map = |enclave: &Enclave, address, prot, flags| {
        sys::mmap(&enclave.device, address, PAGE, prot, flags)
    };
    let probe = map(&enclave, 0, RX, libc::MAP_SHARED).unwrap();
    sys::munmap(&enclave.device, probe, PAGE).unwrap();

    let enclave = enclave.launch(Route::Thunk);
    let data = enclave.base + DATA;
    assert_eq!(map(&enclave, 0, R, libc::MAP_SHARED), Err(EACCES));
    assert_eq!(
        map(&enclave, data, R, libc::MAP_PRIVATE | libc::MAP_FIXED),
        Err(EINVAL)
    );
    assert_eq!(map(&enclave, data, RWX, FIXED), Err(EACCES));
    assert_eq!(enclave.protect(enclave.base + CODE, RW), Err(EACCES));
    assert_eq!(enclave.protect(enclave.thread(0).tcs, RWX), Err(EACCES));
    assert_eq!(enclave.protect(data + PAGE, R), Err(ENOMEM));
    assert_eq!(enclave.protect(data + 1, R), Err(EINVAL));
    assert_eq!(enclave.thread(0).load(data), Ok(0xda7a));
}

#[test]
fn isolated_pages_outnumber_the_hosts_mappings() {
    const PAGES: usize = 45_000;
    sys::in_own_process(|| {
        let enclave = Enclave::start(Options::default(), Route::Thunk);
        let thread = enclave.thread(0);
        for index in 0..PAGES {
            assert_eq!(thread.accept(NEW_PAGE, enclave.heap(2 * index)), Ok(0));
            thread.store(enclave.heap(2 * index), index).unwrap();
        }
        for index in 0..PAGES {
            assert_eq!(thread.load(enclave.heap(2 * index)), Ok(index));
        }
        let stats = enclave.device.stats();
        assert_eq!(
            (stats.leaves["aex"], stats.app_exits_by_cause["page_fault"]),
            (PAGES as u64, 0)
        );
        assert_eq!(
            thread.load(enclave.heap(1)),
            page_fault(0x8005, enclave.heap(1))
        );
        assert!(
            std::thread::spawn(|| true).join().unwrap(),
            "the host can still map a stack"
        );
    });
}

#[test]
fn removed_pages_go_back_to_the_system() {
    const PAGES: usize = 32_768;
    fn resident_pages() -> usize {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        statm.split(' ').nth(1).unwrap().parse().unwrap()
    }
    sys::in_own_process(|| {
        let enclave = Enclave::start(Options::default(), Route::Thunk);
        let (thread, before) = (enclave.thread(0), resident_pages());
        thread.accept_range(NEW_PAGE, enclave.heap(0), PAGES);
        assert!(resident_pages() > before + PAGES * 3 / 4);
        thread.trim(enclave.heap(0), 1);
        thread.accept_range(NEW_PAGE, enclave.heap(0), 1);
        thread.store(enclave.heap(0), 9).unwrap();
        thread.trim(enclave.heap(1), PAGES - 1);
        assert!(resident_pages() < before + PAGES / 4);
        assert_eq!(
            thread.load(enclave.heap(0)),
            Ok(9),
            "a page added again is kept"
        );
    });
}

#[test]
fn host_access_can_be_revoked_between_entries() {
    for revoke_host_access in [false, true] {
        let options = Options {
            revoke_host_access,
            ..Options::default()
        };
        let enclave = Enclave::start(options, Route::Thunk);
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        assert_eq!(sys::host_can_read(enclave.base + DATA), !revoke_host_access);
        thread.accept_range(NEW_PAGE, page, 1);
        thread.store(page, 3).unwrap();
        assert_eq!(sys::host_can_read(page), !revoke_host_access);
        assert_eq!(thread.load(page), Ok(3));
        assert_eq!(enclave.count("aex"), 1);
    }
}
