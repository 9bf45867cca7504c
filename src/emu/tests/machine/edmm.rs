//! The EDMM leaves and ioctls.

use libc::{EFAULT, EINVAL, EPERM};

use crate::code::Routine;
use crate::harness::{
    CODE, DATA, EACCEPT, EACCEPTCOPY, EENTER, EMODPE, ERESUME, GP, HEAP, NEW_PAGE, NEW_TCS, PAGE,
    R, REG, REMOVE, RESTRICT, RESTRICTED, RETYPE, RW, RWX, RX, THREADS, TRIMMED, on_both_routes,
    page_fault, tcs_fields,
};
use crate::sys;

#[test]
fn a_touched_hole_is_pending_until_accepted() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        let store = thread.record(Routine::Store, [42, page + 8, 0, 0]);
        assert_eq!(thread.enter(EENTER, &store), page_fault(0x8007, page));
        assert_eq!(enclave.thread(1).load(page), page_fault(0x8005, page));
        assert_eq!(thread.accept(NEW_PAGE, page), Ok(0));
        assert_eq!(thread.enter(ERESUME, &store), Ok(42));
        assert_eq!(thread.load(page + 8), Ok(42));
        assert_eq!(enclave.count("eaug"), 1);
    });
}

#[test]
fn eaccept_sets_its_code_and_flags() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        for (flags, code) in [
            (NEW_PAGE | 4, 19),
            (TRIMMED, 19),
            (NEW_PAGE, 0),
            (NEW_PAGE, 19),
        ] {
            let call = thread.record(Routine::Enclu, [EACCEPT, enclave.secinfo(flags), page, 0]);
            assert_eq!(thread.enter(EENTER, &call), Ok(code));
            assert_eq!(call.rflags() & 0x8d5, if code == 0 { 0 } else { 0x40 });
        }
    });
}

#[test]
fn leaves_fault_on_bad_operands() {
    on_both_routes(|enclave| {
        let (thread, page, data) = (enclave.thread(0), enclave.heap(0), enclave.base + DATA);
        for leaf in [EACCEPT, EMODPE, EACCEPTCOPY] {
            let run = |secinfo, target| thread.call(Routine::Enclu, [leaf, secinfo, target, data]);
            let good = enclave.secinfo(NEW_PAGE);
            assert_eq!(run(good + 8, page), Err(GP));
            assert_eq!(run(enclave.base - 64, page), Err(GP));
            assert_eq!(run(enclave.secinfo(NEW_PAGE | 0x40), page), Err(GP));
            assert_eq!(run(good, page + 64), Err(GP));
            assert_eq!(run(good, enclave.base + enclave.size), Err(GP));
            assert_eq!(run(thread.tcs, page), page_fault(0x8005, thread.tcs));
        }
        for flags in [REG | RW, NEW_PAGE | 0x10, TRIMMED | 8, 0x400, 0x310] {
            assert_eq!(thread.accept(flags, page), Err(GP), "{flags:#x}");
        }
        for leaf in [EENTER, ERESUME, 8, 99] {
            assert_eq!(thread.leaf(leaf, 0, page, 0), Err(GP));
        }
        assert_eq!(thread.call(Routine::Enclu, [4, 1 << 60, 0, 0]), Err(GP));
    });
}

#[test]
fn eacceptcopy_fills_a_pending_page_and_sets_its_permissions() {
    on_both_routes(|enclave| {
        let (thread, page, code) = (enclave.thread(0), enclave.heap(0), enclave.base + CODE);
        assert_eq!(thread.leaf(EACCEPTCOPY, REG | 2, page, code), Err(GP));
        assert_eq!(thread.leaf(EACCEPTCOPY, TRIMMED, page, code), Err(GP));
        assert_eq!(
            thread.leaf(EACCEPTCOPY, REG | RX, page, page),
            page_fault(0x8005, page)
        );
        assert_eq!(thread.leaf(EACCEPTCOPY, REG | RX, page, code), Ok(0));
        assert_eq!(thread.leaf(EACCEPTCOPY, REG | RX, page, code), Ok(19));
        assert_eq!(
            thread.call(Routine::Jump, [9, page + Routine::Return.offset(), 0, 0]),
            Ok(9)
        );
        assert_eq!(thread.store(page, 0), page_fault(0x8007, page));
        assert_eq!(
            thread.leaf(EACCEPTCOPY, REG | RX, code, page),
            page_fault(7, code)
        );
    });
}

#[test]
fn permissions_are_restricted_and_extended() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        assert_eq!(thread.leaf(EMODPE, RWX, page, 0), page_fault(0x8005, page));
        thread.accept_range(NEW_PAGE, page, 1);
        thread.store(page, 0xc3).unwrap();
        assert_eq!(
            thread.call(Routine::Jump, [0, page, 0, 0]),
            page_fault(0x8015, page)
        );

        assert_eq!(enclave.modify(RESTRICT, page, 1, R), (Ok(()), 0, PAGE));
        assert_eq!(thread.load(page), Ok(0xc3));
        assert_eq!(thread.store(page, 0), page_fault(0x8007, page));
        assert_eq!(thread.accept(RESTRICTED | RW, page), Ok(19));
        assert_eq!(thread.accept(RESTRICTED | R, page), Ok(0));

        assert_eq!(enclave.modify(RESTRICT, page, 1, 0), (Ok(()), 0, PAGE));
        assert_eq!(thread.load(page), page_fault(0x8005, page));
        assert_eq!(thread.leaf(EMODPE, 2, page, 0), Err(GP));
        assert_eq!(thread.leaf(EMODPE, RWX, page, 0), Ok(EMODPE));
        assert_eq!(thread.call(Routine::Jump, [1, page, 0, 0]), Ok(1));
        assert_eq!(thread.store(page, 0), Ok(()));
    });
}

#[test]
fn a_page_is_removed_only_after_its_trim_is_accepted() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        let before = enclave.device.stats().epc_bytes;
        thread.accept_range(NEW_PAGE, page, 2);
        thread.store(page, 7).unwrap();
        assert_eq!(enclave.remove(page, 1), (Err(EPERM), 0));
        assert_eq!(enclave.modify(RETYPE, page, 2, 4), (Ok(()), 0, 2 * PAGE));
        assert_eq!(enclave.modify(RETYPE, page, 1, 4), (Err(EINVAL), 0, 0));
        assert_eq!(thread.load(page), page_fault(0x8005, page));
        assert_eq!(thread.accept(TRIMMED, page), Ok(0));
        assert_eq!(thread.load(page), page_fault(0x8005, page));
        assert_eq!(enclave.remove(page, 2), (Err(EPERM), PAGE));
        assert_eq!(enclave.remove(page, 1), (Err(EFAULT), 0));
        let stats = enclave.device.stats();
        assert_eq!(
            (stats.epc_bytes - before, stats.epc_peak_bytes - before),
            (4096, 8192)
        );
        assert_eq!(thread.accept(NEW_PAGE, page), Ok(0));
        assert_eq!(thread.load(page), Ok(0));
    });
}

#[test]
fn ioctls_stop_at_holes_and_pending_pages() {
    on_both_routes(|enclave| {
        let (thread, page) = (enclave.thread(0), enclave.heap(0));
        thread.accept_range(NEW_PAGE, page, 2);
        assert_eq!(
            enclave.modify(RESTRICT, page, 3, RW),
            (Err(EFAULT), 0, 2 * PAGE)
        );
        enclave.device.host_read(enclave.heap(2));
        thread.accept_range(NEW_PAGE, enclave.heap(3), 1);
        assert_eq!(
            enclave.modify(RESTRICT, page, 4, R),
            (Err(EFAULT), 20, 2 * PAGE)
        );
        assert_eq!(
            enclave.modify(RETYPE, page, 4, 4),
            (Err(EFAULT), 20, 2 * PAGE)
        );
        assert_eq!(enclave.remove(enclave.heap(2), 1), (Err(EPERM), 0));
        assert_eq!(thread.store(enclave.heap(3), 1), Ok(()));
    });
}

#[test]
fn ioctls_refuse_bad_arguments() {
    on_both_routes(|enclave| {
        let (data, tcs) = (enclave.base + DATA, enclave.thread(0).tcs);
        let cases = [
            (RESTRICT, data, 8),
            (RESTRICT, data, 2),
            (RESTRICT, tcs, R),
            (RETYPE, data, 2),
            (RETYPE, tcs, 1),
        ];
        for (request, address, value) in cases {
            assert_eq!(
                enclave.modify(request, address, 1, value),
                (Err(EINVAL), 0, 0)
            );
        }
        assert_eq!(
            enclave.modify(RETYPE, enclave.base + CODE, 1, 1),
            (Err(EPERM), 0, 0)
        );
        for request in [RESTRICT, RETYPE, REMOVE] {
            for mut fields in [
                [0; 5],
                [DATA + 1, PAGE, 1, 0, 0],
                [DATA, PAGE, 1, 1, 0],
                [DATA, PAGE, 1, 0, 1],
            ] {
                assert_eq!(
                    sys::ioctl(&enclave.device, request, &mut fields),
                    Err(EINVAL)
                );
            }
            assert_eq!(sys::ioctl(&enclave.device, request, &mut []), Err(EFAULT));
        }
    });
}

#[test]
fn a_tcs_is_made_used_and_trimmed() {
    on_both_routes(|enclave| {
        let (maker, made) = (enclave.thread(0), enclave.thread(THREADS));
        let enter = || made.enter(EENTER, &made.record(Routine::Return, [5, 0, 0, 0]));
        maker.accept_range(NEW_PAGE, made.tcs, 3);
        for (offset, value) in tcs_fields(HEAP) {
            maker.store(made.tcs + offset, value).unwrap();
        }
        assert_eq!(enter(), page_fault(0x8007, made.tcs));
        assert_eq!(enclave.modify(RETYPE, made.tcs, 1, 1), (Ok(()), 0, PAGE));
        assert_eq!(
            maker.accept(NEW_TCS, made.tcs),
            page_fault(4, made.tcs),
            "mapped RWX"
        );
        enclave.protect(made.tcs, RW).unwrap();
        assert_eq!(enter(), page_fault(0x8007, made.tcs));
        assert_eq!(maker.accept(NEW_TCS, made.tcs), Ok(0));
        assert_eq!(enter(), Ok(5));

        let undefined = made.record(Routine::Undefined, [0; 4]);
        assert_eq!(made.enter(EENTER, &undefined).unwrap_err().vector, 6);
        assert_eq!(
            enter(),
            page_fault(0x8007, made.ssa() + PAGE),
            "second frame not accepted"
        );
        maker.trim(made.tcs, 3);
        assert_eq!(maker.accept(NEW_PAGE, made.tcs), Ok(0));

        maker.store(made.tcs + 24, 2 << 32 | 2).unwrap();
        assert_eq!(enclave.modify(RETYPE, made.tcs, 1, 1), (Ok(()), 0, PAGE));
        assert_eq!(maker.accept(NEW_TCS, made.tcs), Err(GP), "CSSA is NSSA");
    });
}
