//! A host in memory.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use bellows_store::{
    BLOCK_LEN, Error, Event, Host, LABEL_LEN, MAX_TRANSFER, MIN_CACHE_SIZE, OpenError, Options,
    Result, Store,
};
use fastrand::Rng;

pub const KEY: [u8; 16] = [7; 16];
pub const SMALL_CACHE: Options = cache_of(MIN_CACHE_SIZE);
pub const LARGE_CACHE: Options = cache_of(32 << 20);
pub const DEAD: Error = Error::Host(5);

const fn cache_of(cache_size: usize) -> Options {
    Options {
        cache_size,
        disk_size: None,
    }
}

#[derive(Default)]
pub struct State {
    /// The file as reads see it. It is empty if there is none.
    pub bytes: Vec<u8>,
    /// Each write since the last sync, with its offset and what was there before.
    unsynced: Vec<(usize, Vec<u8>, Vec<u8>)>,
    /// The writes and syncs left until every call fails.
    pub steps_left: Option<usize>,
    /// The most blocks that can be reserved.
    pub capacity: Option<u32>,
    /// Whether writes fail although their space was reserved, as on a copy-on-write disk.
    pub refuses_writes: bool,
    pub fails_syncs: bool,
    pub lacks_memory: bool,
    pub events: Vec<Event>,
    pub reads: usize,
    pub writes: usize,
    pub syncs: usize,
    /// The file that reads see, while `bytes` is the one that is to replace it.
    replaced: Option<Vec<u8>>,
    random: u64,
}

type Hook = Box<dyn FnOnce() + Send>;

#[derive(Clone, Default)]
pub struct Disk {
    state: Arc<Mutex<State>>,
    /// Runs in the next sync, as another thread might.
    during_sync: Arc<Mutex<Option<Hook>>>,
}

fn offset(block: u32) -> usize {
    block as usize * BLOCK_LEN
}

fn put(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..][..bytes.len()].copy_from_slice(bytes);
}

impl Disk {
    pub fn holding(bytes: Vec<u8>) -> Self {
        let disk = Self::default();
        disk.state().bytes = bytes;
        disk
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.state().bytes.clone()
    }

    pub fn try_mount(&self, options: Options) -> Result<Store<Self>, OpenError<Infallible>> {
        if self.state().bytes.is_empty() {
            return Ok(Store::new(self.clone(), &[1; LABEL_LEN], &KEY, options));
        }
        Store::open(self.clone(), |_| Ok(KEY), options)
    }

    pub fn mount(&self, options: Options) -> Store<Self> {
        self.try_mount(options).unwrap()
    }

    pub fn during_next_sync(&self, hook: impl FnOnce() + Send + 'static) {
        *self.during_sync.lock().unwrap() = Some(Box::new(hook));
    }

    /// Keeps, drops, tears or garbles each write that was not synced.
    pub fn lose_power(&self, rng: &mut Rng) {
        let state = &mut *self.state();
        if let Some(old) = state.replaced.take() {
            state.bytes = old;
            state.unsynced.clear();
        }
        for (at, _, before) in state.unsynced.iter().rev() {
            put(&mut state.bytes, *at, before);
        }
        for (at, mut bytes, _) in state.unsynced.drain(..) {
            let cut = rng.usize(..bytes.len());
            match rng.u8(..5) {
                0 => put(&mut state.bytes, at, &bytes),
                1 => put(&mut state.bytes, at, &bytes[..cut]),
                2 => put(&mut state.bytes, at + cut, &bytes[cut..]),
                3 => {
                    rng.fill(&mut bytes[cut..]);
                    put(&mut state.bytes, at, &bytes);
                }
                _ => {}
            }
        }
    }

    fn step(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if let Some(left) = &mut state.steps_left {
            *left = left.checked_sub(1).ok_or(DEAD)?;
        }
        Ok(state)
    }
}

impl Host for Disk {
    type Lock = spin::mutex::SpinMutex<()>;

    fn create(&self, content: &[u8]) -> Result<()> {
        self.step()?.bytes = content.to_vec();
        Ok(())
    }

    fn read(&self, block: u32, into: &mut [u8]) -> Result<()> {
        assert!(into.len() <= MAX_TRANSFER);
        let mut state = self.state();
        state.reads += 1;
        let file = state.replaced.as_ref().unwrap_or(&state.bytes);
        let found = file.get(offset(block)..offset(block) + into.len());
        into.copy_from_slice(found.ok_or(Error::Damaged)?);
        Ok(())
    }

    fn write(&self, block: u32, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= MAX_TRANSFER);
        let mut state = self.step()?;
        if state.refuses_writes {
            return Err(Error::Full);
        }
        state.writes += 1;
        let at = offset(block);
        let before = state.bytes.get(at..at + bytes.len()).unwrap_or_default();
        let record = (at, bytes.to_vec(), before.to_vec());
        state.unsynced.push(record);
        put(&mut state.bytes, at, bytes);
        Ok(())
    }

    fn reserve(&self, blocks: u32) -> Result<()> {
        let mut state = self.state();
        if state.capacity.is_some_and(|capacity| blocks > capacity) {
            return Err(Error::Full);
        }
        put(&mut state.bytes, offset(blocks), &[]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let hook = self.during_sync.lock().unwrap().take();
        hook.into_iter().for_each(|hook| hook());
        let mut state = self.step()?;
        if state.fails_syncs {
            return Err(DEAD);
        }
        state.syncs += 1;
        state.unsynced.clear();
        Ok(())
    }

    fn stage(&self) -> Result<()> {
        let mut state = self.step()?;
        state.replaced = Some(std::mem::take(&mut state.bytes));
        state.unsynced.clear();
        Ok(())
    }

    fn replace(&self) -> Result<()> {
        self.step()?.replaced = None;
        Ok(())
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        let mut state = self.state();
        state.random += 1;
        Rng::with_seed(state.random ^ state.bytes.len() as u64).fill(bytes);
    }

    fn has_memory_for(&self, _: usize) -> bool {
        !self.state().lacks_memory
    }

    fn tell(&self, event: Event) {
        self.state().events.push(event);
    }
}
