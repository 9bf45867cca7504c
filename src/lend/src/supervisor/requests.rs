//! `--return` and `--borrow`: a byte on the supervisor's abstract socket, and a line in answer.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Context, Result, bail};
use rustix::net::sockopt::socket_peercred;

use crate::control::Place;
use crate::proc;

const MAX_CLIENTS: usize = 16;
const DONE: &str = "done";

/// What a user can ask of a running program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// Move out, and stay out until the pressure has passed.
    Return,
    /// Move in now.
    Borrow,
}

fn address(supervisor: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("bellows-lend-1/{supervisor}"))
}

/// Waits until it has happened. `pid` is the program's, or its `occlum lend`'s.
pub fn request(pid: u32, request: Request) -> Result<()> {
    let connect = |supervisor| {
        let stream = UnixStream::connect_addr(&address(supervisor).ok()?).ok()?;
        (usize::try_from(socket_peercred(&stream).ok()?.pid.as_raw_pid()) == Ok(supervisor))
            .then_some(stream)
    };
    let parent = || proc::number(&proc::read(format!("/proc/{pid}/status")).ok()?, "PPid:");
    let mut stream = connect(pid as usize).or_else(|| connect(parent()?)).with_context(|| {
        format!("process {pid} is neither an `occlum lend` nor its program; give the id of one, from inside its container")
    })?;
    let mut answer = String::new();
    _ = stream.write_all(&[request as u8]);
    _ = (&stream).take(1024).read_to_string(&mut answer);
    match &*answer {
        DONE => Ok(()),
        "" => bail!("the program has ended"),
        _ => bail!("{answer}"),
    }
}

pub struct Desk {
    listener: UnixListener,
    clients: Vec<(UnixStream, Option<Request>)>,
}

impl Desk {
    pub fn open() -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(std::process::id() as usize)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            clients: Vec::new(),
        })
    }

    pub fn is_busy(&self) -> bool {
        !self.clients.is_empty()
    }

    /// The next request, once the one before has its answer.
    pub fn accept(&mut self) -> Option<Request> {
        if let Some(Ok((mut stream, _))) =
            (self.clients.len() < MAX_CLIENTS).then(|| self.listener.accept())
        {
            let may_ask = socket_peercred(&stream)
                .is_ok_and(|it| it.uid.is_root() || it.uid == rustix::process::geteuid());
            if may_ask && stream.set_nonblocking(true).is_ok() {
                self.clients.push((stream, None));
            } else {
                _ = stream.write_all(b"the program is another user's; ask as that user or as root");
            }
        }
        let (stream, request @ None) = self.clients.first_mut()? else {
            return None;
        };
        let mut byte = [0];
        match stream.read(&mut byte) {
            Ok(1) => {
                *request = Some(if byte == [Request::Borrow as u8] {
                    Request::Borrow
                } else {
                    Request::Return
                })
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => _ = self.clients.remove(0),
        }
        self.clients.first()?.1
    }

    /// `attempt` is how a move in has just gone.
    pub fn answer(&mut self, place: Place, attempt: Option<&Result<(), String>>) {
        let answer = match (self.clients.first().and_then(|it| it.1), attempt) {
            (Some(Request::Return), _) if place != Place::Inside => DONE.to_owned(),
            (Some(Request::Borrow), Some(Err(reason))) => {
                format!("the program cannot move in: {reason}")
            }
            (Some(Request::Borrow), attempt) if attempt.is_some() || place == Place::Inside => {
                DONE.to_owned()
            }
            _ => return,
        };
        _ = self.clients.remove(0).0.write_all(answer.as_bytes());
    }
}
