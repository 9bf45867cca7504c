//! Connections. Each has a thread, and carries one request.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bellows_abi::attest_call::{Challenge, KEY_SERVER_GREETING, MAX_REQUEST_LEN};
use bellows_abi::text::Escaped;
use bellows_channel::Answer;
use serde_json::{Value, json};

use crate::Server;

/// How long a client has for its request, of which a quote takes the most.
const REQUEST_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

impl Server {
    /// Serves for good.
    pub fn serve(&self, listener: &TcpListener) -> ! {
        thread::scope(|scope| {
            loop {
                let Ok((stream, peer)) = listener.accept() else {
                    thread::sleep(ACCEPT_PAUSE);
                    continue;
                };
                match self.limits.admit(peer.ip()) {
                    // Without a thread the connection closes, and its client says so.
                    Ok(admitted) => {
                        _ = thread::Builder::new().spawn_scoped(scope, move || {
                            if let Err(error) = self.converse(&stream, peer) {
                                self.note_refusal(peer, &format!("{error:#}"));
                            }
                            drop(admitted);
                        })
                    }
                    Err(refused) if refused.is_news => {
                        self.note_refusal(peer, "too many connections; --rate raises the limit")
                    }
                    Err(_) => {}
                }
            }
        })
    }

    fn note_refusal(&self, peer: SocketAddr, reason: &str) {
        self.note(
            json!({"event": "connect", "peer": peer, "outcome": "refused", "reason": reason}),
        );
    }

    /// Says whether the event is in the log.
    fn note(&self, event: Value) -> bool {
        let written = self.audit.write(event);
        written
            .inspect_err(|error| {
                _ = writeln!(
                    io::stderr(),
                    "occlum: {}",
                    Escaped(format_args!("{error:#}"))
                )
            })
            .is_ok()
    }

    fn converse(&self, mut stream: &TcpStream, peer: SocketAddr) -> Result<()> {
        let mut challenge = Challenge::default();
        getrandom::fill(&mut challenge).map_err(anyhow::Error::msg)?;
        stream.set_write_timeout(Some(REQUEST_TIME))?;
        stream.write_all(&[&KEY_SERVER_GREETING[..], &challenge].concat())?;
        let message = receive(Timed(stream, Instant::now() + REQUEST_TIME))?;
        let Some(incoming) = self.key.open(&challenge, &message) else {
            self.note_refusal(
                peer,
                "the request is for another server's key, or was altered or replayed",
            );
            return send(stream, &[]);
        };
        let mut event = json!({"peer": peer});
        let mut answer = self.answer(&incoming, &mut event);
        if !self.note(event) {
            answer = Answer::Refused("it cannot write its audit log".into());
        }
        send(stream, &incoming.answer(&answer))
    }
}

fn receive(mut stream: impl Read) -> Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len).context("no request came")?;
    let len = u32::from_le_bytes(len) as usize;
    ensure!(
        len <= MAX_REQUEST_LEN,
        "the request is over the limit of 64KB"
    );
    let mut message = vec![0; len];
    stream
        .read_exact(&mut message)
        .context("the request is cut short")?;
    Ok(message)
}

fn send(mut stream: &TcpStream, message: &[u8]) -> Result<()> {
    let len = u32::try_from(message.len())?.to_le_bytes();
    stream
        .write_all(&[&len, message].concat())
        .context("the answer could not be sent")
}

/// A stream whose reads all end by one deadline.
struct Timed<'a>(&'a TcpStream, Instant);

impl Read for Timed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now());
        self.0
            .set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.0.read(into)
    }
}
