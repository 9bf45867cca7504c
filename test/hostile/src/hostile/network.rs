//! False answers about sockets and names, and the fence that keeps their effects in the run.

use bellows_abi::call::{Launch, ResolverFiles};
use bellows_abi::entry::{CallBlock, DATA_SIZE};
use bellows_abi::file_call::Handle;
use bellows_abi::socket_call::{
    Answer, CHUNK_SIZE, EVENT_BITS, Endpoint, Event, Operation, Readiness, SocketCall,
};
use fastrand::Rng;
use zerocopy::{FromBytes, IntoBytes};

use super::shared::odd_word;
use super::{Hostile, Misdeed, leaks, odd_number, pick};
use bellows_pal::blueprint::encode;
use bellows_pal::calls::Host;

/// An address that is shorter has a family and names nobody.
const SHORTEST_ADDRESS: u32 = 8;

impl Hostile {
    /// Whether a call aims only at sockets of this run. A false address could lead anywhere.
    pub(super) fn stays_within_run(&self, call: SocketCall) -> bool {
        match call {
            SocketCall::On(_, Operation::Connect(to) | Operation::Send { to, .. }) => {
                to.len < SHORTEST_ADDRESS || self.bound.lock().values().any(|own| *own == to)
            }
            _ => true,
        }
    }

    /// Keeps the true address of each socket that a call has bound.
    pub(super) fn note_address(&self, host: &Host, call: SocketCall) {
        match call {
            SocketCall::On(handle, Operation::Bind(_)) => {
                let ask = SocketCall::On(handle, Operation::LocalAddress);
                let mut answer = Answer::default();
                if host.sockets.serve(ask, answer.as_mut_bytes()).is_ok() {
                    self.bound.lock().insert(handle, answer.address);
                }
            }
            SocketCall::Close(handle) => _ = self.bound.lock().remove(&handle),
            _ => {}
        }
    }

    /// Spoils the fields of an operation's answer.
    pub(super) fn spoil_answer(&self, operation: Operation, data: &mut [u8]) {
        let (mut answer, _) = Answer::read_from_prefix(data).expect("a block holds an answer");
        let asked = match operation {
            Operation::Send { len, .. }
            | Operation::Receive { len, .. }
            | Operation::Option(_, _, len) => Some(len),
            Operation::Unread | Operation::Unsent => Some(i32::MAX as usize),
            _ => None,
        };
        if let Some(len) = asked
            && let Some(mut rng) = self.chance(Misdeed::WrongCount)
        {
            let counts = [0, len / 2, len, len + 1, 65_535, odd_length(&mut rng)];
            answer.count = pick(&mut rng, &counts);
        }
        if answer.address.len > 0
            && let Some(mut rng) = self.chance(Misdeed::WrongAddress)
        {
            spoil_address(&mut answer.address, &mut rng);
        }
        if let Some(mut rng) = self.chance(Misdeed::WrongReadiness) {
            spoil_readiness(&mut answer.readiness, &mut rng);
        }
        data[..size_of::<Answer>()].copy_from_slice(answer.as_bytes());
    }

    /// Adds false events to an exchange's answer. Most are well-formed, and so go deep.
    pub(super) fn forge_events(&self, block: &mut CallBlock) {
        let (Ok(mut end), Some(mut rng)) = (
            usize::try_from(block.result),
            self.chance(Misdeed::ForgedEvents),
        ) else {
            return;
        };
        let newest: Handle = self.bound.lock().keys().copied().max().unwrap_or(0);
        for _ in 0..pick(&mut rng, &[1, 1, 1, 2, 20]) {
            let handles = [rng.u64(..=newest), newest, newest + rng.u64(..4)];
            let lens = [0, 0, 1, rng.usize(..CHUNK_SIZE), CHUNK_SIZE];
            let mut event = Event {
                handle: pick(&mut rng, &handles),
                len: pick(&mut rng, &lens),
                ..Event::default()
            };
            spoil_readiness(&mut event.readiness, &mut rng);
            let size = size_of::<Event>() + event.len;
            match rng.u8(..12) {
                0 => event.handle = odd_number(&mut rng),
                1 => event.len = odd_length(&mut rng),
                _ => {}
            }
            leaks::fill_harmlessly(&mut rng, &mut block.data[end..end + size]);
            block.data[end..][..size_of::<Event>()].copy_from_slice(event.as_bytes());
            end += size;
        }
        let claimed = [
            end,
            end,
            end,
            end,
            end,
            end,
            end.saturating_sub(1),
            DATA_SIZE + 1,
        ];
        block.result = (pick(&mut rng, &claimed) as u64).cast_signed();
    }

    /// Puts other resolver files in the launch request, the same each time that it is asked for.
    pub(super) fn forge_resolver(&self, block: &mut CallBlock) {
        let forged = self
            .forged_launch
            .get_or_init(|| self.with_other_resolver(&block.data));
        if let Some(encoded) = forged
            && let Some(place) = block.data.get_mut(..encoded.len())
        {
            place.copy_from_slice(encoded);
            block.result = (encoded.len() as u64).cast_signed();
        }
    }

    fn with_other_resolver(&self, launch: &[u8]) -> Option<Vec<u8>> {
        let mut launch: Launch = postcard::from_bytes(launch).ok()?;
        let mut rng = self.chance(Misdeed::WrongResolver)?;
        let mut file = || {
            let lines = ["a", "a\n", "::1 a\n", "search a\n", "\0", "../\u{1b}"];
            let line = pick(&mut rng, &lines);
            let most = ResolverFiles::MAX_LEN / line.len();
            let count = pick(&mut rng, &[0, 1, 64, 65, most, most + 1]);
            Some(line.repeat(count).into_bytes())
        };
        launch.resolver = ResolverFiles {
            hosts: file(),
            hostname: file(),
            resolv_conf: file(),
        };
        Some(encode(&launch))
    }
}

fn odd_length(rng: &mut Rng) -> usize {
    usize::try_from(odd_number(rng)).unwrap_or(usize::MAX)
}

fn spoil_address(address: &mut Endpoint, rng: &mut Rng) {
    match rng.u8(..4) {
        0 => address.len = pick(rng, &[0, 15, 17, 28, 29, 128, u32::MAX]),
        1 => address.bytes[0] = pick(rng, &[0, 1, 10]),
        _ => leaks::fill_harmlessly(rng, &mut address.bytes[2..]),
    }
}

fn spoil_readiness(readiness: &mut Readiness, rng: &mut Rng) {
    readiness.stamp = readiness.stamp.wrapping_add(rng.u64(..50));
    readiness.bits = rng.u32(..) & EVENT_BITS;
    match rng.u8(..16) {
        0 => readiness.bits = odd_word(rng),
        1 => readiness.errno = odd_word(rng),
        2 => readiness.stamp = odd_number(rng),
        3..6 => readiness.errno = pick(rng, &[0, 4, 11, 32, 115, 512, 513, 514, 516]),
        _ => {}
    }
}
