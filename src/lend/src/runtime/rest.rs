//! The rest of a call that a move has cut short, which the hooks' `resume` makes from the program's stack.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::forward::MAX_VECTORS;
use super::frame::RED_ZONE;
use super::start::program;
use super::sys::{self, flag};
use super::thread::Thread;
use crate::restart::SYSCALL;

/// The words of a `msghdr`.
type Header = [usize; 7];

/// What `resume` finds on the stack. Whatever the new arguments point at follows it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Rest {
    done: usize,
    /// RDI, RSI and RDX.
    arguments: [usize; 3],
    rip: usize,
    rsp: usize,
}

impl Thread {
    /// RIP is after a call that has moved `done` bytes. If Linux would have moved more, the thread goes on with those.
    pub fn complete_transfer(&mut self, number: i64, done: usize) {
        let [fd, at, third, fourth, ..] = self.state.context.registers.arguments();
        let waits_for_all = |flags| {
            flags & flag(libc::MSG_WAITALL | libc::MSG_PEEK) == flag(libc::MSG_WAITALL)
                && is_stream(fd)
        };
        match number {
            libc::SYS_recvfrom if !waits_for_all(fourth) => {}
            libc::SYS_recvmsg if !waits_for_all(third) => {}
            libc::SYS_write | libc::SYS_sendto | libc::SYS_recvfrom if done < third => {
                self.resume_with(number, done, [fd, at + done, third - done]);
            }
            libc::SYS_writev => {
                if let Some(left) = self.vectors_after(at, third, done) {
                    self.resume(number, done, size_of_val(&*left), |place| {
                        ([fd, place, left.len()], left.as_bytes().to_vec())
                    });
                }
            }
            libc::SYS_sendmsg | libc::SYS_recvmsg => {
                let header = self.stay.memory.load::<Header>(at).ok();
                if let Some(left) = header.and_then(|it| self.vectors_after(it[2], it[3], done)) {
                    // The address and the control data have gone with the first part.
                    self.resume(
                        number,
                        done,
                        size_of::<Header>() + size_of_val(&*left),
                        |place| {
                            let header: Header =
                                [0, 0, place + size_of::<Header>(), left.len(), 0, 0, 0];
                            (
                                [fd, place, third],
                                [header.as_bytes(), left.as_bytes()].concat(),
                            )
                        },
                    );
                }
            }
            _ => {}
        }
    }

    /// The program's `iovec`s without their first `done` bytes, unless that leaves nothing.
    fn vectors_after(&self, at: usize, count: usize, mut done: usize) -> Option<Vec<[usize; 2]>> {
        let mut vectors = vec![[0_usize; 2]; count.min(MAX_VECTORS)];
        self.stay.memory.read(at, vectors.as_mut_bytes()).ok()?;
        vectors.retain_mut(|[base, len]| {
            let skipped = done.min(*len);
            (done, *base, *len) = (done - skipped, base.wrapping_add(skipped), *len - skipped);
            *len > 0
        });
        Some(vectors).filter(|it| !it.is_empty())
    }

    /// Has the thread make a call with other arguments, and then go on as after the one that it made.
    pub fn resume_with(&mut self, number: i64, done: usize, arguments: [usize; 3]) {
        self.resume(number, done, 0, |_| (arguments, Vec::new()));
    }

    /// The same, with `len` bytes that `fill` makes for their place. A rest that is cut short again needs no more.
    fn resume(
        &mut self,
        number: i64,
        done: usize,
        len: usize,
        fill: impl FnOnce(usize) -> ([usize; 3], Vec<u8>),
    ) {
        let (after, old) = (
            program().hooks.resume() + SYSCALL.len(),
            self.state.context.registers,
        );
        let mut rsp = old.rsp;
        if old.rip != after {
            rsp = rsp.wrapping_sub(RED_ZONE + len + size_of::<Rest>());
            self.write(
                rsp,
                Rest {
                    done,
                    arguments: [old.rdi, old.rsi, old.rdx],
                    rip: old.rip,
                    rsp: old.rsp,
                }
                .as_bytes(),
            );
        } else if let Ok(before) = self.stay.memory.load::<usize>(rsp) {
            self.write(rsp, (before + done).as_bytes());
        } else if done > 0 {
            return;
        }
        let place = rsp.wrapping_add(size_of::<Rest>());
        let (arguments, bytes) = fill(place);
        self.write(place, &bytes);
        let registers = &mut self.state.context.registers;
        [registers.rdi, registers.rsi, registers.rdx] = arguments;
        (registers.rsp, registers.rip) = (rsp, after);
        self.rewind(number);
    }
}

fn is_stream(socket: usize) -> bool {
    let (mut kind, mut len) = (0_i32, 4_u32);
    let option = [
        socket,
        flag(libc::SOL_SOCKET),
        flag(libc::SO_TYPE),
        sys::address_mut(&mut kind),
        sys::address_mut(&mut len),
    ];
    sys::call(libc::SYS_getsockopt, &option) == 0 && kind == libc::SOCK_STREAM
}
