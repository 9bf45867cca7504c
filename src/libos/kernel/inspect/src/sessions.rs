//! What each of the host's clients holds, and the answers to its queries.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bellows_abi::inspect::{Inquiry, MAX_TRANSFER, ProcessInfo, Query};
use bellows_base::errno::Result;
use bellows_base::{ensure, error};
use bellows_fs::Files;
use bellows_rt::{Mutex, heap};
use bellows_task::{Kernel, process};
use serde::Serialize;

use crate::debugger::Debugger;
use crate::files::HeldFiles;
use crate::inspector::Inspector;

const MAX_SESSIONS: usize = 256;
/// With these, a list of processes fits an answer.
const MAX_PROCESSES: usize = 4096;
const MAX_COMMAND_LEN: usize = 200;

#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<u64, Arc<Session>>>);

#[derive(Default)]
struct Session {
    files: HeldFiles,
    debugger: Debugger,
}

pub(crate) fn encode(answer: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(answer).map_err(|_| error!(EIO, "the answer cannot be encoded"))
}

/// A buffer for an answer, whose encoding will find room too.
pub(crate) fn buffer(len: usize) -> Result<Vec<u8>> {
    ensure!(len <= MAX_TRANSFER, EINVAL, "over 512 KiB are asked for");
    ensure!(heap::check_room(4 * len), ENOMEM, "the LibOS heap is full");
    bellows_base::buffer::zeroed(len)
}

impl Sessions {
    /// Gives the encoded answer. It may block.
    pub fn answer(&self, kernel: &'static Kernel, inquiry: Inquiry) -> Result<Vec<u8>> {
        let inspector = Inspector(Files::new(kernel.vfs));
        match inquiry.query {
            Query::Processes => encode(&processes(kernel)),
            Query::File(query) => self.open(inquiry.session)?.files.answer(&inspector, query),
            Query::Debug(query) => self
                .open(inquiry.session)?
                .debugger
                .answer(kernel, &inspector, query),
            Query::Close => {
                let session = self.0.lock().remove(&inquiry.session);
                session.inspect(|it| it.debugger.detach());
                Ok(Vec::new())
            }
        }
    }

    fn open(&self, number: u64) -> Result<Arc<Session>> {
        let mut all = self.0.lock();
        ensure!(
            all.len() < MAX_SESSIONS || all.contains_key(&number),
            EMFILE,
            "256 clients are looking at the enclave"
        );
        Ok(all.entry(number).or_default().clone())
    }
}

fn processes(kernel: &Kernel) -> Vec<ProcessInfo> {
    let info = |pid| {
        let process = process::describe(kernel, pid)?;
        Some(ProcessInfo {
            pid,
            parent: process.ppid,
            state: process.state,
            threads: process.threads.len(),
            memory_bytes: process.memory?.proportional_size(),
            command: arguments(&process.command_line)
                .take(MAX_COMMAND_LEN)
                .collect(),
        })
    };
    let pids = process::pids(kernel).into_iter();
    pids.filter_map(info).take(MAX_PROCESSES).collect()
}

/// A command line with spaces between its words.
pub(crate) fn arguments(command_line: &[u8]) -> impl Iterator<Item = u8> {
    let words = command_line.strip_suffix(&[0]).unwrap_or(command_line);
    words
        .iter()
        .map(|&byte| if byte == 0 { b' ' } else { byte })
}
