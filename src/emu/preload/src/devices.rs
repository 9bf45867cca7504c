//! The open devices, and the descriptors and mappings that keep each alive.
//!
//! A descriptor of a device is really of an empty in-memory file. The device is found by that
//! file's identity, so duplicates need no tracking.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use bellows_emu::{Device, Stats};
use parking_lot::Mutex;
use rangemap::RangeMap;

use crate::abort_page;
use crate::settings::SETTINGS;

/// A file's device and inode numbers.
pub type FileId = (u64, u64);

struct Entry {
    file: FileId,
    device: Arc<Device>,
    /// The process that opened it. No other lets go of it: a `vfork` child shares this memory.
    owner: u32,
    has_descriptor: bool,
}

#[derive(Default)]
struct Registry {
    entries: Vec<Entry>,
    mappings: RangeMap<usize, FileId>,
    /// The owners and final counts of the enclaves that are gone.
    finished: Vec<(u32, Stats)>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
static ANY_OPENED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IN_REGISTRY: Cell<bool> = const { Cell::new(false) };
}

/// Whether a call can concern a device. It cannot if the registry itself makes it, as it may
/// through an allocator that maps memory.
pub fn in_use() -> bool {
    ANY_OPENED.load(SeqCst) && !IN_REGISTRY.get()
}

fn with_registry<T: Default>(action: impl FnOnce(&mut Registry) -> T) -> T {
    if !in_use() {
        return T::default();
    }
    IN_REGISTRY.set(true);
    let result = action(&mut REGISTRY.lock());
    IN_REGISTRY.set(false);
    result
}

impl Registry {
    fn device(&self, file: FileId) -> Option<Arc<Device>> {
        let entry = self.entries.iter().find(|entry| entry.file == file)?;
        Some(entry.device.clone())
    }

    /// Drops the devices that have neither a descriptor nor a mapping.
    fn sweep(&mut self) {
        let is_mapped = |file| self.mappings.iter().any(|(_, mapped)| *mapped == file);
        let unused = |entry: &mut Entry| !entry.has_descriptor && !is_mapped(entry.file);
        for entry in self.entries.extract_if(.., unused) {
            if SETTINGS.stats.is_some() {
                self.finished.push((entry.owner, entry.device.stats()));
            }
        }
    }
}

fn identity(metadata: &fs::Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Opens a device, which `file` stands for from now on.
pub fn open(file: &File) -> io::Result<()> {
    abort_page::prepare();
    let entry = Entry {
        file: identity(&file.metadata()?),
        device: Arc::new(Device::open(SETTINGS.options.clone())?),
        owner: std::process::id(),
        has_descriptor: true,
    };
    ANY_OPENED.store(true, SeqCst);
    with_registry(|registry| registry.entries.push(entry));
    Ok(())
}

pub fn find(file: FileId) -> Option<Arc<Device>> {
    with_registry(|registry| registry.device(file))
}

/// Notes that a descriptor of a device has been closed.
pub fn closed(file: FileId) {
    let Ok(descriptors) = fs::read_dir("/proc/self/fd") else {
        return;
    };
    let mut files = descriptors.flatten().flat_map(|fd| fs::metadata(fd.path()));
    if files.any(|other| identity(&other) == file) {
        return;
    }
    with_registry(|registry| {
        for entry in &mut registry.entries {
            entry.has_descriptor &= (entry.file, entry.owner) != (file, std::process::id());
        }
        registry.sweep();
    });
}

/// The parts of `range` that are mappings of devices, in order.
pub fn mappings_in(range: &Range<usize>) -> Vec<(Range<usize>, Arc<Device>)> {
    with_registry(|registry| {
        (registry.mappings.overlapping(range))
            .filter_map(|(mapping, &file)| {
                let part = mapping.start.max(range.start)..mapping.end.min(range.end);
                Some((part, registry.device(file)?))
            })
            .collect()
    })
}

/// Notes which device, if any, is now mapped over a range that is not empty.
pub fn set_mapping(range: Range<usize>, file: Option<FileId>) {
    with_registry(|registry| {
        match file {
            Some(file) => registry.mappings.insert(range, file),
            None => registry.mappings.remove(range),
        }
        registry.sweep();
    });
}

/// The counts of each enclave that this process has created: those that are gone, then the rest.
pub fn stats() -> Vec<Stats> {
    with_registry(|registry| {
        let live = (registry.entries.iter()).map(|entry| (entry.owner, entry.device.stats()));
        (registry.finished.iter().cloned().chain(live))
            .filter(|(owner, stats)| *owner == std::process::id() && stats.epc_peak_bytes != 0)
            .map(|(_, stats)| stats)
            .collect()
    })
}
