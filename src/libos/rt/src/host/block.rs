//! The thread's call block, and the only code that touches it.
//!
//! A contended lock, an allocation and a log line each make host calls of their own, so none may
//! run while the block holds a request or an answer. [`transact`] therefore takes only plain data,
//! never a closure or a trait, and returns nothing that refers to the block: its caller has no
//! moment in which the block is in use. Nothing in this file may lock, allocate or log.

use crate::thread;
use core::hint::spin_loop;
use core::mem::offset_of;
use core::time::Duration;

use bellows_abi::call::HostCall;
use bellows_abi::call_ring::Slot;
use bellows_abi::entry::{CallBlock, DATA_SIZE, REQUEST_SIZE};
use bellows_abi::socket_call::Answer;
use zerocopy::IntoBytes;

use super::{HostBytes, presence};
use crate::thread::page::Thread;
use crate::{clock, entry, fatal};

/// How long a call may lie unclaimed: about the cost of the exit that then makes it.
const CLAIM_WITHIN: Duration = Duration::from_micros(6);

/// Where the data of a successful call goes. No slice may be longer than [`DATA_SIZE`].
pub enum Output<'a> {
    /// It gives none.
    Nothing,
    /// It gives exactly so many bytes.
    Whole(&'a mut [u8]),
    /// It returns how many bytes it gives. More than fit are a violation.
    Counted(&'a mut [u8]),
    /// It gives an answer, and after that the bytes that the answer counts, as far as they fit.
    Socket(&'a mut Answer, &'a mut [u8]),
}

/// How a call reaches the host.
#[derive(Clone, Copy)]
pub(super) enum Carrier {
    Exit,
    /// A slot of the ring that this thread has to itself, and its index. An exit is the fallback.
    Ring(&'static Slot, usize),
}

/// Makes one call from start to finish, and returns the host's number, unchecked.
pub(super) fn transact(
    request: HostCall,
    input: &[u8],
    output: Output<'_>,
    carrier: Carrier,
) -> i64 {
    let block = Block::of_this_thread();
    block.write(offset_of!(CallBlock, data), input);
    block.write_request(request);
    match carrier {
        Carrier::Exit if matches!(request, HostCall::Wake { .. } | HostCall::Socket(_)) => {
            thread::uncounted(exit)
        }
        Carrier::Exit => exit(),
        Carrier::Ring(slot, index) => {
            if !slot.post(block.address) {
                // This call has no data, so the input stays in place.
                block.write_request(HostCall::WakeCallWorker { slot: index });
                exit();
                block.write_request(request);
                exit();
            } else if !block.await_answer(slot) {
                exit();
            }
        }
    }
    let mut result = 0_i64;
    block.read(offset_of!(CallBlock, result), result.as_mut_bytes());
    if let Ok(count) = usize::try_from(result) {
        block.read_output(request, count, output);
    }
    result
}

fn exit() {
    let runs_program = Thread::current().runs_program();
    if runs_program {
        presence::note_program_exit();
    }
    entry::exit_to_host();
    if runs_program {
        presence::note_program_entry();
    }
}

struct Block {
    address: usize,
    bytes: HostBytes,
}

impl Block {
    fn of_this_thread() -> Self {
        let address = Thread::current().call_block.get();
        // A thread with no block cannot report anything, as when the host faults it at its entry.
        let bytes = HostBytes::of::<CallBlock>(address).unwrap_or_else(|| fatal::halt());
        Self { address, bytes }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        let written = self.bytes.write(offset, bytes);
        written.expect("a host call's input fits the block");
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        let read = self.bytes.read(offset, into);
        read.expect("a host call's output fits the block");
    }

    fn write_request(&self, request: HostCall) {
        let mut encoded = [0; REQUEST_SIZE];
        postcard::to_slice(&request, &mut encoded).expect("every request fits the block");
        self.write(offset_of!(CallBlock, request), &encoded);
    }

    fn read_output(&self, request: HostCall, count: usize, output: Output<'_>) {
        const DATA: usize = offset_of!(CallBlock, data);
        match output {
            Output::Nothing => {}
            Output::Whole(into) => self.read(DATA, into),
            Output::Counted(into) => {
                let room = into.len().min(DATA_SIZE);
                if count > room {
                    fatal::violation(format_args!(
                        "{request:?} gave {count} bytes for {room} of room"
                    ));
                }
                self.read(DATA, &mut into[..count]);
            }
            Output::Socket(answer, into) => {
                self.read(DATA, answer.as_mut_bytes());
                let len = answer.count.min(into.len());
                self.read(DATA + size_of::<Answer>(), &mut into[..len]);
            }
        }
    }

    /// Says whether a worker served the posted call. A claimed block is the worker's, so the thread
    /// cannot exit until it has it back.
    fn await_answer(&self, slot: &Slot) -> bool {
        let start = clock::uptime();
        let mut is_claimed = false;
        while !slot.collect() {
            if !is_claimed && clock::uptime().abs_diff(start) > CLAIM_WITHIN {
                if slot.withdraw(self.address) {
                    return false;
                }
                is_claimed = true;
            }
            spin_loop();
        }
        true
    }
}
