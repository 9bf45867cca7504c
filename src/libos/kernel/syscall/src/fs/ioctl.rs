//! `ioctl`.

use bellows_abi::file_call::ControlData;
use bellows_base::errno::{Error, Result};
use bellows_base::unsupported;
use bellows_base::user::{UserAddr, address_in, low_half};
use bellows_fs::OpenFile;
use bellows_fs::attributes::saturated;
use bellows_fs::channel::bits_if;
use bellows_fs::descriptors::OnExec;
use bellows_fs::inode::{NO_SUCH_CONTROL, Object};
use bellows_net::endpoint::Endpoint;
use bellows_net::interfaces;
use bellows_net::interfaces::REQUEST_LEN;
use bellows_pseudo::devices::Device;
use bellows_pseudo::pty::TERMIO_LEN;
use bellows_pseudo::sgx;
use bellows_task::Task;
use linux_raw_sys::general::O_NONBLOCK;
use linux_raw_sys::ioctl::{
    FIOASYNC, FIOCLEX, FIOGETOWN, FIONBIO, FIONCLEX, FIONREAD, FIOSETOWN, RNDGETENTCNT,
    SIOCGIFCONF, SIOCGPGRP, SIOCSPGRP, TCFLSH, TCGETA, TCSBRK, TCSETA, TCSETAF, TCSETAW, TCXONC,
    TIOCGETD, TIOCGPGRP, TIOCGPTLCK, TIOCGPTN, TIOCGSID, TIOCOUTQ, TIOCSCTTY, TIOCSPGRP,
    TIOCSPTLCK,
};
use zerocopy::IntoBytes;

use super::{owner, terminal};

const UNKNOWN: Error = unsupported!(ENOTTY, "request");

pub fn ioctl(task: &Task, fd: i32, request: u32, argument: UserAddr) -> Result<u64> {
    let file = task.files().get(fd)?;
    match file.channel() {
        Some(channel)
            if channel.is_terminal()
                && let Some(result) = terminal::control(task, &file, request, argument) =>
        {
            result
        }
        _ => control(task, fd, &file, request, argument).map(|()| 0),
    }
}

fn control(task: &Task, fd: i32, file: &OpenFile, request: u32, argument: UserAddr) -> Result<()> {
    let (descriptors, memory) = (&task.files().descriptors, task.memory());
    let is_on = || memory.read_value::<i32>(argument).map(|value| value != 0);
    match (request, &file.object) {
        (FIOCLEX, _) => descriptors.set_on_exec(fd, OnExec::Close),
        (FIONCLEX, _) => descriptors.set_on_exec(fd, OnExec::Keep),
        (FIONBIO, _) => file.set_flags(file.flags() & !O_NONBLOCK | bits_if(is_on()?, O_NONBLOCK)),
        (FIOASYNC, _) if file.queue().is_none() && is_on()? => Err(NO_SUCH_CONTROL),
        (FIOASYNC, _) => file.set_async(task.kernel.vfs, fd, is_on()?),
        (FIONREAD, Object::Regular(_)) => {
            let remaining = file.remaining(None)?.unwrap_or(0);
            memory.write_value(argument, &i32::try_from(remaining).unwrap_or(i32::MAX))
        }
        (FIOSETOWN | SIOCSPGRP, _) if Endpoint::of(file).is_ok() => {
            owner::set(task, file, memory.read_value(argument)?)
        }
        (FIOGETOWN | SIOCGPGRP, _) if Endpoint::of(file).is_ok() => {
            memory.write_value(argument, &owner::get(file))
        }
        (SIOCGIFCONF, _) if Endpoint::of(file).is_ok() => list_addresses(task, argument),
        _ if interfaces::is_query(request) && Endpoint::of(file).is_ok() => {
            let mut data = memory.read_value(argument)?;
            interfaces::query(request, &mut data)?;
            memory.write(argument, &data)
        }
        // The processor is the source, and Linux too always reports a full pool.
        (RNDGETENTCNT, _)
            if matches!(file.channel_as(), Some(Device::Random | Device::Urandom)) =>
        {
            memory.write_value(argument, &256_u32)
        }
        _ if file.channel_as() == Some(&Device::Sgx) => sgx::control(task, request, argument),
        (_, object) => {
            // These never go to the host.
            let own = match request {
                TIOCOUTQ | TIOCGPTN | TIOCGPTLCK | TIOCGETD => {
                    Some(ControlData::Gives(size_of::<i32>()))
                }
                TCGETA => Some(ControlData::Gives(TERMIO_LEN)),
                TCSETA | TCSETAW | TCSETAF => Some(ControlData::Takes(TERMIO_LEN)),
                TIOCSPTLCK => Some(ControlData::Takes(size_of::<i32>())),
                _ => None,
            };
            let is_for_jobs = matches!(
                request,
                TIOCGPGRP | TIOCSPGRP | TIOCSCTTY | TIOCGSID | TCFLSH | TCSBRK | TCXONC
            );
            let refusal = if is_for_jobs && !file.node.is_on_host() {
                NO_SUCH_CONTROL
            } else {
                UNKNOWN
            };
            let shape = ControlData::of(request)
                .or(own.filter(|_| !file.node.is_on_host()))
                .ok_or(refusal)?;
            let Object::Channel(channel) = object else {
                return Err(NO_SUCH_CONTROL);
            };
            let mut data = [0; ControlData::MAX_LEN];
            match shape {
                ControlData::Takes(len) => {
                    memory.read(argument, &mut data[..len])?;
                    channel.control(request, &mut data[..len])
                }
                ControlData::Gives(len) => {
                    channel.control(request, &mut data[..len])?;
                    memory.write(argument, &data[..len])
                }
            }
        }
    }
}

/// Fills a `struct ifconf`, or with no buffer says how large one must be.
fn list_addresses(task: &Task, at: UserAddr) -> Result<()> {
    let [room, buffer]: [u64; 2] = task.memory().read_value(at)?;
    let mut entries = interfaces::configuration()?;
    if buffer != 0 {
        entries.truncate(low_half(room) as usize / REQUEST_LEN);
        task.memory()
            .write(address_in(buffer), entries.as_bytes())?;
    }
    task.memory()
        .write_value(at, &saturated(entries.as_bytes().len() as u64))
}
