//! AEX-Notify and EDECCSSA.

use bellows_emu::Options;
use libc::EIO;

use crate::accounting::stall_of;
use crate::code::{Route, Routine};
use crate::harness::{
    EDECCSSA, EENTER, ERESUME, EXITINFO, Enclave, GP, HEAP, NEW_PAGE, NEW_TCS, PAGE, R, RETYPE, RW,
    SAVED_RIP, THREADS, Thread, page_fault, tcs_fields,
};

const ATTRIBUTE: usize = 1 << 10;
const TCS_FLAG: usize = 2;
/// The frame's AEXNOTIFY bit, in the word at EXITINFO.
const ASKS: usize = 1 << 56;

fn start(route: Route, attribute: usize, tcs_flags: usize) -> Enclave {
    let mut enclave = Enclave::open(Options::default());
    enclave.tcs_flags = tcs_flags;
    enclave.load_image(route, &[(48, 4 | attribute)]);
    enclave.init(&enclave.sign(&[])).unwrap();
    enclave
}

fn depth(thread: &Thread<'_>) -> usize {
    thread.call(Routine::Depth, [0; 4]).unwrap()
}

/// Where an EEXIT must go, which a notification is not told.
fn way_out(thread: &Thread<'_>) -> usize {
    thread.call(Routine::ReturnAddress, [0; 4]).unwrap()
}

#[test]
fn the_tcs_must_agree_with_the_attribute() {
    for (attribute, flags, result) in [
        (ATTRIBUTE, TCS_FLAG, Ok(0)),
        (ATTRIBUTE, 0, Err(GP)),
        (0, TCS_FLAG, Err(GP)),
        (ATTRIBUTE, TCS_FLAG | 4, Err(GP)),
    ] {
        let enclave = start(Route::Thunk, attribute, flags);
        let thread = enclave.thread(0);
        let call = thread.record(Routine::Depth, [0; 4]);
        assert_eq!(thread.enter(EENTER, &call), result);
    }
}

#[test]
fn a_tcs_made_at_run_time_may_notify() {
    let enclave = start(Route::Thunk, ATTRIBUTE, TCS_FLAG);
    let (thread, tcs) = (enclave.thread(0), enclave.heap(0));
    thread.accept_range(NEW_PAGE, tcs, 4);
    for (offset, value) in tcs_fields(HEAP).into_iter().chain([(8, TCS_FLAG)]) {
        thread.store(tcs + offset, value).unwrap();
    }
    enclave.modify(RETYPE, tcs, 1, 1).0.unwrap();
    enclave.protect(tcs, RW).unwrap();
    assert_eq!(thread.accept(NEW_TCS, tcs), Ok(0));
    assert_eq!(depth(&enclave.thread(THREADS)), 0);
}

#[test]
fn eresume_enters_if_the_frame_asks_and_edeccssa_drops_the_frame() {
    for route in [Route::Thunk, Route::Trap] {
        let enclave = start(route, ATTRIBUTE, TCS_FLAG);
        let thread = enclave.thread(0);
        let exit = way_out(&thread);
        // A frame that does not ask is resumed.
        thread.call(Routine::Undefined, [0; 4]).unwrap_err();
        assert_eq!(depth(&thread), 0);

        thread.store(thread.ssa() + EXITINFO, ASKS).unwrap();
        let trap = thread.record(Routine::Undefined, [0; 4]);
        assert_eq!(thread.enter(EENTER, &trap).unwrap_err().vector, 6);
        let notified = |routine| thread.enter(ERESUME, &thread.record(routine, [0, exit, 0, 0]));
        assert_eq!(notified(Routine::EntryRcx), Ok(0), "RCX is the entry point");
        assert_eq!(depth(&thread), 1);
        assert_eq!(thread.load(thread.ssa() + EXITINFO), Ok(ASKS | 0x8000_0306));

        assert_eq!(notified(Routine::Decrement), Ok(EDECCSSA));
        assert_eq!((depth(&thread), enclave.count("edeccssa")), (0, 1));
        assert_eq!(notified(Routine::Decrement), Err(GP), "nothing to resume");
    }
}

#[test]
fn the_frame_is_not_heeded_without_the_attribute() {
    let enclave = start(Route::Thunk, 0, 0);
    let thread = enclave.thread(0);
    thread.store(thread.ssa() + EXITINFO, ASKS).unwrap();
    thread.call(Routine::Undefined, [0; 4]).unwrap_err();
    assert_eq!(depth(&thread), 0);
}

#[test]
fn a_notification_needs_a_free_frame() {
    let enclave = start(Route::Thunk, ATTRIBUTE, TCS_FLAG);
    let thread = enclave.thread(0);
    thread.store(thread.ssa() + PAGE + EXITINFO, ASKS).unwrap();
    let trap = thread.record(Routine::Undefined, [0; 4]);
    for _ in 0..2 {
        assert_eq!(thread.enter(EENTER, &trap).unwrap_err().vector, 6);
    }
    assert_eq!(thread.enter(ERESUME, &trap), Err(GP));
}

#[test]
fn edeccssa_needs_a_writable_frame_below_but_no_attribute() {
    let enclave = start(Route::Thunk, 0, 0);
    let (thread, other) = (enclave.thread(0), enclave.thread(1));
    assert_eq!(thread.call(Routine::Enclu, [EDECCSSA, 0, 0, 0]), Err(GP));

    let decrement = thread.record(Routine::Decrement, [0, way_out(&thread), 0, 0]);
    let trap = thread.record(Routine::Undefined, [0; 4]);
    thread.enter(EENTER, &trap).unwrap_err();
    enclave.protect(thread.ssa(), R).unwrap();
    assert_eq!(
        thread.enter(EENTER, &decrement),
        page_fault(7, thread.ssa())
    );
    assert_eq!(
        other.load(thread.ssa() + PAGE + SAVED_RIP),
        Ok(enclave.routine(Routine::Enclu))
    );
    enclave.protect(thread.ssa(), RW).unwrap();
    assert_eq!(thread.enter(ERESUME, &decrement), Ok(EDECCSSA));
    assert_eq!(depth(&thread), 0);
}

#[test]
fn a_processor_may_lack_both() {
    let mut enclave = Enclave::open(Options {
        lacks_aex_notify: true,
        ..Options::default()
    });
    assert_eq!(enclave.create(&[(48, 4 | ATTRIBUTE)]), Err(EIO));
    let enclave = enclave.launch(Route::Thunk);
    let thread = enclave.thread(0);
    let trap = thread.record(Routine::Undefined, [0; 4]);
    thread.enter(EENTER, &trap).unwrap_err();
    let decrement = thread.record(Routine::Enclu, [EDECCSSA, 0, 0, 0]);
    assert_eq!(thread.enter(EENTER, &decrement), Err(GP));
}

#[test]
fn a_notification_is_stall_only_after_a_memory_event() {
    let enclave = &start(Route::Thunk, ATTRIBUTE, TCS_FLAG);
    let thread = enclave.thread(0);
    let exit = way_out(&thread);
    thread.accept_range(NEW_PAGE, enclave.heap(0), 1);
    enclave.protect(enclave.heap(0), R).unwrap();
    thread.store(thread.ssa() + EXITINFO, ASKS).unwrap();
    // The AEX, the kernel's path, ERESUME and EDECCSSA.
    for (routine, stall) in [(Routine::Store, 305.0), (Routine::Undefined, 0.0)] {
        let fault = thread.record(routine, [0, enclave.heap(0), 0, 0]);
        let decrement = thread.record(Routine::Decrement, [0, exit, 0, 0]);
        let notified = || {
            thread.enter(EENTER, &fault).unwrap_err();
            thread.enter(ERESUME, &decrement).unwrap();
        };
        assert_eq!(stall_of(enclave, notified), stall);
    }
}
