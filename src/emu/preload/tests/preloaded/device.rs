//! The device's paths, descriptors and mappings, host accesses, and the counts.

use std::arch::asm;
use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use bellows_emu::{Device, Options};
use serde_json::Value;

use crate::enclave::{self, BASE, END, HOLE, PAGE, RW, at, map, visit};
use crate::signals::handle;
use crate::{errno, with_library};

/// Runs `test` with the library, and returns the counts of its enclaves.
fn counts(option: (&str, &str), test: impl FnOnce()) -> Option<Vec<Value>> {
    let path = tempfile::NamedTempFile::new()
        .unwrap()
        .into_temp_path()
        .to_path_buf();
    let stats = ("SGXEMU_STATS", path.to_str().unwrap());
    with_library(&[option, stats], test);
    let file: Value = serde_json::from_slice(&fs::read(&path).ok()?).unwrap();
    fs::remove_file(path).unwrap();
    assert_eq!(file["version"], 1);
    file["enclaves"].as_array().cloned()
}

fn enclaves_alive() -> usize {
    let links = fs::read_dir("/proc/self/fd")
        .unwrap()
        .flatten()
        .flat_map(|fd| fs::read_link(fd.path()));
    links
        .filter(|link| link.to_string_lossy().contains("memfd:sgx_enclave"))
        .count()
}

#[test]
fn both_paths_name_a_character_device() {
    with_library(&[], || {
        let dev = File::open("/dev").unwrap();
        for (path, relative) in [
            (c"/dev/sgx_enclave", c"sgx_enclave"),
            (c"/dev/sgx/enclave", c"sgx/enclave"),
        ] {
            assert!(
                fs::metadata(path.to_str().unwrap())
                    .unwrap()
                    .file_type()
                    .is_char_device()
            );
            // SAFETY: the paths are C strings, and the calls write only to `stat`.
            unsafe {
                let mut stat = std::mem::zeroed();
                assert_eq!(libc::access(path.as_ptr(), libc::R_OK | libc::W_OK), 0);
                assert_eq!(
                    libc::fstatat(dev.as_raw_fd(), relative.as_ptr(), &mut stat, 0),
                    0
                );
                assert_eq!(stat.st_mode & libc::S_IFMT, libc::S_IFCHR);
                let fd = libc::openat(dev.as_raw_fd(), relative.as_ptr(), libc::O_RDWR);
                assert_eq!(
                    (libc::ioctl(fd, 0xc018_a407, &mut stat), errno()),
                    (-1, libc::EINVAL)
                );
                assert_eq!(libc::close(fd), 0);
            }
        }
        assert!(!fs::exists("/dev/another_enclave").unwrap());
    });
}

#[test]
fn an_enclave_lives_until_its_last_descriptor_and_mapping_are_gone() {
    let enclaves = counts(("SGXEMU_TIMED", "1"), || {
        let duplicate = enclave::start().try_clone().unwrap();
        // SAFETY: the range is the enclave's.
        assert_eq!(unsafe { libc::munmap(at(BASE), END - BASE) }, 0);
        assert_eq!(enclaves_alive(), 1);
        drop(duplicate);
        assert_eq!(enclaves_alive(), 0);

        drop(enclave::start());
        assert_eq!(visit(), 4);
    });
    let entries: Vec<_> = enclaves
        .unwrap()
        .iter()
        .map(|e| e["leaves"]["eenter"].clone())
        .collect();
    assert_eq!(entries, [0, 1]);
}

#[test]
fn a_range_may_mix_the_device_and_ordinary_memory() {
    with_library(&[], || {
        let _device = enclave::start();
        map(HOLE + PAGE, PAGE, libc::PROT_NONE, None);
        map(END, PAGE, libc::PROT_NONE, None);
        // SAFETY: the test has mapped all of these pages.
        unsafe {
            assert_eq!(
                (libc::mprotect(at(BASE), PAGE, RW), errno()),
                (-1, libc::EACCES)
            );
            assert_eq!(libc::mprotect(at(HOLE), END + 1 - HOLE, RW), 0);
            let read = |address| at(address).cast::<u8>().read_volatile();
            assert_eq!(
                [HOLE, HOLE + PAGE, END - 1, END].map(read),
                [0xff, 0, 0xff, 0]
            );
        }
    });
}

#[test]
fn a_host_load_of_a_hole_adds_the_page_and_returns_all_ones() {
    macro_rules! after {
        ($instruction:literal) => {{
            let mut rax = 0x1122_3344_5566_7788_u64;
            // SAFETY: the operand is a page of the enclave.
            unsafe { asm!($instruction, inout("rax") rax, in("rdi") HOLE) };
            rax
        }};
    }
    let enclaves = counts(("SGXEMU_HOST_READ", "returns"), || {
        let _device = enclave::start();
        assert_eq!(after!("mov al, [rdi]"), 0x1122_3344_5566_77ff);
        assert_eq!(after!("mov ah, [rdi]"), 0x1122_3344_5566_ff88);
        assert_eq!(after!("mov ax, [rdi]"), 0x1122_3344_5566_ffff);
        assert_eq!(after!("mov eax, [rdi]"), 0xffff_ffff);
        assert_eq!(after!("mov [rdi], rax"), 0x1122_3344_5566_7788);
        assert_eq!(after!("mov rax, [rdi]"), u64::MAX);
        assert_eq!(after!("movzx eax, byte ptr [rdi]"), 0xff);
        assert_eq!(after!("movzx ax, byte ptr [rdi]"), 0x1122_3344_5566_00ff);
        assert_eq!(after!("movsx rax, word ptr [rdi + 4096]"), u64::MAX);
    });
    assert_eq!(enclaves.unwrap()[0]["leaves"]["eaug"], 2);
}

#[test]
fn a_host_load_of_a_hole_adds_the_page_and_faults() {
    static ERROR_CODE: AtomicI64 = AtomicI64::new(0);
    extern "C" fn skip(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        ERROR_CODE.store(registers[libc::REG_ERR as usize], SeqCst);
        registers[libc::REG_RIP as usize] += 2;
    }
    let enclaves = counts(("SGXEMU_HOST_READ", "faults"), || {
        let _device = enclave::start();
        assert_eq!(visit(), 4);
        handle(libc::SIGSEGV, skip, 0);
        let load = |address: usize| {
            // SAFETY: the handler steps over the load.
            unsafe { asm!("mov al, [rdi]", in("rdi") address, out("al") _) };
            ERROR_CODE.swap(0, SeqCst)
        };
        map(HOLE + PAGE, PAGE, libc::PROT_NONE, None);
        assert_eq!([HOLE, HOLE, HOLE + PAGE].map(load), [0x8005, 0x8005, 4]);
        assert_eq!(visit(), 4);
    });
    assert_eq!(enclaves.unwrap()[0]["leaves"]["eaug"], 1);
}

#[test]
fn a_program_can_run_an_emulator_of_its_own() {
    // With CPUID faulting, the emulator in front would answer `cpuid` itself.
    let enclaves = counts(("SGXEMU_CPUID", "patch"), || {
        let own = Device::open(Options::default()).unwrap();
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        enclave::build(
            // SAFETY: the fields are the request's struct.
            |request, fields| unsafe { own.ioctl(request, fields.as_mut_ptr().cast()) }.unwrap(),
            // SAFETY: the range is reserved for the enclave.
            |at, len, prot| assert_eq!(unsafe { own.mmap(at, len, prot, flags) }.unwrap(), at),
        );
        assert_eq!((visit(), own.stats().leaves["eexit"]), (4, 1));
        assert_eq!(std::arch::x86_64::__cpuid_count(0x12, 0).eax, 3);
    });
    assert_eq!(enclaves, None);
}

#[test]
fn the_vdso_has_the_kernels_functions_beside_the_enclaves() {
    with_library(&[], || {
        // SAFETY: every read follows the image's own tables, and both functions take these zeros.
        unsafe {
            let base = usize::try_from(libc::getauxval(libc::AT_SYSINFO_EHDR)).unwrap();
            let word = |offset: usize| at(base + offset).cast::<usize>().read_unaligned();
            let dynamic = word(64 + 56 + 8);
            let table =
                |tag| word((dynamic..).step_by(16).find(|&at| word(at) == tag).unwrap() + 8);
            let find = |name: &CStr| {
                let mut symbols = (table(6)..).step_by(24).take(word(table(4)) >> 32);
                let name_of = |symbol| at(base + table(5) + (word(symbol) & 0xffff_ffff)).cast();
                let symbol = symbols.find(|&symbol| CStr::from_ptr(name_of(symbol)) == name);
                base + word(symbol.unwrap() + 8)
            };
            let call = |name| {
                std::mem::transmute::<usize, extern "C" fn(usize, usize, usize, u32) -> i32>(find(
                    name,
                ))(0, 0, 0, 0)
            };
            assert_eq!(call(c"__vdso_getcpu"), 0);
            assert_eq!(call(c"__vdso_sgx_enter_enclave"), -libc::EINVAL);
        }
    });
}
