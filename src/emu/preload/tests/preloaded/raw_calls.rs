//! A program that makes its system calls itself, and finds the vDSO's symbols by their section.

use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::{env, fs, ptr, slice};

use object::{Object, ObjectSymbol};

use crate::enclave::{self, visit};
use crate::{preloaded, with_library};

#[inline(never)]
fn raw(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    let result;
    // SAFETY: the tests keep each call's contract.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            out("rcx") _, out("r11") _,
        );
    }
    result
}

fn address<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

fn build() {
    let fd = raw(
        libc::SYS_open,
        [address(c"/dev/sgx_enclave"), 2, 0, 0, 0, 0],
    );
    enclave::build(
        |request, fields| {
            let arguments = [
                fd,
                request.try_into().unwrap(),
                fields.as_mut_ptr().expose_provenance(),
                0,
                0,
                0,
            ];
            assert_eq!(raw(libc::SYS_ioctl, arguments), 0);
        },
        |at, len, prot| {
            assert_eq!(
                raw(
                    libc::SYS_mmap,
                    [at, len, prot.try_into().unwrap(), 0x11, fd, 0]
                ),
                at
            )
        },
    );
}

#[test]
fn raw_handlers_and_masks_leave_the_machine_working() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32) {
        RUNS.fetch_add(1, SeqCst);
    }
    with_library(&[], || {
        build();
        let action = [(count as *const ()).addr(), 0, 0, usize::MAX];
        assert_eq!(
            raw(libc::SYS_rt_sigaction, [4, address(&action), 0, 8, 0, 0]),
            0
        );
        assert_eq!(
            raw(
                libc::SYS_rt_sigprocmask,
                [0, address(&usize::MAX), 0, 8, 0, 0]
            ),
            0
        );
        assert_eq!((visit(), RUNS.load(SeqCst)), (4, 0));
        // SAFETY: the signal has a handler.
        unsafe { libc::raise(libc::SIGILL) };
        assert_eq!(RUNS.load(SeqCst), 1);
        assert_eq!(
            raw(libc::SYS_close, [1000, 0, 0, 0, 0, 0]).wrapping_neg(),
            9
        );
    });
}

/// `clone`, whose child calls `run` and then `exit`.
#[unsafe(naked)]
unsafe extern "C" fn clone(
    flags: i32,
    stack: usize,
    parent: *mut i32,
    child: *mut i32,
    run: extern "C" fn(),
) -> i32 {
    naked_asm!(
        ".cfi_startproc",
        "mov r10, rcx",
        "mov eax, 56",
        "syscall",
        "test eax, eax",
        "jz 2f",
        "ret",
        "2: call r8",
        "mov eax, 60",
        "syscall",
        "ud2",
        ".cfi_endproc",
    )
}

#[test]
fn a_raw_thread_can_enter() {
    static LEAVES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn enter() {
        LEAVES.fetch_add(visit(), SeqCst);
    }
    with_library(&[], || {
        build();
        assert_eq!(visit(), 4);
        let flags = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_FILES
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD
            | libc::CLONE_PARENT_SETTID
            | libc::CLONE_CHILD_CLEARTID;
        let (mut stack, id) = (vec![0_u128; 4096], AtomicI32::new(0));
        for _ in 0..20 {
            let top = stack.as_mut_ptr_range().end.expose_provenance();
            // SAFETY: the stack and the word outlive the thread.
            assert!(unsafe { clone(flags, top, id.as_ptr(), id.as_ptr(), enter) } > 0);
            while id.load(SeqCst) != 0 {
                std::thread::yield_now();
            }
        }
        assert_eq!((LEAVES.load(SeqCst), visit()), (80, 4));
    });
}

#[test]
fn a_raw_exit_leaves_the_counts_of_each_process() {
    if env::var_os("SGXEMU_STATS").is_some() {
        build();
        raw(libc::SYS_exit_group, [visit(), 0, 0, 0, 0, 0]);
    }
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut child = preloaded(env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap()]);
        assert_eq!(
            child
                .env("SGXEMU_STATS", folder.path())
                .output()
                .unwrap()
                .status
                .code(),
            Some(4)
        );
    }
    let texts = fs::read_dir(&folder)
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    assert_eq!(
        texts.filter(|text| text.contains("\"eenter\": 1,")).count(),
        2
    );
}

#[test]
fn the_vdso_has_section_headers() {
    with_library(&[], || {
        // SAFETY: the image is mapped for good, and is shorter than its page.
        let image = unsafe {
            slice::from_raw_parts(
                enclave::at(libc::getauxval(libc::AT_SYSINFO_EHDR).try_into().unwrap()).cast(),
                4096,
            )
        };
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(image).unwrap();
        assert!(
            [".dynsym", ".dynstr"]
                .iter()
                .all(|name| file.section_by_name(name).is_some())
        );
        assert!(
            file.dynamic_symbols()
                .any(|it| it.name() == Ok("__vdso_sgx_enter_enclave"))
        );
    });
}
