//! Futexes whose word is in the EPC. Each waiter sleeps in the kernel on a word of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::memory::Memory;
use super::sys::{self, errno, flag};
use super::{Leave, signals};

const QUEUES: usize = 61;

struct Waiter {
    address: usize,
    bits: usize,
    is_woken: Arc<AtomicU32>,
}

pub struct Futexes([Mutex<Vec<Waiter>>; QUEUES]);

impl Futexes {
    pub fn new() -> Self {
        Self([const { Mutex::new(Vec::new()) }; _])
    }

    pub fn call(
        &self,
        memory: &Memory,
        [address, operation, value, timeout, _, bits]: [usize; 6],
    ) -> Result<isize, Leave> {
        let [operation, value, bits] = [operation, value, bits].map(|it| it & 0xffff_ffff);
        let command =
            i32::try_from(operation & flag(libc::FUTEX_CMD_MASK)).map_err(|_| Leave::CALL)?;
        let bits = if matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAKE) {
            0xffff_ffff
        } else {
            bits
        };
        Leave::unless(address.is_multiple_of(4) && bits != 0)?;
        let queue = &self.0[address / 4 % QUEUES];
        if matches!(command, libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET) {
            let mut waiters = queue.lock();
            let woken: Vec<_> = waiters
                .extract_if(.., |it| it.address == address && it.bits & bits != 0)
                .take(value.max(1))
                .collect();
            drop(waiters);
            for waiter in &woken {
                waiter.is_woken.store(1, SeqCst);
                sys::call(
                    libc::SYS_futex,
                    &[
                        sys::address(&*waiter.is_woken),
                        flag(libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG),
                        1,
                    ],
                );
            }
            return Ok(woken.len().cast_signed());
        }
        Leave::unless(matches!(
            command,
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET
        ))?;
        let time = (timeout != 0)
            .then(|| memory.load::<[u64; 2]>(timeout))
            .transpose()?;
        let is_woken = Arc::new(AtomicU32::new(0));
        let mut waiters = queue.lock();
        if memory.load::<u32>(address)? as usize != value {
            return Ok(errno(libc::EAGAIN));
        }
        waiters.push(Waiter {
            address,
            bits,
            is_woken: is_woken.clone(),
        });
        drop(waiters);
        let own = [
            sys::address(&*is_woken),
            operation | flag(libc::FUTEX_PRIVATE_FLAG),
            0,
            time.as_ref().map_or(0, sys::address),
            0,
            bits,
        ];
        let result = signals::call(libc::SYS_futex, &own);
        let mut waiters = queue.lock();
        let still_waiting = waiters
            .iter()
            .position(|it| Arc::ptr_eq(&it.is_woken, &is_woken));
        Ok(still_waiting.map_or(0, |at| {
            waiters.remove(at);
            result
        }))
    }
}
