//! Memory on the fake machine, and a file that counts its use. Only tests have this module.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use bellows_abi::file_call::Allocation;
use bellows_abi::page::{PAGE_SIZE, PageRange, Perms};
use bellows_abi::policy::Tuning;
use bellows_base::buffer::at_most;
use bellows_base::errno::Result;
use bellows_base::error;
use bellows_base::rt::Mutex;
use bellows_fake::{Rig, Worker, switch};
use bellows_vm::{Kind, Placement};

use crate::{
    Backing, CacheBudget, Content, FilePages, Interrupted, Map, Memory, PageCache, Settings,
    UserAccess,
};

const SPAN_PAGES: usize = 1 << 16;

/// Programs' memory, and the machine beneath it.
pub fn memory(tuning: Tuning) -> (&'static Memory, &'static Rig) {
    let rig = &*Box::leak(Box::new(Rig::new(tuning, Worker::Prompt, SPAN_PAGES, 0)));
    let settings = Settings {
        total: SPAN_PAGES * PAGE_SIZE,
        is_long_lived: true,
        break_offset: 0,
        cache_budget: CacheBudget::within(tuning.commit_limit),
    };
    (Memory::new(rig.manager, &rig.program, rig, settings), rig)
}

impl Map {
    /// A writable mapping of `count` pages, anywhere.
    pub fn of(count: usize, backing: Backing) -> Self {
        Self {
            len: count * PAGE_SIZE,
            placement: Placement::Anywhere,
            perms: Perms::RW,
            kind: Kind::Dense,
            backing,
        }
    }

    /// The same, shared, of the start of a file.
    pub fn shared(count: usize, content: Arc<dyn Content>) -> Self {
        Self::of(
            count,
            Backing::SharedFile {
                content,
                offset: 0,
                may_write: true,
            },
        )
    }
}

type Copied<T> = core::result::Result<T, Interrupted>;

/// Lets `act` at each page's part of the `len` bytes, with its place among them.
fn each_part(
    rig: &Rig,
    address: usize,
    len: usize,
    access: Perms,
    mut act: impl FnMut(&mut [u8], Range<usize>),
) -> Copied<()> {
    let mut done = 0;
    while done < len {
        let (address, offset) = (address + done, (address + done) % PAGE_SIZE);
        let (page, part) = (
            PageRange::page_of(address).start(),
            (len - done).min(PAGE_SIZE - offset),
        );
        switch();
        let state = &mut *rig.fake.state();
        let act = |bytes: &mut [u8]| act(&mut bytes[offset..][..part], done..done + part);
        if state.access_bytes(page, access, act).is_none() {
            return Err(Interrupted {
                done,
                address,
                access,
            });
        }
        done += part;
    }
    Ok(())
}

impl UserAccess for Rig {
    fn read(&self, address: usize, into: &mut [u8]) -> Copied<()> {
        each_part(self, address, into.len(), Perms::READ, |part, place| {
            into[place].copy_from_slice(part)
        })
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Copied<()> {
        each_part(self, address, bytes.len(), Perms::WRITE, |part, place| {
            part.copy_from_slice(&bytes[place])
        })
    }

    fn copy(&self, to: usize, from: usize, len: usize) -> Copied<()> {
        let mut bytes = alloc::vec![0; len];
        let read = UserAccess::read(self, from, &mut bytes);
        let done = read.map_or_else(|it| it.done, |()| len);
        self.write(to, &bytes[..done]).and(read)
    }

    fn load(&self, address: usize) -> Copied<u32> {
        let mut word = [0; _];
        UserAccess::read(self, address, &mut word).map(|()| u32::from_ne_bytes(word))
    }

    fn compare_exchange(&self, address: usize, old: u32, new: u32) -> Copied<u32> {
        let mut found = [0; _];
        each_part(self, address, found.len(), Perms::WRITE, |part, _| {
            found.copy_from_slice(part);
            if found == old.to_ne_bytes() {
                part.copy_from_slice(&new.to_ne_bytes());
            }
        })?;
        Ok(u32::from_ne_bytes(found))
    }
}

/// A file system's side of a file.
pub struct File {
    pub bytes: Mutex<Vec<u8>>,
    pub reads: AtomicUsize,
    pub writes: AtomicUsize,
    /// Called during the next read, with no lock of this file's own.
    pub on_read: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    digest: Option<[u8; 32]>,
    cache: PageCache,
}

impl File {
    pub fn new(memory: &'static Memory, bytes: Vec<u8>) -> Arc<Self> {
        Self::with_digest(memory, bytes, None)
    }

    /// One of the image.
    pub fn of_image(memory: &'static Memory, bytes: Vec<u8>) -> Arc<Self> {
        let digest = blake3::hash(&bytes).into();
        Self::with_digest(memory, bytes, Some(digest))
    }

    fn with_digest(memory: &'static Memory, bytes: Vec<u8>, digest: Option<[u8; 32]>) -> Arc<Self> {
        Arc::new(Self {
            bytes: Mutex::new(bytes),
            reads: AtomicUsize::new(0),
            writes: AtomicUsize::new(0),
            on_read: Mutex::default(),
            digest,
            cache: PageCache::new(memory),
        })
    }

    pub fn pages(&self) -> FilePages<'_> {
        FilePages::of(self)
    }
}

impl Content for File {
    fn cache(&self) -> &PageCache {
        &self.cache
    }

    fn size(&self) -> Result<u64> {
        Ok(self.bytes.lock().len() as u64)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<usize> {
        self.reads.fetch_add(1, Relaxed);
        let on_read = self.on_read.lock().take();
        on_read.into_iter().for_each(|call| call());
        let bytes = self.bytes.lock();
        let rest = &bytes[at_most(offset, bytes.len())..];
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, offset: u64, new: &[u8]) -> Result<usize> {
        self.writes.fetch_add(1, Relaxed);
        let (mut bytes, start) = (self.bytes.lock(), at_most(offset, usize::MAX));
        let len = bytes.len().max(start + new.len());
        bytes.resize(len, 0);
        bytes[start..][..new.len()].copy_from_slice(new);
        Ok(new.len())
    }

    fn append(&self, new: &[u8]) -> Result<Range<u64>> {
        let start = self.size()?;
        Ok(start..start + self.write_at(start, new)? as u64)
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.bytes.lock().resize(at_most(size, usize::MAX), 0);
        Ok(())
    }

    fn allocate(&self, _: Allocation, _: Range<u64>) -> Result<()> {
        Err(error!(EOPNOTSUPP, "this file has no holes"))
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn digest(&self) -> Option<[u8; 32]> {
        self.digest
    }
}
