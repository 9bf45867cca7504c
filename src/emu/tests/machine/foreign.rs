//! What other runtimes count on, and the exits of a noisy machine.

use bellows_emu::Options;

use crate::code::{Route, Routine};
use crate::harness::{DATA, EENTER, EMODPE, Enclave, NEW_PAGE, NEW_TCS, RETYPE, Spinner};

#[test]
fn a_page_of_zeros_can_become_a_tcs() {
    let enclave = Enclave::start(Options::default(), Route::Thunk);
    let (thread, page) = (enclave.thread(0), enclave.heap(0));
    assert_eq!(thread.accept(NEW_PAGE, page), Ok(0));
    enclave.modify(RETYPE, page, 1, 1).0.unwrap();
    enclave.protect(page, 3).unwrap();
    assert_eq!(thread.accept(NEW_TCS, page), Ok(0));
}

#[test]
fn xsave_keeps_to_xfrm() {
    let mut enclave = Enclave::open(Options {
        narrows_xsave_masks: true,
        ..Options::default()
    });
    enclave.load_image(Route::Thunk, &[(56, 3)]);
    enclave.init(&enclave.sign(&[])).unwrap();
    let (thread, area) = (enclave.thread(0), enclave.base + DATA);
    let saved = thread.call(Routine::SaveAll, [0, area, 0, 0]).unwrap();
    assert_eq!((saved & !3, thread.load(area + 576)), (0, Ok(0)));
}

#[test]
fn noise_keeps_all_state_and_is_no_counted_exit() {
    for route in [Route::Thunk, Route::Trap] {
        let enclave = Enclave::start(
            Options {
                noise: Some(1),
                ..Options::default()
            },
            route,
        );
        let (thread, spinner) = (enclave.thread(0), Spinner::default());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while enclave.device.stats().noise.host_page_faults < 50
                    || enclave.device.stats().noise.interrupts < 50
                {
                    std::thread::yield_now();
                }
                spinner.stop();
            });
            let call = thread.hold_state(EMODPE, enclave.base + DATA, &spinner);
            assert_eq!(thread.enter(EENTER, &call), Ok(0));
        });
        assert_eq!(enclave.device.stats().app_exits, 1);
    }
}

#[test]
fn each_rise_past_512_pages_takes_a_version_page_for_good() {
    let enclave = Enclave::start(Options::default(), Route::Thunk);
    for round in 1..4 {
        enclave
            .thread(0)
            .accept_range(NEW_PAGE, enclave.heap(0), 512);
        enclave.thread(0).trim(enclave.heap(0), 512);
        assert_eq!(enclave.device.stats().version_bytes, (1 + round) * 4096);
    }
}
