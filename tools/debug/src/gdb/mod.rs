//! A remote stub for gdb, in extended mode, which has one process at a time.

mod control;
mod files;
mod link;
mod registers;
mod signals;
mod step;
mod target;

use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow};
use bellows_abi::call::Ending;
use bellows_abi::inspect::{Cause, DebugQuery, Stop};
use bellows_pal::Inspect;
use gdbstub::common::{Signal, Tid};
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{GdbStubBuilder, MultiThreadStopReason as Reason};

use self::link::Link;
use self::target::Stub;

/// The longest packet. Files come through in pieces of half of it.
const PACKET_LEN: usize = 256 << 10;

/// Loads a program for `run`, and gives the id of its process, which waits for a debugger. It is given
/// the path that gdb names, if any, and gdb's arguments.
pub type Loader<'a> = &'a mut dyn FnMut(Option<&[u8]>, Vec<Vec<u8>>) -> Result<u32>;

/// Serves one gdb until it hangs up.
pub fn serve(stream: UnixStream, enclave: &dyn Inspect, loader: Loader<'_>) -> Result<()> {
    let mut stub = Stub::new(enclave, loader);
    let gdb = GdbStubBuilder::new(Link::new(stream))
        .packet_buffer_size(PACKET_LEN)
        .build()?;
    let mut machine = gdb.run_state_machine(&mut stub);
    loop {
        machine = match machine.map_err(|error| anyhow!("{error}"))? {
            Machine::Idle(mut gdb) => match gdb.borrow_conn().read() {
                Some(byte) => gdb.incoming_data(&mut stub, byte),
                None => return Ok(()),
            },
            Machine::Running(mut gdb) => {
                if gdb.borrow_conn().has_input() {
                    let Some(byte) = gdb.borrow_conn().read() else {
                        return Ok(());
                    };
                    gdb.incoming_data(&mut stub, byte)
                } else if let Some(stop) = stub.wait()? {
                    if stop.cause == Cause::Exec {
                        gdb.borrow_conn().announce_exec(&stub.traced.path);
                    }
                    gdb.report_stop(&mut stub, reason(stop))
                } else {
                    Ok(gdb.into())
                }
            }
            Machine::CtrlCInterrupt(gdb) => {
                // It fails if there is nothing to interrupt.
                _ = enclave.debug::<()>(DebugQuery::Interrupt);
                gdb.interrupt_handled(&mut stub, None::<Reason<u64>>)
            }
            Machine::Disconnected(gdb) => {
                stub.detach();
                Ok(gdb.return_to_idle())
            }
        };
    }
}

fn thread_id(tid: u32) -> Tid {
    Tid::new(tid as usize).unwrap_or(Tid::MIN)
}

fn reason(stop: Stop) -> Reason<u64> {
    let tid = thread_id(stop.tid);
    let signal = match stop.cause {
        Cause::Breakpoint => return Reason::SwBreak(tid),
        Cause::Ended(Ending::Exited(code)) => return Reason::Exited(code),
        Cause::Ended(Ending::Killed(signal)) => return Reason::Terminated(signals::to_gdb(signal)),
        Cause::Ended(Ending::NotStarted) => return Reason::Terminated(Signal::SIGKILL),
        Cause::Step | Cause::Exec => Signal::SIGTRAP,
        Cause::Interrupted => Signal::SIGINT,
        Cause::Signal(signal) => signals::to_gdb(signal),
    };
    Reason::SignalWithThread { tid, signal }
}
