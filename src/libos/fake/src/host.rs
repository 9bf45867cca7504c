//! A host in memory, with one folder of regular files and one store. Other calls fail with ENOSYS.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bellows_abi::call::HostCall;
use bellows_abi::file_call::{FileCall, Handle, NewKind, Status};
use bellows_abi::store_call::{BLOCK_LEN, Operation};
use linux_raw_sys::errno::{EBADF, ENOENT, ENOSYS};
use linux_raw_sys::general::{S_IFDIR, S_IFREG};
#[cfg(feature = "shuttle")]
use shuttle::thread_local;
use zerocopy::{FromZeros, IntoBytes};

use crate::{switch, thread};

thread_local! {
    static CURRENT: RefCell<Option<Host>> = const { RefCell::new(None) };
}

/// A handle to the host. Clones share it.
#[derive(Clone, Default)]
pub struct Host(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By name. A file's inode number is two more than its index.
    files: Vec<(Vec<u8>, Vec<u8>)>,
    /// The index of each handle's file, or `None` for the folder.
    handles: BTreeMap<Handle, Option<usize>>,
    store: Option<Vec<u8>>,
    synced_store: Option<Vec<u8>>,
    writes: usize,
    write_error: Option<u32>,
}

type Answer = Result<u64, u32>;

impl Host {
    /// Makes it the one that hears the calling thread's host calls.
    pub fn attach(&self) {
        CURRENT.with(|it| it.replace(Some(self.clone())));
    }

    pub(crate) fn current() -> Self {
        CURRENT
            .with(|it| it.borrow().clone())
            .expect("the thread has a host")
    }

    /// Starts a thread that is attached to it.
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> thread::JoinHandle<T> {
        let host = self.clone();
        thread::spawn(move || {
            host.attach();
            body()
        })
    }

    /// Lets `act` at a file of the folder, as another process of the host. It is made if need be.
    pub fn with_file<T>(&self, name: &str, act: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut state = self.state();
        let index = state
            .find(name.as_bytes())
            .unwrap_or_else(|| state.add(name.as_bytes()));
        act(&mut state.files[index].1)
    }

    /// The bytes of the store's file.
    pub fn store(&self) -> Vec<u8> {
        self.state().store.clone().unwrap_or_default()
    }

    /// How many writes it has served, to files and to the store.
    pub fn writes(&self) -> usize {
        self.state().writes
    }

    /// How many handles the enclave holds.
    pub fn handles(&self) -> usize {
        self.state().handles.len()
    }

    /// Has every write to a file fail with `errno`, or none.
    pub fn fail_writes(&self, errno: Option<u32>) {
        self.state().write_error = errno;
    }

    /// The host after a power failure that has undone all the store's writes since its last sync.
    #[must_use]
    pub fn after_power_failure(&self) -> Self {
        let store = self.state().synced_store.clone();
        let state = State {
            synced_store: store.clone(),
            store,
            ..State::default()
        };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn serve(&self, call: HostCall, input: &[u8], output: &mut [u8]) -> Answer {
        switch();
        match call {
            HostCall::File(call) => self.state().serve_file(call, input, output),
            HostCall::Store(call) => self.state().serve_store(call.operation, input, output),
            _ => Err(ENOSYS),
        }
    }
}

impl State {
    fn find(&self, name: &[u8]) -> Option<usize> {
        self.files.iter().position(|(other, _)| other == name)
    }

    fn add(&mut self, name: &[u8]) -> usize {
        self.files.push((name.into(), Vec::new()));
        self.files.len() - 1
    }

    fn file(&mut self, handle: Handle) -> Result<&mut Vec<u8>, u32> {
        let index = self.handles.get(&handle).copied().flatten().ok_or(EBADF)?;
        Ok(&mut self.files[index].1)
    }

    fn hold(&mut self, handle: Handle, file: Option<usize>, output: &mut [u8]) -> Answer {
        self.handles.insert(handle, file);
        let status = Status {
            inode: file.map_or(1, |index| index as u64 + 2),
            links: 1,
            mode: file.map_or(S_IFDIR, |_| S_IFREG) | 0o777,
            size: file.map_or(0, |index| self.files[index].1.len() as u64),
            ..Status::new_zeroed()
        };
        output.copy_from_slice(status.as_bytes());
        Ok(0)
    }

    fn serve_file(&mut self, call: FileCall, input: &[u8], output: &mut [u8]) -> Answer {
        match call {
            FileCall::Root { new, .. } => return self.hold(new, None, output),
            FileCall::Lookup { new, .. } => {
                let index = self.find(input).ok_or(ENOENT)?;
                return self.hold(new, Some(index), output);
            }
            FileCall::Create {
                new,
                kind: NewKind::File,
                ..
            } => {
                let index = self.add(input.strip_suffix(b"\0").unwrap_or(input));
                return self.hold(new, Some(index), output);
            }
            FileCall::Status(handle) => {
                let file = *self.handles.get(&handle).ok_or(EBADF)?;
                return self.hold(handle, file, output);
            }
            FileCall::Read {
                handle,
                offset: Some(offset),
                len,
            } => {
                return Ok(read(
                    self.file(handle)?,
                    position(offset),
                    &mut output[..len],
                ));
            }
            FileCall::Write {
                handle,
                offset: Some(offset),
                len,
            } => {
                self.write_error.map_or(Ok(()), Err)?;
                self.writes += 1;
                write(self.file(handle)?, position(offset), input);
                return Ok(len as u64);
            }
            FileCall::Resize { handle, size } => self.file(handle)?.resize(position(size), 0),
            FileCall::Open { handle, .. } | FileCall::Sync(handle) => _ = self.file(handle)?,
            FileCall::Close(handle) => _ = self.handles.remove(&handle).ok_or(EBADF)?,
            _ => return Err(ENOSYS),
        }
        Ok(0)
    }

    fn serve_store(&mut self, operation: Operation, input: &[u8], output: &mut [u8]) -> Answer {
        let at = |block: u32| block as usize * BLOCK_LEN;
        match (operation, &mut self.store) {
            (Operation::Exists, store) => return Ok(store.is_some().into()),
            (Operation::Attach { .. } | Operation::Stage | Operation::Replace, _) => {
                return Err(ENOSYS);
            }
            (Operation::Room, _) => return Ok(1 << 20),
            (Operation::Create { .. }, store) => {
                *store = Some(input.into());
                self.synced_store = Some(input.into());
            }
            (_, None) => return Err(ENOENT),
            (Operation::Read { block, len }, Some(file)) => {
                return Ok(read(file, at(block), &mut output[..len]));
            }
            (Operation::Write { block, .. }, Some(file)) => {
                self.writes += 1;
                write(file, at(block), input);
            }
            (Operation::Reserve { blocks }, Some(file)) => {
                file.resize(file.len().max(at(blocks)), 0)
            }
            (Operation::Publish, Some(file)) => {
                file[..BLOCK_LEN].copy_from_slice(input);
                self.synced_store = Some(file.clone());
                file[BLOCK_LEN..][..BLOCK_LEN].copy_from_slice(input);
                self.writes += 2;
            }
            (Operation::Sync, Some(file)) => self.synced_store = Some(file.clone()),
        }
        Ok(0)
    }
}

fn position(offset: u64) -> usize {
    offset.try_into().unwrap()
}

fn read(file: &[u8], at: usize, into: &mut [u8]) -> u64 {
    let rest = file.get(at..).unwrap_or_default();
    let len = rest.len().min(into.len());
    into[..len].copy_from_slice(&rest[..len]);
    len as u64
}

fn write(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..][..bytes.len()].copy_from_slice(bytes);
}
