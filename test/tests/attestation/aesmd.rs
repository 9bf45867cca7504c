//! The client of `aesmd`, against a mock that follows Intel's `messages.proto` and `aesm_error.h`.
//! The mock has an encoder of its own, so that the two ends share no mistake.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::thread;

use bellows_test::{HostRead, Instance, Machine, Outcome};
use tempfile::TempDir;

use crate::{assert_fails, production, write_policy};

const INIT_QUOTE_EX: u64 = 15;
const GET_QUOTE_EX: u64 = 17;
const UNSUPPORTED_REQUEST: u64 = 20;
const BUSY: u64 = 18;
const KEY_NOT_INITIALIZED: u64 = 42;
const NO_PLATFORM_CERT_DATA: u64 = 44;
const INVALID_REPORT: u64 = 47;

#[derive(Clone, Copy)]
enum Reply {
    Right,
    Code(u64),
    Unsupported,
    HangUp,
    OtherReport,
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    [bytes, vec![number.to_le_bytes()[0]]].concat()
}

fn take_varint(bytes: &mut &[u8]) -> u64 {
    let len = bytes.iter().position(|&byte| byte < 0x80).unwrap() + 1;
    let digits = bytes.split_off(..len).unwrap().iter();
    digits.rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f))
}

fn field(number: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

/// Each field's number, with its value or its bytes.
fn fields(mut bytes: &[u8]) -> BTreeMap<u64, (usize, &[u8])> {
    let mut fields = BTreeMap::new();
    while !bytes.is_empty() {
        let (key, value) = (
            take_varint(&mut bytes),
            take_varint(&mut bytes).try_into().unwrap(),
        );
        fields.insert(
            key >> 3,
            (
                value,
                bytes
                    .split_off(..if key & 7 == 2 { value } else { 0 })
                    .unwrap(),
            ),
        );
    }
    fields
}

fn check_key_id(id: &[u8]) {
    let mut expected = [0; 256];
    hex::decode_to_slice(
        "8c4f5775d796503e96137f77c68a829a0056ac8ded70140b081b094490c57bff",
        &mut expected[6..38],
    )
    .unwrap();
    (expected[4], expected[54], expected[154]) = (32, 1, 2);
    assert_eq!(id, expected);
}

fn respond(call: u64, request: &[u8], reply: Reply) -> Vec<u8> {
    let request = fields(request);
    let content = if call == INIT_QUOTE_EX {
        check_key_id(request[&1].1);
        assert_eq!((request[&3].0, request[&4].0), (1, 32));
        [
            field(2, &bellows_quoting::target()),
            vec![3 << 3, 32],
            field(4, &[0; 32]),
        ]
        .concat()
    } else {
        assert_eq!(call, GET_QUOTE_EX);
        check_key_id(request[&2].1);
        let mut quote = bellows_quoting::quote(0, request[&1].1.try_into().unwrap()).unwrap();
        quote[400] ^= u8::from(matches!(reply, Reply::OtherReport));
        quote.resize(request[&4].0, 0);
        field(2, &quote)
    };
    match reply {
        Reply::Code(code) => field(call, &[vec![1 << 3], varint(code)].concat()),
        Reply::Unsupported => field(UNSUPPORTED_REQUEST, &[1 << 3, 1]),
        _ => field(call, &[&[1 << 3, 0], &content[..]].concat()),
    }
}

struct Mock {
    folder: TempDir,
    /// The replies to come, and the calls so far.
    state: Arc<Mutex<(VecDeque<Reply>, Vec<u64>)>>,
    instance: Instance,
}

impl Mock {
    fn new() -> Self {
        let (folder, state) = (
            TempDir::new().unwrap(),
            Arc::<Mutex<(VecDeque<_>, Vec<_>)>>::default(),
        );
        let listener = UnixListener::bind(folder.path().join("aesm.socket")).unwrap();
        let shared = state.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut len = [0; 4];
                stream.read_exact(&mut len).unwrap();
                let mut request = vec![0; u32::from_le_bytes(len) as usize];
                stream.read_exact(&mut request).unwrap();
                let (call, (_, request)) = fields(&request).pop_first().unwrap();
                let mut state = shared.lock().unwrap();
                state.1.push(call);
                match state.0.pop_front().unwrap_or(Reply::Right) {
                    Reply::HangUp => {}
                    reply => {
                        let response = respond(call, request, reply);
                        let len = u32::try_from(response.len()).unwrap().to_le_bytes();
                        stream.write_all(&[&len, &response[..]].concat()).unwrap();
                    }
                }
            }
        });
        let instance = production().on(Machine::Library(HostRead::Returns));
        instance.build();
        Self {
            folder,
            state,
            instance,
        }
    }

    /// Runs `occlum` with this socket, and gives the calls that it made.
    fn occlum(&self, socket: &str, args: &str, replies: &[Reply]) -> (Outcome, Vec<u64>) {
        *self.state.lock().unwrap() = (replies.iter().copied().collect(), Vec::new());
        let socket = self.folder.path().join(socket);
        let outcome = self.instance.script(&format!(
            "BELLOWS_AESMD_SOCKET='{}' $OCCLUM {args}",
            socket.display()
        ));
        (outcome, self.state.lock().unwrap().1.clone())
    }
}

#[test]
fn quotes_come_through_passing_errors_and_lasting_ones_are_explained() {
    use Reply::{Code, HangUp, OtherReport, Right, Unsupported};
    let mock = Mock::new();
    write_policy(&mock.instance, "emulated");
    let quote = |replies| {
        mock.occlum(
            "aesm.socket",
            "run /bin/cat /dev/attestation/quote >quote",
            replies,
        )
    };
    let [init, get] = [INIT_QUOTE_EX, GET_QUOTE_EX];
    for (replies, expected) in [
        (&[][..], &[init, get][..]),
        (
            &[Code(BUSY), Right, Code(BUSY), Code(BUSY)],
            &[init, init, get, get, get],
        ),
        (
            &[
                Right,
                Code(KEY_NOT_INITIALIZED),
                Right,
                Code(INVALID_REPORT),
            ],
            &[init, get, init, get, init, get],
        ),
    ] {
        let (outcome, calls) = quote(replies);
        assert_eq!(
            (outcome.success().stderr.as_str(), &calls[..]),
            ("", expected)
        );
        mock.instance
            .occlum("verify", &["--policy", "policy.json", "--quote", "quote"])
            .success();
    }
    for (replies, words) in [
        (
            &[Code(NO_PLATFORM_CERT_DATA)][..],
            "error 44: it has no certificate",
        ),
        (&[Code(BUSY); 7], "stays busy"),
        (
            &[
                Right,
                Code(KEY_NOT_INITIALIZED),
                Right,
                Code(KEY_NOT_INITIALIZED),
                Right,
                Code(KEY_NOT_INITIALIZED),
            ],
            "Input/output error",
        ),
        (&[Unsupported], "does not know the request"),
        (&[Right, HangUp], "closed the connection"),
        (
            &[Right, OtherReport],
            "violation by the host: a quote does not hold",
        ),
    ] {
        assert_fails(&quote(replies).0, words);
    }
}

#[test]
fn doctor_and_programs_learn_whether_there_are_quotes() {
    let mock = Mock::new();
    for (socket, kind, verdict) in [
        ("aesm.socket", "dcap", "Quotes     ok"),
        ("none", "none", "sgx-aesm-service"),
    ] {
        let (outcome, _) = mock.occlum(
            socket,
            "run /bin/cat /dev/attestation/attestation_type",
            &[],
        );
        assert_eq!(
            (outcome.stdout.as_str(), outcome.stderr.as_str()),
            (kind, "")
        );
        assert!(
            mock.occlum(socket, "doctor", &[])
                .0
                .success()
                .stdout
                .contains(verdict)
        );
    }
}
