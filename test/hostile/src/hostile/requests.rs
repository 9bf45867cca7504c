//! Requests that a serving enclave must not carry out.

use bellows_abi::call::{HostCall, Program};
use bellows_abi::entry::CallBlock;
use bellows_abi::inspect::{DebugQuery, FileQuery, Inquiry, Query};
use bellows_abi::serve_call::{
    Ask, MAX_PAYLOAD_LEN, REQUEST_LEN, Request, ServeCall, Target, Ticket,
};
use fastrand::Rng;

use super::{breach, odd_number, pick, tell};
use bellows_pal::Error;
use bellows_pal::blueprint::encode;

/// No caller waits on it.
const FORGED: Ticket = Ticket::MAX;

/// Answers [`ServeCall::Next`] with such a request, and returns its payload. The true one stays
/// queued.
pub(super) fn forge(block: &mut CallBlock, rng: &mut Rng) -> Vec<u8> {
    let paths = [
        "/bin/../bin/sh",
        "bin/sh",
        "/bin/sh\0",
        "/proc/self/exe",
        "",
    ];
    let program = encode(&Program {
        path: pick(rng, &paths).into(),
        ..Program::default()
    });
    let signal = pick(rng, &[0, 6, 10, 11, 14, 18, 19, 34, 65, u8::MAX]);
    let stranger = pick(rng, &[0, 1, 2, 1 << 15, u32::MAX]);
    let (ask, payload) = match rng.u8(..4) {
        0 => inquiry(rng, stranger),
        _ => (
            match rng.u8(..16) {
                0 => Ask::Create(pick(rng, &[MAX_PAYLOAD_LEN + 1, usize::MAX])),
                1 => Ask::Create(program.len() - 1),
                2..7 => Ask::Create(program.len()),
                7..11 => Ask::Kill(Target::All, signal),
                11..13 => Ask::Kill(Target::Process(stranger), 9),
                13..15 => Ask::Kill(Target::Group(stranger), 9),
                _ => Ask::Resume(stranger),
            },
            program,
        ),
    };
    let ticket = FORGED;
    postcard::to_slice(&Request { ticket, ask }, &mut block.data[..REQUEST_LEN])
        .expect("every request fits its room");
    block.result = 0;
    tell("forges", format_args!("{ask:?}"));
    payload
}

/// A query that even a debuggable enclave must refuse, or one that cannot be decoded.
fn inquiry(rng: &mut Rng, stranger: u32) -> (Ask, Vec<u8>) {
    let (file, address) = (
        (odd_number(rng), odd_number(rng)),
        pick(rng, &[0, 4096, usize::MAX]),
    );
    let query = match rng.u8(..6) {
        0 => Query::File(FileQuery::Read {
            file,
            offset: odd_number(rng),
            len: address,
        }),
        1 => Query::File(FileQuery::Lookup((file, "../x".into()))),
        2 => Query::File(FileQuery::Resolve("/no\0such".into())),
        3 => Query::Debug(DebugQuery::Attach(stranger.max(1 << 15))),
        4 => Query::Debug(DebugQuery::Read {
            address,
            len: address,
        }),
        _ => Query::Debug(DebugQuery::Write {
            address,
            bytes: vec![0xcc],
        }),
    };
    let payload = encode(&Inquiry {
        session: u64::MAX,
        query,
    });
    let len = payload.len();
    (
        Ask::Inspect(pick(rng, &[len, len, len, len - 1, usize::MAX])),
        payload,
    )
}

/// Fails if `call` says that a forged request was carried out.
pub(super) fn watch(call: HostCall) -> Result<(), Error> {
    match call {
        HostCall::Serve(
            ServeCall::Created { ticket: FORGED, .. }
            | ServeCall::Done { ticket: FORGED, .. }
            | ServeCall::Answer { ticket: FORGED, .. },
        ) => Err(breach("it carried out a forbidden request")),
        _ => Ok(()),
    }
}
