//! The server's side of one connection.

use std::net::Shutdown;
use std::{process, thread};

use anyhow::{Context, Result, ensure};
use bellows_abi::call::Program;
use bellows_pal::{Inspect, Server, Target};
use parking_lot::Mutex;

use crate::listener::Shared;
use crate::protocol::{Connection, Figures, Forward, Reply, Request};
use crate::server::Event;

const SIGKILL: u8 = 9;

/// Answers one request. It fails only if the client is gone or makes no sense.
pub(crate) fn serve(shared: &Shared, client: Connection) -> Result<()> {
    client.send_version()?;
    client.send(&shared.greeting)?;
    client.check_version()?;
    let or_failed =
        |reply: Result<Reply>| reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}")));
    let run = |program, start| {
        let _due = shared.replies_due.read_recursive();
        client.send(&or_failed(exec(shared, &client, program, start)))
    };
    match client.receive()? {
        Request::Exec(program) => run(program, Start::AtOnce),
        Request::Hold(program) => run(program, Start::ByDebugger),
        Request::Stop { grace } => {
            shared.post(Event::Stop(grace, Some(client)));
            Ok(())
        }
        Request::Figures => {
            let memory = shared.enclave.memory_use();
            client.send(&Reply::Figures(Figures {
                pid: process::id(),
                processes: shared.enclave.processes(),
                epc_bytes: memory.epc_bytes,
                pages: memory.pages,
                counts: shared.enclave.counts(),
            }))
        }
        Request::Inspect => inspect(&shared.enclave, &client),
        Request::CopyStores => client.send(&or_failed(copy_stores(&shared.enclave, &client))),
    }
}

fn inspect(enclave: &Server, client: &Connection) -> Result<()> {
    let session = enclave.session();
    loop {
        match session.inspect(client.receive()?) {
            Ok(answer) => client
                .send(&Reply::Answer)
                .and_then(|()| client.send_bytes(&answer))?,
            Err(refusal) => client.send(&Reply::NoAnswer(refusal))?,
        }
    }
}

fn copy_stores(enclave: &Server, client: &Connection) -> Result<Reply> {
    let [folder] = client.receive_files()?;
    enclave.commit().context("cannot commit the stores")?;
    Ok(Reply::Copied(enclave.copy_stores(&folder.into())?))
}

/// When a program runs its first instruction.
#[derive(Clone, Copy)]
enum Start {
    AtOnce,
    ByDebugger,
}

fn exec(shared: &Shared, client: &Connection, program: Program, start: Start) -> Result<Reply> {
    let enclave = &shared.enclave;
    let streams = client.receive_files()?.map(Some);

    let is_stopping = shared.is_stopping.read();
    ensure!(!*is_stopping, "the server is stopping");
    let pid = match enclave.create(program, streams) {
        Ok(pid) => pid,
        Err(refusal) => return Ok(Reply::Refused(refusal.to_string())),
    };
    let resumed = match start {
        Start::AtOnce => enclave.resume(pid),
        Start::ByDebugger => {
            // If the client is gone, the program is killed below.
            _ = client.send(&Reply::Held(pid));
            Ok(())
        }
    };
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
