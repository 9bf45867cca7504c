//! Socket options. Those that every family shares are answered here.

use core::time::Duration;

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::{Channel, Direction};
use bellows_net::endpoint::Endpoint;
use bellows_net::socket::{MAX_OPTION_LEN, NO_SUCH_OPTION, give_option};
use bellows_task::Task;
use linux_raw_sys::net::{
    SO_DOMAIN, SO_ERROR, SO_PROTOCOL, SO_RCVTIMEO_NEW, SO_RCVTIMEO_OLD, SO_SNDTIMEO_NEW,
    SO_SNDTIMEO_OLD, SO_TYPE, SOL_SOCKET,
};
use zerocopy::{FromBytes, IntoBytes};

use super::{read_room, write_len};
use crate::args::Args;

/// The direction whose timeout an option is.
fn timed(level: u32, name: u32) -> Option<Direction> {
    match (level, name) {
        (SOL_SOCKET, SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW) => Some(Direction::Read),
        (SOL_SOCKET, SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW) => Some(Direction::Write),
        _ => None,
    }
}

/// Reads a `struct timeval`, in which zero is no timeout and a negative time is no wait.
fn timeout(value: &[u8]) -> Result<Option<Duration>> {
    let ([seconds, micros], _) = <[i64; 2]>::read_from_prefix(value)
        .map_err(|_| error!(EINVAL, "the option is too short"))?;
    ensure!(
        (0..1_000_000).contains(&micros),
        EDOM,
        "the microseconds are out of range"
    );
    let Ok(seconds) = u64::try_from(seconds) else {
        return Ok(Some(Duration::ZERO));
    };
    let time = Duration::from_secs(seconds) + Duration::from_micros(micros.unsigned_abs());
    Ok((!time.is_zero()).then_some(time))
}

pub fn get(task: &Task, args: &Args) -> Result<()> {
    let file = task.files().get(args.int(0))?;
    let (endpoint, level, name) = (Endpoint::of(&file)?, args.uint(1), args.uint(2));
    let mut buffer = [0; MAX_OPTION_LEN];
    let into = &mut buffer[..read_room(task, args.addr(4))?.min(MAX_OPTION_LEN)];
    let socket = &endpoint.socket;
    let len = match (level, name, timed(level, name)) {
        (_, _, Some(direction)) => {
            let time = endpoint.timeout(direction).unwrap_or_default();
            give_option(
                into,
                [time.as_secs(), time.subsec_micros().into()].as_bytes(),
            )
        }
        (SOL_SOCKET, SO_DOMAIN, _) => give_option(into, socket.identity().domain.as_bytes()),
        (SOL_SOCKET, SO_TYPE, _) => give_option(into, socket.identity().kind.as_bytes()),
        (SOL_SOCKET, SO_PROTOCOL, _) => give_option(into, socket.identity().protocol.as_bytes()),
        (SOL_SOCKET, SO_ERROR, _) => give_option(
            into,
            socket
                .take_error()
                .map_or(0, |error| error.errno)
                .as_bytes(),
        ),
        _ => socket.option(level, name, into)?,
    };
    task.memory().write(args.addr(3), &into[..len])?;
    write_len(task, args.addr(4), len)
}

pub fn set(task: &Task, args: &Args) -> Result<()> {
    let file = task.files().get(args.int(0))?;
    let (endpoint, level, name) = (Endpoint::of(&file)?, args.uint(1), args.uint(2));
    let mut buffer = [0; MAX_OPTION_LEN];
    let value = buffer
        .get_mut(..args.uint(4) as usize)
        .ok_or(error!(EINVAL, "an option has at most 512 bytes"))?;
    task.memory().read(args.addr(3), value)?;
    match (level, name, timed(level, name)) {
        (_, _, Some(direction)) => timeout(value).map(|time| endpoint.set_timeout(direction, time)),
        (SOL_SOCKET, SO_DOMAIN | SO_TYPE | SO_PROTOCOL | SO_ERROR, _) => Err(NO_SUCH_OPTION),
        _ => endpoint.socket.set_option(level, name, value),
    }
}
