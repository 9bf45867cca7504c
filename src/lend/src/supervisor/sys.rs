//! The supervisor's child, its signals, and `ptrace`.
#![allow(unsafe_code)]

use std::ffi::{OsString, c_uint};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{mem, ptr};

use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGSTOP, SIGTRAP, SIGTSTP, SIGTTIN, SIGTTOU, user_regs_struct};
use rustix::process::Signal;

const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
const EVENT_STOP: i32 = 128;
const SYSCALL_STOP: i32 = SIGTRAP | 0x80;

pub fn exit_status(status: i32) -> ExitStatus {
    ExitStatus::from_raw(status)
}

/// Stops with the program, if a terminal has stopped that, so that the shell sees it.
pub fn follow_stop(signal: i32) {
    if matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU) {
        _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
    }
}

pub struct Child {
    pub thread: Thread,
    pub is_traced: bool,
    signals: libc::sigset_t,
}

impl Child {
    /// From now on this process takes signals only by [`Self::pass_on_signal`].
    pub fn start(command: &[OsString], wants_trace: bool) -> Result<Self> {
        let inherited = fs::read_dir("/proc/self/fd").context("cannot read /proc; mount it")?;
        let inherited: Vec<i32> = inherited
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        // SAFETY: the call only reads the descriptor's flags.
        let survives_exec = |fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0;
        let inherited: Vec<_> = inherited
            .into_iter()
            .filter(|&fd| fd > 2 && survives_exec(fd))
            .collect();
        let (mut reader, writer) = io::pipe()?;
        let parent = rustix::process::getpid();
        // SAFETY: zeros are a set, and the process has one thread, so its child may do anything.
        let (signals, before, on_child, pid) = unsafe {
            let (mut signals, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut signals);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const signals, &raw mut before);
            (
                signals,
                before,
                libc::signal(SIGCHLD, libc::SIG_DFL),
                libc::fork(),
            )
        };
        if pid == 0 {
            drop(writer);
            _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            _ = reader.read(&mut [0]);
            // SAFETY: this puts back what the process started with, and then ends it or its program.
            unsafe {
                if rustix::process::getppid() != Some(parent) {
                    libc::_exit(1);
                }
                libc::signal(SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
                let error = Command::new(&command[0]).args(&command[1..]).exec();
                eprintln!(
                    "occlum: cannot run {:?}: {error}; give a program's path, or a name on PATH",
                    command[0]
                );
                libc::_exit(if error.kind() == io::ErrorKind::NotFound {
                    127
                } else {
                    126
                });
            }
        }
        anyhow::ensure!(
            pid > 0,
            "cannot start the program: {}",
            io::Error::last_os_error()
        );
        let is_traced = wants_trace && Thread(pid).seize().is_ok();
        // Others must see the end of a pipe when the program closes it.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?;
        for fd in inherited {
            // SAFETY: Rust opens its own descriptors with FD_CLOEXEC, so nothing here owns this.
            unsafe { libc::close(fd) };
        }
        Ok(Self {
            thread: Thread(pid),
            is_traced,
            signals,
        })
    }

    /// Sleeps until a signal comes. The program gets those of a terminal by itself, and others from here.
    pub fn pass_on_signal(&self, timeout: Duration) {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs().cast_signed(),
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: zeros are a `siginfo_t`, which is all that the calls write. The child is not yet reaped.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal =
                libc::sigtimedwait(&raw const self.signals, &raw mut info, &raw const timeout);
            // A hang-up goes to the leader of the session alone.
            let is_for_leader = signal == libc::SIGHUP && libc::getsid(0) == libc::getpid();
            if signal > 0
                && (is_for_leader
                    || info.si_code <= 0
                        && ![self.thread.0, libc::getpid()].contains(&info.si_pid()))
            {
                libc::kill(self.thread.0, signal);
            }
        }
    }

    /// For a child that is not traced.
    pub fn wait(&self) -> ExitStatus {
        loop {
            match self.thread.poll() {
                Some(Event::Ended(status)) => return exit_status(status),
                Some(Event::Stopped(signal)) => follow_stop(signal),
                _ => self.pass_on_signal(Duration::from_secs(60)),
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Ended(i32),
    Exec,
    /// It is about to get this signal.
    Signal(i32),
    /// Its process is stopped by this one.
    Stopped(i32),
    Continued,
    /// It has stopped because the tracer asked.
    Trapped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Thread(pub i32);

impl Thread {
    /// # Safety
    /// `data` must be what the request takes.
    unsafe fn ask<T>(self, request: c_uint, address: usize, data: *mut T) -> io::Result<()> {
        // SAFETY: passed on to the caller.
        match unsafe { libc::ptrace(request, self.0, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    fn tell(self, request: c_uint, number: i32) -> io::Result<()> {
        // SAFETY: each request that comes here takes a number, and no pointer.
        unsafe {
            self.ask(
                request,
                0,
                ptr::without_provenance_mut::<u8>(number.unsigned_abs() as usize),
            )
        }
    }

    pub fn seize(self) -> io::Result<()> {
        self.tell(
            libc::PTRACE_SEIZE,
            libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD,
        )
    }

    // These fail only for a thread that is dying or not traced, which a wait then shows.
    pub fn interrupt(self) {
        _ = self.tell(libc::PTRACE_INTERRUPT, 0);
    }

    pub fn resume(self, signal: i32) {
        _ = self.tell(libc::PTRACE_CONT, signal);
    }

    pub fn resume_to_call(self, signal: i32) {
        _ = self.tell(libc::PTRACE_SYSCALL, signal);
    }

    pub fn listen(self) {
        _ = self.tell(libc::PTRACE_LISTEN, 0);
    }

    pub fn detach(self) {
        _ = self.tell(libc::PTRACE_DETACH, 0);
    }

    pub fn registers(self) -> io::Result<user_regs_struct> {
        // SAFETY: zeros are valid registers, and the request fills them.
        unsafe {
            let mut registers: user_regs_struct = mem::zeroed();
            self.ask(libc::PTRACE_GETREGS, 0, &raw mut registers)
                .map(|()| registers)
        }
    }

    pub fn set_registers(self, mut registers: user_regs_struct) -> io::Result<()> {
        // SAFETY: the request reads them.
        unsafe { self.ask(libc::PTRACE_SETREGS, 0, &raw mut registers) }
    }

    pub fn blocked(self) -> io::Result<u64> {
        let mut mask = 0;
        // SAFETY: the request writes that many bytes.
        unsafe { self.ask(libc::PTRACE_GETSIGMASK, 8, &raw mut mask) }.map(|()| mask)
    }

    pub fn set_blocked(self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads that many bytes.
        unsafe { self.ask(libc::PTRACE_SETSIGMASK, 8, &raw mut mask) }
    }

    /// The address, length and signature of its `rseq` area.
    pub fn rseq(self) -> io::Result<[usize; 3]> {
        let mut words = [0_usize; 2];
        // SAFETY: the request writes at most that many bytes.
        unsafe { self.ask(GET_RSEQ_CONFIGURATION, 16, &raw mut words) }?;
        Ok([words[0], words[1] & 0xffff_ffff, words[1] >> 32])
    }

    /// What has happened to it, if anything. A thread that is gone has ended.
    pub fn poll(self) -> Option<Event> {
        let (mut status, flags) = (0, libc::WNOHANG | libc::__WALL);
        // SAFETY: the calls write only `status`.
        let mut wait = |more| unsafe { libc::waitpid(self.0, &raw mut status, flags | more) };
        // Only the second reports the stops of a child that is not traced.
        let is_traced = match wait(0) {
            0 if wait(libc::WUNTRACED | libc::WCONTINUED) == 0 => return None,
            0 => crate::proc::read(format!("/proc/{}/status", self.0))
                .is_ok_and(|it| crate::proc::number(&it, "TracerPid:") != Some(0)),
            -1 => return Some(Event::Ended(0)),
            _ => true,
        };
        Some(match (libc::WSTOPSIG(status), status >> 16) {
            _ if libc::WIFCONTINUED(status) => return (!is_traced).then_some(Event::Continued),
            _ if !libc::WIFSTOPPED(status) => Event::Ended(status),
            (_, libc::PTRACE_EVENT_EXEC) => Event::Exec,
            (SIGTRAP, EVENT_STOP) | (SYSCALL_STOP, _) => Event::Trapped,
            (signal, EVENT_STOP) => Event::Stopped(signal),
            (signal @ (SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU), _) if !is_traced => {
                Event::Stopped(signal)
            }
            (signal, _) => Event::Signal(signal),
        })
    }
}

/// Sleeps until some thread has news, or for a moment.
pub fn await_news() {
    let timeout = libc::timespec {
        tv_sec: 0,
        tv_nsec: 1_000_000,
    };
    // SAFETY: zeros are a set, and the calls write nothing else.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, SIGCHLD);
        libc::sigtimedwait(&raw const set, ptr::null_mut(), &raw const timeout);
    }
}
