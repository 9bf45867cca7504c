//! The options of Unix sockets.

use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::scratch::MAX_RECORD_LEN;
use linux_raw_sys::net::{
    SO_ACCEPTCONN, SO_BROADCAST, SO_DONTROUTE, SO_KEEPALIVE, SO_LINGER, SO_OOBINLINE, SO_PASSCRED,
    SO_PEERCRED, SO_RCVBUF, SO_RCVBUFFORCE, SO_RCVLOWAT, SO_REUSEADDR, SO_REUSEPORT, SO_SNDBUF,
    SO_SNDBUFFORCE, SO_SNDLOWAT, SOL_SOCKET,
};
use zerocopy::{FromBytes, IntoBytes};

use super::State;
use crate::socket::{NO_SUCH_OPTION, give_option, int_option};

/// These three are Linux's.
const FIRST_BUFFER: usize = 208 << 10;
const LEAST_SEND_BUFFER: usize = 4608;
const LEAST_RECEIVE_BUFFER: usize = 2304;
/// Switches that Linux remembers for a Unix socket and never acts on.
const IDLE_SWITCHES: [u32; 6] = [
    SO_REUSEADDR,
    SO_REUSEPORT,
    SO_KEEPALIVE,
    SO_BROADCAST,
    SO_DONTROUTE,
    SO_OOBINLINE,
];
/// The `struct ucred` of no process.
const NOBODY: [u32; 3] = [0, u32::MAX, u32::MAX];

#[derive(Clone, Copy)]
pub struct Options {
    pub send_buffer: usize,
    pub passes_credentials: bool,
    receive_buffer: usize,
    linger: [i32; 2],
    switches: [bool; IDLE_SWITCHES.len()],
}

impl Default for Options {
    fn default() -> Self {
        Self {
            send_buffer: FIRST_BUFFER,
            passes_credentials: false,
            receive_buffer: FIRST_BUFFER,
            linger: [0; 2],
            switches: Default::default(),
        }
    }
}

fn check_level(level: u32) -> Result<()> {
    ensure!(
        level == SOL_SOCKET,
        EOPNOTSUPP,
        "a Unix socket has no options at that level"
    );
    Ok(())
}

fn switch(name: u32) -> Result<usize> {
    IDLE_SWITCHES
        .iter()
        .position(|&other| other == name)
        .ok_or(NO_SUCH_OPTION)
}

pub(super) fn get(state: &State, level: u32, name: u32, into: &mut [u8]) -> Result<usize> {
    check_level(level)?;
    let options = &state.options;
    let value = match name {
        SO_PEERCRED => {
            return Ok(give_option(
                into,
                state.peer_credentials.unwrap_or(NOBODY).as_bytes(),
            ));
        }
        SO_LINGER => return Ok(give_option(into, options.linger.as_bytes())),
        SO_SNDBUF => options.send_buffer,
        SO_RCVBUF => options.receive_buffer,
        SO_PASSCRED => options.passes_credentials.into(),
        SO_ACCEPTCONN => state.backlog.is_some().into(),
        SO_RCVLOWAT | SO_SNDLOWAT => 1,
        _ => options.switches[switch(name)?].into(),
    };
    Ok(give_option(
        into,
        i32::try_from(value).unwrap_or(i32::MAX).as_bytes(),
    ))
}

pub fn set(options: &mut Options, level: u32, name: u32, value: &[u8]) -> Result<()> {
    check_level(level)?;
    let int = int_option(value)?;
    // Linux doubles a size, to allow for its bookkeeping.
    let size = |least| (int.cast_unsigned() as usize * 2).clamp(least, MAX_RECORD_LEN);
    match name {
        SO_SNDBUF | SO_SNDBUFFORCE => options.send_buffer = size(LEAST_SEND_BUFFER),
        SO_RCVBUF | SO_RCVBUFFORCE => options.receive_buffer = size(LEAST_RECEIVE_BUFFER),
        SO_PASSCRED => options.passes_credentials = int != 0,
        SO_LINGER => {
            let ([_, seconds], _) = <[i32; 2]>::read_from_prefix(value)
                .map_err(|_| error!(EINVAL, "the option is too short"))?;
            options.linger = [(int != 0).into(), seconds];
        }
        _ => options.switches[switch(name)?] = int != 0,
    }
    Ok(())
}
