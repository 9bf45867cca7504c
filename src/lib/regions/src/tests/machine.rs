//! One processor with several enclaves, and the files that they map.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

use crate::identity::{ATTRIBUTES, DATA, DEBUG, MEASUREMENT, SIGNER};
use crate::platform::{Area, Platform, Report, Target};
use crate::types::Result;
use crate::{Name, Owner, Permissions, Region};

pub const SOON: Duration = Duration::from_secs(60);
pub const NOW: Duration = Duration::ZERO;
const MAC: std::ops::Range<usize> = 400..432;

/// A file's memory, as the host has it.
pub struct Memory {
    words: Vec<AtomicU64>,
    seats: AtomicU32,
    /// The calls that would have left the enclave to wake a sleeper.
    pub wakes: AtomicU32,
    sleep: (Mutex<()>, Condvar),
    /// Keeps its inode from going to another file.
    _file: File,
}

impl Memory {
    pub fn area(self: &Arc<Self>) -> impl Area {
        Mapped(self.clone(), AtomicU32::new(0))
    }

    pub fn get(&self, offset: usize, len: usize) -> Vec<u8> {
        let words = &self.words[offset / 8..(offset + len).div_ceil(8)];
        words
            .iter()
            .flat_map(|word| word.load(SeqCst).to_le_bytes())
            .take(len)
            .collect()
    }

    /// The first word goes last, since a slot starts with its count.
    pub fn put(&self, offset: usize, bytes: &[u8]) {
        for (word, part) in self.words[offset / 8..].iter().zip(bytes.chunks(8)).rev() {
            word.store(
                u64::from_le_bytes(std::array::from_fn(|at| part.get(at).copied().unwrap_or(0))),
                SeqCst,
            );
        }
    }

    /// Says that the enclave in a seat has died.
    pub fn vacate(&self, seat: usize) {
        self.seats.fetch_and(!(1 << seat), SeqCst);
    }
}

struct Mapped(Arc<Memory>, AtomicU32);

impl Area for Mapped {
    fn len(&self) -> usize {
        self.0.words.len() * 8
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.0.get(offset, into.len()));
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.put(offset, bytes);
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0.words[offset / 8]
    }

    fn take_seat(&self, seat: usize) -> bool {
        let was_free = self.0.seats.fetch_or(1 << seat, SeqCst) >> seat & 1 == 0;
        self.1.fetch_or(u32::from(was_free) << seat, SeqCst);
        was_free
    }

    fn taken(&self, seats: u32) -> u32 {
        self.0.seats.load(SeqCst) & !self.1.load(SeqCst) & seats
    }

    fn wait(&self, offset: usize, seen: u64, timeout: Duration) {
        let mut sleeping = self.0.sleep.0.lock();
        if self.word(offset).load(SeqCst) == seen {
            self.0.sleep.1.wait_for(&mut sleeping, timeout);
        }
    }

    fn wake(&self, _: usize) {
        self.0.wakes.fetch_add(1, SeqCst);
        let _sleeping = self.0.sleep.0.lock();
        self.0.sleep.1.notify_all();
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.0.seats.fetch_and(!self.1.load(SeqCst), SeqCst);
    }
}

type Files = Arc<Mutex<HashMap<u64, Arc<Memory>>>>;

/// Its measurement and its signer are all one byte.
#[derive(Clone)]
pub struct Enclave {
    pub files: Files,
    pub measurement: u8,
    pub signer: u8,
    pub is_debuggable: bool,
    pub processor: u8,
}

impl Enclave {
    fn mac(&self, target: &[u8], report: &Report) -> [u8; 32] {
        blake3::keyed_hash(
            &[self.processor; 32],
            &[target, &report[..MAC.start]].concat(),
        )
        .into()
    }
}

impl Platform for Enclave {
    fn map(&self, file: &File, len: usize) -> Result<Arc<dyn Area>> {
        let mut files = self.files.lock();
        let memory = files
            .entry(file.metadata().unwrap().ino())
            .or_insert_with(|| {
                let words = (0..len / 8).map(|_| AtomicU64::new(0)).collect();
                Arc::new(Memory {
                    words,
                    seats: AtomicU32::new(0),
                    wakes: AtomicU32::new(0),
                    sleep: Default::default(),
                    _file: file.try_clone().unwrap(),
                })
            });
        Ok(Arc::new(Mapped(memory.clone(), AtomicU32::new(0))))
    }

    fn report(&self, target: &Target, data: &[u8; 64]) -> Result<Report> {
        let mut report = [0; _];
        report[MEASUREMENT].fill(self.measurement);
        report[SIGNER].fill(self.signer);
        report[ATTRIBUTES.start] = if self.is_debuggable { DEBUG } else { 0 };
        report[DATA].copy_from_slice(data);
        let mac = self.mac(&target[..32], &report);
        report[MAC].copy_from_slice(&mac);
        Ok(report)
    }

    fn verify(&self, report: &Report) -> bool {
        report[MAC] == self.mac(&[self.measurement; 32], report)
    }
}

/// The name of the enclave with this number. The owner has 0.
pub fn name(number: u8) -> Name {
    Name::measurement([1; 32], [number; 32])
}

pub struct Machine {
    folder: TempDir,
    pub files: Files,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            files: Files::default(),
        }
    }

    pub fn enclave(&self, measurement: u8) -> Enclave {
        Enclave {
            files: self.files.clone(),
            measurement,
            signer: 1,
            is_debuggable: false,
            processor: 0,
        }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("region")
    }

    pub fn create(&self, size: usize) -> Result<Owner> {
        Owner::create_on(Arc::new(self.enclave(0)), &self.path(), size)
    }

    pub fn map(&self, enclave: &Enclave) -> Result<Region> {
        Region::map_on(enclave, &self.path(), &name(0), NOW)
    }

    /// Shares the region with an enclave, which maps it. Seats are taken in order, from 1.
    pub fn join(&self, owner: &Owner, number: u8, maximum: Permissions) -> Region {
        owner.share(name(number), maximum).unwrap();
        self.map(&self.enclave(number)).unwrap()
    }

    pub fn memory(&self) -> Arc<Memory> {
        self.files.lock()[&self.path().metadata().unwrap().ino()].clone()
    }
}

/// Asserts that a call fails with an error of this pattern.
macro_rules! fails {
    ($call:expr, $error:pat) => {{
        let error = $call.err();
        assert!(matches!(error, Some($error)), "{error:?}");
    }};
}
pub(super) use fails;
