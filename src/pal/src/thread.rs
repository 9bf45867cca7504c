//! A host thread's life in the enclave, as [`bellows_abi::entry`] lays it down.
//!
//! An entry is sound because the enclave writes to no host memory but the call block, which is
//! lent to it for the entry, and the shared atomics.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::{io, ptr};

use bellows_abi::entry::REPORTED;
use bellows_abi::entry::{CallBlock, EXCEPTION, EXIT_HANDLED, EXIT_OK, RETURN, START, Shared};
use sgx_isa::Enclu;

use crate::enclave::Enclave;
use crate::error::{Error, Fault};
use crate::host_memory::Block;
use crate::tcs_threads::TcsThread;

/// How often in a row a notified handler is resumed after an exception of its own.
const MAX_NESTED_FAULTS: u32 = 100;
/// How many exceptions that leave no record a thread may take between two host calls.
const MAX_UNRECORDED_FAULTS: u32 = 100_000;

/// Linux's `struct sgx_enclave_run`.
#[derive(Default)]
#[repr(C)]
pub struct Run {
    tcs: usize,
    function: u32,
    vector: u16,
    code: u16,
    address: u64,
    /// No user handler, no user data, and the reserved bytes.
    zeros: [u64; 29],
}

impl Run {
    pub fn on(tcs: usize) -> Self {
        Self {
            tcs,
            ..Self::default()
        }
    }

    /// How the thread came out, given what the vDSO returned and RDI.
    pub fn exit(&self, status: i32, verdict: u64) -> Result<Exit, Error> {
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
        } = *self;
        let fault = Fault {
            vector,
            code,
            address,
        };
        match Enclu::try_from(function) {
            Ok(Enclu::EExit) if verdict == EXIT_OK => Ok(Exit::Ordinary),
            Ok(Enclu::EExit) if verdict == EXIT_HANDLED => Ok(Exit::Handled),
            Ok(Enclu::EExit) => Ok(Exit::Refused),
            Ok(Enclu::EResume) => Ok(Exit::Exception(fault)),
            _ => Err(Error::Enter(fault)),
        }
    }
}

/// All that the host chooses about one entry.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The vDSO's function.
    pub function: *const c_void,
    pub leaf: Enclu,
    pub tcs: usize,
    pub command: u64,
    pub block: usize,
    pub shared: usize,
}

/// How a thread came out.
pub enum Exit {
    Ordinary,
    Handled,
    Refused,
    Exception(Fault),
}

/// One thread of the enclave, from outside.
pub struct Thread<'a> {
    enclave: &'a Enclave,
    shared: &'a Shared,
    block: Block,
    tcs_thread: &'a TcsThread,
    next: u64,
}

impl<'a> Thread<'a> {
    pub fn tcs(&self) -> usize {
        self.tcs_thread.tcs()
    }

    pub(crate) fn new(
        enclave: &'a Enclave,
        shared: &'a Shared,
        tcs_thread: &'a TcsThread,
    ) -> Result<Self, Error> {
        Ok(Self {
            enclave,
            shared,
            block: Block::new().map_err(Error::during("map a call block"))?,
            tcs_thread,
            next: START,
        })
    }

    /// Runs the thread, through any exceptions, up to its next host call.
    pub(crate) fn next_call(&mut self) -> Result<&mut CallBlock, Error> {
        self.next_call_by(Self::enter)
    }

    /// The same, with `enter` making each entry.
    pub fn next_call_by(
        &mut self,
        enter: impl Fn(&mut Self, Entry) -> Result<Exit, Error>,
    ) -> Result<&mut CallBlock, Error> {
        let start = Entry {
            function: self.enclave.driver.enter_function(),
            leaf: Enclu::EEnter,
            tcs: self.tcs_thread.tcs(),
            command: std::mem::replace(&mut self.next, RETURN),
            block: self.block.as_ptr().expose_provenance(),
            shared: ptr::from_ref(self.shared).expose_provenance(),
        };
        let (mut handle, mut resume) = (start, start);
        (handle.command, resume.leaf) = (EXCEPTION, Enclu::EResume);
        let handle_as = |is_door: bool| Entry {
            block: if is_door { 0 } else { REPORTED },
            ..handle
        };
        // One call makes every entry, so that each ERESUME is in the frame of its EENTER.
        let (mut next, mut was_interrupted) = (start, false);
        // The exception whose handler may be running, and one that may have happened in it.
        let (mut first, mut second) = (None, None::<(Fault, bool)>);
        let (mut nested_faults, mut unrecorded_faults) = (0, 0);
        loop {
            let (tcs_thread, driver) = (self.tcs_thread, &*self.enclave.driver);
            let exit = match enter(self, next) {
                Err(Error::Enter(fault)) if tcs_thread.explains(fault, driver) => continue,
                // Both frames are full, so the last exception was in a notified handler.
                Err(Error::Enter(fault))
                    if fault.is_general_protection()
                        && let Some((second, was_door)) = second.take() =>
                {
                    nested_faults += u32::from(!was_door);
                    if nested_faults > MAX_NESTED_FAULTS {
                        let first = first.unwrap_or(second);
                        return Err(Error::DoubleFault { first, second });
                    }
                    (next, was_interrupted) = (resume, true);
                    continue;
                }
                exit => exit?,
            };
            if let Exit::Exception(_) = exit {
                self.enclave.exceptions.fetch_add(1, Ordering::Relaxed);
            }
            if let Exit::Exception(fault) = exit
                && !fault.is_recorded()
            {
                unrecorded_faults += 1;
                if unrecorded_faults > MAX_UNRECORDED_FAULTS {
                    return Err(Error::Unrecorded(fault));
                }
            }
            if let Some((fault, _)) = second.take() {
                (first, nested_faults) = (Some(fault), 0);
            }
            next = match (exit, first) {
                (Exit::Ordinary, _) => return Ok(self.block.get()),
                (Exit::Refused, None) if start.command == START => {
                    return Err(Error::Refused("that starts a thread".into()));
                }
                (Exit::Refused, None) => {
                    return Err(Error::Refused("that ends a host call".into()));
                }
                (Exit::Refused, Some(first)) => {
                    return Err(Error::Refused(format!("that follows {first}")));
                }
                // The handler may have looked for the interrupt before it was asked for.
                (Exit::Handled, _) if std::mem::take(&mut was_interrupted) => handle_as(true),
                (Exit::Handled, _) => {
                    first = None;
                    resume
                }
                // A notified handler starts and ends unseen, so only an entry tells where this was.
                (Exit::Exception(fault), _) if self.enclave.notifies => {
                    let is_door = tcs_thread.explains(fault, driver);
                    second = Some((fault, is_door));
                    handle_as(is_door)
                }
                (Exit::Exception(fault), None) => {
                    first = Some(fault);
                    handle_as(tcs_thread.explains(fault, driver))
                }
                (Exit::Exception(fault), Some(_)) if tcs_thread.explains(fault, driver) => {
                    was_interrupted = true;
                    resume
                }
                (Exit::Exception(second), Some(first)) => {
                    return Err(Error::DoubleFault { first, second });
                }
            };
        }
    }

    pub fn block(&mut self) -> &mut CallBlock {
        self.block.get()
    }

    // After an AEX the processor reloads the RSP and RBP of the last EENTER, which ERESUME does
    // not update. So both leaves must run in one frame.
    #[inline(never)]
    fn enter(&mut self, entry: Entry) -> Result<Exit, Error> {
        let mut run = Run::on(entry.tcs);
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
                inout("rdi") entry.command => verdict,
                in("rsi") entry.block,
                in("rdx") entry.shared,
                in("ecx") entry.leaf as u32,
                in("r8") 0,
                in("r9") 0,
                in("r10") &raw mut run,
                in("r11") entry.function,
                lateout("eax") status,
                out("r12") _,
                out("r13") _,
                out("r14") _,
                out("r15") _,
                clobber_abi("C"),
            );
        }
        run.exit(status, verdict)
    }
}
