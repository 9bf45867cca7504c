//! A file or directory of a generated tree.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::file_call::{Access, Change, Removal, RenameMode, Status, Usage};
use bellows_abi::page::PAGE_SIZE;
use bellows_base::errno::{Error, Result};
use bellows_base::{FsCredentials, error};
use bellows_fs::attributes::now;
use bellows_fs::inode::{
    Directory, Inode, Kind, Link, NO_SUCH_FILE, NOT_A_DIRECTORY, NOT_A_LINK, New, Node,
    OTHER_MOUNT, Object, Place,
};
use bellows_fs::listing::Listing;
use bellows_task::Kernel;
use bellows_task::process::{describe, pids};
use linux_raw_sys::general::{CGROUP2_SUPER_MAGIC, S_IFDIR, S_IFLNK, S_IFREG};

use super::text::Snapshot;
use super::{Numbered, PROCESS, Shape, fixed, process};

pub const FIXED: Error = error!(EPERM, "a generated file cannot be changed");
const ROOT_INODE: u64 = 1;

pub struct Generated {
    kernel: &'static Kernel,
    shape: Shape,
    /// The process or thread that it is about, or 0.
    id: u32,
    device: u64,
    magic: u32,
    inode: u64,
    place: Place,
}

impl Generated {
    pub(super) fn root(kernel: &'static Kernel, shape: Shape, magic: u32) -> Arc<Self> {
        Arc::new(Self {
            shape,
            id: 0,
            kernel,
            device: kernel.vfs.new_device(),
            magic,
            inode: ROOT_INODE,
            place: Place::nowhere(),
        })
    }

    /// An FNV-1a hash of the path, so that a file has the same number at each lookup.
    fn inode_of(&self, name: &[u8]) -> u64 {
        const PRIME: u64 = 0x100_0000_01b3;
        let bytes = b"/".iter().chain(name);
        bytes.fold(self.inode, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(PRIME)
        })
    }

    fn snapshot(
        &self,
        generate: impl Fn(&Kernel, u32) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Object> {
        Ok(Object::Regular(Snapshot::take(
            self.kernel,
            Box::new(generate),
            self.id,
        )?))
    }

    /// The cgroup is a file system of its own to programs, which tell its version by `statfs`.
    fn is_in_cgroup(&self) -> bool {
        matches!(
            self.shape,
            Shape::Directory([("cgroup.controllers", _), ..], _)
        )
    }

    fn numbers(&self, numbered: Numbered) -> Result<Vec<u32>> {
        Ok(match numbered {
            Numbered::Processes => pids(self.kernel),
            Numbered::Processors => (0..).take(self.kernel.cpus).collect(),
            Numbered::Threads => process::find(self.kernel, self.id)?.threads,
            Numbered::Descriptors | Numbered::DescriptorInfos => {
                let files = process::find(self.kernel, self.id)?.files;
                let open = files.iter().flat_map(|files| files.open_descriptors());
                open.map(|(fd, _)| fd.cast_unsigned()).collect()
            }
        })
    }

    /// The shape and id of the entry with this number, if there is one.
    fn numbered(&self, numbered: Numbered, number: u32) -> Option<(Shape, u32)> {
        match numbered {
            Numbered::Processes => describe(self.kernel, number).map(|_| (fixed(PROCESS), number)),
            Numbered::Processors => {
                ((number as usize) < self.kernel.cpus).then_some((fixed(&[]), 0))
            }
            Numbered::Threads => {
                let is_there = describe(self.kernel, self.id)?.threads.contains(&number);
                is_there.then(|| (fixed(&PROCESS[1..]), number))
            }
            Numbered::Descriptors | Numbered::DescriptorInfos => {
                let shape = if matches!(numbered, Numbered::Descriptors) {
                    Shape::Descriptor
                } else {
                    Shape::DescriptorInfo
                };
                let fd = number.try_into().ok()?;
                let file = process::descriptor(self.kernel, self.id, fd).ok();
                file.map(|_| (shape(fd), self.id))
            }
        }
    }
}

impl Shape {
    fn mode(self) -> u32 {
        match self {
            Self::Directory(..) => S_IFDIR | 0o555,
            Self::File(_) | Self::DescriptorInfo(_) => S_IFREG | 0o444,
            Self::Link(_) | Self::OwnLink(_) => S_IFLNK | 0o777,
            Self::Descriptor(_) => S_IFLNK | 0o700,
            Self::OomAdjustment => S_IFREG | 0o644,
        }
    }
}

/// The number that `name` spells without a sign or leading zeros.
fn number_of(name: &[u8]) -> Option<u32> {
    let number: u32 = str::from_utf8(name).ok()?.parse().ok()?;
    (number.to_string().as_bytes() == name).then_some(number)
}

impl Inode for Generated {
    fn kind(&self) -> Kind {
        Kind::of(self.shape.mode())
    }

    fn process_id(&self) -> Option<u32> {
        matches!(self.shape, Shape::Directory([("task", _), ..], _)).then_some(self.id)
    }

    fn status(&self) -> Result<Status> {
        let links = match self.shape {
            // Programs count their threads by this.
            Shape::Directory(_, Some(Numbered::Threads)) => {
                2 + describe(self.kernel, self.id).map_or(0, |process| process.threads.len() as u64)
            }
            // For a directory, one link says that its subdirectories are not counted.
            _ => 1,
        };
        let thread = self.kernel.processes.lock().thread(self.id).ok().cloned();
        let [[_, user], [_, group]] = thread
            .map(|it| it.credentials().for_program())
            .unwrap_or_default();
        let now = now();
        Ok(Status {
            device: self.device,
            inode: self.inode,
            links,
            mode: self.shape.mode(),
            user,
            group,
            block_size: PAGE_SIZE as u64,
            accessed: now,
            modified: now,
            changed: now,
            ..Status::default()
        })
    }

    fn usage(&self) -> Result<Usage> {
        Ok(Usage {
            magic: if self.is_in_cgroup() {
                CGROUP2_SUPER_MAGIC
            } else {
                self.magic
            }
            .into(),
            block_size: PAGE_SIZE as u64,
            ..Usage::default()
        })
    }

    fn change(&self, _change: Change) -> Result<()> {
        Err(FIXED)
    }

    fn open(self: Arc<Self>, access: Access) -> Result<Object> {
        match self.shape {
            Shape::Directory(..) => Ok(Object::Directory(self)),
            Shape::File(_) | Shape::DescriptorInfo(_) if access != Access::Read => {
                Err(error!(EACCES, "the file is read-only"))
            }
            Shape::OomAdjustment => Ok(Object::Channel(Arc::new(super::oom::Adjustment::of(
                self.kernel,
                self.id,
            )?))),
            Shape::File(generate) => self.snapshot(generate),
            Shape::DescriptorInfo(fd) => {
                self.snapshot(move |kernel, id| process::fdinfo(kernel, id, fd))
            }
            Shape::Link(_) | Shape::OwnLink(_) | Shape::Descriptor(_) => {
                Err(error!(ELOOP, "a link cannot be opened"))
            }
        }
    }

    fn is_on_host(&self) -> bool {
        false
    }

    fn link(&self, by: &FsCredentials) -> Result<Link> {
        match self.shape {
            Shape::Link(target) => target(self.kernel, self.id),
            Shape::OwnLink(target) => Ok(Link::Path(target(by).into())),
            Shape::Descriptor(fd) => {
                process::descriptor(self.kernel, self.id, fd).map(Link::Direct)
            }
            _ => Err(NOT_A_LINK),
        }
    }

    fn label(&self) -> Option<Vec<u8>> {
        let (directory, name) = self.place.get()?;
        let mounts = self.kernel.vfs.mounts();
        mounts.path_of(&directory, Some(&name)).ok()
    }

    fn as_directory(self: Arc<Self>) -> Result<Arc<dyn Directory>> {
        match self.shape {
            Shape::Directory(..) => Ok(self),
            _ => Err(NOT_A_DIRECTORY),
        }
    }
}

impl Directory for Generated {
    fn place(&self) -> &Place {
        &self.place
    }

    fn lookup(self: Arc<Self>, name: &[u8]) -> Result<Option<Node>> {
        let Shape::Directory(entries, numbered) = self.shape else {
            return Err(NOT_A_DIRECTORY);
        };
        let found = (entries.iter())
            .find(|(known, _)| known.as_bytes() == name)
            .map(|&(_, shape)| (shape, self.id))
            .or_else(|| {
                let digits = name.strip_prefix(numbered?.prefix().as_bytes())?;
                self.numbered(numbered?, number_of(digits)?)
            });
        Ok(found.map(|(shape, id)| {
            let child = Arc::new(Self {
                shape,
                id,
                inode: self.inode_of(name),
                place: Place::nowhere(),
                ..*self
            });
            child.place.set(self, name);
            child as Node
        }))
    }

    fn list(self: Arc<Self>, into: &mut Listing) -> Result<()> {
        let Shape::Directory(entries, numbered) = self.shape else {
            return Err(NOT_A_DIRECTORY);
        };
        let mut add =
            |name: &str, mode| into.push(self.inode_of(name.as_bytes()), mode, name.as_bytes());
        for (name, shape) in entries {
            add(name, shape.mode())?;
        }
        let Some(numbered) = numbered else {
            return Ok(());
        };
        let format = match numbered {
            Numbered::Processes | Numbered::Threads | Numbered::Processors => S_IFDIR,
            Numbered::Descriptors => S_IFLNK,
            Numbered::DescriptorInfos => S_IFREG,
        };
        let numbers = self.numbers(numbered)?;
        (numbers.iter())
            .try_for_each(|number| add(&alloc::format!("{}{number}", numbered.prefix()), format))
    }

    fn create(self: Arc<Self>, _name: &[u8], _new: New<'_>) -> Result<Node> {
        Err(NO_SUCH_FILE)
    }

    fn add_link(self: Arc<Self>, _name: &[u8], _file: Node) -> Result<()> {
        Err(OTHER_MOUNT)
    }

    fn remove(self: Arc<Self>, _name: &[u8], _removal: Removal) -> Result<()> {
        Err(FIXED)
    }

    fn rename(self: Arc<Self>, _: &[u8], _: Node, _: &[u8], _: RenameMode) -> Result<()> {
        Err(FIXED)
    }

    fn sync(&self) -> Result<()> {
        Err(error!(EINVAL, "a generated file cannot be synced"))
    }
}
