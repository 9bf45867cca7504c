//! Loading a program into an empty address space.

mod elf;
mod script;
mod segments;
mod stack;

use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::config::Config;
use bellows_abi::page::PageRange;
use bellows_rt::cpu::VectorState;
use bellows_rt::user::Context;

use self::elf::Elf;
use self::script::Script;
use crate::errno::{Error, error};
use crate::fs::Files;
use crate::mm::{AddressSpace, Content};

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
}

/// A program that is ready for its first instruction, on the thread that loaded it.
pub struct Program {
    /// The resolved path of its ELF file.
    pub path: Vec<u8>,
    pub context: Context,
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

/// An open executable.
struct Source {
    /// Resolved.
    path: Vec<u8>,
    role: Role,
    content: Arc<dyn Content>,
    /// Its first bytes, padded with zeros.
    head: [u8; HEAD_SIZE],
}

impl Source {
    fn open(files: &Files, path: &[u8], role: Role) -> Result<Self, LoadError> {
        let open = || {
            let file = files.open_executable(path)?;
            if file.on_host && role != Role::Program {
                return Err(Cause::OnHost);
            }
            let mut head = [0; HEAD_SIZE];
            file.content.read_at(0, &mut head)?;
            Ok(Self {
                path: file.path,
                role,
                content: file.content,
                head,
            })
        };
        open().map_err(|cause| LoadError {
            path: path.into(),
            role,
            cause,
        })
    }

    /// Lays a failure at this file's door.
    fn blame<T>(&self, result: Result<T, impl Into<Cause>>) -> Result<T, LoadError> {
        result.map_err(|cause| LoadError {
            path: self.path.clone(),
            role: self.role,
            cause: cause.into(),
        })
    }
}

/// Maps the program, its loader and its stack. A failure may leave some of them in `memory`.
pub fn load(
    files: &Files,
    memory: &Arc<AddressSpace>,
    config: &Config,
    mut command: Command<'_>,
) -> Result<Program, LoadError> {
    let source = follow_scripts(files, &mut command)?;
    let elf = source.blame(Elf::parse(&source))?;
    let loader = match source.blame(elf.loader_path(&source))? {
        Some(path) => {
            let source = Source::open(files, &path, Role::Loader)?;
            Some((source.blame(Elf::parse(&source))?, source))
        }
        None => None,
    };

    let program = source.blame(segments::map(memory, &elf, &source.content))?;
    source.blame(memory.start_break(program.end, config.process_heap_size))?;
    let loader = loader
        .map(|(elf, source)| source.blame(segments::map(memory, &elf, &source.content)))
        .transpose()?;
    let auxiliary = stack::auxiliary(&program, loader.as_ref());
    let stack = source.blame(stack::map(
        memory,
        config.process_stack_size,
        elf.stack_perms(),
    ))?;
    let stack_pointer = source.blame(stack::fill(memory, stack, &command, &auxiliary))?;

    let mut context = Context::default();
    context.registers.rip = loader.unwrap_or(program).entry as u64;
    context.registers.rsp = stack_pointer as u64;
    VectorState::INITIAL.install(&mut context);
    bellows_rt::cpu::set_fs_base(0);
    Ok(Program {
        path: source.path,
        context,
    })
}

/// Opens the command's file or, for a script, its interpreter, whose arguments it then gets.
fn follow_scripts(files: &Files, command: &mut Command<'_>) -> Result<Source, LoadError> {
    let mut path = command.path.to_vec();
    let mut source = Source::open(files, &path, Role::Program)?;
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
        source = Source::open(files, &interpreter, Role::Interpreter)?;
        path = interpreter;
    }
    source.blame(Err(error!(ELOOP, "scripts are nested more than 5 deep")))
}
