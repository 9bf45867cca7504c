//! Control messages: descriptors and credentials on Unix sockets, and details of IP datagrams.

use alloc::vec::Vec;

use bellows_abi::page::Perms;
use bellows_abi::socket_call::{CONTROL_LEN, control_messages, is_control_allowed};
use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error, unsupported};
use bellows_net::socket::Ancillary;
use bellows_net::{Received, Socket};
use bellows_task::process::ids;
use bellows_task::{Task, process};
use linux_raw_sys::general::{CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN};
use linux_raw_sys::net::{
    AF_INET, AF_INET6, AF_UNIX, MSG_CMSG_CLOEXEC, MSG_CTRUNC, SCM_CREDENTIALS, SCM_RIGHTS,
    SOL_SOCKET,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Linux's `optmem_max`.
const MAX_CONTROL_LEN: usize = 20 << 10;
/// Linux's `SCM_MAX_FD`.
const MAX_FILES: usize = 253;
const HEADER_LEN: usize = size_of::<Header>();
const ALIGNMENT: usize = 8;
const MALFORMED: Error = error!(EINVAL, "a control message has the wrong length");

/// `struct cmsghdr`.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    len: usize,
    level: u32,
    kind: u32,
}

/// What the control messages at `from` ask to send.
pub fn read(task: &Task, socket: &dyn Socket, from: UserAddr, len: usize) -> Result<Ancillary> {
    ensure!(
        len <= MAX_CONTROL_LEN,
        ENOBUFS,
        "the control messages are too long"
    );
    let (mut bytes, mut found) = (zeroed(len)?, Ancillary::default());
    task.memory().read(from, &mut bytes)?;
    for message in control_messages(&bytes) {
        let (level, kind, data) = message.ok_or(MALFORMED)?;
        match (socket.identity().domain, level, kind) {
            (AF_UNIX, SOL_SOCKET, SCM_RIGHTS) => {
                let numbers = data.as_chunks().0;
                ensure!(
                    found.files.len() + numbers.len() <= MAX_FILES,
                    EINVAL,
                    "over 253 descriptors"
                );
                for &number in numbers {
                    found
                        .files
                        .push(task.files().get_any(i32::from_ne_bytes(number))?);
                }
            }
            (AF_UNIX, SOL_SOCKET, SCM_CREDENTIALS) => {
                let claimed = <[u32; 3]>::read_from_bytes(data).map_err(|_| MALFORMED)?;
                found.sender = Some(check_claim(task, claimed)?);
            }
            // Linux skips what is meant for another protocol.
            (AF_UNIX, level, _) if level != SOL_SOCKET => {}
            (AF_INET | AF_INET6, ..) if is_control_allowed(level, kind, data.len()) => {
                ensure!(
                    append(&mut found.control, CONTROL_LEN, [level, kind], data),
                    ENOBUFS,
                    "the control messages are over 512 bytes"
                );
            }
            _ => return Err(unsupported!(EINVAL, "control message")),
        }
    }
    Ok(found)
}

fn check_claim(task: &Task, [pid, user, group]: [u32; 3]) -> Result<[u32; 3]> {
    let own = task.thread.credentials();
    let may_claim =
        |kind, id, capability| own.of(kind)[..ids::FILES].contains(&id) || own.has(capability);
    let may = (pid == task.pid() || own.has(CAP_SYS_ADMIN))
        && may_claim(ids::Kind::User, user, CAP_SETUID)
        && may_claim(ids::Kind::Group, group, CAP_SETGID);
    ensure!(may, EPERM, "the credentials are another's");
    process::find(task.kernel, pid).map(|_| [pid, user, group])
}

/// Appends as much of a control message as fits in `room`, and says whether that is all of it.
fn append(bytes: &mut Vec<u8>, room: usize, [level, kind]: [u32; 2], data: &[u8]) -> bool {
    let Some(fits) = room.checked_sub(bytes.len() + HEADER_LEN) else {
        return false;
    };
    let part = &data[..fits.min(data.len())];
    let header = Header {
        len: HEADER_LEN + part.len(),
        level,
        kind,
    };
    bytes.extend_from_slice(header.as_bytes());
    bytes.extend_from_slice(part);
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT).min(room), 0);
    part.len() == data.len()
}

/// Delivers what came with a message, and closes the files that do not fit. Returns the length of
/// the control messages, and `MSG_CTRUNC` or 0.
pub fn write(
    task: &Task,
    received: Received,
    to: UserAddr,
    room: usize,
    flags: u32,
) -> Result<(usize, u32)> {
    if received.sender.is_none() && received.files.is_empty() && received.control.is_empty() {
        return Ok((0, 0));
    }
    let room = task
        .memory()
        .accessible(to, room.min(MAX_CONTROL_LEN), Perms::WRITE);
    let mut bytes = Vec::new();
    let has_sender = received.sender.is_none_or(|sender| {
        append(
            &mut bytes,
            room,
            [SOL_SOCKET, SCM_CREDENTIALS],
            sender.as_bytes(),
        )
    });
    let has_control = control_messages(&received.control)
        .flatten()
        .all(|(level, kind, data)| append(&mut bytes, room, [level, kind], data));
    let (sent, fits) = (
        received.files.len(),
        room.saturating_sub(bytes.len() + HEADER_LEN) / size_of::<i32>(),
    );
    let install = |file| {
        task.files()
            .install(task, file, flags & MSG_CMSG_CLOEXEC != 0)
            .ok()
    };
    let numbers: Vec<i32> = received
        .files
        .into_iter()
        .take(fits)
        .map_while(install)
        .collect();
    if !numbers.is_empty() {
        append(
            &mut bytes,
            room,
            [SOL_SOCKET, SCM_RIGHTS],
            numbers.as_bytes(),
        );
    }
    task.memory().write(to, &bytes)?;
    let is_whole = has_sender && has_control && numbers.len() == sent;
    Ok((bytes.len(), if is_whole { 0 } else { MSG_CTRUNC }))
}
