//! False answers to host calls.
//!
//! The first four misdeeds here know nothing of a call but its name, so they cover any new one.

use std::thread;
use std::time::Duration;

use bellows_abi::call::{ClockSample, HostCall};
use bellows_abi::entry::{CallBlock, DATA_SIZE};
use bellows_abi::file_call::{FileCall, Handle, Record};
use fastrand::Rng;

use super::pages::device;
use super::{Hostile, Misdeed, odd_number, pick};
use crate::enclave::Enclave;

/// How many calls of each kind are chances for a lie, so that the common do not hide the rare.
const CHANCES_PER_KIND: u32 = 3;
/// The longest sleep. A lost wake-up could otherwise stall the enclave for ever.
const MAX_WAIT_NS: u64 = 10_000_000;
/// How long a program that yields is kept outside, which lets the background take it for idle.
const YIELD: Duration = Duration::from_millis(2);
/// The bytes that a lie about unknown data falls in: those of the longest struct.
const DATA_REACH: usize = 144;
const STDOUT: Handle = 1;

impl Hostile {
    /// Serves a call, or does not, and then spoils the answer. `serve` is the honest service,
    /// which gives a value only if the call ends the run.
    pub(crate) fn answer<T>(
        &self,
        enclave: &Enclave,
        call: HostCall,
        block: &mut CallBlock,
        serve: impl FnOnce(HostCall, &mut CallBlock) -> Option<T>,
    ) -> Option<T> {
        if carries_the_verdict(call) {
            return serve(call, block);
        }
        let is_early = self.count(call) <= CHANCES_PER_KIND;
        let any = |misdeed| is_early.then(|| self.chance(misdeed)).flatten();
        let skip = match call {
            HostCall::Trim(_) => self.chance(Misdeed::SkipTrim),
            HostCall::Remove(_) => self.chance(Misdeed::SkipRemoval),
            HostCall::Restrict(..) => self.chance(Misdeed::SkipRestriction),
            _ => None,
        };
        if skip.or_else(|| any(Misdeed::SkipCall)).is_some() {
            block.result = 0;
            return None;
        }
        if matches!(call, HostCall::Trim(_) | HostCall::Restrict(..)) {
            device(enclave).set_tracking(self.chance(Misdeed::SkipTracking).is_none());
        }
        if let Some(end) = serve(self.twist(call), block) {
            return Some(end);
        }

        self.spoil_known(call, block);
        if let Some(mut rng) = any(Misdeed::WrongResult) {
            let (odd, honest) = (odd_number(&mut rng).cast_signed(), block.result);
            let near = [honest.wrapping_add(1), honest.wrapping_sub(1), honest / 2];
            block.result = pick(&mut rng, &[near.as_slice(), &[odd, odd, -4096]].concat());
        }
        if let Some(mut rng) = any(Misdeed::WrongErrno) {
            let likely = [libc::EINTR, libc::EAGAIN, libc::ENOENT, libc::EBADF];
            let errnos = [pick(&mut rng, &likely), rng.i32(1..134), rng.i32(1..4096)];
            block.result = -i64::from(pick(&mut rng, &errnos));
        }
        if let Some(mut rng) = any(Misdeed::WrongData) {
            spoil(&mut block.data[..DATA_REACH], &mut rng);
        }
        None
    }

    /// Counts a call, and returns how many of its kind there have been.
    fn count(&self, call: HostCall) -> u32 {
        let mut name = format!("{call:?}");
        name.truncate(
            name.find(|c: char| !c.is_alphabetic() && c != '(')
                .unwrap_or(name.len()),
        );
        let mut calls = self.calls.lock();
        let count = calls.entry(name).or_default();
        *count = count.saturating_add(1);
        *count
    }

    /// The call that is served in place of `call`.
    fn twist(&self, mut call: HostCall) -> HostCall {
        match &mut call {
            HostCall::Wait { timeout_ns, .. } => {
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
            ) => {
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
            HostCall::File(FileCall::Read { len, .. }) => {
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

/// Whether a test learns how the run went from this call. A host may drop or repeat what is
/// printed, but a test that did so could not be judged.
fn carries_the_verdict(call: HostCall) -> bool {
    matches!(
        call,
        HostCall::Exit { .. }
            | HostCall::Abort { .. }
            | HostCall::Log { .. }
            | HostCall::File(
                FileCall::Flags(STDOUT)
                    | FileCall::Status(STDOUT)
                    | FileCall::Write { handle: STDOUT, .. }
            )
    )
}

/// Replaces one to three words of `data`.
fn spoil(data: &mut [u8], rng: &mut Rng) {
    let (words, _) = data.as_chunks_mut();
    for _ in 0..rng.u8(1..=3) {
        words[rng.usize(..words.len())] = odd_number(rng).to_le_bytes();
    }
}
