//! The host descriptors that are watched, and the checking of what the host says of them.

use alloc::collections::BTreeMap;
use alloc::sync::Weak;
use alloc::vec::Vec;
use core::iter;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use bellows_abi::file_call::{Handle, STREAMS};
use bellows_abi::socket_call::{CHUNK_SIZE, EVENT_BITS, Event, Readiness};
use bellows_abi::untrusted;
use zerocopy::FromBytes;

use super::HostIo;
use crate::rt::{Mutex, host, violation};

const MAX_ERRNO: u32 = 4095;
/// The most input that is read ahead and held, over all sockets.
const MAX_HELD: usize = 2 << 20;

#[derive(Default)]
pub struct Sources {
    by_handle: Mutex<BTreeMap<Handle, Weak<dyn Source>>>,
    watched: AtomicUsize,
    /// How many handles have been given out, beyond those of the standard streams.
    handles: AtomicU64,
    /// The bytes in all chunks.
    held: AtomicUsize,
}

/// How many sockets got input in one exchange.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Single,
    Several,
}

/// Something that hears from the host.
pub trait Source: Send + Sync {
    /// Takes a checked report. No lock is held.
    fn hear(&self, readiness: Readiness, chunk: Option<Chunk>, traffic: Traffic);
}

/// Input that was read ahead. It counts against the limit until it is dropped.
pub struct Chunk {
    bytes: Vec<u8>,
    start: usize,
    held: &'static AtomicUsize,
}

impl Chunk {
    fn new(bytes: &[u8], held: &'static AtomicUsize) -> Self {
        held.fetch_add(bytes.len(), Relaxed);
        Self {
            bytes: bytes.to_vec(),
            start: 0,
            held,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes.len(), Relaxed);
    }
}

pub fn check(Readiness { bits, errno, .. }: Readiness) {
    if bits & !EVENT_BITS != 0 || errno > MAX_ERRNO {
        violation(format_args!(
            "the host reported events {bits:#x} with errno {errno}"
        ));
    }
}

impl HostIo {
    pub fn new_handle(&self) -> Handle {
        STREAMS + self.sources.handles.fetch_add(1, Relaxed)
    }

    /// It must come before the call that has the host watch the descriptor.
    pub fn watch(&'static self, handle: Handle, source: Weak<dyn Source>) {
        let is_new = self
            .sources
            .by_handle
            .lock()
            .insert(handle, source)
            .is_none();
        if is_new && self.sources.watched.fetch_add(1, SeqCst) == 0 {
            self.wake_poller(&super::Alone);
        }
    }

    pub fn unwatch(&self, handle: Handle) {
        if self.sources.by_handle.lock().remove(&handle).is_some() {
            self.sources.watched.fetch_sub(1, SeqCst);
        }
    }

    pub fn are_watched(&self) -> bool {
        self.sources.watched.load(SeqCst) > 0
    }

    /// How much the next exchange may read ahead.
    pub fn room(&self) -> usize {
        if host::is_exitless() {
            MAX_HELD.saturating_sub(self.sources.held.load(Relaxed))
        } else {
            0
        }
    }

    fn events<'a>(&self, mut rest: &'a [u8]) -> impl Iterator<Item = (Event, &'a [u8])> {
        iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let parsed = Event::read_from_prefix(rest)
                .ok()
                .filter(|(event, _)| {
                    event.len <= CHUNK_SIZE
                        && event.handle < STREAMS + self.sources.handles.load(Relaxed)
                })
                .and_then(|(event, after)| Some((event, after.split_at_checked(event.len)?)));
            let Some((event, (chunk, after))) = parsed else {
                violation(format_args!(
                    "the host reported an event with a bad handle or length"
                ));
            };
            untrusted::fence();
            check(event.readiness);
            rest = after;
            Some((event, chunk))
        })
    }

    /// Hands out the events in the answer to a call that offered `room`.
    pub fn deliver(&'static self, answer: &[u8], room: usize) {
        let (chunks, total) = self
            .events(answer)
            .fold((0, 0), |(chunks, total), (event, _)| {
                (chunks + usize::from(event.len > 0), total + event.len)
            });
        if total > room {
            violation(format_args!(
                "the host read {total} bytes ahead, for {room} of room"
            ));
        }
        let traffic = if chunks > 1 {
            Traffic::Several
        } else {
            Traffic::Single
        };
        for (event, bytes) in self.events(answer) {
            // One that is missing was closed meanwhile.
            let source = self
                .sources
                .by_handle
                .lock()
                .get(&event.handle)
                .and_then(Weak::upgrade);
            if let Some(source) = source {
                source.hear(
                    event.readiness,
                    (event.len > 0).then(|| Chunk::new(bytes, &self.sources.held)),
                    traffic,
                );
            }
        }
    }
}
