//! What a terminal does to bytes on their way: line editing, echo, signals and newlines.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::{iter, mem};

use bellows_fs::channel::bits_if;
use bellows_task::signal::Signal;
use linux_raw_sys::general::{
    B38400, CREAD, CS8, ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ECHONL, ICANON, ICRNL, IEXTEN, IGNCR,
    INLCR, ISIG, ISTRIP, IUTF8, IXANY, IXON, NOFLSH, OCRNL, OLCUC, ONLCR, ONLRET, ONOCR, OPOST,
    TABDLY, VEOF, VEOL, VEOL2, VERASE, VINTR, VKILL, VLNEXT, VMIN, VQUIT, VREPRINT, VSTART, VSTOP,
    VSUSP, VTIME, VWERASE, XTABS,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};
/// As on Linux, the most unread input, and so the longest line.
const INPUT_LEN: usize = 4095;
/// Past this much unread output, writers wait and echoes are dropped.
const OUTPUT_LEN: usize = 16 << 10;

pub const TERMIO_LEN: usize = 18;

/// The kernel's `struct termios2`, of which `struct termios` is the start.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Termios {
    input: u32,
    output: u32,
    pub control: u32,
    local: u32,
    line: u8,
    characters: [u8; 19],
    speeds: [u32; 2],
}

impl Default for Termios {
    fn default() -> Self {
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            line: 0,
            characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
            speeds: [38_400; 2],
        }
    }
}

impl Termios {
    /// The older `struct termio`, which has the low halves of the flags and the first characters.
    pub fn narrow(&self) -> [u8; TERMIO_LEN] {
        let flags =
            [self.input, self.output, self.control, self.local].map(|it| (it & 0xffff) as u16);
        let mut bytes = [0; TERMIO_LEN];
        bytes[..8].copy_from_slice(flags.as_bytes());
        bytes[8..17].copy_from_slice(&self.as_bytes()[16..25]);
        bytes
    }

    pub fn set_narrow(&mut self, termio: &[u8]) {
        let bytes = self.as_mut_bytes();
        for (flags, low) in bytes.chunks_mut(4).zip(termio[..8].chunks(2)) {
            flags[..2].copy_from_slice(low);
        }
        bytes[16..25].copy_from_slice(&termio[8..17]);
    }

    pub fn has(&self, local: u32) -> bool {
        self.local & local != 0
    }

    pub fn character(&self, index: u32) -> u8 {
        self.characters[index as usize]
    }

    /// A character of 0 is disabled.
    fn is(&self, byte: u8, index: u32) -> bool {
        byte != 0 && byte == self.character(index)
    }
}

#[derive(Default)]
pub struct Discipline {
    termios: Termios,
    /// What the slave can read: whole lines, or in raw mode any bytes.
    ready: VecDeque<Vec<u8>>,
    /// The line that is being edited.
    line: Vec<u8>,
    /// What the master can read.
    pub output: VecDeque<u8>,
    column: usize,
    is_quoting: bool,
    pub is_stopped: bool,
}

impl Discipline {
    pub fn termios(&self) -> Termios {
        self.termios
    }

    pub fn set_termios(&mut self, new: Termios) {
        if self.termios.has(ICANON) != new.has(ICANON) {
            let all: Vec<u8> = self
                .ready
                .drain(..)
                .flatten()
                .chain(self.line.drain(..))
                .collect();
            self.ready.extend((!all.is_empty()).then_some(all));
        }
        self.is_stopped &= new.input & IXON != 0;
        self.termios = new;
    }

    pub fn unread(&self) -> usize {
        self.ready.iter().map(Vec::len).sum()
    }

    pub fn is_readable(&self) -> bool {
        let waits_for_count = !self.termios.has(ICANON) && self.termios.character(VTIME) == 0;
        !self.ready.is_empty()
            && (!waits_for_count || self.unread() >= self.termios.character(VMIN).into())
    }

    /// A line that is too long loses its end and can still be finished, so only readable input fills up.
    pub fn takes_input(&self) -> bool {
        self.unread().max(self.ready.len()) < INPUT_LEN
    }

    pub fn takes_output(&self) -> bool {
        self.output.len() < OUTPUT_LEN && !self.is_stopped
    }

    pub fn flush_input(&mut self) {
        self.ready.clear();
        self.line.clear();
    }

    /// Reads for the slave: at most one line. `None` if it must wait.
    pub fn read(&mut self, into: &mut [u8]) -> Option<usize> {
        let (least, time) = (self.termios.character(VMIN), self.termios.character(VTIME));
        if !self.termios.has(ICANON) {
            let enough = if time == 0 {
                usize::from(least).min(into.len())
            } else {
                1
            };
            if self.unread() < enough || self.ready.is_empty() {
                return (enough == 0).then_some(0);
            }
        }
        let first = self.ready.front_mut()?;
        let len = first.len().min(into.len());
        into[..len].copy_from_slice(first.drain(..len).as_slice());
        self.ready.pop_front_if(|first| first.is_empty());
        Some(len)
    }

    /// Takes a byte that the slave writes.
    pub fn write(&mut self, byte: u8) {
        let flags = bits_if(self.termios.output & OPOST != 0, self.termios.output);
        let (mut byte, before) = (byte, self.column);
        self.column = match byte {
            b'\n' if flags & (ONLCR | ONLRET) != 0 => 0,
            b'\r' => 0,
            b'\t' => (before + 1).next_multiple_of(8),
            8 => before.saturating_sub(1),
            _ => before + usize::from(!byte.is_ascii_control() && !is_continuation(byte)),
        };
        match byte {
            b'\n' if flags & ONLCR != 0 => self.output.push_back(b'\r'),
            b'\r' if flags & ONOCR != 0 && before == 0 => return,
            b'\r' if flags & OCRNL != 0 => byte = b'\n',
            b'\t' if flags & TABDLY == XTABS => {
                return self
                    .output
                    .extend(iter::repeat_n(b' ', self.column - before));
            }
            _ if flags & OLCUC != 0 => byte = byte.to_ascii_uppercase(),
            _ => {}
        }
        self.output.push_back(byte);
    }

    fn show(&mut self, bytes: &[u8]) {
        if self.termios.has(ECHO) && self.output.len() < OUTPUT_LEN {
            bytes.iter().for_each(|&byte| self.write(byte));
        }
    }

    fn is_shown_with_caret(&self, byte: u8) -> bool {
        self.termios.has(ECHOCTL) && byte.is_ascii_control() && !b"\t\n".contains(&byte)
    }

    fn echo(&mut self, byte: u8) {
        if self.is_shown_with_caret(byte) {
            self.show(&[b'^', byte ^ 0x40])
        } else {
            self.show(&[byte])
        }
    }

    /// Removes the line's last character, if it passes `test`.
    fn erase(&mut self, test: impl Fn(u8) -> bool) -> bool {
        let is_utf8 = self.termios.input & IUTF8 != 0;
        let start = self
            .line
            .iter()
            .rposition(|&byte| !(is_utf8 && is_continuation(byte)));
        let Some(start) = start.filter(|&at| test(self.line[at])) else {
            return false;
        };
        let width = 1 + usize::from(self.is_shown_with_caret(self.line[start]));
        self.line.truncate(start);
        if self.termios.has(ECHOE) {
            self.show(&b"\x08 \x08".repeat(width));
        }
        true
    }

    /// Takes a byte that the master writes, and gives the signal that it stands for.
    pub fn receive(&mut self, mut byte: u8) -> Option<Signal> {
        let termios = self.termios;
        byte &= if termios.input & ISTRIP == 0 {
            0xff
        } else {
            0x7f
        };
        if mem::take(&mut self.is_quoting) {
            self.add(byte);
            return None;
        }
        if termios.input & IXON != 0 {
            if termios.is(byte, VSTART) || termios.is(byte, VSTOP) {
                self.is_stopped = !termios.is(byte, VSTART);
                return None;
            }
            self.is_stopped &= termios.input & IXANY == 0;
        }
        let keys = [
            (VINTR, Signal::INT),
            (VQUIT, Signal::QUIT),
            (VSUSP, Signal::TSTP),
        ];
        if let Some((_, signal)) = keys
            .into_iter()
            .find(|&(index, _)| termios.has(ISIG) && termios.is(byte, index))
        {
            if !termios.has(NOFLSH) {
                self.flush_input();
            }
            self.is_stopped = false;
            self.echo(byte);
            return Some(signal);
        }
        let byte = match byte {
            b'\r' if termios.input & IGNCR != 0 => return None,
            b'\r' if termios.input & ICRNL != 0 => b'\n',
            b'\n' if termios.input & INLCR != 0 => b'\r',
            _ => byte,
        };
        if termios.has(ICANON) {
            self.edit(byte);
        } else {
            self.echo(byte);
            match self.ready.back_mut() {
                Some(bytes) => bytes.push(byte),
                None => self.ready.push_back(vec![byte]),
            }
        }
        None
    }

    fn add(&mut self, byte: u8) {
        self.echo(byte);
        if self.line.len() < INPUT_LEN {
            self.line.push(byte);
        }
    }

    fn edit(&mut self, byte: u8) {
        let termios = self.termios;
        let is_extended = |index| termios.has(IEXTEN) && termios.is(byte, index);
        let is_in_word =
            |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
        if termios.is(byte, VERASE) {
            if self.erase(|_| true) && !termios.has(ECHOE) {
                self.echo(byte);
            }
        } else if termios.is(byte, VKILL) && termios.has(ECHOKE) && termios.has(ECHOE) {
            while self.erase(|_| true) {}
        } else if termios.is(byte, VKILL) {
            self.line.clear();
            self.echo(byte);
            self.show(if termios.has(ECHOK) { b"\n" } else { b"" });
        } else if is_extended(VWERASE) {
            while self.erase(|byte| !is_in_word(byte)) {}
            while self.erase(is_in_word) {}
        } else if is_extended(VLNEXT) {
            self.is_quoting = true;
            self.show(if termios.has(ECHOCTL) { b"^\x08" } else { b"" });
        } else if is_extended(VREPRINT) && termios.has(ECHO) {
            self.echo(byte);
            self.show(b"\n");
            self.line
                .clone()
                .into_iter()
                .for_each(|byte| self.echo(byte));
        } else if termios.is(byte, VEOF) {
            self.ready.push_back(mem::take(&mut self.line));
        } else if byte == b'\n' || termios.is(byte, VEOL) || is_extended(VEOL2) {
            self.echo(byte);
            if byte == b'\n' && termios.has(ECHONL) && !termios.has(ECHO) {
                self.write(byte);
            }
            self.line.push(byte);
            self.ready.push_back(mem::take(&mut self.line));
        } else {
            self.add(byte);
        }
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}
