//! The program's system calls: those that the runtime serves, and the way of the rest to Linux.

use std::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::PAGE_SIZE;
use libc::{
    CLONE_FILES, CLONE_FS, CLONE_SETTLS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM, SIG_BLOCK,
    SIG_SETMASK, SIG_UNBLOCK,
};
use zerocopy::IntoBytes;

use super::carrier::{self, Carrier};
use super::forward::{self, Copies};
use super::frame::{self, AltStack, State};
use super::memory::Inside;
use super::signals::{self, Action, Info, MAILBOX, RESERVED, UNBLOCKABLE, WITHHELD};
use super::start::control;
use super::sys::{self, NOT_STARTED, errno, flag, int};
use super::thread::Thread;
use super::{Leave, background, clock, shapes};
use crate::control::Cause;
use crate::layout::ENCLAVE;
use crate::restart::EINTR;

const THREAD: usize = flag(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD);
const OPTIONAL: usize = flag(
    CLONE_SETTLS
        | libc::CLONE_SYSVSEM
        | libc::CLONE_PARENT_SETTID
        | libc::CLONE_CHILD_SETTID
        | libc::CLONE_CHILD_CLEARTID,
);
/// The files of `/proc` that would show the enclave and not the program's memory.
const REVEALING: [&[u8]; 4] = [b"/maps\0", b"/smaps\0", b"/mem\0", b"/pagemap\0"];

extern "C" fn start(thread: Box<Thread>) -> ! {
    frame::depart(thread.run())
}

impl Thread {
    /// RIP is after the call.
    pub fn serve(&mut self, number: i64) -> Result<(), Leave> {
        let arguments @ [first, second, third, fourth, fifth, _] =
            self.state.context.registers.arguments();
        let stay = self.stay.clone();
        let change = |call: &dyn Fn(&mut Inside) -> Result<Option<isize>, Leave>| {
            call(stay.memory.0.write().as_mut().ok_or(Leave::CALL)?)
        };
        // Others must come outside: a core file needs the memory, and the rest the program's own handlers.
        let is_plain = |signal| {
            !(1..=64).contains(&int(signal))
                || signals::set(&[int(signal)]) & (RESERVED | WITHHELD) == 0
                    && int(signal) != libc::SIGABRT
        };
        let allow = |condition| Leave::unless(condition).map(|()| None);
        let served = match number {
            // Code in ordinary memory cannot run inside.
            libc::SYS_mmap | libc::SYS_mprotect if third & flag(libc::PROT_EXEC) != 0 => {
                let make = |it: &mut Inside| {
                    if number == libc::SYS_mmap {
                        it.mmap(arguments)
                    } else {
                        it.mprotect(first, second, third)
                    }
                };
                Some(change(&make)?.ok_or(Leave::CALL)?)
            }
            libc::SYS_mmap => change(&|it| it.mmap(arguments))?,
            libc::SYS_munmap => change(&|it| it.munmap(first, second))?,
            libc::SYS_mprotect => change(&|it| it.mprotect(first, second, third))?,
            libc::SYS_madvise => change(&|it| it.madvise(first, second, third))?,
            libc::SYS_mremap => change(&|it| it.mremap(arguments))?,
            libc::SYS_brk => change(&|it| Ok(it.brk(first)))?,
            libc::SYS_futex if ENCLAVE.contains(first) => {
                Some(stay.futexes.call(&stay.memory, arguments)?)
            }

            libc::SYS_rt_sigaction => Some(self.sigaction(int(first), second, third, fourth)?),
            libc::SYS_rt_sigprocmask => {
                Some(self.sigprocmask(int(first), second, third, fourth)?)
            }
            libc::SYS_sigaltstack => Some(self.sigaltstack(first, second)?),
            libc::SYS_rt_sigreturn => {
                let state = self.state.popped(&stay.memory)?;
                if self.set_blocked(state.blocked) == NOT_STARTED {
                    Some(NOT_STARTED)
                } else {
                    self.state = State {
                        blocked: self.state.blocked,
                        ..state
                    };
                    return Ok(());
                }
            }
            libc::SYS_kill | libc::SYS_tkill | libc::SYS_rt_sigqueueinfo => {
                allow(is_plain(second))?
            }
            libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => allow(is_plain(third))?,

            libc::SYS_clone => Some(self.clone_thread([first, third, fourth], second, fifth)?),
            libc::SYS_clone3 => {
                Leave::unless(second == size_of::<[usize; 11]>())?;
                let [flags, _, child_id, parent_id, 0, stack, len, tls, 0, 0, _] =
                    stay.memory.load::<[usize; 11]>(first)?
                else {
                    return Err(Leave::CALL);
                };
                Some(self.clone_thread(
                    [flags, parent_id, child_id],
                    stack.wrapping_add(len),
                    tls,
                )?)
            }
            // That of a thread which began just before the move.
            libc::SYS_rseq
                if third == 0
                    && self.rseq[0] == 0
                    && first.wrapping_sub(self.state.context.registers.fs) < PAGE_SIZE =>
            {
                self.rseq = [first, second, fourth & 0xffff_ffff];
                Some(0)
            }
            libc::SYS_exit => return self.exit(first),
            libc::SYS_exit_group => change(&|it| {
                background::publish(&it.engine);
                Ok(None)
            })?,

            libc::SYS_close if flag(int(first)) == stay.descriptor => Some(errno(libc::EBADF)),
            libc::SYS_dup2 | libc::SYS_dup3 => allow(flag(int(second)) != stay.descriptor)?,
            libc::SYS_open | libc::SYS_openat => {
                let path = forward::text(
                    &stay.memory,
                    if number == libc::SYS_open {
                        first
                    } else {
                        second
                    },
                )?;
                allow(
                    !path.starts_with(b"/proc/") || !REVEALING.iter().any(|it| path.ends_with(it)),
                )?
            }
            _ => None,
        };
        let result = served.map_or_else(|| self.forward(number, arguments), Ok)?;
        let has_attention = MAILBOX.with(|it| it.attention.load(SeqCst)) != 0;
        let has_signal = signals::has_mail();
        if result == NOT_STARTED {
            self.rewind(number);
        } else {
            self.interrupted = None;
            self.conclude(number, result, has_attention && !has_signal);
        }
        Ok(())
    }

    fn forward(&mut self, number: i64, mut arguments: [usize; 6]) -> Result<isize, Leave> {
        let (stay, given) = (self.stay.clone(), arguments);
        arguments[1] = self.staged(number).unwrap_or(given[1]);
        let copies = Copies::new(
            &stay.memory,
            shapes::shapes(number, &given).ok_or(Leave::CALL)?,
            &mut arguments,
        )?;
        // The argument that points at a mask for the length of the call, and that mask's address and size.
        let masked = match number {
            libc::SYS_rt_sigsuspend => Some((0, [given[0], given[1]])),
            libc::SYS_ppoll => Some((3, [given[3], given[4]])),
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => Some((4, [given[4], given[5]])),
            libc::SYS_pselect6 if given[5] != 0 => Some((5, stay.memory.load(given[5])?)),
            _ => None,
        };
        let mask = masked
            .filter(|it| it.1[0] != 0)
            .map(|(_, [at, size])| Leave::unless(size == 8).and(stay.memory.load::<u64>(at)))
            .transpose()?;
        if !self.queue.is_empty()
            && (mask.is_some()
                || matches!(number, libc::SYS_rt_sigpending | libc::SYS_rt_sigtimedwait))
        {
            self.queue.drain(..).for_each(|it| Info::requeue(&it));
        }
        let real_mask = self.real_mask(mask.unwrap_or(0));
        let pair = [mask.map_or(0, |_| sys::address(&real_mask)), 8];
        if let Some((index, _)) = masked {
            arguments[index] = if number == libc::SYS_pselect6 {
                sys::address(&pair)
            } else {
                pair[0]
            };
        }
        let waited_for;
        if number == libc::SYS_rt_sigtimedwait {
            waited_for = stay.memory.load::<u64>(given[0])? & !RESERVED;
            arguments[0] = sys::address(&waited_for);
        }

        control().counts.forwarded_calls.fetch_add(1, SeqCst);
        let result = signals::call(number, &arguments);
        self.call_mask = mask.filter(|_| result == EINTR);
        copies.finish(result, |address, bytes| self.write_result(address, bytes));
        match number {
            libc::SYS_clock_gettime => clock::refresh(flag(int(given[0]))),
            libc::SYS_gettimeofday => clock::refresh(flag(libc::CLOCK_REALTIME)),
            libc::SYS_time => clock::refresh(flag(libc::CLOCK_REALTIME_COARSE)),
            _ => {}
        }
        Ok(result)
    }

    /// It fails if a signal has come that the old mask let through.
    fn set_blocked(&mut self, blocked: u64) -> isize {
        let result = signals::call(
            libc::SYS_rt_sigprocmask,
            &[
                flag(SIG_SETMASK),
                sys::address(&self.real_mask(blocked)),
                0,
                8,
            ],
        );
        if result == 0 {
            self.state.blocked = blocked & !UNBLOCKABLE;
        }
        result
    }

    /// Reads the new value of a call that sets one and gives the old.
    fn exchange<T>(&self, new: usize, old: usize) -> Result<Option<T>, Leave>
    where
        T: zerocopy::FromBytes + IntoBytes + zerocopy::Immutable,
    {
        if old != 0 {
            // Linux is to answer if it is not writable.
            self.stay
                .memory
                .write(old, self.stay.memory.load::<T>(old)?.as_bytes())?;
        }
        (new != 0).then(|| self.stay.memory.load(new)).transpose()
    }

    fn answer(&mut self, address: usize, bytes: &[u8]) -> isize {
        if address != 0 {
            self.write(address, bytes);
        }
        0
    }

    fn sigprocmask(
        &mut self,
        how: i32,
        new: usize,
        old: usize,
        size: usize,
    ) -> Result<isize, Leave> {
        Leave::unless(size == 8)?;
        let before = self.state.blocked;
        let blocked = match (how, self.exchange::<u64>(new, old)?) {
            (_, None) => before,
            (SIG_BLOCK, Some(mask)) => before | mask,
            (SIG_UNBLOCK, Some(mask)) => before & !mask,
            (SIG_SETMASK, Some(mask)) => mask,
            _ => return Ok(errno(libc::EINVAL)),
        };
        Ok(match self.set_blocked(blocked) {
            0 => self.answer(old, before.as_bytes()),
            result => result,
        })
    }

    fn sigaction(
        &mut self,
        signal: i32,
        new: usize,
        old: usize,
        size: usize,
    ) -> Result<isize, Leave> {
        let new = self.exchange::<Action>(new, old)?;
        if size != 8
            || !(1..=64).contains(&signal)
            || new.is_some() && signals::set(&[signal]) & UNBLOCKABLE != 0
        {
            return Ok(errno(libc::EINVAL));
        }
        Leave::unless(signal != signals::INTERRUPT || new.is_none())?;
        let mut actions = self.stay.actions.lock();
        let before = actions.get(signal);
        new.inspect(|&action| actions.set(signal, action));
        drop(actions);
        Ok(self.answer(old, before.as_bytes()))
    }

    fn sigaltstack(&mut self, new: usize, old: usize) -> Result<isize, Leave> {
        let before = self.state.stack;
        let is_on_it = before.holds(self.state.context.registers.rsp);
        if let Some(stack) = self.exchange::<AltStack>(new, old)? {
            if is_on_it {
                return Ok(errno(libc::EPERM));
            }
            self.state.stack = stack.checked().ok_or(Leave::CALL)?;
        }
        Ok(self.answer(
            old,
            AltStack {
                flags: before.flags | usize::from(is_on_it),
                ..before
            }
            .as_bytes(),
        ))
    }

    /// `request` is the flags, and the addresses for the id in the parent and in the child.
    fn clone_thread(
        &mut self,
        request: [usize; 3],
        stack: usize,
        tls: usize,
    ) -> Result<isize, Leave> {
        Leave::unless(
            request[0] & !OPTIONAL == THREAD
                && stack != 0
                && [request[1], request[2], tls]
                    .iter()
                    .all(|&it| !ENCLAVE.contains(it)),
        )?;
        let mut context = self.state.context.clone();
        (context.registers.rax, context.registers.rsp) = (0, stack);
        if request[0] & flag(CLONE_SETTLS) != 0 {
            context.registers.fs = tls;
        }
        let engine = self.stay.memory.engine();
        let door = engine.new_door().ok_or(Leave(Cause::NoEpc))?;
        let mask = sys::set_blocked(u64::MAX);
        let outcome = Carrier::take().map_err(|_| Leave::CALL).map(|carrier| {
            let (place, state) = (
                carrier.place(),
                State {
                    context,
                    blocked: self.state.blocked,
                    stack: AltStack::NONE,
                },
            );
            self.stay.expect();
            carrier::clone_thread(
                request,
                place,
                start,
                Thread::new(self.stay.clone(), carrier, door, state),
            )
            .unwrap_or_else(|(error, child)| {
                child.carrier.release();
                engine.free_door(door);
                self.stay.dismiss();
                error
            })
        });
        sys::set_blocked(mask);
        outcome
    }

    fn exit(&mut self, status: usize) -> Result<(), Leave> {
        // The kernel has to reach the robust mutexes that the thread holds.
        let (mut head, mut len) = (0_usize, 0_usize);
        sys::call(
            libc::SYS_get_robust_list,
            &[0, sys::address_mut(&mut head), sys::address_mut(&mut len)],
        );
        Leave::unless(head == 0 || sys::load(head).ok() == Some(head))?;
        // The stay may end as soon as this thread is out of the count.
        self.stay.hush();
        super::stay::release_thread();
        let inside = self.stay.memory.0.read();
        if !self.stay.dismiss() {
            return Err(Leave::CALL);
        }
        inside.as_ref().inspect(|it| it.engine.free_door(self.door));
        self.exit_status = Some(status);
        Ok(())
    }
}
