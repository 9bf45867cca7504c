//! gdb's own numbers for signals.

use gdbstub::common::Signal;

/// Those of Linux's signals 1 to 32. gdb does not know SIGSTKFLT.
const STANDARD: [u8; 32] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25,
    26, 27, 28, 23, 32, 12, 77,
];

pub fn to_gdb(number: u8) -> Signal {
    Signal(match number {
        1..=32 => STANDARD[usize::from(number) - 1],
        33..=63 => number + 12,
        _ => 78,
    })
}

pub fn from_gdb(signal: Signal) -> Option<u8> {
    (1..=64).find(|&number| to_gdb(number) == signal)
}
