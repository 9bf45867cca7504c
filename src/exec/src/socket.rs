//! The sockets in the instance: the server's, and one for each run.
//!
//! Whoever can write to the instance can replace the socket, change its mode, or make `run` a link.
//! So the file proves nothing: each side asks the kernel who the other is, no link in the socket's
//! place is followed, and a socket that answers is never removed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bellows_instance::Folder;
use bellows_instance::files::if_present;
use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::peer::is_same_user;

const FOLDER: &str = "run";
const SERVER_NAME: &str = "occlum_exec.sock";
/// What a run's has before and after the id of its process.
const RUN_NAME: [&str; 2] = ["occlum_run.", ".sock"];

/// That of the run in the process with this id, or else the server's.
fn name(run: Option<u32>) -> String {
    run.map_or(SERVER_NAME.into(), |pid| RUN_NAME.join(&pid.to_string()))
}

/// The ids in the names of runs' sockets, whether or not anyone listens.
fn named_runs(instance: &Folder) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(instance.root().join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|it| {
        it.file_name()
            .to_str()?
            .strip_prefix(RUN_NAME[0])?
            .strip_suffix(RUN_NAME[1])?
            .parse()
            .ok()
    })
}

fn is_stale(path: &Path) -> bool {
    connect_to(path).is_err_and(|error| error.kind() != ErrorKind::PermissionDenied)
}

/// The runs that listen, in order.
pub(crate) fn runs(instance: &Folder) -> Vec<u32> {
    let mut runs: Vec<_> = named_runs(instance)
        .filter(|&pid| !is_stale(&path(instance, Some(pid))))
        .collect();
    runs.sort_unstable();
    runs
}

/// Removes what killed runs have left.
pub(crate) fn remove_stale_runs(instance: &Folder) {
    for path in named_runs(instance)
        .map(|pid| path(instance, Some(pid)))
        .filter(|it| is_stale(it))
    {
        _ = fs::remove_file(path);
    }
}

/// A hold on a socket's name, which goes when this is dropped.
pub(crate) struct Name {
    folder: OwnedFd,
    name: String,
}

impl Drop for Name {
    fn drop(&mut self) {
        // What is left is stale, and the next `start` replaces it.
        _ = fs::remove_file(short_path(&self.folder).join(&self.name));
    }
}

/// Makes the socket, in place of any stale one.
pub(crate) fn listen(instance: &Folder, run: Option<u32>) -> Result<(UnixListener, Name)> {
    let (name, run) = (name(run), instance.root().join(FOLDER));
    let listen = || {
        fs::create_dir_all(&run)?;
        let folder = pin(&run, OFlags::DIRECTORY)?;
        let path = short_path(&folder).join(&name);
        ensure!(
            connect_to(&path).is_err(),
            "another server is listening there; stop it, or remove that file"
        );
        if_present(fs::remove_file(&path))?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        // The file gets the socket's mode, so it is never open to others.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok((
            socket.into(),
            Name {
                folder,
                name: name.clone(),
            },
        ))
    };
    listen().with_context(|| format!("cannot listen on {}", run.join(&name).display()))
}

/// Connects to a server of this user's.
pub(crate) fn connect(instance: &Folder, run: Option<u32>) -> Result<UnixStream> {
    let not_ours = "it belongs to another user; run this command as that user";
    let stream = match connect_to(&path(instance, run)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(error).context(not_ours)?
        }
        other => other?,
    };
    ensure!(is_same_user(&stream), not_ours);
    Ok(stream)
}

pub(crate) fn path(instance: &Folder, run: Option<u32>) -> PathBuf {
    instance.root().join(FOLDER).join(name(run))
}

/// What tells a folder from every other, by whatever path it is reached.
pub(crate) fn identity(folder: &Path) -> io::Result<(u64, u64)> {
    let found = File::from(pin(folder, OFlags::DIRECTORY)?).metadata()?;
    Ok((found.dev(), found.ino()))
}

fn connect_to(path: &Path) -> io::Result<UnixStream> {
    let file = pin(path, OFlags::NOFOLLOW)?;
    UnixStream::connect(short_path(&file))
}

fn pin(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// A socket's address holds only 107 bytes, which the instance's own path may exceed.
fn short_path(pinned: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", pinned.as_raw_fd()).into()
}
