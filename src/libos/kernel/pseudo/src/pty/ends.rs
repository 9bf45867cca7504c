//! An open end of a pseudo-terminal.

use alloc::sync::Arc;
use core::time::Duration;

use bellows_base::errno::{Error, Result};
use bellows_base::error;
use bellows_base::wait::WaitQueue;
use bellows_fs::Channel;
use bellows_fs::channel::{Direction, READABLE, WOULD_BLOCK, WRITABLE, bits_if, give_count};
use bellows_fs::inode::NO_SUCH_CONTROL;
use bellows_task::signal::Signal;
use bellows_task::signal::number::SignalSet;
use linux_raw_sys::general::{
    CREAD, CS8, CSIZE, ICANON, PARENB, POLLERR, POLLHUP, TCIFLUSH, TCIOFF, TCIOFLUSH, TCION,
    TCOFLUSH, TCOOFF, TCOON, TOSTOP, VMIN, VSTART, VSTOP, VTIME,
};
use linux_raw_sys::ioctl::{
    FIONREAD, TCFLSH, TCGETA, TCGETS, TCGETS2, TCSBRK, TCSBRKP, TCSETA, TCSETAF, TCSETAW, TCSETS,
    TCSETS2, TCSETSF, TCSETSF2, TCSETSW, TCSETSW2, TCXONC, TIOCGETD, TIOCGPTLCK, TIOCGPTN,
    TIOCGWINSZ, TIOCOUTQ, TIOCSPTLCK, TIOCSWINSZ,
};
use zerocopy::IntoBytes;

use super::{Pty, State, TERMIO_LEN};

const HUNG_UP: Error = error!(EIO, "the other end is closed");

pub struct PtyEnd {
    pub pty: Arc<Pty>,
    pub is_master: bool,
}

impl State {
    fn have_slaves_left(&self) -> bool {
        self.has_had_slave && self.slaves == 0
    }
}

impl PtyEnd {
    /// Whether a background job is stopped when it writes.
    pub fn stops_writers(&self) -> bool {
        self.pty.state.lock().discipline.termios().has(TOSTOP)
    }

    /// Whether a read gives 0 when its time is up.
    pub fn times_out_quietly(&self) -> bool {
        self.timeout(Direction::Read).is_some()
    }

    /// The ioctls whose argument is a number.
    pub fn command(&self, request: u32, argument: u32) -> Result<()> {
        self.pty.change(|State { discipline, .. }| {
            match (request, argument) {
                (TCFLSH, TCOFLUSH) => {}
                (TCFLSH, TCIFLUSH | TCIOFLUSH) if self.is_master => discipline.output.clear(),
                (TCFLSH, TCIFLUSH | TCIOFLUSH) => discipline.flush_input(),
                (TCXONC, TCOOFF | TCOON) => discipline.is_stopped = argument == TCOOFF,
                (TCXONC, TCIOFF | TCION) => {
                    discipline.write(discipline.termios().character(if argument == TCION {
                        VSTART
                    } else {
                        VSTOP
                    }))
                }
                // What is written has reached the other end, so there is nothing to drain.
                (TCSBRK | TCSBRKP, _) => {}
                _ => return Err(error!(EINVAL, "an unknown action")),
            }
            Ok(())
        })
    }
}

impl Channel for PtyEnd {
    fn read(&self, _offset: Option<u64>, into: &mut [u8]) -> Result<usize> {
        let mut state = self.pty.state.lock();
        let len = if self.is_master {
            let len = state.discipline.output.len().min(into.len());
            if len == 0 {
                return Err(if state.have_slaves_left() {
                    HUNG_UP
                } else {
                    WOULD_BLOCK
                });
            }
            into.iter_mut()
                .zip(state.discipline.output.drain(..len))
                .for_each(|(to, byte)| *to = byte);
            len
        } else if state.is_master_closed {
            0
        } else {
            state.discipline.read(into).ok_or(WOULD_BLOCK)?
        };
        drop(state);
        [&self.pty.for_master, &self.pty.for_slaves][usize::from(self.is_master)].notify_all();
        Ok(len)
    }

    fn write(&self, _offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        let (mut state, mut signals, mut done) = (self.pty.state.lock(), SignalSet::EMPTY, 0);
        if state.is_master_closed {
            return Err(HUNG_UP);
        }
        for &byte in bytes {
            match (self.is_master, &mut state.discipline) {
                (true, discipline) if discipline.takes_input() => {
                    signals = discipline
                        .receive(byte)
                        .map_or(signals, |it| signals | it.into())
                }
                (false, discipline) if discipline.takes_output() => discipline.write(byte),
                _ => break,
            }
            done += 1;
        }
        drop(state);
        if done == 0 && !bytes.is_empty() {
            return Err(WOULD_BLOCK);
        }
        signals
            .iter()
            .for_each(|signal| self.pty.signal_foreground(signal));
        self.pty.change(|_| Ok(done))
    }

    fn poll(&self) -> u32 {
        let state = self.pty.state.lock();
        let discipline = &state.discipline;
        if self.is_master {
            bits_if(!discipline.output.is_empty(), READABLE)
                | bits_if(discipline.takes_input(), WRITABLE)
                | bits_if(state.have_slaves_left(), POLLHUP)
        } else {
            bits_if(discipline.is_readable(), READABLE)
                | bits_if(discipline.takes_output(), WRITABLE)
                | bits_if(
                    state.is_master_closed,
                    READABLE | WRITABLE | POLLHUP | POLLERR,
                )
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(if self.is_master {
            &self.pty.for_master
        } else {
            &self.pty.for_slaves
        })
    }

    fn is_terminal(&self) -> bool {
        true
    }

    fn timeout(&self, direction: Direction) -> Option<Duration> {
        let termios = self.pty.state.lock().discipline.termios();
        let is_timed = direction == Direction::Read
            && !self.is_master
            && !termios.has(ICANON)
            && termios.character(VMIN) == 0;
        is_timed.then(|| Duration::from_millis(100) * termios.character(VTIME).into())
    }

    fn control(&self, request: u32, data: &mut [u8]) -> Result<()> {
        let (pty, len) = (&self.pty, data.len());
        let mut state = pty.state.lock();
        let mut termios = state.discipline.termios();
        match request {
            _ if state.is_master_closed => return Err(HUNG_UP),
            TCGETS | TCGETS2 => data.copy_from_slice(&termios.as_bytes()[..len]),
            TCGETA => data.copy_from_slice(&termios.narrow()),
            TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCSETA | TCSETAW
            | TCSETAF => {
                drop(state);
                match len {
                    TERMIO_LEN => termios.set_narrow(data),
                    _ => termios.as_mut_bytes()[..len].copy_from_slice(data),
                }
                termios.control = termios.control & !(CSIZE | PARENB) | CS8 | CREAD;
                pty.change(|state| {
                    if matches!(request, TCSETSF | TCSETSF2 | TCSETAF) {
                        state.discipline.flush_input();
                    }
                    state.discipline.set_termios(termios);
                });
            }
            TIOCGWINSZ => data.copy_from_slice(&state.window),
            TIOCSWINSZ if data == state.window => {}
            TIOCSWINSZ => {
                state.window.copy_from_slice(data);
                drop(state);
                pty.signal_foreground(Signal::WINCH);
            }
            FIONREAD if self.is_master => give_count(data, state.discipline.output.len())?,
            FIONREAD => give_count(data, state.discipline.unread())?,
            TIOCOUTQ | TIOCGETD => give_count(data, 0)?,
            TIOCGPTN if self.is_master => give_count(data, pty.number as usize)?,
            TIOCGPTLCK if self.is_master => give_count(data, (!state.is_unlocked).into())?,
            TIOCSPTLCK if self.is_master => state.is_unlocked = data == [0; 4],
            _ => return Err(NO_SUCH_CONTROL),
        }
        Ok(())
    }
}

impl Drop for PtyEnd {
    fn drop(&mut self) {
        if self.is_master {
            self.pty.close_master();
        } else {
            self.pty.change(|state| state.slaves -= 1);
        }
    }
}
