//! The host's side: the vDSO, a private ENCLU, signals and reads of enclave memory.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bellows_emu::{HostRead, Options, Role};

use crate::code::{Route, Routine};
use crate::harness::{
    DATA, EENTER, EMODPE, ERESUME, Enclave, HEAP, NEW_PAGE, PAGE, REG, Spinner, on_both_routes,
};
use crate::sys::{self, Run, address_of};

#[test]
fn a_host_read_adds_the_page_however_it_ends() {
    for host_read in [HostRead::Returns, HostRead::Faults] {
        let mut enclave = Enclave::open(Options {
            host_read,
            ..Options::default()
        });
        let page = enclave.heap(0);
        enclave.load_image(Route::Thunk, &[]);
        assert_eq!(
            enclave.device.host_read(page),
            HostRead::Faults,
            "before EINIT"
        );
        enclave.init(&enclave.sign(&[])).unwrap();
        enclave.device.set_thread_role(Role::Worker);
        assert_eq!(
            [page + 9, page].map(|at| enclave.device.host_read(at)),
            [host_read; 2]
        );
        enclave.protect(page + PAGE, 0).unwrap();
        assert_eq!(enclave.device.host_read(page + PAGE), HostRead::Faults);
        assert_eq!(enclave.thread(0).accept(NEW_PAGE, page), Ok(0));
        let stats = enclave.device.stats();
        assert_eq!(
            (
                stats.worker_pages,
                stats.leaves["eaug"],
                stats.leaves["aex"]
            ),
            (1, 1, 0)
        );
    }
}

#[test]
fn the_vdso_checks_its_arguments_and_obeys_the_user_handler() {
    extern "C" fn handler(
        vector: usize,
        _: usize,
        _: usize,
        _: usize,
        _: usize,
        _: usize,
        run: &mut Run,
    ) -> i32 {
        run.user_data += 1;
        match (run.function, vector, run.user_data) {
            (3, 6, 1) => 3,
            (3, 6, 2) => -7,
            (4, _, 1) => 0,
            _ => 9,
        }
    }
    on_both_routes(|enclave| {
        let thread = enclave.thread(0);
        let enter = |leaf, routine, user_data, reserved| {
            let user_handler = (handler as *const ()).addr();
            let mut run = Run {
                tcs: thread.tcs,
                user_handler,
                user_data,
                ..Run::default()
            };
            run.reserved[26] = reserved;
            let record = thread.record(routine, [0; 4]);
            (
                sys::enter(&mut vec![0; 4096], leaf, address_of(&record), &mut run),
                run.user_data,
            )
        };
        assert_eq!(enter(4, Routine::Return, 0, 0), (-libc::EINVAL, 0));
        assert_eq!(enter(EENTER, Routine::Return, 0, 1), (-libc::EINVAL, 0));
        assert_eq!(enter(EENTER, Routine::Return, 0, 0), (0, 1));
        assert_eq!(enter(EENTER, Routine::Return, 5, 0), (-libc::EINVAL, 6));
        assert_eq!(enter(EENTER, Routine::Undefined, 0, 0), (-7, 2));
    });
}

#[test]
fn a_private_enclu_gets_signals_at_its_aep() {
    static ENCLAVE: OnceLock<Enclave> = OnceLock::new();
    extern "C" fn accept_page(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        let register = |name: i32| {
            usize::try_from(context.uc_mcontext.gregs[usize::try_from(name).unwrap()]).unwrap()
        };
        let enclave = ENCLAVE.get().unwrap();
        let thread = enclave.thread(0);
        let seen = [
            libc::REG_RAX,
            libc::REG_RBX,
            libc::REG_RIP,
            libc::REG_R15,
            libc::REG_ERR,
        ];
        assert_eq!(
            seen.map(register),
            [ERESUME, thread.tcs, register(libc::REG_RCX), 0, 0x8007]
        );
        let accept = [5, enclave.secinfo(NEW_PAGE), register(libc::REG_CR2), 0];
        sys::enter_directly(
            thread.tcs,
            address_of(&thread.record(Routine::Enclu, accept)),
        );
    }
    sys::in_own_process(|| {
        sys::handle_signal(libc::SIGSEGV, accept_page);
        let enclave = ENCLAVE.get_or_init(|| Enclave::start(Options::default(), Route::Trap));
        let thread = enclave.thread(0);
        for page in [enclave.heap(0), enclave.heap(1)] {
            sys::enter_directly(
                thread.tcs,
                address_of(&thread.record(Routine::Store, [8, page, 0, 0])),
            );
            assert_eq!(thread.load(page), Ok(8));
        }
    });
}

static HANDLED: AtomicUsize = AtomicUsize::new(0);

static AT_THE_AEP: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count_signal(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    let [leaf, aep, rip, r15] = [libc::REG_RAX, libc::REG_RCX, libc::REG_RIP, libc::REG_R15]
        .map(|name| context.uc_mcontext.gregs[name.unsigned_abs() as usize]);
    AT_THE_AEP.fetch_add(((leaf, aep, r15) == (3, rip, 0)).into(), SeqCst);
    // This takes thread-local storage and a system call, so it needs the host's state.
    assert!(std::thread::current().name().is_some() && std::process::id() > 0);
    HANDLED.fetch_add(1, SeqCst);
}

fn signal_and_wait(target: libc::pthread_t) {
    let before = HANDLED.load(SeqCst);
    sys::signal_thread(target, libc::SIGUSR1);
    while HANDLED.load(SeqCst) == before {
        std::thread::yield_now();
    }
}

#[test]
fn a_host_signal_runs_its_handler_after_an_aex() {
    sys::in_own_process(|| {
        sys::handle_signal(libc::SIGUSR1, count_signal);
        on_both_routes(|enclave| {
            let (thread, spinner, target) =
                (enclave.thread(0), Spinner::default(), sys::this_thread());
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in 0..200 {
                        spinner.await_progress();
                        signal_and_wait(target);
                    }
                    spinner.stop();
                });
                let call = thread.hold_state(EMODPE, enclave.base + DATA, &spinner);
                assert_eq!(thread.enter(EENTER, &call), Ok(0));
            });
            assert_eq!(enclave.device.stats().app_exits_by_cause["signal"], 200);
            assert_eq!(AT_THE_AEP.swap(0, SeqCst), 200);
        });
    });
}

#[test]
fn a_signal_cuts_add_pages_short() {
    sys::in_own_process(|| {
        sys::handle_signal(libc::SIGUSR1, count_signal);
        let mut enclave = Enclave::open(Options {
            timed: true,
            ..Options::default()
        });
        enclave.create(&[]).unwrap();
        let (len, target, secinfo) = (8 << 30, sys::this_thread(), [REG, 0, 0, 0, 0, 0, 0, 0]);
        let mut fields = [sys::zero_pages(len), HEAP, len, address_of(&secinfo), 0, 0];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while enclave.count("eadd") == 0 {
                    std::thread::yield_now();
                }
                signal_and_wait(target);
            });
            assert_eq!(
                sys::ioctl(&enclave.device, crate::harness::ADD_PAGES, &mut fields),
                Ok(())
            );
        });
        assert!(fields[5] < len);
        assert_eq!(fields[5] as u64, enclave.count("eadd") * 4096);
    });
}
