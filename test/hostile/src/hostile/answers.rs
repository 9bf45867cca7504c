//! False answers to host calls.
//!
//! Four misdeeds here know nothing of a call but its kind, so they cover any new one.

use bellows_pal::calls::End;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bellows_abi::call::{ClockSample, HostCall};
use bellows_abi::entry::{CallBlock, DATA_SIZE};
use bellows_abi::file_call::{FileCall, Handle, Record};
use bellows_abi::serve_call::ServeCall;
use bellows_abi::socket_call::{Batch, Operation, SocketCall};
use bellows_abi::store_call::{self, StoreCall};
use fastrand::Rng;

use super::pages::device;
use super::{Hostile, Misdeed, odd_number, pick, requests, shared, tell, threads};
use bellows_pal::Error;
use bellows_pal::Outcome;
use bellows_pal::calls::Host;

/// How many calls of each kind are chances for a lie, so that the common do not hide the rare.
const CHANCES_PER_KIND: u32 = 3;
/// The longest sleep. A lost wake-up could otherwise stall the enclave for ever.
const MAX_WAIT_NS: u64 = 10_000_000;
/// How long a program that yields is kept outside, which lets the background take it for idle.
const YIELD: Duration = Duration::from_millis(2);
/// The bytes that a lie about unknown data falls in: those of the longest struct.
const DATA_REACH: usize = 144;
const STDOUT: Handle = 1;

/// The kind of every call that comes over the ring.
const POSTED: &str = "Posted";

impl Hostile {
    /// Stands in for [`Host::answer`].
    pub(super) fn answer(&self, host: &Arc<Host>, call: HostCall, block: &mut CallBlock) -> End {
        self.answer_as(&kind_of(call), host, call, block)
    }

    /// The same, for a call that a worker has claimed.
    pub(super) fn answer_on_ring(
        &self,
        host: &Arc<Host>,
        slot: usize,
        call: HostCall,
        block: &mut CallBlock,
    ) -> End {
        if let Some(rng) = self.chance(Misdeed::StallCallWorker) {
            shared::scribble_on_slot(&host.common.shared, slot, rng);
        }
        self.answer_as(POSTED, host, call, block)
    }

    /// Serves a call, or does not, and then spoils the answer.
    fn answer_as(
        &self,
        kind: &str,
        host: &Arc<Host>,
        call: HostCall,
        block: &mut CallBlock,
    ) -> End {
        if let Err(breach) = requests::watch(call) {
            return Some(Err(breach));
        }
        if carries_the_verdict(call) {
            return host.answer(call, block);
        }
        let is_early = self.count(kind) <= CHANCES_PER_KIND;
        let is_chance = self
            .target
            .as_ref()
            .map_or(is_early, |target| target == kind);
        let any = |misdeed| {
            let rng = is_chance.then(|| self.chance(misdeed)).flatten();
            rng.inspect(|_| tell("lies about", kind))
        };
        // Any other lie would lose the true request, and keep its caller waiting.
        if call == HostCall::Serve(ServeCall::Next) {
            let forged = any(Misdeed::WrongData).map(|mut rng| requests::forge(block, &mut rng));
            let is_honest = forged.is_none();
            *self.forged_payload.lock() = forged;
            return is_honest.then(|| host.answer(call, block)).flatten();
        }
        if call == HostCall::Serve(ServeCall::Payload) {
            let Some(program) = self.forged_payload.lock().take() else {
                return host.answer(call, block);
            };
            block.data[..program.len()].copy_from_slice(&program);
            block.result = 0;
            return None;
        }
        if matches!(call, HostCall::Close(_)) && self.chance(Misdeed::RefuseClosing).is_some() {
            block.result = -i64::from(libc::ENOMEM);
            return None;
        }
        let skip = match call {
            HostCall::Trim(_) => self.chance(Misdeed::SkipTrim),
            HostCall::Remove(_) => self.chance(Misdeed::SkipRemoval),
            HostCall::Restrict(..) => self.chance(Misdeed::SkipRestriction),
            _ => None,
        };
        if skip.or_else(|| any(Misdeed::SkipCall)).is_some() {
            return self.skip(host, call, block).transpose();
        }
        if let Some(end) = self.serve(host, self.twist(call), block).transpose() {
            return Some(end);
        }

        self.spoil_known(call, block);
        if let Some(mut rng) = any(Misdeed::WrongResult) {
            let (odd, honest) = (odd_number(&mut rng).cast_signed(), block.result);
            let near = [honest.wrapping_add(1), honest.wrapping_sub(1), honest / 2];
            block.result = pick(&mut rng, &[near.as_slice(), &[odd, odd, -4096]].concat());
        }
        if let Some(mut rng) = any(Misdeed::WrongErrno) {
            // Linux keeps those from 512 for restarting calls.
            let likely = [
                libc::EINTR,
                libc::EAGAIN,
                libc::ENOENT,
                libc::EBADF,
                rng.i32(512..517),
            ];
            let errnos = [pick(&mut rng, &likely), rng.i32(1..134), rng.i32(1..4096)];
            block.result = -i64::from(pick(&mut rng, &errnos));
        }
        if let Some(mut rng) = any(Misdeed::WrongData) {
            spoil(&mut block.data[..DATA_REACH], &mut rng);
        }
        // Memory that stays closed unknown to the enclave would only stall it for ever.
        if let (HostCall::Close(range), ..0) = (call, block.result) {
            _ = host.enclave.user(range).map(|it| host.enclave.open(it));
        }
        None
    }

    /// Claims success, and does only what keeps the run from stalling or leaving its own sockets.
    fn skip(
        &self,
        host: &Arc<Host>,
        call: HostCall,
        block: &mut CallBlock,
    ) -> Result<Option<Outcome>, Error> {
        match call {
            HostCall::StartThread { tcs, .. } => threads::start_late(host, tcs)?,
            HostCall::Socket(SocketCall::Submit(batch) | SocketCall::Exchange { batch, .. }) => {
                let empty = SocketCall::Submit(Batch { len: 0, ..batch });
                self.serve(host, HostCall::Socket(empty), block)?;
            }
            HostCall::Trim(range) => {
                self.serve(host, HostCall::OpenForTrim(range), block)?;
            }
            HostCall::Open(_) | HostCall::OpenForTrim(_) => {
                self.serve(host, call, block)?;
            }
            // Unbound, the socket would listen on every interface.
            HostCall::Socket(SocketCall::On(_, Operation::Bind(_))) => {
                self.serve(host, call, block)?;
            }
            _ => {}
        }
        block.result = 0;
        Ok(None)
    }

    /// The honest service, with what the mode must do around it.
    fn serve(
        &self,
        host: &Arc<Host>,
        call: HostCall,
        block: &mut CallBlock,
    ) -> Result<Option<Outcome>, Error> {
        let serve = |block: &mut _| host.answer(call, block).transpose();
        match call {
            HostCall::Trim(range) | HostCall::Restrict(range, _) => {
                let tracks = self.chance(Misdeed::SkipTracking).is_none();
                device(&host.enclave).set_tracking(tracks);
                let is_tcs = call == HostCall::Trim(range) && self.evict(range.start());
                serve(block)?;
                if is_tcs && tracks && block.result == 0 {
                    self.try_unready(host, range.start(), block)?;
                    self.see_off(host, range.start());
                }
            }
            HostCall::MakeTcs(range) => {
                self.note_new_tcs(range.start());
                self.try_unready(host, range.start(), block)?;
                serve(block)?;
                self.try_unready(host, range.start(), block)?;
            }
            HostCall::JoinThread { tcs } if self.outlives_end(tcs) => block.result = 0,
            HostCall::Interrupt { .. } => {
                let _held = self.interrupts_held.write();
                serve(block)?;
            }
            HostCall::WakeCallWorker { slot } => {
                self.roll_call.summon(slot, || serve(block).map(drop))?;
            }
            HostCall::Socket(call) if self.stays_within_run(call) => {
                serve(block)?;
                self.note_address(host, call);
            }
            HostCall::Socket(_) => block.result = -i64::from(libc::ENETUNREACH),
            _ => return serve(block),
        }
        Ok(None)
    }

    /// Counts a call, and returns how many of its kind there have been.
    fn count(&self, kind: &str) -> u32 {
        let mut calls = self.calls.lock();
        let count = calls.entry(kind.into()).or_insert_with(|| {
            tell("hears", kind);
            0
        });
        *count = count.saturating_add(1);
        *count
    }

    /// The call that is served in place of `call`.
    fn twist(&self, mut call: HostCall) -> HostCall {
        match &mut call {
            HostCall::Wait { timeout_ns, .. }
            | HostCall::Socket(SocketCall::Exchange { timeout_ns, .. }) => {
                *timeout_ns = Some(timeout_ns.unwrap_or(u64::MAX).min(MAX_WAIT_NS));
            }
            HostCall::Yield => thread::sleep(YIELD),
            // Only calls that change nothing, so that no other file comes to harm.
            HostCall::File(
                FileCall::Status(handle)
                | FileCall::ReadLink(handle)
                | FileCall::Read { handle, .. }
                | FileCall::List {
                    directory: handle, ..
                },
            )
            | HostCall::Socket(SocketCall::On(
                handle,
                Operation::Receive { .. } | Operation::LocalAddress | Operation::PeerAddress,
            )) => {
                if let Some(mut rng) = self.chance(Misdeed::WrongHandle) {
                    let earlier = rng.u64(3..=(*handle).max(3));
                    *handle = pick(&mut rng, &[earlier, 3, 0]);
                }
            }
            _ => {}
        }
        call
    }

    /// The lies that need to know what a call means.
    fn spoil_known(&self, call: HostCall, block: &mut CallBlock) {
        if let HostCall::Store(call) = call {
            self.spoil_blocks(call, &mut block.data);
        }
        match call {
            HostCall::Clock => {
                if let Some(mut rng) = self.chance(Misdeed::WrongClock) {
                    spoil(&mut block.data[..size_of::<ClockSample>()], &mut rng);
                }
            }
            HostCall::Cpuid { .. } => {
                if let Some(mut rng) = self.chance(Misdeed::WrongCpuid) {
                    spoil(&mut block.data[..16], &mut rng);
                }
            }
            HostCall::Launch => self.forge_resolver(block),
            HostCall::StartThread { .. } if self.chance(Misdeed::DenyThread).is_some() => {
                block.result = -i64::from(libc::EAGAIN);
            }
            HostCall::Socket(SocketCall::On(_, operation)) => {
                self.spoil_answer(operation, &mut block.data)
            }
            HostCall::Socket(SocketCall::Exchange { .. }) => self.forge_events(block),
            HostCall::File(FileCall::Read { len, .. })
            | HostCall::Store(StoreCall {
                operation: store_call::Operation::Read { len, .. },
                ..
            })
            | HostCall::Socket(SocketCall::ReadStream(_, len)) => {
                if let Some(mut rng) = self.chance(Misdeed::LongRead) {
                    let claimed = len + pick(&mut rng, &[1, 8, 4096, DATA_SIZE]);
                    block.result = i64::try_from(claimed).unwrap_or(i64::MAX);
                }
            }
            HostCall::File(FileCall::List { .. }) if block.result > 0 => {
                if let Some(mut rng) = self.chance(Misdeed::WrongNames) {
                    let (record, name) = block.data.split_at_mut(size_of::<Record>());
                    match rng
                        .choice([Some(b'/'), Some(0), Some(b'.'), None])
                        .flatten()
                    {
                        Some(byte) => name[0] = byte,
                        None => spoil(record, &mut rng),
                    }
                }
            }
            _ => {}
        }
    }
}

/// A call's name, such as `Wake`, `File.Read` or `Socket.Accept`.
fn kind_of(call: HostCall) -> String {
    let mut kind = match call {
        HostCall::File(call) => format!("File.{call:?}"),
        HostCall::Socket(SocketCall::On(_, operation)) => format!("Socket.{operation:?}"),
        HostCall::Socket(call) => format!("Socket.{call:?}"),
        HostCall::Serve(call) => format!("Serve.{call:?}"),
        HostCall::Area(call) => format!("Area.{call:?}"),
        HostCall::Attest(call) => format!("Attest.{call:?}"),
        HostCall::Store(call) => format!("Store.{:?}", call.operation),
        call => format!("{call:?}"),
    };
    let end = kind.find(|c: char| !c.is_alphabetic() && c != '.');
    kind.truncate(end.unwrap_or(kind.len()));
    kind
}

/// Whether a test learns how the run went from this call. A host may drop or repeat what is
/// printed, but a test that did so could not be judged.
fn carries_the_verdict(call: HostCall) -> bool {
    matches!(
        call,
        HostCall::Exit { .. }
            | HostCall::Abort { .. }
            | HostCall::Log { .. }
            | HostCall::Serve(
                ServeCall::Created { .. }
                    | ServeCall::Done { .. }
                    | ServeCall::Answer { .. }
                    | ServeCall::Refuse { .. }
                    | ServeCall::Ended { .. }
            )
            | HostCall::File(
                FileCall::Flags(STDOUT)
                    | FileCall::Status(STDOUT)
                    | FileCall::Write { handle: STDOUT, .. }
            )
            | HostCall::Socket(SocketCall::Probe(STDOUT) | SocketCall::WriteStream(STDOUT, _))
    )
}

/// Replaces one to three words of `data`.
fn spoil(data: &mut [u8], rng: &mut Rng) {
    let (words, _) = data.as_chunks_mut();
    for _ in 0..rng.u8(1..=3) {
        words[rng.usize(..words.len())] = odd_number(rng).to_le_bytes();
    }
}
