//! Who can use the socket, and what becomes of one that has been changed.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Uid, geteuid};

use super::{SOCKET, Served, refused};

/// A descriptor, and a path through it that fits a socket's address.
fn pin(path: &Path) -> (OwnedFd, String) {
    let fd = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let short = format!("/proc/self/fd/{}", fd.as_raw_fd());
    (fd, short)
}

/// Puts a listener of the test's own in the socket's place.
fn stand_in(app: &Served) -> UnixListener {
    fs::remove_file(app.path(SOCKET)).unwrap();
    let (_folder, short) = pin(&app.path("run"));
    UnixListener::bind(format!("{short}/occlum_exec.sock")).unwrap()
}

fn as_nobody<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
            work()
        });
        other.join().unwrap()
    })
}

fn all_said(mut stream: UnixStream) -> Vec<u8> {
    let mut said = Vec::new();
    stream.read_to_end(&mut said).unwrap();
    said
}

#[test]
fn another_user_is_refused_at_either_end() {
    let app = Served::built();
    app.script(r#"umask 0; "$OCCLUM" start"#).success();
    let mode = fs::metadata(app.path(SOCKET)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    if !geteuid().is_root() {
        return eprintln!("SKIPPED the rest: only root can act as another user");
    }
    let (_socket, short) = pin(&app.path(SOCKET));
    let error = as_nobody(|| UnixStream::connect(&short)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    fs::set_permissions(app.path(SOCKET), Permissions::from_mode(0o666)).unwrap();
    assert_eq!(
        all_said(as_nobody(|| UnixStream::connect(&short)).unwrap()),
        b""
    );

    // A listener belongs to whoever last called `listen`.
    let listener = stand_in(&app);
    as_nobody(|| rustix::net::listen(&listener, 1)).unwrap();
    refused(&app.shell(":"), "another user");
    assert_eq!(all_said(listener.accept().unwrap().0), b"");
}

#[test]
fn a_client_in_another_pid_namespace_is_served() {
    let app = Served::started();
    if app.script("unshare --pid --fork true").status != 0 {
        return eprintln!("SKIPPED: this user cannot make a pid namespace");
    }
    let outcome = app.script(r#"unshare --pid --fork "$OCCLUM" exec /bin/sh -c 'exit 7'"#);
    assert_eq!(outcome.status, 7, "{}", outcome.stderr);
}

#[test]
fn another_version_is_refused_at_either_end() {
    let app = Served::started();
    let (_socket, short) = pin(&app.path(SOCKET));
    for words in [
        &b"BELLOWS-EXEC\x04\0\0\0"[..],
        b"BELLOWS-EXEC\x03\0\0\0\xff\xff\xff\xff",
    ] {
        let mut client = UnixStream::connect(&short).unwrap();
        client.write_all(words).unwrap();
        assert!(all_said(client).starts_with(b"BELLOWS-EXEC\x03\0\0\0"));
    }
    app.shell(":").success();

    let listener = stand_in(&app);
    let client = app.spawn("exec", &["/bin/true"]);
    let (mut server, _) = listener.accept().unwrap();
    server.write_all(b"BELLOWS-EXEC\x04\0\0\0").unwrap();
    refused(&client.finish(), "version 4");
    assert_eq!(all_said(server), b"");
}

#[test]
fn a_server_whose_socket_is_removed_is_still_stopped() {
    let app = Served::started();
    let program = app.background("echo ready; exec sleep 1000");
    fs::remove_file(app.path(SOCKET)).unwrap();
    assert_eq!(app.status(), "running");
    refused(&app.shell(":"), "occlum stop");
    refused(&app.occlum("start", &[]), "already running");
    fs::remove_file(app.path(".__occlum_status")).unwrap();
    app.stop(&[]);
    assert_eq!(program.finish().status, 143);
}

#[test]
fn links_in_the_instance_lead_no_command_to_another_server() {
    let [app, other] = [(); 2].map(|()| Served::started());
    fs::remove_file(app.path(SOCKET)).unwrap();
    symlink(other.path(SOCKET), app.path(SOCKET)).unwrap();
    refused(&app.shell(":"), "cannot reach the server");

    fs::rename(app.path("run"), app.path("old")).unwrap();
    symlink(other.path("run"), app.path("run")).unwrap();
    refused(&app.shell(":"), "another instance");
    app.stop(&[]);
    refused(&app.occlum("start", &[]), "another server is listening");
    other.shell(":").success();
}

#[test]
fn the_instances_path_may_exceed_a_sockets_address() {
    let app = Served::built();
    let script = format!(
        r#"
        mkdir ../{0}; cp -a . ../{0}/app; cd ../{0}/app
        "$OCCLUM" start; trap '"$OCCLUM" stop' EXIT
        test -S run/occlum_exec.sock
        "$OCCLUM" exec /bin/sh -c 'echo inside'"#,
        "long".repeat(60)
    );
    let outcome = app.script(&script).success();
    assert_eq!(
        outcome.stdout,
        "server is running.\ninside\nserver stopped.\n"
    );
}
