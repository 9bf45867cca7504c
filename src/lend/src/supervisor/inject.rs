//! Starts the runtime in a process that has just made an `exec`, before its first instruction.
//!
//! The process is made to map this executable's dynamic loader, which loads the rest.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, bail, ensure};
use bellows_abi::page::{PAGE_SIZE, page_floor};
use libc::user_regs_struct;
use object::elf::{PF_W, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};
use zerocopy::{FromBytes, IntoBytes};

use super::sys::{self, Event, Thread};
use super::{Supervisor, gone};
use crate::control::{Launch, MARKER};
use crate::restart::SYSCALL;

const STACK_LEN: usize = 1 << 20;
/// The code segment of a 64-bit process.
const LONG_MODE: u64 = 0x33;
/// The thread's one `rseq` area is the program's.
const TUNABLES: &[u8] = b"GLIBC_TUNABLES=glibc.pthread.rseq=0";
const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// A stopped process with a `syscall` at its instruction pointer.
struct Puppet<'a> {
    thread: Thread,
    memory: &'a File,
    registers: user_regs_struct,
    opened: Vec<usize>,
    ending: &'a mut Option<i32>,
}

/// Lets a thread run to the start or the end of a system call.
fn step(thread: Thread, ending: &mut Option<i32>) -> Result<()> {
    thread.resume_to_call(0);
    loop {
        match thread.poll() {
            None => sys::await_news(),
            Some(Event::Trapped) => return Ok(()),
            Some(Event::Ended(status)) => {
                *ending = Some(status);
                bail!(gone());
            }
            Some(Event::Signal(signal)) => thread.resume_to_call(signal),
            Some(_) => thread.resume_to_call(0),
        }
    }
}

impl Puppet<'_> {
    fn call(&mut self, number: i64, given: &[usize]) -> Result<usize> {
        let [rdi, rsi, rdx, r10, r8, r9] =
            std::array::from_fn(|at| given.get(at).map_or(0, |&it| it as u64));
        let rax = number.cast_unsigned();
        self.thread.set_registers(user_regs_struct {
            rax,
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..self.registers
        })?;
        step(self.thread, self.ending).and_then(|()| step(self.thread, self.ending))?;
        match self.thread.registers()?.rax.cast_signed() {
            error @ -4095..0 => {
                Err(std::io::Error::from_raw_os_error(i32::try_from(-error)?).into())
            }
            result => Ok(usize::try_from(result)?),
        }
    }

    fn map(
        &mut self,
        address: usize,
        len: usize,
        protection: i32,
        file: Option<(usize, usize)>,
    ) -> Result<usize> {
        let flags = libc::MAP_PRIVATE
            | if address == 0 { 0 } else { libc::MAP_FIXED }
            | file.map_or(libc::MAP_ANONYMOUS, |_| 0);
        let (fd, offset) = file.unwrap_or((usize::MAX, 0));
        self.call(
            libc::SYS_mmap,
            &[
                address,
                len,
                usize::try_from(protection)?,
                usize::try_from(flags)?,
                fd,
                offset,
            ],
        )
    }

    /// Pushes bytes and a NUL, and gives their address.
    fn push(&self, top: &mut usize, bytes: &[u8]) -> Result<usize> {
        *top = (*top - bytes.len() - 1) & !15;
        self.memory
            .write_all_at(&[bytes, &[0]].concat(), *top as u64)?;
        Ok(*top)
    }

    fn open(&mut self, top: &mut usize, path: &[u8], flags: i32) -> Result<usize> {
        let name = self.push(top, path)?;
        let fd = self
            .call(libc::SYS_open, &[name, usize::try_from(flags)?])
            .context("it cannot open the runtime's files")?;
        self.opened.push(fd);
        Ok(fd)
    }

    /// Maps a loader, and gives the entries of the auxiliary vector by which it runs as a command.
    fn map_loader(&mut self, top: &mut usize, path: &[u8]) -> Result<[(u64, usize); 4]> {
        let bytes = fs::read(std::ffi::OsStr::from_bytes(path))?;
        let elf = ElfFile64::<LE>::parse(&*bytes)?;
        let size = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let loads = || {
            elf.elf_program_headers()
                .iter()
                .filter(|it| it.p_type(LE) == PT_LOAD)
        };
        let end = |it: &ProgramHeader64<LE>| size(it.p_vaddr(LE) + it.p_memsz(LE));
        let base = self.map(
            0,
            loads().map(end).max().unwrap_or(0),
            libc::PROT_READ | libc::PROT_WRITE,
            None,
        )?;
        let fd = self.open(top, path, libc::O_RDONLY)?;
        for load in loads() {
            let (start, len, flags) = (
                base + size(load.p_vaddr(LE)),
                size(load.p_filesz(LE)),
                load.p_flags(LE),
            );
            let offset = size(load.p_offset(LE));
            if flags.contains(PF_W) {
                self.memory
                    .write_all_at(&bytes[offset..][..len], start as u64)?;
            } else {
                let protection = libc::PROT_READ
                    | if flags.contains(PF_X) {
                        libc::PROT_EXEC
                    } else {
                        0
                    };
                self.map(
                    page_floor(start),
                    len + start % PAGE_SIZE,
                    protection,
                    Some((fd, page_floor(offset))),
                )?;
            }
        }
        self.opened.pop();
        self.call(libc::SYS_close, &[fd])?;
        let header = elf.elf_header();
        Ok([
            (libc::AT_ENTRY, base + size(header.e_entry(LE))),
            (libc::AT_PHDR, base + size(header.e_phoff(LE))),
            (libc::AT_PHNUM, elf.elf_program_headers().len()),
            (libc::AT_BASE, 0),
        ])
    }

    /// Gives the runtime's first registers, and what it must know.
    fn load(
        &mut self,
        control: &File,
        auxv: &[[usize; 2]],
        blocked: u64,
    ) -> Result<(user_regs_struct, Launch)> {
        let own = ReadCache::new(File::open(OWN_EXECUTABLE)?);
        let elf = object::elf::FileHeader64::<LE>::parse(&own)?;
        let loader = elf
            .program_headers(LE, &own)?
            .iter()
            .find_map(|it| it.interpreter(LE, &own).ok()?);
        let loader = loader.context("this `occlum` is linked statically")?;

        let stack =
            self.map(0, 2 * STACK_LEN, libc::PROT_READ | libc::PROT_WRITE, None)? + STACK_LEN;
        let top = &mut (stack + STACK_LEN);
        let changes = self.map_loader(top, loader)?;
        let supervisor = std::process::id();
        let executable = self.open(
            top,
            format!("/proc/{supervisor}/exe").as_bytes(),
            libc::O_RDONLY,
        )?;
        let control = self.open(
            top,
            format!("/proc/{supervisor}/fd/{}", control.as_raw_fd()).as_bytes(),
            libc::O_RDWR,
        )?;
        let mut words = vec![3];
        for argument in [
            loader,
            format!("/proc/self/fd/{executable}").as_bytes(),
            &[MARKER.to_bytes(), format!("={control}").as_bytes()].concat(),
        ] {
            words.push(self.push(top, argument)?);
        }
        words.extend([0, self.push(top, TUNABLES)?, 0]);
        for &[key, value] in auxv {
            words.extend([
                key,
                changes
                    .iter()
                    .find(|it| it.0 == key as u64)
                    .map_or(value, |it| it.1),
            ]);
        }
        let rsp = self.push(top, words.as_bytes())? as u64;
        let [rip, original_rsp] = [self.registers.rip, self.registers.rsp].map(usize::try_from);
        let launch = Launch {
            rip: rip?,
            rsp: original_rsp?,
            blocked,
            executable,
            stack,
        };
        Ok((
            user_regs_struct {
                rip: changes[0].1 as u64,
                rsp,
                ..self.registers
            },
            launch,
        ))
    }
}

impl Supervisor {
    pub(super) fn inject(&mut self) -> Result<()> {
        let (thread, folder) = (self.program, format!("/proc/{}", self.program.0));
        self.memory = None;
        step(thread, &mut self.ending)?;
        let registers = thread.registers()?;
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("{folder}/mem"))
            .context("its memory is private")?;
        let auxv = fs::read(format!("{folder}/auxv"))?;
        let auxv: Vec<_> = auxv
            .as_chunks::<16>()
            .0
            .iter()
            .filter_map(|it| <[usize; 2]>::read_from_bytes(it).ok())
            .collect();
        let value = |key: u64| {
            auxv.iter()
                .find(|it| it[0] as u64 == key)
                .map_or(0, |it| it[1])
        };
        ensure!(registers.cs == LONG_MODE, "it is a 32-bit program");

        let (blocked, mut code) = (thread.blocked()?, SYSCALL);
        memory.read_exact_at(&mut code, registers.rip)?;
        let mut puppet = Puppet {
            thread,
            memory: &memory,
            registers,
            opened: Vec::new(),
            ending: &mut self.ending,
        };
        if gains_rights(&folder) && !rustix::process::geteuid().is_root() {
            self.is_traced = false;
            puppet.exec_untraced(&folder)?;
            bail!("it gains rights as it starts");
        }
        ensure!(value(libc::AT_SECURE) == 0, "it gains rights as it starts");
        ensure!(value(libc::AT_BASE) != 0, "it is linked statically");
        memory.write_all_at(&SYSCALL, registers.rip)?;
        thread.set_blocked(u64::MAX)?;
        let loaded = puppet.load(&self.control_file, &auxv, blocked);
        if loaded.is_err() {
            std::mem::take(&mut puppet.opened)
                .into_iter()
                .for_each(|fd| _ = puppet.call(libc::SYS_close, &[fd]));
            thread.set_blocked(blocked)?;
        }
        memory.write_all_at(&code, registers.rip)?;
        thread.set_registers(loaded.as_ref().map_or(registers, |it| it.0))?;
        self.control.launch.set(&loaded?.1);
        self.memory = Some(memory);
        Ok(())
    }
}

/// Whether its file is set-user-ID, set-group-ID or has capabilities, which Linux ignores under a tracer.
fn gains_rights(folder: &str) -> bool {
    let file = format!("{folder}/exe");
    fs::metadata(&file).is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || rustix::fs::getxattr(&file, "security.capability", &mut [0_u8; 64]).is_ok()
}

impl Puppet<'_> {
    /// Has the process make its `exec` again, on its own.
    fn exec_untraced(&mut self, folder: &str) -> Result<()> {
        let (rsp, mut count) = (self.registers.rsp, 0_u64);
        self.memory.read_exact_at(count.as_mut_bytes(), rsp)?;
        let path = fs::read_link(format!("{folder}/exe"))?;
        let rdi = self.push(&mut usize::try_from(rsp)?, path.as_os_str().as_bytes())? as u64;
        // If that fails, `ud2` ends it.
        self.memory
            .write_all_at(&[SYSCALL, [0x0f, 0x0b]].concat(), self.registers.rip)?;
        let rax = libc::SYS_execve.cast_unsigned();
        self.thread.set_registers(user_regs_struct {
            rax,
            rdi,
            rsi: rsp + 8,
            rdx: rsp + 8 * (count + 2),
            ..self.registers
        })?;
        self.thread.detach();
        Ok(())
    }
}
