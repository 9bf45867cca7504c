//! Job control, on pseudo-terminals and on the host's terminal.

use alloc::sync::{Arc, Weak};

use bellows_base::errno::Result;
use bellows_base::user::{UserAddr, low_half};
use bellows_base::{error, unsupported};
use bellows_fs::OpenFile;
use bellows_fs::channel::Direction;
use bellows_fs::opening::Age;
use bellows_pseudo::pty::{Pty, PtyEnd};
use bellows_task::signal::Signal;
use bellows_task::terminal::{NOT_CONTROLLING, Terminal};
use bellows_task::{Task, terminal};
use linux_raw_sys::errno::EIO;
use linux_raw_sys::general::{O_ACCMODE, O_CLOEXEC, O_NOCTTY, O_NONBLOCK};
use linux_raw_sys::ioctl::{
    TCFLSH, TCSBRK, TCSBRKP, TCSETA, TCSETAF, TCSETAW, TCSETS, TCSETS2, TCSETSF, TCSETSF2, TCSETSW,
    TCSETSW2, TCXONC, TIOCGPGRP, TIOCGPTPEER, TIOCGSID, TIOCNOTTY, TIOCSCTTY, TIOCSPGRP,
};

use crate::fs::descriptor;

/// The terminal that `file` is the program's side of, if job control knows it.
fn terminal_of(task: &Task, file: &OpenFile) -> Option<Arc<Terminal>> {
    match file.channel_as::<PtyEnd>() {
        Some(end) => (!end.is_master).then(|| end.pty.terminal.clone()),
        None => Terminal::of(task).filter(|it| it.is_hosts()),
    }
}

/// Stops a background job that reads from its terminal or, under `TOSTOP`, writes to it.
pub fn check_transfer(task: &Task, file: &OpenFile, direction: Direction) -> Result<()> {
    if !file.channel().is_some_and(|it| it.is_terminal()) {
        return Ok(());
    }
    let signal = match direction {
        Direction::Read => Signal::TTIN,
        Direction::Write if file.channel_as().is_some_and(PtyEnd::stops_writers) => Signal::TTOU,
        Direction::Write => return Ok(()),
    };
    terminal_of(task, file).map_or(Ok(()), |it| it.check_background(task, signal))
}

/// Serves an ioctl, unless it is for the channel.
pub fn control(
    task: &Task,
    file: &OpenFile,
    request: u32,
    argument: UserAddr,
) -> Option<Result<u64>> {
    let (end, own, number) = (
        file.channel_as::<PtyEnd>(),
        terminal_of(task, file),
        low_half(argument.0 as u64),
    );
    let master = end.filter(|end| end.is_master).map(|end| &end.pty);
    let any = master
        .map(|pty| pty.terminal.clone())
        .or(own.clone())
        .ok_or(NOT_CONTROLLING);
    let visible = any.clone().and_then(|it| {
        (master.is_some() || it.controls(task))
            .then_some(it)
            .ok_or(NOT_CONTROLLING)
    });
    let check_background = || {
        own.as_ref()
            .map_or(Ok(()), |it| it.check_background(task, Signal::TTOU))
    };
    let memory = task.memory();
    let result = match request {
        TIOCGPGRP => visible.and_then(|it| memory.write_value(argument, &it.foreground())),
        TIOCGSID => visible.and_then(|it| match it.session() {
            0 => Err(NOT_CONTROLLING),
            session => memory.write_value(argument, &session),
        }),
        TIOCSPGRP => any.and_then(|it| {
            check_background().map_err(|error| {
                if error.errno == EIO {
                    NOT_CONTROLLING
                } else {
                    error
                }
            })?;
            it.set_foreground(task, memory.read_value(argument)?)
        }),
        TIOCSCTTY => any.and_then(|it| it.acquire(task, number == 1)),
        TIOCNOTTY => visible.and_then(|it| match it.session() == task.pid() {
            true => {
                terminal::hang_up_if_leader(task.kernel, task.pid());
                Ok(())
            }
            false => Err(unsupported!(
                ENOTTY,
                "request, from a process that leads no session"
            )),
        }),
        TIOCGPTPEER => return Some(open_slave(task, master?, number)),
        TCFLSH | TCXONC | TCSBRK | TCSBRKP => {
            let end = end?;
            check_background().and_then(|()| end.command(request, number))
        }
        TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCSETA | TCSETAW | TCSETAF => {
            Err(check_background().err()?)
        }
        _ => return None,
    };
    Some(result.map(|()| 0))
}

fn open_slave(task: &Task, pty: &Pty, flags: u32) -> Result<u64> {
    let node = pty
        .node
        .get()
        .and_then(Weak::upgrade)
        .ok_or(error!(EIO, "the terminal has lost its name"))?;
    let file = OpenFile::open(
        task,
        node,
        flags & (O_ACCMODE | O_NOCTTY | O_NONBLOCK),
        Age::New,
    )?;
    task.files()
        .install(task, file, flags & O_CLOEXEC != 0)
        .map(descriptor)
}

/// What a child of `posix_spawn` does with every signal blocked, so it is never stopped for it.
pub fn take_foreground(task: &Task, fd: i32) -> Result<()> {
    let terminal = terminal_of(task, &*task.files().get(fd)?).ok_or(NOT_CONTROLLING)?;
    let group = task.kernel.processes.lock().entry(task.pid()).group;
    terminal.set_foreground(task, group)
}
