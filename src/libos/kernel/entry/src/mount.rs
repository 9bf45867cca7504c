//! The file systems that every job starts with.

use alloc::boxed::Box;
use alloc::sync::Arc;

use bellows_abi::config::MountKind;
use bellows_abi::image::Blob;
use bellows_base::errno::Result;
use bellows_fs::inode::{Directory, Provision};
use bellows_fs::{FileOwner, MemoryNode, Mounts, host, union};
use bellows_pseudo::attestation;
use bellows_pseudo::devices::Device;
use bellows_pseudo::proc;
use bellows_pseudo::pty::Multiplexer;
use bellows_rt::logging::tell_user;
use bellows_task::Kernel;

const PUBLIC: u32 = 0o755;
const ANYONE: u32 = 0o666;
const SCRATCH: u32 = 0o1777;

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

pub fn mount_all(kernel: &'static Kernel, image: Blob) -> Result<Mounts> {
    let (vfs, config) = (kernel.vfs, &kernel.config);
    let empty = |permissions| MemoryNode::empty_root(vfs, permissions);
    let mounts = Mounts::new(union::root(vfs, config, 0, "/", Some(image))?);

    let dev = empty(PUBLIC);
    for (name, device) in Device::ALL {
        dev.add_device(name, ANYONE, FileOwner::ROOT, Box::new(device))?;
    }
    let terminals = empty(PUBLIC);
    dev.add_device(
        "ptmx",
        ANYONE,
        FileOwner::ROOT,
        Box::new(Multiplexer::new(terminals.clone())),
    )?;
    for (name, target) in DEVICE_LINKS {
        dev.add_symlink(name, target)?;
    }
    attestation::add_to(&dev)?;
    mounts.mount("/dev", "devtmpfs", dev)?;
    mounts.mount("/dev/pts", "devpts", terminals)?;
    mounts.mount("/dev/shm", "tmpfs", empty(SCRATCH))?;
    mounts.mount("/proc", "proc", proc::proc_root(kernel))?;
    mounts.mount("/sys", "sysfs", proc::sys_root(kernel))?;
    let image = mounts.root().as_directory()?;
    if image.clone().lookup(b"tmp")?.is_none() {
        image.provide(b"tmp", Provision::Directory(SCRATCH))?;
    }

    for (index, mount) in config.mounts.iter().enumerate() {
        let (kind, root): (_, Result<Arc<dyn Directory>>) = match mount.kind {
            MountKind::Host { .. } => ("hostfs", host::root(vfs, index)),
            MountKind::Ram => ("tmpfs", Ok(empty(SCRATCH))),
            // One that cannot be opened has told the user why.
            MountKind::Store(store) => (
                "sefs",
                Ok(union::root(vfs, config, store, &mount.target, None)?),
            ),
        };
        root.and_then(|root| mounts.mount(&mount.target, kind, root))
            .inspect_err(|error| {
                tell_user(format_args!(
                    "cannot mount {}: {}; check `mount` in Occlum.json",
                    mount.target, error.reason
                ));
            })?;
    }
    Ok(mounts)
}
