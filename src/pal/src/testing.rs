//! What the unit tests share: a key, a tiny LibOS and a fake driver.

mod fixtures;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::LazyLock;
use std::{io, mem, ptr, thread};

use bellows_abi::config::Config;
use bellows_abi::image::ImageRoot;
use bellows_abi::page::{PageRange, Perms};
use bellows_abi::policy::Policy;
use parking_lot::Mutex;

pub(crate) use self::fixtures::{ELF_RELOCATION, IDENTITY, USER, config, tiny_elf};
use crate::driver::{Driver, Request};
use crate::enclave::Enclave;
use crate::{Error, SignedEnclave, SigningKey};

pub(crate) static KEY: LazyLock<SigningKey> = LazyLock::new(SigningKey::generate);

pub(crate) fn sign(config: Config) -> Result<SignedEnclave, Error> {
    SignedEnclave::sign(
        &tiny_elf(&[0xcc]),
        config,
        ImageRoot::default(),
        IDENTITY,
        &KEY,
    )
}

/// What a [`Fake`] was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Ioctl(&'static str, PageRange),
    Protect(PageRange, Perms),
    Read(usize),
}

/// A driver that records its calls and answers ioctls from a script, or else in full.
#[derive(Default)]
pub(crate) struct Fake {
    events: Mutex<Vec<Event>>,
    script: Mutex<VecDeque<(usize, i32)>>,
    /// The pages that ioctls have counted as done.
    pub(crate) finished: Mutex<Vec<usize>>,
    pub(crate) init_errno: Mutex<i32>,
    /// An ioctl does not return while a test holds this.
    pub(crate) gate: Mutex<()>,
}

impl Fake {
    pub(crate) fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub(crate) fn enclave() -> (Enclave, &'static Self) {
        let fake = Self::new();
        let signed = sign(config(Policy::Adaptive)).unwrap();
        let enclave = Enclave::load(Box::new(fake), &signed).unwrap();
        fake.take();
        (enclave, fake)
    }

    /// Sets the next answers: the pages done, and an errno or 0.
    pub(crate) fn script(&self, answers: impl IntoIterator<Item = (usize, i32)>) {
        *self.script.lock() = answers.into_iter().collect();
    }

    pub(crate) fn take(&self) -> Vec<Event> {
        mem::take(&mut self.events.lock())
    }

    pub(crate) fn await_events(&self, count: usize) {
        while self.events.lock().len() < count {
            thread::yield_now();
        }
    }
}

impl Driver for &'static Fake {
    fn ioctl(&self, request: &mut Request<'_>) -> io::Result<()> {
        let (pages, mut errno) = self.script.lock().pop_front().unwrap_or((usize::MAX, 0));
        match request.opened() {
            ("create", _) => {}
            ("init", _) => errno = *self.init_errno.lock(),
            (name @ "add", [_, start, len, .., count]) | (name, [start, len, .., count]) => {
                assert_eq!(*count, 0);
                let range = PageRange::sized(*start, *len);
                self.events.lock().push(Event::Ioctl(name, range));
                self.finished
                    .lock()
                    .extend(range.first_pages(pages).pages());
                *count = range.first_pages(pages).len();
            }
            (name, _) => panic!("{name} has too few fields"),
        }
        drop(self.gate.lock());
        match errno {
            0 => Ok(()),
            _ => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn mmap(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.mprotect(range, perms)
    }

    fn mprotect(&self, range: PageRange, perms: Perms) -> io::Result<()> {
        self.events.lock().push(Event::Protect(range, perms));
        Ok(())
    }

    fn host_read(&self, address: usize) {
        self.events.lock().push(Event::Read(address));
    }

    fn enter_function(&self) -> *const c_void {
        ptr::null()
    }
}
