//! The server's side of one connection.

use std::net::Shutdown;
use std::{process, thread};

use anyhow::{Context, Result, ensure};
use bellows_abi::call::Program;
use bellows_pal::{Server, Target};
use parking_lot::Mutex;

use crate::protocol::{Connection, Figures, Forward, Reply, Request};
use crate::server::{Event, Shared};

const SIGKILL: u8 = 9;

/// Answers one request. It fails only if the client is gone or makes no sense.
pub(crate) fn serve(shared: &Shared, client: Connection) -> Result<()> {
    client.send_version()?;
    client.send(&shared.greeting)?;
    client.check_version()?;
    match client.receive()? {
        Request::Exec(command) => {
            let _due = shared.replies_due.read_recursive();
            let reply = exec(shared, &client, command);
            client.send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))))
        }
        Request::Stop { grace } => {
            _ = shared.events.send(Event::Stop(grace, Some(client)));
            Ok(())
        }
        Request::Figures => {
            let memory = shared.enclave.memory_use();
            client.send(&Reply::Figures(Figures {
                pid: process::id(),
                processes: shared.enclave.processes(),
                epc_bytes: memory.epc_bytes,
                pages: memory.pages,
            }))
        }
    }
}

fn exec(shared: &Shared, client: &Connection, program: Program) -> Result<Reply> {
    let enclave = &shared.enclave;
    let streams = client.receive_streams()?.map(Some);

    let is_stopping = shared.is_stopping.read();
    ensure!(!*is_stopping, "the server is stopping");
    let pid = match enclave.create(program, streams) {
        Ok(pid) => pid,
        Err(refusal) => return Ok(Reply::Refused(refusal.to_string())),
    };
    let resumed = enclave.resume(pid);
    drop(is_stopping);

    // Emptied as the program ends, since its number may then be given to another.
    let program = Mutex::new(Some(pid));
    thread::scope(|scope| {
        let listener = thread::Builder::new()
            .spawn_scoped(scope, || forward_signals(enclave, client, &program));
        if resumed.is_err() || listener.is_err() {
            _ = enclave.kill(Target::Process(pid), SIGKILL);
        }
        let ending = enclave.wait(pid);
        *program.lock() = None;
        _ = client.0.shutdown(Shutdown::Read);
        listener.context("the server cannot start a thread")?;
        let ending = ending?;
        Ok(match resumed {
            Ok(()) => Reply::Ended(ending),
            Err(refusal) => Reply::Refused(refusal.to_string()),
        })
    })
}

/// Passes on what the client sends, and kills the program and its group once the client is gone.
fn forward_signals(enclave: &Server, client: &Connection, program: &Mutex<Option<u32>>) {
    let send = |target: fn(u32) -> Target, signal| {
        if let Some(pid) = *program.lock() {
            // It may have just ended.
            let sent = enclave.kill(target(pid), signal);
            if sent.is_err() && i32::from(signal) == libc::SIGTSTP {
                _ = client.send(&Reply::Suspend);
            }
        }
    };
    while let Ok(forward) = client.receive() {
        match forward {
            Forward::ToProcess(signal) => send(Target::Process, signal),
            Forward::ToGroup(signal) => send(Target::Group, signal),
        }
    }
    send(Target::Group, SIGKILL);
}
