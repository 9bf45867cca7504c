//! `occlum gdb`: starts the host's gdb, and serves it as a remote stub.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bellows_abi::call::Program;
use bellows_exec::{Client, Inspection};
use clap::Args;
use signal_hook::consts::SIGINT;

use crate::add::paths::under;
use crate::inspection::InspectionArgs;
use crate::instance::Instance;
use crate::run::{or_default, program};
use crate::terminal::report;

/// The stub follows children itself, so it must hear what gdb is told of that.
const SETUP: &str = r#"
set sysroot target:
set can-use-hw-watchpoints 0
define set hookpost-follow-fork-mode
  if $_gdb_setting_str("follow-fork-mode")[0] == 'c'
    monitor follow-fork-mode child
  else
    monitor follow-fork-mode parent
  end
end
"#;
/// How often it looks whether gdb has connected.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct GdbArgs {
    #[command(flatten)]
    inspection: InspectionArgs,
    /// Attach to this process of the running enclave; `occlum top` lists them
    #[arg(long, value_name = "PID", conflicts_with_all = ["core", "command"])]
    attach: Option<u32>,
    /// Open a core file or a crash report of the program, with the files in image/
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// Have gdb exit after its commands
    #[arg(long)]
    batch: bool,
    /// Have gdb read commands from a file, before those of --ex
    #[arg(short = 'x', value_name = "FILE")]
    scripts: Vec<PathBuf>,
    /// Have gdb run a command; it may be repeated
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<OsString>,
    /// The program's absolute path in the image, then its arguments [default: process.default_command]
    #[arg(trailing_var_arg = true, value_names = ["PATH", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

pub fn gdb(args: &GdbArgs) -> Result<ExitCode> {
    let instance = Instance::current()?;
    let program = match args.attach {
        Some(_) => None,
        None => {
            let enclave = instance.output()?.enclave()?;
            Some(program(or_default(
                args.command.clone(),
                &enclave.manifest().config.default_command,
            )?))
        }
    };
    let mut gdb = Command::new("gdb");
    gdb.arg("--quiet").args(args.batch.then_some("--batch"));
    if let Some((core, program)) = args.core.as_ref().zip(program.as_ref()) {
        let image = instance.image_folder();
        gdb.arg("-iex")
            .arg(joined("set sysroot ", image.as_os_str().as_bytes()));
        gdb.arg("--se")
            .arg(under(&image, OsStr::from_bytes(&program.path).as_ref()));
        gdb.arg("--core").arg(core);
        return finish(args.start(&mut gdb)?);
    }
    ensure!(
        program.is_some() || Client::is_running(&instance)?,
        "no enclave runs in this instance; name a program in place of --attach"
    );
    args.inspection.with_session(&instance, |session| {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let listener = connect(&mut gdb, folder.path()).context("cannot make a socket for gdb")?;
        gdb.arg("-ex").arg(match &program {
            Some(program) => joined("file target:", &escaped(&program.path)),
            None => format!("attach {}", args.attach.unwrap_or_default()).into(),
        });
        let mut child = args.start(&mut gdb)?;
        if let Some(stream) = accept(&listener, &mut child)?
            && let Err(error) = args.serve(&instance, stream, &session, program.unwrap_or_default())
        {
            report(&error);
        }
        finish(child)
    })
}

impl GdbArgs {
    fn start(&self, gdb: &mut Command) -> Result<Child> {
        for script in &self.scripts {
            gdb.arg("-x").arg(script);
        }
        for command in &self.ex {
            gdb.arg("-ex").arg(command);
        }
        // Ctrl-C is for gdb.
        signal_hook::flag::register(SIGINT, Arc::default())?;
        gdb.spawn()
            .context("cannot start gdb, which `apt install gdb` installs")
    }

    /// `default` is what `run` starts, as far as gdb names nothing else.
    fn serve(
        &self,
        instance: &Instance,
        stream: UnixStream,
        session: &Inspection,
        mut default: Program,
    ) -> Result<()> {
        let mut started = Vec::new();
        bellows_debug::gdb::serve(stream, session, &mut |path, args| {
            if !args.is_empty() {
                default.args = args;
            }
            let path = path.map_or_else(|| default.path.clone(), Vec::from);
            let client = self.inspection.connect(instance)?;
            let pid = client.hold(Program {
                path,
                ..default.clone()
            })?;
            started.push(client);
            Ok(pid)
        })
    }
}

fn joined(command: &str, argument: &[u8]) -> OsString {
    OsString::from_vec([command.as_bytes(), argument].concat())
}

/// A path as one word of a command of gdb's.
fn escaped(path: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| {
        (!byte.is_ascii_alphanumeric())
            .then_some(b'\\')
            .into_iter()
            .chain([byte])
    };
    path.iter().flat_map(escape).collect()
}

/// Listens in a private folder, and has gdb connect there first.
fn connect(gdb: &mut Command, folder: &Path) -> Result<UnixListener> {
    let (socket, setup) = (folder.join("socket"), folder.join("setup"));
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    fs::write(&setup, SETUP)?;
    gdb.arg("-x").arg(setup);
    gdb.arg("-ex").arg(joined(
        "target extended-remote ",
        socket.as_os_str().as_bytes(),
    ));
    Ok(UnixListener::bind(socket)?)
}

/// `None` if gdb has ended without connecting.
fn accept(listener: &UnixListener, gdb: &mut Child) -> Result<Option<UnixStream>> {
    listener.set_nonblocking(true)?;
    while gdb.try_wait()?.is_none() {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(PAUSE),
            accepted => return Ok(Some(accepted?.0)),
        }
    }
    Ok(None)
}

fn finish(mut gdb: Child) -> Result<ExitCode> {
    let status = gdb.wait()?;
    let code = status
        .code()
        .with_context(|| format!("gdb has ended with {status}"))?;
    Ok(code.to_le_bytes()[0].into())
}
