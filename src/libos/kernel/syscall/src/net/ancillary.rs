//! Control messages: descriptors and credentials, which only Unix sockets carry.

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::page::Perms;
use bellows_base::buffer::zeroed;
use bellows_base::errno::{Error, Result};
use bellows_base::user::UserAddr;
use bellows_base::{ensure, error};
use bellows_fs::OpenFile;
use bellows_net::unix::credentials;
use bellows_net::{Received, Socket};
use bellows_task::Task;
use linux_raw_sys::net::{
    AF_UNIX, MSG_CMSG_CLOEXEC, MSG_CTRUNC, SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET,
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
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    len: usize,
    level: u32,
    kind: u32,
}

/// The files that the control messages at `from` ask to send.
pub fn read(
    task: &Task,
    socket: &dyn Socket,
    from: UserAddr,
    len: usize,
) -> Result<Vec<Arc<OpenFile>>> {
    ensure!(
        len <= MAX_CONTROL_LEN,
        ENOBUFS,
        "the control messages are too long"
    );
    let mut bytes = zeroed(len)?;
    task.memory().read(from, &mut bytes)?;
    let (mut rest, mut files) = (&bytes[..], Vec::new());
    while let Ok((header, _)) = Header::read_from_prefix(rest) {
        let data = rest.get(HEADER_LEN..header.len).ok_or(MALFORMED)?;
        match (socket.identity().domain, header.level, header.kind) {
            (AF_UNIX, SOL_SOCKET, SCM_RIGHTS) => {
                let numbers = data.as_chunks().0;
                ensure!(
                    files.len() + numbers.len() <= MAX_FILES,
                    EINVAL,
                    "over 253 descriptors"
                );
                for &number in numbers {
                    files.push(task.files().get_any(i32::from_ne_bytes(number))?);
                }
            }
            (AF_UNIX, SOL_SOCKET, SCM_CREDENTIALS) => {
                let claimed = <[u32; 3]>::read_from_bytes(data).map_err(|_| MALFORMED)?;
                ensure!(
                    claimed == credentials(task.pid()),
                    EPERM,
                    "the credentials are another's"
                );
            }
            // Linux skips what is meant for another protocol.
            (AF_UNIX, level, _) if level != SOL_SOCKET => {}
            _ => return Err(error!(EINVAL, "an unsupported control message")),
        }
        rest = rest
            .get(header.len.next_multiple_of(ALIGNMENT)..)
            .unwrap_or_default();
    }
    Ok(files)
}

/// Appends as much of a control message as fits in `room`, and says whether that is all of it.
fn append(bytes: &mut Vec<u8>, room: usize, kind: u32, data: &[u8]) -> bool {
    let Some(fits) = room.checked_sub(bytes.len() + HEADER_LEN) else {
        return false;
    };
    let part = &data[..fits.min(data.len())];
    let header = Header {
        len: HEADER_LEN + part.len(),
        level: SOL_SOCKET,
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
    if received.sender.is_none() && received.files.is_empty() {
        return Ok((0, 0));
    }
    let room = task
        .memory()
        .accessible(to, room.min(MAX_CONTROL_LEN), Perms::WRITE);
    let mut bytes = Vec::new();
    let has_sender = received.sender.is_none_or(|pid| {
        append(
            &mut bytes,
            room,
            SCM_CREDENTIALS,
            credentials(pid).as_bytes(),
        )
    });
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
        append(&mut bytes, room, SCM_RIGHTS, numbers.as_bytes());
    }
    task.memory().write(to, &bytes)?;
    let is_whole = has_sender && numbers.len() == sent;
    Ok((bytes.len(), if is_whole { 0 } else { MSG_CTRUNC }))
}
