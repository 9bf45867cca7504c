//! The file actions of `posix_spawn`, in each C library's own layout.

use alloc::vec::Vec;
use core::mem::offset_of;

use bellows_abi::page::Perms;
use bellows_base::buffer::reserve;
use bellows_base::errno::{Error, Result};
use bellows_base::user::{UserAddr, address_in};
use bellows_base::{ensure, error};
use bellows_rt::user::Context;
use bellows_task::Task;
use linux_raw_sys::general as linux;
use linux_raw_sys::general::{F_SETFD, O_CLOEXEC};
use zerocopy::{FromBytes, IntoBytes};

use crate::args::Args;
use crate::table::dispatch;

/// It also ends a list that is a circle.
const MAX_ACTIONS: usize = 16384;
const UNKNOWN: Error = error!(EINVAL, "an unknown file action");

/// Descriptors and addresses are held as a system call takes them.
#[derive(Clone, Copy)]
pub enum Action {
    Close(u32),
    CloseFrom(u32),
    Duplicate {
        from: u32,
        to: u32,
    },
    Open(Open),
    EnterPath(u64),
    EnterOpen(u32),
    /// Puts the child's group in the foreground of this terminal.
    Foreground(u32),
}

#[derive(Clone, Copy)]
pub struct Open {
    fd: u32,
    path: u64,
    flags: u32,
    mode: u32,
}

impl Action {
    pub fn apply(self, child: &Task) -> Result<()> {
        let call = |number, [first, second, third]: [u64; 3]| {
            let args = Args([first, second, third, 0, 0, 0]);
            dispatch(child, &mut Context::default(), number, &args)
        };
        // As in both libraries, the descriptor need not be open.
        let close = |fd| _ = call(linux::__NR_close, [fd, 0, 0]);
        match self {
            Self::Close(fd) => close(fd.into()),
            Self::CloseFrom(fd) => {
                call(linux::__NR_close_range, [fd.into(), u32::MAX.into(), 0])?;
            }
            Self::Duplicate { from, to } if from == to => {
                call(linux::__NR_fcntl, [to.into(), F_SETFD.into(), 0])?;
            }
            Self::Duplicate { from, to } => {
                call(linux::__NR_dup2, [from.into(), to.into(), 0])?;
            }
            Self::Open(open) => {
                let (wanted, flags) = (u64::from(open.fd), u64::from(open.flags));
                close(wanted);
                let fd = call(linux::__NR_open, [open.path, flags, open.mode.into()])?;
                if fd != wanted {
                    call(linux::__NR_dup3, [fd, wanted, flags & u64::from(O_CLOEXEC)])?;
                    close(fd);
                }
            }
            Self::Foreground(fd) => crate::fs::terminal::take_foreground(child, fd.cast_signed())?,
            Self::EnterPath(path) => _ = call(linux::__NR_chdir, [path, 0, 0])?,
            Self::EnterOpen(fd) => _ = call(linux::__NR_fchdir, [fd.into(), 0, 0])?,
        }
        Ok(())
    }
}

fn push(actions: &mut Vec<Action>, action: Action) -> Result<()> {
    ensure!(
        actions.len() < MAX_ACTIONS,
        E2BIG,
        "more than 16,384 file actions"
    );
    reserve(actions, 1)?;
    actions.push(action);
    Ok(())
}

/// The start of glibc's `posix_spawn_file_actions_t`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct GlibcList {
    allocated: u32,
    used: u32,
    entries: u64,
}

/// A tag and a union, whose members these fields overlay.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct GlibcEntry {
    tag: u32,
    padding: u32,
    /// For `chdir`, the two are a path.
    descriptors: [u32; 2],
    path: u64,
    flags: u32,
    mode: u32,
}

pub fn from_glibc(task: &Task, list: UserAddr) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    let Some(list) = task.read_optional::<GlibcList>(list)? else {
        return Ok(actions);
    };
    for index in 0..list.used as usize {
        let address = address_in(list.entries).offset(index * size_of::<GlibcEntry>());
        let entry: GlibcEntry = task.memory().read_value(address)?;
        let [fd, to] = entry.descriptors;
        let action = match entry.tag {
            0 => Action::Close(fd),
            1 => Action::Duplicate { from: fd, to },
            2 => Action::Open(Open {
                fd,
                path: entry.path,
                flags: entry.flags,
                mode: entry.mode,
            }),
            3 => Action::EnterPath(zerocopy::transmute!(entry.descriptors)),
            4 => Action::EnterOpen(fd),
            5 => Action::CloseFrom(fd),
            6 => Action::Foreground(fd),
            _ => return Err(UNKNOWN),
        };
        push(&mut actions, action)?;
    }
    Ok(actions)
}

/// A node of musl's list. A path may follow it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct MuslNode {
    older: u64,
    newer: u64,
    tag: u32,
    fd: u32,
    from: u32,
    flags: u32,
    mode: u32,
    /// Where stock musl keeps the path itself.
    text: [u8; 4],
}

/// Occlum's musl puts a pointer after the node, where stock musl has the rest of the text.
fn musl_path(task: &Task, node: UserAddr) -> u64 {
    let memory = task.memory();
    let pointer = memory.read_value(node.offset(size_of::<MuslNode>())).ok();
    pointer
        .filter(|&pointer| memory.accessible(address_in(pointer), 1, Perms::READ) == 1)
        .unwrap_or(node.offset(offset_of!(MuslNode, text)).0 as u64)
}

/// `address` is that of the oldest node.
pub fn from_musl(task: &Task, mut address: UserAddr) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    while let Some(node) = task.read_optional::<MuslNode>(address)? {
        let action = match node.tag {
            1 => Action::Close(node.fd),
            2 => Action::Duplicate {
                from: node.from,
                to: node.fd,
            },
            3 => Action::Open(Open {
                fd: node.fd,
                path: musl_path(task, address),
                flags: node.flags,
                mode: node.mode,
            }),
            4 => Action::EnterPath(musl_path(task, address)),
            5 => Action::EnterOpen(node.fd),
            _ => return Err(UNKNOWN),
        };
        push(&mut actions, action)?;
        address = address_in(node.newer);
    }
    Ok(actions)
}
