//! System calls as lines of text, in the manner of strace.

mod arguments;
mod constants;
mod signatures;

use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::{self, Display, Formatter};

use bellows_abi::call::TraceFilter;
use bellows_base::errno::{Error, Result};
use bellows_task::Task;
use syscalls::Errno;
use syscalls::x86_64::Sysno;

/// A call that has been served.
pub struct Call<'a> {
    pub task: &'a Task,
    pub number: u32,
    pub args: [u64; 6],
    pub result: Result<u64>,
}

/// A call's name, or else its number.
pub fn name(number: u32) -> String {
    Sysno::new(number as usize).map_or_else(|| format!("call {number}"), |call| call.name().into())
}

/// That of the process, which its threads may not have.
fn process_name(task: &Task) -> String {
    let leader = task
        .kernel
        .processes
        .lock()
        .entry(task.pid())
        .leader
        .clone();
    let name = leader.attributes.lock().name;
    String::from_utf8_lossy(&name).trim_end_matches('\0').into()
}

impl Call<'_> {
    pub fn passes(&self, filter: &TraceFilter) -> bool {
        let is_named = |word: String| filter.processes.iter().any(|it| it == word.as_bytes());
        (filter.calls.is_empty() || filter.calls.contains(&self.number))
            && !filter.except.contains(&self.number)
            && (filter.processes.is_empty()
                || is_named(self.task.pid().to_string())
                || is_named(process_name(self.task)))
    }
}

impl Display for Call<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (task, name) = (self.task, name(self.number));
        write!(f, "[pid {}<{}>", task.pid(), process_name(task))?;
        if task.tid != task.pid() {
            write!(f, " tid {}", task.tid)?;
        }
        write!(f, "] {name}(")?;
        for (index, letter) in signatures::of(&name).bytes().enumerate() {
            if self.is_used(letter, index) {
                f.write_str(if index == 0 { "" } else { ", " })?;
                self.write_argument(f, letter, index)?;
            }
        }
        match (self.result, &*name) {
            (Ok(_), "exit" | "exit_group" | "rt_sigreturn") => f.write_str(") = ?"),
            (Ok(value), "mmap" | "mremap" | "brk" | "shmat") => write!(f, ") = {value:#x}"),
            (Ok(value), _) => write!(f, ") = {}", value.cast_signed()),
            (Err(Error { errno, reason }), _) => match Errno::new(errno.cast_signed()).name() {
                Some(name) => write!(f, ") = -1 {name} ({reason})"),
                None => write!(f, ") = -1 errno {errno} ({reason})"),
            },
        }
    }
}
