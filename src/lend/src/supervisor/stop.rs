//! Moving in, as the supervisor does it: stop every thread, and send each to the runtime.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::page::Perms;
use libc::user_regs_struct;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};

use super::sys::{self, Event, Thread};
use super::{Supervisor, gone};
use crate::control::{MAX_ARRIVALS, Place, Start, Stopped};
use crate::layout::{ENCLAVE, USER};
use crate::proc;
use crate::restart::{EINTR, ERESTART_RESTARTBLOCK, ERESTARTNOHAND, Registers, Restart};

/// How long the threads may take to stop. One in `vfork`, or waiting for a disk, stops only after that.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a thread is stopped in the hope of finding it in the program's code, and not in the vDSO.
const TRIES: usize = 200;

fn word(register: u64) -> usize {
    usize::from_ne_bytes(register.to_ne_bytes())
}

fn restart_of(registers: &user_regs_struct) -> Option<Restart> {
    Restart::of(
        word(registers.orig_rax).cast_signed(),
        word(registers.rax).cast_signed(),
    )
}

/// Makes a call start again that the stop has made fail, unless a handler runs first.
fn unnoticed(mut registers: user_regs_struct) -> user_regs_struct {
    if restart_of(&registers).is_some() && word(registers.rax).cast_signed() == EINTR {
        registers.rax = ERESTARTNOHAND.cast_unsigned() as u64;
    }
    registers
}

/// A traced thread is woken even by a signal that it ignores.
pub fn hide_if_ignored(thread: Thread, signal: i32) {
    // A stop shows as EINTR with no tracer too. For all others the kernel restarts only if no handler runs.
    if signal != libc::SIGSTOP
        && let Ok(registers) = thread.registers()
    {
        _ = thread.set_registers(unnoticed(registers));
    }
}

fn imports(file: &ReadCache<File>, names: &[&str]) -> bool {
    let Ok(elf) = ElfFile64::<LittleEndian, _>::parse(file) else {
        return false;
    };
    elf.dynamic_symbols()
        .any(|it| it.is_undefined() && it.name().is_ok_and(|name| names.contains(&name)))
}

struct Held {
    thread: Thread,
    registers: user_regs_struct,
    blocked: u64,
}

impl Held {
    fn describe(&self, memory: &File) -> Result<Stopped> {
        let it = &self.registers;
        ensure!(
            USER.contains(word(it.rip)),
            "it runs code that was not loaded from a library"
        );
        ensure!(
            !ENCLAVE.contains(word(it.fs_base)) && it.gs_base == 0,
            "it keeps thread-local data of its own"
        );
        let mut call = word(it.orig_rax).cast_signed();
        if restart_of(it).is_some() && call as i64 == libc::SYS_restart_syscall {
            // The kernel has forgotten which call this continues. `mov eax, N` may tell.
            let mut code = [0; 5];
            memory.read_exact_at(&mut code, it.rip - 7)?;
            let [0xb8, low, high, 0, 0] = code else {
                bail!("a thread is in a call that cannot be started again");
            };
            call = i16::from_le_bytes([low, high]).into();
        }
        let in_order = [
            it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10,
            it.r11, it.r12, it.r13, it.r14, it.r15, it.eflags, it.rip, it.fs_base,
        ];
        let registers: Registers = zerocopy::transmute!(in_order);
        let rseq = self.thread.rseq().context("it needs Linux 5.13 or later")?;
        Ok(Stopped {
            registers,
            call,
            blocked: self.blocked,
            rseq,
        })
    }

    fn send(&self, start: &Start, index: usize) -> Result<()> {
        let [rip, rsp, fs_base, rdi] = [start.rip, start.rsp, start.fs, index].map(|it| it as u64);
        self.thread.set_blocked(u64::MAX)?;
        Ok(self.thread.set_registers(user_regs_struct {
            rip,
            rsp,
            fs_base,
            rdi,
            orig_rax: u64::MAX,
            eflags: 0x202,
            ..self.registers
        })?)
    }
}

impl Supervisor {
    pub(super) fn move_in(&mut self) -> Result<()> {
        ensure!(
            self.control.place() == Place::Outside && self.is_signed,
            "{}",
            self.control.obstacle()
        );

        self.check_program()?;
        let began = Instant::now();
        let mut held = Vec::new();
        let outcome = self.stop_all(&mut held).and_then(|()| self.send_all(&held));
        for Held {
            thread, registers, ..
        } in held
        {
            if outcome.is_err() && thread.registers().is_ok_and(|it| it.rip == registers.rip) {
                _ = thread
                    .registers()
                    .and_then(|it| thread.set_registers(unnoticed(it)));
            }
            if outcome.is_err() && thread == self.program && self.is_traced {
                thread.resume(0);
            } else {
                thread.detach();
                // One that was killed meanwhile waits to be reaped, and its process with it.
                self.reap(thread);
            }
        }
        outcome?;
        self.is_traced = false;
        self.pauses.push((
            began.elapsed(),
            Duration::from_nanos(self.control.counts.modelled_pause_ns.load(SeqCst) as u64),
        ));
        Ok(())
    }

    fn reap(&mut self, thread: Thread) {
        let status = || proc::read(format!("/proc/{}/status", thread.0)).unwrap_or_default();
        while thread != self.program
            && proc::number(&status(), "TracerPid:") == Some(std::process::id() as usize)
            && thread.poll().is_none()
        {
            sys::await_news();
        }
    }

    /// The memory that the runtime is in, unless an `exec` has replaced it.
    fn memory(&self) -> Result<&File> {
        let is_there = |memory: &&File| {
            memory
                .read_exact_at(&mut [0], self.control.prepare.get().rip as u64)
                .is_ok()
        };
        self.memory
            .as_ref()
            .filter(is_there)
            .context("one of its later threads has started another program")
    }

    /// Looks for what would go wrong inside, while the program still runs.
    fn check_program(&mut self) -> Result<()> {
        self.memory()?;
        let folder = format!("/proc/{}", self.program.0);
        let (status, own) = (
            proc::read(format!("{folder}/status"))?,
            proc::read("/proc/self/status")?,
        );
        ensure!(
            proc::word(&status, "State:") != Some("Z"),
            "its first thread has ended"
        );
        let key = "Seccomp_filters:";
        ensure!(
            proc::word(&status, key) == proc::word(&own, key),
            "it has a seccomp filter"
        );
        let mut needs_break = false;
        for vma in proc::maps(&folder)? {
            ensure!(
                !vma.name.contains("[aio]") && !vma.name.contains("[io_uring]"),
                "it uses asynchronous I/O"
            );
            ensure!(
                !vma.perms.contains(Perms::EXEC) || !vma.name.is_empty() || USER.covers(vma.range),
                "it has made code in ordinary memory"
            );
            if USER.overlaps(vma.range) && vma.perms.contains(Perms::EXEC) && !vma.is_anonymous {
                let Ok(file) = File::open(format!("{folder}/root{}", vma.name)).map(ReadCache::new)
                else {
                    needs_break = true;
                    continue;
                };
                ensure!(
                    vma.name.contains("/libc.so") || !imports(&file, &["__rseq_offset"]),
                    "it uses restartable sequences"
                );
                needs_break |= imports(&file, &["sbrk", "brk", "__sbrk"]);
            }
        }
        self.control.needs_break.store(needs_break.into(), SeqCst);
        Ok(())
    }

    /// Waits for a thread to obey an interrupt. False if it has ended.
    fn await_trap(&mut self, thread: Thread, deadline: Option<Instant>) -> Result<bool> {
        loop {
            match thread.poll() {
                Some(Event::Trapped) => return Ok(true),
                Some(Event::Stopped(_)) => {
                    self.is_stopped = true;
                    return Ok(true);
                }
                Some(event @ Event::Ended(_)) => {
                    self.handle(thread, event);
                    return Ok(false);
                }
                Some(Event::Exec) => {
                    self.control.set_place(Place::Fixed);
                    self.control
                        .set_obstacle("it started another program just as it was to move");
                    return Ok(true);
                }
                Some(event) => {
                    self.handle(thread, event);
                    thread.interrupt();
                }
                None if deadline.is_some_and(|it| Instant::now() > it) => {
                    bail!("a thread does not stop")
                }
                None => sys::await_news(),
            }
        }
    }

    fn stop_all(&mut self, held: &mut Vec<Held>) -> Result<()> {
        let (deadline, mut seen) = (Instant::now() + PATIENCE, Vec::new());
        loop {
            let listed = fs::read_dir(format!("/proc/{}/task", self.program.0))?;
            let mut new: Vec<_> = listed
                .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok().map(Thread))
                .collect();
            new.retain(|it| !seen.contains(it));
            if new.is_empty() {
                break;
            }
            seen.extend(&new);
            let mut outcome = Ok(());
            new.retain(|&thread| {
                let seized = if thread == self.program && self.is_traced {
                    Ok(())
                } else {
                    thread.seize()
                };
                let state = || proc::read(format!("/proc/{}/status", thread.0)).unwrap_or_default();
                match seized {
                    Ok(()) => thread.interrupt(),
                    Err(_) if matches!(proc::word(&state(), "State:"), None | Some("Z" | "X")) => {}
                    Err(_) => {
                        outcome = Err(anyhow::anyhow!(
                            "it cannot be traced, as under a debugger or as another user"
                        ))
                    }
                }
                seized.is_ok()
            });
            // The first thread ends only once the others are reaped.
            new.sort_by_key(|&it| it == self.program);
            for thread in new {
                match self.hold(thread, deadline) {
                    Ok(found) => held.extend(found),
                    Err(error) => {
                        self.stragglers.push(thread);
                        outcome = Err(error);
                    }
                }
            }
            outcome?;
        }
        ensure!(self.ending.is_none() && !held.is_empty(), gone());
        ensure!(!self.is_stopped, "it is stopped");
        ensure!(
            self.control.place() == Place::Outside,
            "{}",
            self.control.obstacle()
        );
        ensure!(
            held.len() <= MAX_ARRIVALS,
            "it has more than {MAX_ARRIVALS} threads"
        );
        Ok(())
    }

    fn hold(&mut self, thread: Thread, deadline: Instant) -> Result<Option<Held>> {
        let mut tries = 0;
        while self.await_trap(thread, Some(deadline))? {
            let registers = thread.registers()?;
            tries += 1;
            if USER.contains(word(registers.rip))
                || tries == TRIES
                || self.is_stopped
                || Instant::now() + PATIENCE / 2 > deadline
            {
                return Ok(Some(Held {
                    thread,
                    registers,
                    blocked: thread.blocked()?,
                }));
            }
            thread.set_registers(unnoticed(registers))?;
            thread.resume(0);
            std::thread::sleep(Duration::from_micros(10));
            thread.interrupt();
        }
        Ok(None)
    }

    /// Lets go of the threads that had not stopped in time, as they do.
    pub(super) fn release_stragglers(&mut self) {
        for thread in std::mem::take(&mut self.stragglers) {
            if thread == self.program && self.is_traced {
                continue;
            }
            match thread.poll() {
                None => self.stragglers.push(thread),
                Some(Event::Trapped | Event::Stopped(_) | Event::Exec) => {
                    _ = thread
                        .registers()
                        .and_then(|it| thread.set_registers(unnoticed(it)));
                    thread.detach();
                }
                Some(event @ Event::Ended(_)) => self.handle(thread, event),
                Some(event) => {
                    self.handle(thread, event);
                    thread.interrupt();
                    self.stragglers.push(thread);
                }
            }
        }
    }

    fn send_all(&mut self, held: &[Held]) -> Result<()> {
        let control = self.control;
        for (thread, arrival) in held.iter().zip(&control.arrivals) {
            arrival.stopped.set(&thread.describe(self.memory()?)?);
        }
        control.arrival_count.store(held.len(), SeqCst);

        let first = &held[0];
        first.send(&control.prepare.get(), 0)?;
        control.set_place(Place::Arriving);
        first.thread.resume(0);
        while control.place() == Place::Arriving {
            control.wait_while(Place::Arriving, Duration::from_millis(5));
            match first.thread.poll() {
                Some(event @ Event::Ended(_)) => {
                    self.handle(first.thread, event);
                    bail!(gone());
                }
                Some(Event::Signal(signal)) => first.thread.resume(signal),
                Some(_) => first.thread.resume(0),
                None => ensure!(self.memory().is_ok(), gone()),
            }
        }
        // It has its vector registers back once it pauses.
        loop {
            first.thread.interrupt();
            ensure!(self.await_trap(first.thread, None)?, gone());
            if first.thread.registers()?.orig_rax.cast_signed() == libc::SYS_pause {
                break;
            }
            first.thread.resume(0);
            std::thread::sleep(Duration::from_micros(10));
        }
        if control.place() != Place::Inside {
            let mut registers = unnoticed(first.registers);
            // The runtime's own calls have overwritten what the kernel had kept of that one.
            if restart_of(&registers).is_some()
                && word(registers.rax).cast_signed() == ERESTART_RESTARTBLOCK
            {
                registers.rax = ERESTARTNOHAND.cast_unsigned() as u64;
                registers.orig_rax = control.arrivals[0].stopped.get().call.cast_unsigned() as u64;
            }
            first.thread.set_registers(registers)?;
            first.thread.set_blocked(first.blocked)?;
            bail!("{}", control.obstacle());
        }
        held.iter()
            .zip(&control.arrivals)
            .enumerate()
            .try_for_each(|(index, (thread, arrival))| thread.send(&arrival.start.get(), index))
    }
}
