//! Loading a program into a new address space.

mod elf;
mod script;
mod segments;
mod stack;

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::config::Config;
use bellows_abi::page::PageRange;
use bellows_base::errno::Error;
use bellows_base::{FsCredentials, error};
use bellows_fs::Files;
use bellows_fs::uses::Running;
use bellows_mm::{AddressSpace, Content, FilePages};
use bellows_rt::cpu;
use bellows_rt::cpu::VectorState;
use bellows_rt::user::Context;
use linux_raw_sys::errno::ENOEXEC;

use self::elf::Elf;
use self::script::Script;
use crate::process::Credentials;

/// How much of a file decides its format, and so the longest `#!` line.
const HEAD_SIZE: usize = 256;
/// The longest chain of scripts, as on Linux.
const MAX_SCRIPTS: usize = 5;

/// What to run. No string holds a NUL.
pub struct Command<'a> {
    pub path: &'a [u8],
    /// From `argv[0]` on.
    pub args: Vec<Vec<u8>>,
    pub env: Vec<Vec<u8>>,
    pub stack_size: usize,
    pub credentials: Credentials,
    /// Who looks up its path.
    pub by: FsCredentials,
}

/// A program that is ready for its first instruction.
pub struct Program {
    pub memory: Arc<AddressSpace>,
    pub layout: Arc<Layout>,
    /// The last part of the path that it was run by.
    pub name: Vec<u8>,
    entry: usize,
}

impl Program {
    /// Gives the calling thread the registers that a program starts with.
    pub fn begin(self) -> Context {
        let mut context = Context::default();
        context.registers.rip = self.entry as u64;
        context.registers.rsp = self.layout.stack_pointer as u64;
        VectorState::INITIAL.install(&mut context);
        cpu::set_fs_base(0);
        context
    }
}

/// How a program started.
pub struct Layout {
    /// Its ELF file.
    pub executable: Option<Running>,
    /// Strings that each end with a NUL.
    pub command_line: Vec<u8>,
    pub environment: Vec<u8>,
    pub stack: PageRange,
    pub stack_pointer: usize,
    /// The auxiliary vector, as far as it does not point into the stack.
    pub auxiliary: Vec<(u32, usize)>,
}

impl Layout {
    /// That of a zombie.
    pub fn empty() -> Self {
        Self {
            executable: None,
            command_line: Vec::new(),
            environment: Vec::new(),
            stack: PageRange::new(0, 0),
            stack_pointer: 0,
            auxiliary: Vec::new(),
        }
    }
}

/// Why a file takes part in a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The command names it.
    Program,
    /// A `#!` line names it.
    Interpreter,
    /// `PT_INTERP` names it.
    Loader,
}

/// Which file cannot be loaded, and why.
pub struct LoadError {
    pub path: Vec<u8>,
    pub role: Role,
    pub cause: Cause,
}

pub enum Cause {
    /// A malformed file gives ENOEXEC.
    Failed(Error),
    /// It is an ELF file, but not for x86-64.
    Foreign,
    /// The host could swap it for code of its own.
    OnHost,
    /// It is linked at addresses that cannot be had.
    FixedAddress(PageRange),
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<LoadError> for Error {
    fn from(LoadError { role, cause, .. }: LoadError) -> Self {
        match (cause, role) {
            (Cause::Foreign | Cause::Failed(Self { errno: ENOEXEC, .. }), Role::Loader) => {
                error!(ELIBBAD, "the loader is not an ELF file for x86-64")
            }
            (Cause::Failed(error), _) => error,
            (Cause::Foreign, _) => error!(ENOEXEC, "it is built for another architecture"),
            (Cause::OnHost, _) => error!(EACCES, "its interpreter is on a host mount"),
            (Cause::FixedAddress(_), _) => error!(ENOMEM, "its fixed address is not available"),
        }
    }
}

/// An open executable.
struct Source {
    /// Resolved.
    path: Vec<u8>,
    role: Role,
    content: Arc<dyn Content>,
    running: Running,
    /// Its first bytes, padded with zeros.
    head: [u8; HEAD_SIZE],
}

impl Source {
    fn open(files: &Files, by: &FsCredentials, path: &[u8], role: Role) -> Result<Self, LoadError> {
        let open = || {
            let file = files.open_executable(by, path)?;
            if file.on_host && role != Role::Program {
                return Err(Cause::OnHost);
            }
            let mut head = [0; HEAD_SIZE];
            FilePages::of(&*file.content).read(0, &mut head)?;
            Ok(Self {
                path: file.path,
                role,
                content: file.content,
                running: file.running,
                head,
            })
        };
        open().map_err(|cause| LoadError {
            path: path.into(),
            role,
            cause,
        })
    }

    /// Names this file as the cause of a failure.
    fn blame<T>(&self, result: Result<T, impl Into<Cause>>) -> Result<T, LoadError> {
        result.map_err(|cause| LoadError {
            path: self.path.clone(),
            role: self.role,
            cause: cause.into(),
        })
    }
}

/// Maps the program, its loader and its stack.
pub fn load(
    files: &Files,
    config: &Config,
    mut command: Command<'_>,
) -> Result<Program, LoadError> {
    let source = follow_scripts(files, &mut command)?;
    let elf = source.blame(Elf::parse(&source))?;
    let loader = match source.blame(elf.loader_path(&source))? {
        Some(path) => {
            let source = Source::open(files, &command.by, &path, Role::Loader)?;
            Some((source.blame(Elf::parse(&source))?, source))
        }
        None => None,
    };

    let memory = &AddressSpace::new(files.vfs.memory);
    let program = source.blame(segments::map(memory, &elf, &source.content))?;
    source.blame(memory.start_break(program.end, config.process_heap_size))?;
    let loader = loader
        .map(|(elf, source)| source.blame(segments::map(memory, &elf, &source.content)))
        .transpose()?;
    let auxiliary = stack::auxiliary(&program, loader.as_ref(), &command.credentials);
    let stack = source.blame(stack::map(memory, command.stack_size, elf.stack_perms()))?;
    let stack_pointer = source.blame(stack::fill(memory, stack, &command, &auxiliary))?;

    let joined = |strings: &[Vec<u8>]| {
        let bytes = strings.iter().flat_map(|string| string.iter().chain(&[0]));
        bytes.copied().collect()
    };
    let name = command.path.rsplit(|&byte| byte == b'/').next();
    Ok(Program {
        memory: memory.clone(),
        layout: Arc::new(Layout {
            executable: Some(source.running),
            command_line: joined(&command.args),
            environment: joined(&command.env),
            stack,
            stack_pointer,
            auxiliary,
        }),
        name: name.unwrap_or_default().into(),
        entry: loader.unwrap_or(program).entry,
    })
}

/// Opens the command's file or, for a script, its interpreter, whose arguments it then gets.
fn follow_scripts(files: &Files, command: &mut Command<'_>) -> Result<Source, LoadError> {
    let mut path = command.path.to_vec();
    let mut source = Source::open(files, &command.by, &path, Role::Program)?;
    for _ in 0..=MAX_SCRIPTS {
        let Some(script) = source.blame(Script::parse(&source.head))? else {
            return Ok(source);
        };
        let interpreter = script.interpreter.to_vec();
        let leading = [Some(script.interpreter), script.argument, Some(&path)];
        let replaced = ..command.args.len().min(1);
        command
            .args
            .splice(replaced, leading.into_iter().flatten().map(Vec::from));
        source = Source::open(files, &command.by, &interpreter, Role::Interpreter)?;
        path = interpreter;
    }
    source.blame(Err(error!(ELOOP, "scripts are nested more than 5 deep")))
}
