//! Making, naming and connecting sockets.

use alloc::sync::Arc;

use bellows_base::errno::Result;
use bellows_base::{ensure, error, unsupported};
use bellows_fs::{Direction, WOULD_BLOCK, block_on};
use bellows_net::endpoint::Endpoint;
use bellows_net::netlink::Netlink;
use bellows_net::unix::Unix;
use bellows_net::{Address, Socket, inet};
use bellows_task::Task;
use linux_raw_sys::errno::{EAGAIN, EALREADY, EINPROGRESS};
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK, POLLERR, POLLHUP, POLLOUT};
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SHUT_RDWR};

use super::{read_address, write_address};
use crate::args::Args;
use crate::fs::{descriptor, install_pair};

const KIND_BITS: u32 = 0xf;
/// Linux's `somaxconn`.
const MAX_BACKLOG: u32 = 4096;

/// `SOCK_CLOEXEC` and `SOCK_NONBLOCK` have the values of the `O_` flags.
fn check_flags(flags: u32) -> Result<()> {
    ensure!(
        flags & !(O_CLOEXEC | O_NONBLOCK) == 0,
        EINVAL,
        "unknown flags"
    );
    Ok(())
}

fn create(task: &Task, args: &Args) -> Result<Arc<dyn Socket>> {
    check_flags(args.uint(1) & !KIND_BITS)?;
    let (kind, protocol) = (args.uint(1) & KIND_BITS, args.uint(2));
    match args.uint(0) {
        AF_UNIX => Ok(Arc::new(Unix::new(
            &task.kernel.unix_sockets,
            kind,
            protocol,
        )?)),
        domain @ (AF_INET | AF_INET6) => inet::create(task.kernel.io, domain, kind, protocol),
        AF_NETLINK => Ok(Arc::new(Netlink::new(kind, protocol)?)),
        _ => Err(unsupported!(EAFNOSUPPORT, "family")),
    }
}

pub fn socket(task: &Task, args: &Args) -> Result<u64> {
    let flags = args.uint(1);
    let file = Endpoint::open(task.kernel.vfs, create(task, args)?, flags, None);
    task.files()
        .install(task, file, flags & O_CLOEXEC != 0)
        .map(descriptor)
}

pub fn socketpair(task: &Task, args: &Args) -> Result<()> {
    let flags = args.uint(1);
    if args.uint(0) != AF_UNIX {
        return create(task, args).and(Err(error!(EOPNOTSUPP, "only Unix sockets come in pairs")));
    }
    check_flags(flags & !KIND_BITS)?;
    let files = Unix::pair(
        &task.kernel.unix_sockets,
        task,
        flags & KIND_BITS,
        args.uint(2),
    )?
    .map(|socket| Endpoint::open(task.kernel.vfs, Arc::new(socket), flags, None));
    install_pair(task, files, flags & O_CLOEXEC != 0, args.addr(3))
}

/// The socket whose descriptor is the first argument.
fn subject(task: &Task, args: &Args) -> Result<Arc<dyn Socket>> {
    Ok(Endpoint::of(&*task.files().get(args.int(0))?)?
        .socket
        .clone())
}

pub fn bind(task: &Task, args: &Args) -> Result<()> {
    subject(task, args)?.bind(
        task,
        &read_address(task, args.addr(1), args.uint(2) as usize)?,
    )
}

pub fn listen(task: &Task, args: &Args) -> Result<()> {
    subject(task, args)?.listen(task, args.uint(1).min(MAX_BACKLOG))
}

pub fn shutdown(task: &Task, args: &Args) -> Result<()> {
    let (socket, how) = (subject(task, args)?, args.uint(1));
    ensure!(how <= SHUT_RDWR, EINVAL, "an unknown direction");
    socket.shutdown(how)
}

pub fn name(task: &Task, args: &Args, which: fn(&dyn Socket) -> Result<Address>) -> Result<()> {
    write_address(
        task,
        &which(&*subject(task, args)?)?,
        args.addr(1),
        args.addr(2),
    )
}

pub fn accept(task: &Task, args: &Args, flags: u32) -> Result<u64> {
    let file = task.files().get(args.int(0))?;
    check_flags(flags)?;
    let listener = Endpoint::of(&file)?;
    let (socket, address) = block_on(task, &file, Direction::Read, false, || {
        // Without a descriptor for it, the connection stays in the backlog.
        task.files().check_room(task)?;
        listener.socket.accept()
    })?;
    if !args.addr(1).is_null() {
        write_address(task, &address, args.addr(1), args.addr(2))?;
    }
    let accepted = Endpoint::open(task.kernel.vfs, socket, flags, Some(listener));
    task.files()
        .install(task, accepted, flags & O_CLOEXEC != 0)
        .map(descriptor)
}

pub fn connect(task: &Task, args: &Args) -> Result<()> {
    let file = task.files().get(args.int(0))?;
    let address = read_address(task, args.addr(1), args.uint(2) as usize)?;
    let socket = &Endpoint::of(&file)?.socket;
    let unfinished = match block_on(task, &file, Direction::Write, false, || {
        socket.connect(task, &address)
    }) {
        Err(error)
            if matches!(error.errno, EINPROGRESS | EALREADY) && file.flags() & O_NONBLOCK == 0 =>
        {
            error
        }
        result => return result,
    };
    let outcome = || match socket.poll() & (POLLOUT | POLLERR | POLLHUP) {
        0 => Err(WOULD_BLOCK),
        _ => socket.finish_connect(),
    };
    block_on(task, &file, Direction::Write, false, outcome).map_err(|error| {
        if error.errno == EAGAIN {
            unfinished
        } else {
            error
        }
    })
}
