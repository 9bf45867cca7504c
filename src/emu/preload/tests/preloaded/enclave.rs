//! An enclave that exits at once, with holes after its three pages.

use std::arch::asm;
use std::ffi::c_void;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE};
use sha2::{Digest, Sha256};

use crate::signer::{put, put_words, sigstruct};

pub const PAGE: usize = 4096;
pub const BASE: usize = 1 << 44;
const SIZE: usize = 8 * PAGE;
const TCS: usize = BASE + PAGE;
pub const HOLE: usize = BASE + 3 * PAGE;
pub const END: usize = BASE + SIZE;
pub const RW: i32 = 3;
/// `mov rbx, rcx; mov eax, 4; enclu`
const CODE: &[u8] = b"\x48\x89\xcb\xb8\x04\0\0\0\x0f\x01\xd7";

#[repr(align(4096))]
struct Page([u8; PAGE]);

fn page(words: &[(usize, usize)]) -> Page {
    let mut page = Page([0; PAGE]);
    put_words(&mut page.0, words);
    page
}

pub fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Maps a file, or else ordinary memory, at a fixed address.
pub fn map(address: usize, len: usize, prot: i32, file: Option<&File>) {
    let flags = MAP_FIXED | file.map_or(MAP_PRIVATE | MAP_ANONYMOUS, |_| MAP_SHARED);
    let fd = file.map_or(-1, File::as_raw_fd);
    // SAFETY: nothing else in the process is near BASE.
    let mapped = unsafe { libc::mmap(at(address), len, prot, flags, fd, 0) };
    assert_eq!(mapped, at(address));
}

/// Builds and maps the enclave, with a device's `ioctl` and `mmap`.
pub fn build(ioctl: impl Fn(u64, &mut [usize]), mmap: impl Fn(usize, usize, i32)) {
    let address_of = |bytes: &[u8]| bytes.as_ptr().expose_provenance();
    let mut hash = Sha256::new();
    let mut record = |name: &[u8], words: &[(usize, usize)]| {
        let mut record = page(words).0;
        put(&mut record, 0, name);
        hash.update(&record[..64]);
    };
    map(BASE, SIZE, PROT_NONE, None);
    let secs = page(&[(0, SIZE), (8, BASE), (16, 1), (48, 4), (56, 3)]);
    ioctl(0x4008_a400, &mut [address_of(&secs.0)]);
    record(b"ECREATE", &[(8, 1), (12, SIZE)]);

    let mut code = page(&[]);
    put(&mut code.0, 0, CODE);
    let tcs = page(&[(16, 2 * PAGE), (28, 1)]);
    let pages = [(code, 0x205, 5), (tcs, 0x100, RW), (page(&[]), 0x203, RW)];
    for (offset, (content, flags, prot)) in (0..).step_by(PAGE).zip(&pages) {
        let secinfo = page(&[(0, *flags)]);
        let mut fields = [
            address_of(&content.0),
            offset,
            PAGE,
            address_of(&secinfo.0),
            0,
            0,
        ];
        ioctl(0xc030_a401, &mut fields);
        record(b"EADD", &[(8, offset), (16, *flags)]);
        mmap(BASE + offset, PAGE, *prot);
    }
    let signed = sigstruct(&hash.finalize(), &[]);
    ioctl(0x4008_a402, &mut [address_of(&signed)]);
    mmap(HOLE, END - HOLE, RW);
}

/// Builds the enclave on the library's device.
pub fn start() -> File {
    let options = File::options().read(true).write(true).clone();
    let device = options.open("/dev/sgx/enclave").unwrap();
    build(
        |request, fields| {
            // SAFETY: the fields are the request's struct.
            let result = unsafe { libc::ioctl(device.as_raw_fd(), request, fields.as_mut_ptr()) };
            assert_eq!(result, 0);
        },
        |address, len, prot| map(address, len, prot, Some(&device)),
    );
    device
}

/// Goes in and out of the enclave, and returns the last leaf: 4 for EEXIT.
pub fn visit() -> usize {
    let leaf;
    // SAFETY: the enclave changes only RAX, RBX and RCX, and RBX is saved.
    unsafe {
        asm!(
            "push rbx", "mov rbx, rdi", "lea rcx, [rip + 2f]", "2: enclu", "pop rbx",
            in("rdi") TCS, inout("rax") 2_usize => leaf, clobber_abi("C"),
        );
    }
    leaf
}
