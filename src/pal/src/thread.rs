//! A host thread's life in the enclave, as [`bellows_abi::entry`] lays it down.
//!
//! An entry is sound because the enclave writes to no host memory but the call block, which is
//! lent to it for the entry, and the shared atomics.

#![allow(unsafe_code)]

use std::arch::asm;
use std::{io, ptr};

use bellows_abi::entry::{CallBlock, EXCEPTION, EXIT_OK, RETURN, START, Shared};
use bellows_abi::layout::InitialThread;
use sgx_isa::Enclu;

use crate::enclave::Enclave;
use crate::error::{Error, Fault};
use crate::host_memory::Block;

/// Linux's `struct sgx_enclave_run`.
#[derive(Default)]
#[repr(C)]
struct Run {
    tcs: usize,
    function: u32,
    vector: u16,
    code: u16,
    address: u64,
    /// No user handler, no user data, and the reserved bytes.
    zeros: [u64; 29],
}

/// How a thread came out.
enum Exit {
    Ordinary,
    Refused,
    Exception(Fault),
}

/// One thread of the enclave, from outside.
pub(crate) struct Thread<'a> {
    enclave: &'a Enclave,
    shared: &'a Shared,
    block: Block,
    run: Run,
    next: u64,
}

impl<'a> Thread<'a> {
    pub(crate) fn new(
        enclave: &'a Enclave,
        shared: &'a Shared,
        which: InitialThread,
    ) -> Result<Self, Error> {
        Ok(Self {
            enclave,
            shared,
            block: Block::new().map_err(Error::during("map a call block"))?,
            run: Run {
                tcs: enclave.layout.threads[which as usize].tcs.start(),
                ..Run::default()
            },
            next: START,
        })
    }

    /// Runs the thread, through any exceptions, up to its next host call.
    pub(crate) fn next_call(&mut self) -> Result<&mut CallBlock, Error> {
        let command = std::mem::replace(&mut self.next, RETURN);
        let mut exit = self.enter(Enclu::EEnter, command)?;
        loop {
            let first = match exit {
                Exit::Ordinary => return Ok(self.block.get()),
                Exit::Refused if command == START => {
                    return Err(Error::Refused("that starts a thread".into()));
                }
                Exit::Refused => return Err(Error::Refused("that ends a host call".into())),
                Exit::Exception(fault) => fault,
            };
            exit = match self.enter(Enclu::EEnter, EXCEPTION)? {
                Exit::Ordinary => self.enter(Enclu::EResume, 0)?,
                Exit::Refused => return Err(Error::Refused(format!("that follows {first}"))),
                Exit::Exception(second) => return Err(Error::DoubleFault { first, second }),
            };
        }
    }

    fn enter(&mut self, leaf: Enclu, command: u64) -> Result<Exit, Error> {
        let (status, verdict): (i32, u64);
        // SAFETY: this is the vDSO's contract: a C call with `run` as its seventh argument, which
        // keeps only RBX, RBP and RSP. The flags are saved because an asynchronous exit leaves
        // the enclave's DF and AC in place; that push also aligns the stack.
        unsafe {
            asm!(
                "pushfq",
                "push r10",
                "call r11",
                "pop r10",
                "popfq",
                inout("rdi") command => verdict,
                in("rsi") self.block.as_ptr(),
                in("rdx") ptr::from_ref(self.shared),
                in("ecx") leaf as u32,
                in("r8") 0,
                in("r9") 0,
                in("r10") &raw mut self.run,
                in("r11") self.enclave.driver.enter_function(),
                lateout("eax") status,
                out("r12") _,
                out("r13") _,
                out("r14") _,
                out("r15") _,
                clobber_abi("C"),
            );
        }
        if status < 0 {
            return Err(Error::during("enter the enclave")(
                io::Error::from_raw_os_error(-status),
            ));
        }
        let Run {
            function,
            vector,
            code,
            address,
            ..
        } = self.run;
        let fault = Fault {
            vector,
            code,
            address,
        };
        match Enclu::try_from(function) {
            Ok(Enclu::EExit) if verdict == EXIT_OK => Ok(Exit::Ordinary),
            Ok(Enclu::EExit) => Ok(Exit::Refused),
            Ok(Enclu::EResume) => Ok(Exit::Exception(fault)),
            _ => Err(Error::Enter(fault)),
        }
    }
}

/// Makes a write to a closed pipe fail with EPIPE, which the LibOS turns into its own signal.
pub(crate) fn ignore_sigpipe() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}
