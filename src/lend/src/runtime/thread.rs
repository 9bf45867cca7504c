//! One of the program's threads during a stay.

use std::arch::x86_64::__cpuid_count;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bellows_abi::page::{PAGE_SIZE, Perms};
use bellows_pal::Fault;
use zerocopy::FromZeros;

use super::carrier::Carrier;
use super::frame::{AltStack, Departure, State};
use super::gate::{Context, DOOR, Door, INVALID_OPCODE, PAGE_FAULT, STAGED_LEN, Stop, Xsave};
use super::signals::{self, Info, MAILBOX, RESERVED, UNBLOCKABLE, WITHHELD};
use super::start::{control, program};
use super::stay::{self, Stay};
use super::{Leave, sys};
use crate::control::{Cause, Stopped};
use crate::layout::ENCLAVE;
use crate::restart::{EINTR, Restart, SYSCALL};

const CPUID: [u8; 2] = [0x0f, 0xa2];
const RSEQ_UNREGISTER: usize = 1;
/// RF and TF, which an asynchronous exit may leave in the flags.
const DEBUG_FLAGS: usize = 0x1_0100;

pub struct Thread {
    pub stay: Arc<Stay>,
    pub state: State,
    pub carrier: Carrier,
    pub door: Door,
    /// Whether the TCS holds a frame.
    pub is_suspended: bool,
    /// Signals that the kernel has delivered, and the program has yet to get.
    pub queue: Vec<Info>,
    /// The mask of a call such as `ppoll`, which decides on the signal that has ended it.
    pub call_mask: Option<u64>,
    /// Set while RIP is at a call that had begun.
    pub interrupted: Option<Restart>,
    /// What could not be written inside. It is written once the program is out.
    owed: Vec<(usize, Vec<u8>)>,
    /// The context's `staged` and `delivery`.
    staging: Vec<u8>,
    delivery: Vec<u8>,
    /// Whether this call has come through the gate's own exit.
    is_staged: bool,
    /// The `rseq` area, which is registered once the thread is out.
    pub rseq: [usize; 3],
    pub exit_status: Option<usize>,
}

impl Thread {
    pub fn new(stay: Arc<Stay>, carrier: Carrier, door: Door, state: State) -> Box<Self> {
        Box::new(Self {
            stay,
            state,
            carrier,
            door,
            is_suspended: false,
            queue: Vec::new(),
            call_mask: None,
            interrupted: None,
            owed: Vec::new(),
            staging: Vec::with_capacity(STAGED_LEN + 2 * PAGE_SIZE),
            delivery: Vec::new(),
            is_staged: false,
            rseq: [0; _],
            exit_status: None,
        })
    }

    pub fn arrived(
        stay: Arc<Stay>,
        carrier: Carrier,
        door: Door,
        stopped: &Stopped,
        vectors: &Xsave,
    ) -> Box<Self> {
        let mut stack = AltStack::NONE;
        sys::call(
            libc::SYS_sigaltstack,
            &[sys::address(&AltStack::NONE), sys::address_mut(&mut stack)],
        );
        let context = Context::new(stopped.registers, vectors.clone());
        let state = State {
            context,
            blocked: stopped.blocked,
            stack: stack.checked().unwrap_or(AltStack::NONE),
        };
        let mut thread = Self::new(stay, carrier, door, state);
        // The kernel cannot restart a sequence inside. With no area, the C library asks for the CPU's number.
        let [area, len, signature] = stopped.rseq;
        if area != 0 && sys::call(libc::SYS_rseq, &[area, len, RSEQ_UNREGISTER, signature]) == 0 {
            thread.rseq = stopped.rseq;
        }
        // Another thread may be waiting for its handler to run.
        if sys::pending() & WITHHELD & !stopped.blocked != 0 {
            thread.stay.end(Cause::Signal);
        }
        DOOR.set(door);
        sys::set_blocked(!RESERVED);
        if stopped.call >= 0 {
            thread.conclude(
                stopped.call as i64,
                stopped.registers.rax.cast_signed(),
                true,
            );
        }
        thread
    }

    /// Writes to the program's memory, now or before it runs again.
    pub fn write(&mut self, address: usize, bytes: &[u8]) {
        let outcome = if self.owed.is_empty() {
            self.stay.memory.write(address, bytes)
        } else {
            Err(Leave::CALL)
        };
        if let Err(Leave(cause)) = outcome {
            self.owed.push((address, bytes.to_vec()));
            self.stay.end(cause);
        }
    }

    /// The same, for a call's result. The thread makes one such write itself, as it goes back in.
    pub fn write_result(&mut self, address: usize, bytes: &[u8]) {
        if self.state.context.delivery[2] != 0
            || bytes.len() > STAGED_LEN
            || !ENCLAVE.contains(address)
        {
            return self.write(address, bytes);
        }
        bytes.clone_into(&mut self.delivery);
        self.state.context.delivery = [sys::address(&*self.delivery), address, bytes.len()];
    }

    /// The bytes of this call, if the gate has copied them out.
    pub fn staged(&self, number: i64) -> Option<usize> {
        let Context {
            registers, staged, ..
        } = &self.state.context;
        let is_copied = self.is_staged
            && matches!(number, libc::SYS_write | libc::SYS_sendto)
            && registers.rdx <= STAGED_LEN;
        is_copied.then(|| staged + registers.rsi % PAGE_SIZE)
    }

    /// What the kernel is to block, if the program blocks this.
    pub fn real_mask(&self, blocked: u64) -> u64 {
        self.queue.iter().fold(blocked | WITHHELD, |mask, it| {
            mask | signals::set(&[it.signal])
        }) & !RESERVED
    }

    /// RIP is after a call, which has given `result`. If it was `disturbed` by a move, the program must not see that.
    pub fn conclude(&mut self, number: i64, result: isize, is_disturbed: bool) {
        let registers = &mut self.state.context.registers;
        let restart = Restart::of(isize::try_from(number).unwrap_or(-1), result);
        let Some(restart) = restart.filter(|_| is_disturbed || result != EINTR) else {
            registers.rax = result.cast_unsigned();
            if is_disturbed && result > 0 {
                self.complete_transfer(number, result.cast_unsigned());
            }
            return;
        };
        // A signal of the program's has had the kernel's ruling already.
        self.interrupted = Some(restart).filter(|_| is_disturbed);
        let was_asleep = restart == Restart::IfUnhandled;
        match (number, registers.arguments()) {
            (libc::SYS_nanosleep, [_, left, third, ..]) if was_asleep && left != 0 => {
                self.resume_with(number, 0, [left, left, third])
            }
            (libc::SYS_clock_nanosleep, [clock, 0, _, left, ..]) if was_asleep && left != 0 => {
                self.resume_with(number, 0, [clock, 0, left])
            }
            _ => self.rewind(number),
        }
    }

    pub fn rewind(&mut self, number: i64) {
        let registers = &mut self.state.context.registers;
        registers.rax = usize::from_ne_bytes(number.to_ne_bytes());
        registers.rip -= SYSCALL.len();
    }

    /// Starts the handler of a signal, or leaves it to the kernel if it has none any more.
    fn deliver(&mut self, info: Info) {
        let mut actions = self.stay.actions.lock();
        let action = actions.get(info.signal);
        if !action.has_handler() {
            return info.requeue();
        }
        if action.has(libc::SA_RESETHAND) {
            actions.set(
                info.signal,
                signals::Action {
                    handler: libc::SIG_DFL,
                    ..action
                },
            );
        }
        drop(actions);
        match self.interrupted.take() {
            Some(Restart::IfAsked) if action.has(libc::SA_RESTART) => {}
            Some(Restart::IfAsked | Restart::IfUnhandled) => {
                self.state.context.registers.rip += SYSCALL.len();
                self.state.context.registers.rax = EINTR.cast_unsigned();
            }
            _ => {}
        }
        let (address, frame) = self.state.push(info, &action);
        self.write(address, &frame);
        let own = if action.has(libc::SA_NODEFER) {
            0
        } else {
            signals::set(&[info.signal])
        };
        self.state.blocked =
            (self.call_mask.take().unwrap_or(self.state.blocked) | action.mask | own)
                & !UNBLOCKABLE;
    }

    /// Starts the handlers of the signals that have come, and says whether the kernel's mask is out of date.
    fn deliver_all(&mut self) -> bool {
        let mut is_stale = signals::collect(&mut self.queue);
        while let Some(at) = self.queue.iter().position(|it| {
            signals::set(&[it.signal]) & self.call_mask.unwrap_or(self.state.blocked) == 0
        }) {
            let info = self.queue.remove(at);
            self.deliver(info);
            is_stale = true;
        }
        self.call_mask = None;
        is_stale
    }

    /// Runs the program until the thread ends or the stay does.
    pub fn run(mut self: Box<Self>) -> Departure {
        DOOR.set(self.door);
        self.state.context.staged = self
            .staging
            .as_mut_ptr()
            .expose_provenance()
            .next_multiple_of(PAGE_SIZE);
        self.stay.join();
        sys::set_blocked(self.real_mask(self.state.blocked));
        while self.exit_status.is_none() {
            if self.deliver_all() {
                sys::set_blocked(self.real_mask(self.state.blocked));
            }
            if self.stay.is_ending() {
                return self.go_outside();
            }
            if let Err(Leave(cause)) = self.step() {
                self.stay.end(cause);
            }
        }
        stay::release_thread();
        signals::collect(&mut self.queue);
        // They may have been meant for any thread.
        for info in &self.queue {
            sys::call(
                libc::SYS_rt_sigqueueinfo,
                &[sys::thread_id(), sys::flag(info.signal), sys::address(info)],
            );
        }
        Departure::Exit(self.exit_status.unwrap_or(0), self.carrier)
    }

    fn step(&mut self) -> Result<(), Leave> {
        if self.interrupted.is_some() && self.state.context.delivery[2] == 0 {
            // It is made again from here, so that a signal before it still ends it.
            self.state.context.registers.rip += SYSCALL.len();
            return self.call();
        }
        let settle = |rip| program().sites.get().map_or(rip, |it| it.settle(rip));
        let context = &mut self.state.context;
        context.registers.rip = settle(context.registers.rip);
        let engine = self.stay.memory.engine();
        engine.host().count_entry();
        let stop = context.run(&mut self.is_suspended);
        // A thread that ends must leave no frame in its TCS. While there is attention, the gate runs nothing.
        let exits = context.opcode.starts_with(&SYSCALL)
            && context.registers.rax.cast_signed() as i64 == libc::SYS_exit;
        while exits && self.is_suspended {
            MAILBOX.with(|it| it.attention.store(1, SeqCst));
            context.run(&mut self.is_suspended);
        }
        engine.host().count_exit();
        self.interrupted = None;
        drop(engine);
        context.registers.rflags &= !DEBUG_FLAGS;
        if !matches!(stop, Stop::Call) {
            context.registers.rip = settle(context.registers.rip);
        }
        let opcode = std::mem::take(&mut context.opcode);
        match stop {
            Stop::Signal => Ok(()),
            Stop::Call => {
                context.registers.rip += SYSCALL.len();
                self.is_staged = true;
                let outcome = self.call();
                self.is_staged = false;
                outcome
            }
            Stop::Exception(Fault {
                vector: INVALID_OPCODE,
                ..
            }) if opcode.starts_with(&SYSCALL) => {
                context.registers.rip += SYSCALL.len();
                self.call()
            }
            Stop::Exception(Fault {
                vector: INVALID_OPCODE,
                ..
            }) if opcode.starts_with(&CPUID) => {
                let it = &mut context.registers;
                let [leaf, subleaf] = [it.rax, it.rcx].map(|it| sys::int(it).cast_unsigned());
                let out = __cpuid_count(leaf, subleaf);
                [it.rax, it.rbx, it.rcx, it.rdx] =
                    [out.eax, out.ebx, out.ecx, out.edx].map(|it| it as usize);
                it.rip += CPUID.len();
                Ok(())
            }
            Stop::Exception(Fault {
                vector: PAGE_FAULT,
                code,
                address,
            }) => {
                let access = match code {
                    _ if code & 0x10 != 0 => Perms::EXEC,
                    _ if code & 2 != 0 => Perms::WRITE,
                    _ => Perms::READ,
                };
                self.stay
                    .memory
                    .fault(usize::from_ne_bytes(address.to_ne_bytes()), access)
            }
            Stop::Exception(_) => Err(Leave(Cause::Exception)),
        }
    }

    fn call(&mut self) -> Result<(), Leave> {
        let registers = &mut self.state.context.registers;
        (registers.rcx, registers.r11) = (registers.rip, registers.rflags);
        let number = registers.rax.cast_signed() as i64;
        self.serve(number).inspect_err(|leave| {
            if leave.0 == Cause::Call && !self.stay.is_ending() {
                control()
                    .counts
                    .last_unforwarded_call
                    .store(self.state.context.registers.rax, SeqCst);
            }
            self.rewind(number);
        })
    }

    fn go_outside(mut self: Box<Self>) -> Departure {
        self.stay.park();
        if let [_, address, len] = self.state.context.delivery
            && len > 0
        {
            self.owed
                .insert(0, (address, std::mem::take(&mut self.delivery)));
        }
        self.deliver_all();
        // A signal that has come during the move ends the call that the move has interrupted.
        if self.interrupted.is_some() {
            let (mut info, wanted) = (
                Info::new_zeroed(),
                self.stay.actions.lock().handled() & !self.state.blocked,
            );
            if sys::call(
                libc::SYS_rt_sigtimedwait,
                &[
                    sys::address(&wanted),
                    sys::address_mut(&mut info),
                    sys::address(&[0_u64; 2]),
                    8,
                ],
            ) > 0
            {
                self.deliver(info);
            }
        }
        self.queue.iter().for_each(Info::requeue);
        // A fault here ends the process, as does a signal's frame that Linux cannot write.
        for (address, bytes) in &self.owed {
            sys::poke(*address, bytes);
        }
        let [area, len, signature] = self.rseq;
        if area != 0 {
            sys::call(libc::SYS_rseq, &[area, len, 0, signature]);
        }
        Departure::Outside(self.state)
    }
}
