//! Socket calls against loopback peers.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};

use bellows_abi::entry::DATA_SIZE;
use bellows_abi::socket_call::{Endpoint, Operation};

use super::*;

const HANDLE: Handle = 3;

/// A socket of the enclave's, and its peer.
fn connected() -> (Sockets, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let sockets = Sockets::new().unwrap();
    let open = SocketCall::Open {
        new: HANDLE,
        family: Family::V4,
        transport: Transport::Tcp,
    };
    sockets.serve(open, &mut []).unwrap();
    let mut to = Endpoint {
        len: 16,
        ..Endpoint::default()
    };
    let [high, low] = listener.local_addr().unwrap().port().to_be_bytes();
    to.bytes[..8].copy_from_slice(&[2, 0, high, low, 127, 0, 0, 1]);
    operate(&sockets, Operation::Connect(to));
    (sockets, listener.accept().unwrap().0)
}

fn operate(sockets: &Sockets, operation: Operation) -> (Answer, Vec<u8>) {
    let mut data = vec![0; 1024];
    sockets
        .serve(SocketCall::On(HANDLE, operation), &mut data)
        .unwrap();
    let (answer, rest) = Answer::read_from_prefix(&data).unwrap();
    (answer, rest[..answer.count].to_vec())
}

fn queue(sockets: &Sockets, number: u64, bytes: &[u8]) {
    let mut data = [
        Order {
            handle: HANDLE,
            len: bytes.len(),
        }
        .as_bytes(),
        bytes,
    ]
    .concat();
    let batch = Batch {
        number,
        len: data.len(),
    };
    sockets.serve(SocketCall::Submit(batch), &mut data).unwrap();
}

/// The chunk in the next event that says there is input.
fn next_input(sockets: &Sockets) -> Vec<u8> {
    let mut data = vec![0; DATA_SIZE];
    loop {
        assert_ne!(sockets.collect(CHUNK_SIZE, None, &mut data).unwrap(), 0);
        let (event, rest) = Event::read_from_prefix(&data).unwrap();
        if event.len > 0 || event.readiness.bits & EventFlags::IN.bits() != 0 {
            return rest[..event.len].to_vec();
        }
    }
}

#[test]
fn one_chunk_is_read_ahead_and_no_read_overtakes_it() {
    let (sockets, mut peer) = connected();
    peer.write_all(b"one").unwrap();
    assert_eq!(next_input(&sockets), b"one");
    peer.write_all(b"two").unwrap();
    assert_eq!(next_input(&sockets), b"");
    let receive = |chunks| {
        operate(
            &sockets,
            Operation::Receive {
                len: 9,
                flags: 0,
                chunks,
            },
        )
    };
    assert_eq!(receive(0).0.readiness.errno.cast_signed(), libc::EAGAIN);
    assert_eq!(receive(1).1, b"two");
    queue(&sockets, 1, b"");
    peer.write_all(b"three").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(next_input(&sockets), b"three");
}

#[test]
fn batches_go_out_in_the_order_of_their_numbers() {
    let (sockets, mut peer) = connected();
    thread::scope(|scope| {
        scope.spawn(|| queue(&sockets, 2, b"second"));
        scope.spawn(|| queue(&sockets, 1, b"first "));
    });
    operate(&sockets, Operation::Shutdown(1));
    let mut text = String::new();
    peer.read_to_string(&mut text).unwrap();
    assert_eq!(text, "first second");
}

#[test]
fn a_backlog_holds_back_sends_and_survives_close() {
    let (sockets, mut peer) = connected();
    let bytes: Vec<u8> = (0..=250).cycle().take(32 << 20).collect();
    queue(&sockets, 1, &bytes);
    let (answer, _) = operate(
        &sockets,
        Operation::Send {
            control_len: 0,
            len: 1,
            flags: 0,
            to: Endpoint::default(),
        },
    );
    assert_eq!(answer.readiness.errno.cast_signed(), libc::EAGAIN);
    assert_eq!(answer.readiness.bits & EventFlags::OUT.bits(), 0);
    sockets.serve(SocketCall::Close(HANDLE), &mut []).unwrap();
    // The end of the run would report these as lost.
    assert!((1..bytes.len()).contains(&sockets.backlog_len()));
    let mut received = Vec::new();
    peer.read_to_end(&mut received).unwrap();
    assert!(received == bytes);
    assert_eq!(sockets.backlog_len(), 0);
}

#[test]
fn only_listed_options_pass() {
    let (sockets, _peer) = connected();
    assert_eq!(operate(&sockets, Operation::Option(6, 1, 100)).1, [0; 4]);
    let (answer, _) = operate(&sockets, Operation::Option(1, 26, 16));
    assert_eq!(answer.readiness.errno.cast_signed(), libc::ENOPROTOOPT);
}

#[test]
fn each_wake_ends_one_wait() {
    let sockets = Sockets::new().unwrap();
    for _ in 0..3 {
        sockets.serve(SocketCall::Wake, &mut []).unwrap();
        assert_eq!(sockets.collect(0, None, &mut [0; 64]), Ok(0));
    }
}

#[test]
fn a_batch_closes_a_socket_after_its_bytes() {
    let (sockets, mut peer) = connected();
    let [last, close] = [4, Order::CLOSE].map(|len| Order {
        handle: HANDLE,
        len,
    });
    let mut data = [last.as_bytes(), b"last", close.as_bytes()].concat();
    let batch = Batch {
        number: 1,
        len: data.len(),
    };
    sockets.serve(SocketCall::Submit(batch), &mut data).unwrap();
    let mut text = String::new();
    peer.read_to_string(&mut text).unwrap();
    assert_eq!(text, "last");
}
