//! AEX, SSA frames and the checks of EENTER and ERESUME.

use bellows_emu::Options;

use crate::code::{Route, Routine};
use crate::harness::{
    DATA, EACCEPT, EENTER, EMODPE, ERESUME, EXITINFO, Enclave, Fault, GP, MADDR, NEW_PAGE, PAGE,
    SAVED_RAX, SAVED_RIP, Spinner, on_both_routes, page_fault,
};
use crate::sys::address_of;

#[test]
fn each_exception_is_recorded_at_its_instruction() {
    on_both_routes(|enclave| {
        let thread = enclave.thread(0);
        let mut cases = vec![
            (Routine::Syscall, 6),
            (Routine::PortIo, 6),
            (Routine::SoftwareInterrupt, 6),
            (Routine::Breakpoint, 6),
            (Routine::Undefined, 6),
            (Routine::Divide, 0),
            (Routine::Halt, 13),
            (Routine::Enclu, 13),
        ];
        if enclave.device.stats().cpuid_traps {
            cases.push((Routine::Cpuid, 6));
        }
        for (routine, vector) in cases {
            let call = thread.record(routine, [39, 0, 0, 0]);
            assert_eq!(
                thread.enter(EENTER, &call),
                Err(Fault { vector, ..GP }),
                "{routine:?}"
            );
            assert_eq!(thread.call(Routine::Depth, [0; 4]), Ok(1));
            let saved = |offset| thread.load(thread.ssa() + offset).unwrap();
            assert_eq!(saved(EXITINFO), 0x8000_0300 | usize::from(vector));
            assert_eq!(
                (saved(SAVED_RIP), saved(SAVED_RAX)),
                (enclave.routine(routine), 39)
            );
            thread.abandon(&call);
            assert_eq!(thread.call(Routine::Depth, [0; 4]), Ok(0));
        }
        assert!(
            std::arch::x86_64::__cpuid(0).eax > 0,
            "the host's cpuid still runs"
        );
    });
}

#[test]
fn exinfo_holds_the_whole_address_and_outlives_a_repaired_fault() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        let record =
            || [EXITINFO, MADDR, MADDR + 8].map(|at| thread.load(thread.ssa() + at).unwrap());
        let load = thread.record(Routine::Load, [0, page + 24, 0, 0]);
        assert_eq!(thread.enter(EENTER, &load), page_fault(0x8005, page));
        assert_eq!(record(), [0x8000_030e, page + 24, 0x8005]);
        thread.abandon(&load);
        assert_eq!(thread.accept(NEW_PAGE, page + PAGE), Ok(0));
        assert_eq!(record(), [0x8000_030e, page + PAGE, 4]);
    });
}

#[test]
fn page_faults_are_not_recorded_without_exinfo() {
    let mut enclave = Enclave::open(Options::default());
    enclave.load_image(Route::Trap, &[(20, 0), (56, 3)]);
    enclave.init(&enclave.sign(&[])).unwrap();
    let thread = enclave.thread(0);
    assert_eq!(
        thread.load(enclave.heap(0)),
        page_fault(0x8005, enclave.heap(0))
    );
    assert_eq!(thread.load(thread.ssa() + EXITINFO), Ok(0));
}

#[test]
fn host_memory_can_be_read_but_not_run() {
    extern "C" fn host_function() -> i32 {
        // The emulator notices host code at its first system call.
        std::process::id().cast_signed()
    }
    on_both_routes(|enclave| {
        let (thread, word) = (enclave.thread(0), 77_usize);
        assert_eq!(thread.load(address_of(&word)), Ok(77));
        assert_eq!(thread.load(8), page_fault(4, 0));
        assert_eq!(
            thread.call(Routine::Jump, [0, address_of(&word), 0, 0]),
            Err(GP)
        );
        let jump = thread.record(
            Routine::Jump,
            [0, (host_function as *const ()).addr(), 0, 0],
        );
        assert_eq!(thread.enter(EENTER, &jump), Err(GP));
    });
}

#[test]
fn state_survives_a_handler_and_comes_from_the_frame() {
    const YMM15_HIGH: usize = 576 + 15 * 16;
    on_both_routes(|enclave| {
        let (thread, spinner) = (enclave.thread(0), Spinner::default());
        spinner.stop();
        for (page, verdict) in [(enclave.heap(0), 0), (enclave.heap(1), 1)] {
            let call = thread.hold_state(EMODPE, page, &spinner);
            assert_eq!(thread.enter(EENTER, &call), page_fault(0x8005, page));
            assert_eq!(thread.load(thread.ssa() + YMM15_HIGH), Ok(0x1111 * 15));
            assert_eq!(
                thread.load(thread.ssa() + SAVED_RAX + 168),
                Ok(0x1111 * 8),
                "FS"
            );
            thread
                .store(thread.ssa() + YMM15_HIGH, 0x1111 * 15 + verdict)
                .unwrap();
            assert_eq!(thread.accept(NEW_PAGE, page), Ok(0));
            assert_eq!(thread.enter(ERESUME, &call), Ok(verdict));
        }
    });
}

#[test]
fn entries_are_checked() {
    on_both_routes(|enclave| {
        let (mut thread, other) = (enclave.thread(0), enclave.thread(1));
        let call = thread.record(Routine::Undefined, [0; 4]);
        assert_eq!(thread.enter(ERESUME, &call), Err(GP), "nothing to resume");
        assert_eq!(thread.enter(EENTER, &call).unwrap_err().vector, 6);
        for (offset, bad) in [(SAVED_RIP, 1 << 60), (24, 1 << 31), (512, 1 << 9), (520, 1)] {
            let good = other.load(thread.ssa() + offset).unwrap();
            other.store(thread.ssa() + offset, bad).unwrap();
            assert_eq!(thread.enter(ERESUME, &call), Err(GP), "offset {offset}");
            other.store(thread.ssa() + offset, good).unwrap();
        }
        assert_eq!(thread.enter(EENTER, &call).unwrap_err().vector, 6);
        assert_eq!(thread.enter(EENTER, &call), Err(GP), "no frame left");
        thread.tcs += 8;
        assert_eq!(thread.enter(EENTER, &call), Err(GP));
        thread.tcs = enclave.base + DATA;
        assert_eq!(thread.enter(EENTER, &call), page_fault(0x8007, thread.tcs));
        thread.tcs = enclave.base + 2 * PAGE;
        assert_eq!(thread.enter(EENTER, &call), page_fault(6, thread.tcs));
    });
}

#[test]
fn a_leaf_needs_no_stack() {
    on_both_routes(|enclave| {
        let registers = [EACCEPT, enclave.secinfo(NEW_PAGE), enclave.heap(0), 0];
        assert_eq!(
            enclave.thread(0).call(Routine::EncluAtStackEnd, registers),
            Ok(0)
        );
        assert_eq!(enclave.device.stats().app_exits_by_cause["page_fault"], 0);
    });
}
