//! The seccomp filter that traps a program's own `syscall` instructions.
//!
//! It names each instruction by its address. So the C library's calls run at full speed, and a
//! program that inherits the filter through `execve` is not affected.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data,
    sock_filter,
};

/// What `si_errno` holds in the filter's signals.
pub const MARK: u16 = 0x5c78;
/// Two instructions each, within the kernel's limit of 4,096.
const MAX_SITES: usize = 1900;

fn instruction(code: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    let code = code.try_into().expect("an opcode has 16 bits");
    sock_filter { code, jt, jf, k }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, halves(offset)[0], [0, 0])
}

fn skip(count: usize) -> sock_filter {
    instruction(BPF_JMP | BPF_JA, halves(count)[0], [0, 0])
}

/// Runs the next instruction only if the loaded word is `value`.
fn if_equal(value: u32) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, [0, 1])
}

/// Runs it only if it is not.
fn unless_equal(value: u32) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ, value, [1, 0])
}

fn halves(word: usize) -> [u32; 2] {
    [word & 0xffff_ffff, word >> 32].map(|half| half.try_into().expect("a half has 32 bits"))
}

fn program(numbers: &[i64], ends: &[usize]) -> Vec<sock_filter> {
    let allow = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, [0, 0]);
    let trap = instruction(BPF_RET, libc::SECCOMP_RET_TRAP | u32::from(MARK), [0, 0]);
    let low = |number: i64| u32::try_from(number).expect("the constant is small");
    // Any other `clone` is the kernel's: its child has thread-local storage of its own.
    let mut tests = vec![
        unless_equal(low(libc::SYS_clone)),
        allow,
        load(offset_of!(seccomp_data, args)),
        instruction(
            BPF_ALU | BPF_AND,
            low((libc::CLONE_THREAD | libc::CLONE_SETTLS).into()),
            [0, 0],
        ),
        unless_equal(low(libc::CLONE_THREAD.into())),
        allow,
    ];
    for &number in numbers {
        tests.splice(..0, [if_equal(low(number)), skip(tests.len())]);
    }
    let mut program = [&[load(offset_of!(seccomp_data, nr))], &tests[..]].concat();
    let address = offset_of!(seccomp_data, instruction_pointer);
    for group in ends.chunk_by(|a, b| halves(*a)[1] == halves(*b)[1]) {
        program.extend([
            load(address + 4),
            unless_equal(halves(group[0])[1]),
            skip(1 + 2 * group.len()),
            load(address),
        ]);
        program.extend(
            group
                .iter()
                .flat_map(|&end| [if_equal(halves(end)[0]), trap]),
        );
    }
    program.push(allow);
    program
}

/// Traps the calls with these numbers, and `clone` of a thread that shares its thread-local
/// storage, when they return to one of `ends`, which are in order.
pub fn install(numbers: &[i64], ends: &[usize]) -> io::Result<()> {
    if ends.len() > MAX_SITES {
        return Err(io::Error::other(format!(
            "the program has {} syscall instructions of its own, and the limit is {MAX_SITES}",
            ends.len()
        )));
    }
    let mut filter = program(numbers, ends);
    let program = libc::sock_fprog {
        len: filter.len().try_into().expect("the sites are limited"),
        filter: filter.as_mut_ptr(),
    };
    let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, and the handler of its signals is installed.
    let failed = unsafe {
        libc::prctl(
            libc::PR_SET_NO_NEW_PRIVS,
            1_usize,
            0_usize,
            0_usize,
            0_usize,
        ) != 0
            || libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            ) != 0
    };
    if failed {
        return Err(io::Error::other(format!(
            "cannot trap the program's own system calls: {}; allow seccomp filters",
            io::Error::last_os_error()
        )));
    }
    Ok(())
}
