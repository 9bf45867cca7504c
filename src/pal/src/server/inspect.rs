//! Queries to a debuggable enclave, and the reports of its crashes.

use std::sync::atomic::{AtomicU64, Ordering};

use bellows_abi::inspect::{
    DebugQuery, FileId, FileQuery, Inquiry, MAX_TRANSFER, ProcessInfo, Query,
};
use bellows_abi::serve_call::{Ask, MAX_PAYLOAD_LEN};
use serde::de::DeserializeOwned;

use super::{Refusal, Server};
use crate::blueprint::encode;

/// Turns a crash report into lines for the user. It may look at the enclave's files.
pub type CrashReporter = fn(&dyn Inspect, &[u8]) -> String;

/// One session with an enclave, in this process or in another.
pub trait Inspect: Send + Sync {
    /// Gives the encoded answer.
    fn inspect(&self, query: Query) -> Result<Vec<u8>, Refusal>;
}

impl dyn Inspect + '_ {
    fn decoded<T: DeserializeOwned>(&self, query: Query) -> Result<T, Refusal> {
        postcard::from_bytes(&self.inspect(query)?).map_err(|error| Refusal {
            errno: libc::EIO,
            message: format!("the enclave's answer cannot be decoded: {error}"),
        })
    }

    /// The living processes.
    pub fn processes(&self) -> Result<Vec<ProcessInfo>, Refusal> {
        self.decoded(Query::Processes)
    }

    /// The answer to a query about files.
    pub fn file<T: DeserializeOwned>(&self, query: FileQuery) -> Result<T, Refusal> {
        self.decoded(Query::File(query))
    }

    /// The answer to a debugger's query.
    pub fn debug<T: DeserializeOwned>(&self, query: DebugQuery) -> Result<T, Refusal> {
        self.decoded(Query::Debug(query))
    }

    /// Reads `len` bytes of a file, or up to its end.
    pub fn read(&self, file: FileId, offset: u64, len: usize) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let (offset, len) = (
                offset.saturating_add(bytes.len() as u64),
                MAX_TRANSFER.min(len - bytes.len()),
            );
            let piece: Vec<u8> = self.file(FileQuery::Read { file, offset, len })?;
            bytes.extend(piece.iter().take(len));
            if piece.len() < len {
                break;
            }
        }
        Ok(bytes)
    }
}

/// A session with the enclave of this process. Dropping it ends it.
pub struct Session {
    server: Server,
    number: u64,
}

impl Inspect for Session {
    fn inspect(&self, query: Query) -> Result<Vec<u8>, Refusal> {
        let payload = encode(&Inquiry {
            session: self.number,
            query,
        });
        if payload.len() > MAX_PAYLOAD_LEN {
            return Err(Refusal {
                errno: libc::E2BIG,
                message: "a query exceeds the limit of 1MB".into(),
            });
        }
        let answer =
            self.server
                .host
                .ask_with(Ask::Inspect(payload.len()), payload, Default::default());
        answer.map(|answer| answer.bytes)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // It fails only if the enclave holds nothing for it.
        _ = self.inspect(Query::Close);
    }
}

impl Server {
    /// Begins a session. An enclave that is not debuggable refuses its every query.
    #[must_use]
    pub fn session(&self) -> Session {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Session {
            server: self.clone(),
            number: LAST.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// Sets what describes crashes, if the launch asks for their reports. Only the first call counts.
    pub fn report_crashes_by(&self, reporter: CrashReporter) {
        _ = self.host.requests.crash_reporter.set(reporter);
    }
}
