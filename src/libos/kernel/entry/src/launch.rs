//! Starting the job that the host asks for: a program, an export, or serving requests.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::{iter, mem};

use bellows_abi::call::{Ending, HostCall, Job, Launch, Program};
use bellows_abi::config::{Config, Manifest};
use bellows_abi::image::ImageKey;
use bellows_abi::image::ImageRoot;
use bellows_abi::policy::Policy;
use bellows_abi::serve_call::BOOT_TICKET;
use bellows_base::errno::Error;
use bellows_fs::Files;
use bellows_rt::heap::Account;
use bellows_rt::user::Context;
use bellows_rt::{Boot, executor, heap, host, logging, stall, thread};
use bellows_task::exec::{Cause, Command, LoadError, Role};
use bellows_task::process::{Credentials, INIT_PID};
use bellows_task::{Kernel, Task, ending, exec, process, signal, timer};
use linux_raw_sys::errno::{E2BIG, EACCES, EIO, ENOENT, ENOEXEC, ENOMEM, ENOTDIR, ETXTBSY};

use crate::boot::make_kernel;
use crate::claims::Claims;
use crate::mount::mount_all;
use crate::permit::{self, components};
use crate::secrets::Secrets;
use crate::serve::Server;
use crate::{serve, trap};

/// Why a program is not started.
pub struct Refusal {
    pub errno: u32,
    /// The cause and its remedy.
    pub why: String,
}

impl From<Error> for Refusal {
    fn from(Error { errno, reason }: Error) -> Self {
        let why = reason.into();
        Self { errno, why }
    }
}

/// Does the host's job on the main thread.
pub fn main(
    Boot {
        manifest,
        mut launch,
    }: Boot,
) -> ! {
    let Manifest {
        mut config, image, ..
    } = manifest;
    let job = mem::take(&mut launch.job);
    let server = &*Box::leak(Box::<Server>::default());
    let secrets = permit::check_job(&job, &config).and_then(|()| Secrets::fetch(&mut config));
    let claims = secrets.as_ref().ok().and_then(|secrets| secrets.claims);
    let kernel = make_kernel(config, &launch, server, matches!(job, Job::Serve), claims);
    let mounted = secrets.and_then(|secrets| {
        if let Job::Export(_) = job {
            kernel.vfs.stores.open_for_export();
            return mount(kernel, image, secrets.image_key.or(launch.image_key));
        }
        mount_for_programs(kernel, image, &launch, &secrets)
    });
    drop(launch);
    match job {
        Job::Run(program) => run(kernel, program, mounted, claims),
        Job::Export(job) => {
            mounted.unwrap_or_else(|why| refuse(kernel, "export", &text(&job.path), &why));
            let is_whole = kernel.vfs.export(&job, kernel.config.mounts.len());
            ending::report(kernel, Ending::Exited((!is_whole).into()))
        }
        Job::Serve => {
            mounted.unwrap_or_else(|why| {
                serve::refuse(BOOT_TICKET, EIO, format_args!("{why}"));
                ending::report(kernel, Ending::NotStarted)
            });
            begin(kernel, claims);
            server.serve(kernel)
        }
    }
}

/// What every job starts with: an open image, and the file systems.
fn mount(kernel: &'static Kernel, image: ImageRoot, key: Option<ImageKey>) -> Result<(), String> {
    let image = kernel
        .vfs
        .image
        .unlock(image, key)
        .map_err(|why| why.to_string())?;
    let mounted = mount_all(kernel, image.directory()).map(|mounts| kernel.vfs.set_mounts(mounts));
    mounted.map_err(|error| {
        let reason = error.reason;
        match error.errno {
            // A store or the image has given its own remedy.
            EIO => format!("mounting failed ({reason})"),
            _ => format!(
                "mounting failed ({reason}); check `mount` in Occlum.json and run `occlum build`"
            ),
        }
    })
}

/// The same, with the host's resolver files, the secrets and the working directory.
fn mount_for_programs(
    kernel: &'static Kernel,
    image: ImageRoot,
    launch: &Launch,
    secrets: &Secrets,
) -> Result<(), String> {
    mount(kernel, image, secrets.image_key.or(launch.image_key))?;
    kernel.vfs.adopt_occlum_settings().map_err(|error| format!("cannot take the settings in /opt/occlum/glibc/etc ({}); move them to /etc in the image", error.reason))?;
    kernel.vfs.adopt_resolver_files(&launch.resolver);
    secrets.provide(kernel.vfs, &kernel.config)?;
    let path = &kernel.config.working_directory;
    kernel
        .vfs
        .mounts()
        .make_directories(path)
        .map_err(|error| bad_working_directory(path, error).why)?;
    Ok(())
}

fn bad_working_directory(path: &str, Error { errno, reason }: Error) -> Refusal {
    let why = format!(
        "cannot enter {} ({reason}); check process.working_directory in Occlum.json",
        text(path.as_bytes())
    );
    Refusal { errno, why }
}

fn refuse(kernel: &Kernel, verb: &str, path: &str, why: &str) -> ! {
    logging::tell_user(format_args!("cannot {verb} {path}: {why}"));
    ending::report(kernel, Ending::NotStarted)
}

/// Marks the end of loading, and starts what programs need in the background.
fn begin(kernel: &'static Kernel, claims: Option<&'static Claims>) {
    stall::take_totals();
    host::require(HostCall::Started);
    executor::spawn(timer::serve(kernel)).detach();
    executor::spawn(kernel.memory.keep_cache_fresh()).detach();
    executor::spawn(kernel.memory.time_slices()).detach();
    if let Some(claims) = claims {
        executor::spawn(claims.keep_recorded(kernel)).detach();
    }
}

/// Runs the first thread of the first process. The last thread of all ends the run.
fn run(
    kernel: &'static Kernel,
    program: Program,
    mounted: Result<(), String>,
    claims: Option<&'static Claims>,
) -> ! {
    let path = text(&program.path);
    let (task, context) = mounted
        .and_then(|()| start(kernel, program))
        .unwrap_or_else(|why| refuse(kernel, "run", &path, &why));
    log::info!("process {} starts: {path}", task.process.pid);
    begin(kernel, claims);
    executor::spawn(signal::forward_from_host(kernel)).detach();
    trap::run(task, context);
    loop {
        thread::park(None);
    }
}

fn start(kernel: &'static Kernel, asked: Program) -> Result<(Task, Context), String> {
    let files = Files::new(kernel.vfs);
    files
        .open_streams()
        .map_err(|error| format!("cannot open the standard streams ({})", error.reason))?;
    heap::set_payer(Some(Account::new(None)));
    let program = load(asked, &files, &kernel.config).map_err(|refusal| refusal.why)?;
    Ok((
        process::start_first(kernel, files, &program),
        program.begin(),
    ))
}

/// Loads a program that has passed [`permit::check`].
pub fn load(asked: Program, files: &Files, config: &Config) -> Result<exec::Program, Refusal> {
    let directory = &config.working_directory;
    files
        .enter(directory)
        .map_err(|error| bad_working_directory(directory, error))?;
    let credentials = Credentials::of_user(&config.user);
    let name = first_argument(&asked.path, config);
    let command = Command {
        path: &asked.path,
        args: iter::once(name.to_vec()).chain(asked.args).collect(),
        env: environment(config, &asked.env),
        stack_size: config.process_stack_size,
        by: credentials.for_files(INIT_PID, INIT_PID),
        credentials,
    };
    exec::load(files, config, command).map_err(|error| Refusal {
        why: explain(&error, config),
        errno: Error::from(error).errno,
    })
}

/// `argv[0]`: the base name, as in Occlum. The default command's program gets its whole path, by
/// which a container's program may find its files.
fn first_argument<'a>(path: &'a [u8], config: &Config) -> &'a [u8] {
    match config.default_command.first() {
        Some(program) if program.as_bytes() == path => path,
        _ => components(path).last().unwrap_or_default(),
    }
}

/// `env.default`, overridden by those of the host's variables that `env.untrusted` names.
fn environment(config: &Config, from_host: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut env: Vec<Vec<u8>> = config
        .env_default
        .iter()
        .map(|e| e.as_bytes().into())
        .collect();
    for name in &config.env_untrusted {
        let prefix = [name.as_bytes(), b"="].concat();
        if let Some(entry) = from_host.iter().find(|entry| entry.starts_with(&prefix)) {
            env.retain(|default| !default.starts_with(&prefix));
            env.push(entry.clone());
        }
    }
    env
}

/// The cause of a failure to load, and its remedy.
fn explain(error: &LoadError, config: &Config) -> String {
    let path = text(&error.path);
    let file = match error.role {
        Role::Program => "it".into(),
        Role::Interpreter => format!("its interpreter {path}"),
        Role::Loader => format!("its loader {path}"),
    };
    let failure = match error.cause {
        Cause::Failed(failure) => failure,
        Cause::Foreign => {
            return format!("{file} is built for another architecture; use a build for x86-64");
        }
        Cause::OnHost => {
            return format!(
                "{file} is on a host mount, which is not trusted; use one in the image"
            );
        }
        Cause::FixedAddress(range) => {
            return format!(
                "{file} is linked at {range:?}, and that fixed address is not available; link it \
                 as a PIE (-pie)"
            );
        }
    };
    let reason = failure.reason;
    let raise = |key| format!("raise {key} in Occlum.json and run `occlum build`");
    match failure.errno {
        ENOENT | ENOTDIR => {
            format!("{file} is not in the image; run `occlum add {path}` and then `occlum build`")
        }
        EACCES => format!(
            "{file} is not executable ({reason}); name a regular file, `chmod +x` it under image/ \
             and run `occlum build`"
        ),
        ETXTBSY => format!("{file} is open for writing; wait until it is closed"),
        ENOEXEC => format!(
            "{file} is not a valid executable ({reason}); use an x86-64 ELF program or a `#!` script"
        ),
        ENOMEM if config.policy == Policy::Static => {
            format!(
                "{file} does not fit; {}",
                raise("resource_limits.user_space_max_size")
            )
        }
        ENOMEM => format!(
            "{file} does not fit ({reason}); {}",
            raise("resource_limits.edmm.commit_limit or user_space_max_size")
        ),
        E2BIG => format!(
            "{reason}; shorten them, or {}",
            raise("process.default_stack_size")
        ),
        errno => format!("{file} cannot be loaded: {reason} (errno {errno})"),
    }
}

/// A path as it can stand in one line.
pub fn text(path: &[u8]) -> String {
    String::from_utf8_lossy(path).escape_debug().collect()
}
