//! Builds the test enclave and calls its routines.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bellows_emu::{Device, Options};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::code::{self, Route, Routine};
use crate::signer::{put, put_words, sigstruct};
use crate::sys::{self, Errno, Run, address_of};

pub const PAGE: usize = 4096;
pub const R: usize = 1;
pub const RW: usize = 3;
pub const RX: usize = 5;
pub const RWX: usize = 7;
pub const TCS: usize = 0x100;
pub const REG: usize = 0x200;
pub const NEW_PAGE: usize = 0x20b;
pub const RESTRICTED: usize = 0x220;
pub const NEW_TCS: usize = 0x110;
pub const TRIMMED: usize = 0x410;

pub const EENTER: usize = 2;
pub const ERESUME: usize = 3;
pub const EACCEPT: usize = 5;
pub const EMODPE: usize = 6;
pub const EACCEPTCOPY: usize = 7;
pub const EDECCSSA: usize = 9;

pub const CREATE: u64 = 0x4008_a400;
pub const ADD_PAGES: u64 = 0xc030_a401;
pub const INIT: u64 = 0x4008_a402;
pub const RESTRICT: u64 = 0xc028_a405;
pub const RETYPE: u64 = 0xc028_a406;
pub const REMOVE: u64 = 0xc018_a407;
pub const FIXED: i32 = libc::MAP_SHARED | libc::MAP_FIXED;

// The layout, as offsets. Each thread has a TCS, a stack page and two SSA frames.
pub const CODE: usize = 0x1_0000;
/// A SECINFO for every value of the low 11 bits of its flags.
const SECINFOS: usize = 0x2_0000;
pub const DATA: usize = 0x4_0000;
const FIRST_TCS: usize = 0x5_0000;
pub const THREADS: usize = 4;
pub const HEAP: usize = 0x10_0000;

// Offsets in a one-page SSA frame.
pub const MADDR: usize = PAGE - 200;
pub const SAVED_RAX: usize = PAGE - 184;
pub const SAVED_RIP: usize = SAVED_RAX + 136;
pub const EXITINFO: usize = SAVED_RAX + 160;

#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE]);

impl Page {
    pub fn with(words: &[(usize, usize)]) -> Self {
        let mut page = Self([0; PAGE]);
        put_words(&mut page.0, words);
        page
    }
}

/// The fields of a TCS at `offset`.
pub fn tcs_fields(offset: usize) -> [(usize, usize); 5] {
    let stack = offset + PAGE;
    [
        (16, stack + PAGE),
        (24, 2 << 32),
        (32, CODE),
        (48, stack),
        (56, stack),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub vector: u16,
    pub code: u16,
    pub address: usize,
}

pub const GP: Fault = Fault {
    vector: 13,
    code: 0,
    address: 0,
};

pub fn page_fault<T>(code: u16, address: usize) -> Result<T, Fault> {
    Err(Fault {
        vector: 14,
        code,
        address,
    })
}

pub struct Enclave {
    pub device: Device,
    pub base: usize,
    pub size: usize,
    pub hash: Sha256,
    /// TCS.FLAGS of the threads in the image.
    pub tcs_flags: usize,
    stacks: [Mutex<Vec<u128>>; THREADS + 1],
}

pub fn on_both_routes(test: impl Fn(&Enclave)) {
    for route in [Route::Thunk, Route::Trap] {
        test(&Enclave::start(Options::default(), route));
    }
}

impl Enclave {
    /// An open device, with an address range that no other test uses.
    pub fn open(options: Options) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 44);
        let size = 1 << 36;
        Self {
            device: Device::open(options).unwrap(),
            base: NEXT.fetch_add(size, SeqCst),
            size,
            hash: Sha256::new(),
            tcs_flags: 0,
            stacks: std::array::from_fn(|_| Mutex::new(vec![0; 8192])),
        }
    }

    pub fn start(options: Options, route: Route) -> Self {
        Self::open(options).launch(route)
    }

    pub fn launch(mut self, route: Route) -> Self {
        self.load_image(route, &[]);
        self.init(&self.sign(&[])).unwrap();
        self
    }

    /// ECREATE, with `changes` to the usual SECS.
    pub fn create(&mut self, changes: &[(usize, usize)]) -> Errno {
        let mut secs = Page::with(&[
            (0, self.size),
            (8, self.base),
            (16, 1 << 32 | 1),
            (48, 4),
            (56, 7),
        ]);
        put_words(&mut secs.0, changes);
        sys::ioctl(&self.device, CREATE, &mut [address_of(&secs)])?;
        self.record(b"ECREATE", &[(8, 1), (12, self.size)]);
        Ok(())
    }

    fn record(&mut self, name: &[u8], words: &[(usize, usize)]) {
        let mut record = [0; 64];
        put(&mut record, 0, name);
        put_words(&mut record, words);
        self.hash.update(record);
    }

    /// Adds unmeasured pages, and returns the count too.
    pub fn add_range(
        &mut self,
        source: usize,
        offset: usize,
        len: usize,
        flags: usize,
    ) -> (Errno, usize) {
        self.add_with([source, offset, len], flags, 0)
    }

    fn add_with(
        &mut self,
        [source, offset, len]: [usize; 3],
        flags: usize,
        measure: usize,
    ) -> (Errno, usize) {
        let secinfo = Page::with(&[(0, flags)]);
        let mut fields = [source, offset, len, address_of(&secinfo), measure, 0];
        let result = sys::ioctl(&self.device, ADD_PAGES, &mut fields);
        for done in (0..fields[5]).step_by(PAGE) {
            self.record(b"EADD", &[(8, offset + done), (16, flags)]);
        }
        (result, fields[5])
    }

    fn add_measured(&mut self, offset: usize, flags: usize, page: &Page) {
        assert_eq!(
            self.add_with([address_of(page), offset, PAGE], flags, 1),
            (Ok(()), PAGE)
        );
        for (index, chunk) in page.0.chunks(256).enumerate() {
            self.record(b"EEXTEND", &[(8, offset + index * 256)]);
            self.hash.update(chunk);
        }
        let prot = if flags == TCS { RW } else { flags & RWX };
        sys::mmap(&self.device, self.base + offset, PAGE, prot, FIXED).unwrap();
    }

    /// Everything up to EINIT.
    pub fn load_image(&mut self, route: Route, secs_changes: &[(usize, usize)]) {
        self.create(secs_changes).unwrap();
        self.add_measured(CODE, REG | RX, &Page(code::page(route)));
        for page in 0..32 {
            let secinfos: Vec<_> = (0..64).map(|slot| (slot * 64, page * 64 + slot)).collect();
            self.add_measured(SECINFOS + page * PAGE, REG | R, &Page::with(&secinfos));
        }
        self.add_measured(DATA, REG | RW, &Page::with(&[(0, 0xda7a)]));
        for tcs in (0..THREADS).map(|thread| FIRST_TCS + thread * 4 * PAGE) {
            let fields = [&tcs_fields(tcs)[..], &[(8, self.tcs_flags)]].concat();
            self.add_measured(tcs, TCS, &Page::with(&fields));
            for page in 1..4 {
                self.add_measured(tcs + page * PAGE, REG | RW, &Page::with(&[]));
            }
        }
        sys::mmap(&self.device, self.base + HEAP, self.size - HEAP, RWX, FIXED).unwrap();
    }

    pub fn sign(&self, words: &[(usize, usize)]) -> Vec<u8> {
        sigstruct(&self.hash.clone().finalize(), words)
    }

    pub fn init(&self, sigstruct: &[u8]) -> Errno {
        sys::ioctl(&self.device, INIT, &mut [address_of(sigstruct)])
    }

    pub fn heap(&self, page: usize) -> usize {
        self.base + HEAP + page * PAGE
    }

    pub fn secinfo(&self, flags: usize) -> usize {
        self.base + SECINFOS + flags * 64
    }

    pub fn routine(&self, routine: Routine) -> usize {
        self.base + CODE + routine.offset()
    }

    /// Thread number [`THREADS`] has its TCS at the start of the heap, if a test makes one there.
    pub fn thread(&self, index: usize) -> Thread<'_> {
        let offset = if index == THREADS {
            HEAP
        } else {
            FIRST_TCS + index * 4 * PAGE
        };
        Thread {
            enclave: self,
            tcs: self.base + offset,
            stack: &self.stacks[index],
        }
    }

    /// RESTRICT or RETYPE, which returns its result and count too.
    pub fn modify(
        &self,
        request: u64,
        address: usize,
        pages: usize,
        value: usize,
    ) -> (Errno, usize, usize) {
        let mut fields = [address - self.base, pages * PAGE, value, 0, 0];
        (
            sys::ioctl(&self.device, request, &mut fields),
            fields[3],
            fields[4],
        )
    }

    pub fn remove(&self, address: usize, pages: usize) -> (Errno, usize) {
        let mut fields = [address - self.base, pages * PAGE, 0];
        (sys::ioctl(&self.device, REMOVE, &mut fields), fields[2])
    }

    pub fn protect(&self, address: usize, prot: usize) -> Errno {
        sys::mprotect(&self.device, address, PAGE, prot)
    }

    pub fn count(&self, leaf: &str) -> u64 {
        self.device.stats().leaves[leaf]
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        sys::munmap(&self.device, self.base + CODE, self.size - CODE).unwrap();
    }
}

/// A call to a routine, and afterwards its results.
pub struct Record(pub [AtomicUsize; 5]);

impl Record {
    pub fn rax(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    pub fn rflags(&self) -> usize {
        self.0[2].load(SeqCst)
    }
}

/// What `HoldState` works on: its stop flag and its count of rounds.
#[derive(Default)]
pub struct Spinner([AtomicUsize; 2]);

impl Spinner {
    pub fn stop(&self) {
        self.0[0].store(1, SeqCst);
    }

    /// Waits until the routine has gone round again.
    pub fn await_progress(&self) {
        let rounds = self.0[1].load(SeqCst);
        while self.0[1].load(SeqCst) == rounds {
            std::thread::yield_now();
        }
    }
}

pub struct Thread<'a> {
    enclave: &'a Enclave,
    pub tcs: usize,
    stack: &'a Mutex<Vec<u128>>,
}

impl Thread<'_> {
    pub fn record(&self, routine: Routine, [rax, rbx, rcx, rdx]: [usize; 4]) -> Record {
        Record([self.enclave.routine(routine), rax, rbx, rcx, rdx].map(AtomicUsize::new))
    }

    /// One call of the vDSO. A fault leaves its SSA frame in place.
    pub fn enter(&self, leaf: usize, record: &Record) -> Result<usize, Fault> {
        let mut run = Run {
            tcs: self.tcs,
            ..Run::default()
        };
        assert_eq!(
            sys::enter(&mut self.stack.lock(), leaf, address_of(record), &mut run),
            0
        );
        match run.function {
            4 => Ok(record.rax()),
            _ => Err(Fault {
                vector: run.vector,
                code: run.error_code,
                address: run.address,
            }),
        }
    }

    /// Calls a routine. After a fault it makes the routine return, as a handler would.
    pub fn call(&self, routine: Routine, registers: [usize; 4]) -> Result<usize, Fault> {
        let record = self.record(routine, registers);
        self.enter(EENTER, &record)
            .inspect_err(|_| self.abandon(&record))
    }

    pub fn abandon(&self, record: &Record) {
        let way_out = self.enclave.routine(Routine::Return);
        self.enter(
            EENTER,
            &self.record(Routine::Store, [way_out, self.ssa() + SAVED_RIP, 0, 0]),
        )
        .unwrap();
        self.enter(ERESUME, record).unwrap();
    }

    pub fn ssa(&self) -> usize {
        self.tcs + 2 * PAGE
    }

    pub fn load(&self, address: usize) -> Result<usize, Fault> {
        self.call(Routine::Load, [0, address, 0, 0])
    }

    pub fn store(&self, address: usize, value: usize) -> Result<(), Fault> {
        self.call(Routine::Store, [value, address, 0, 0]).map(drop)
    }

    pub fn leaf(
        &self,
        leaf: usize,
        flags: usize,
        target: usize,
        source: usize,
    ) -> Result<usize, Fault> {
        self.call(
            Routine::Enclu,
            [leaf, self.enclave.secinfo(flags), target, source],
        )
    }

    pub fn accept(&self, flags: usize, address: usize) -> Result<usize, Fault> {
        self.leaf(EACCEPT, flags, address, 0)
    }

    pub fn accept_range(&self, flags: usize, address: usize, pages: usize) {
        let registers = [EACCEPT, self.enclave.secinfo(flags), address, pages];
        assert_eq!(self.call(Routine::EncluRange, registers), Ok(0));
    }

    pub fn trim(&self, address: usize, pages: usize) {
        assert_eq!(
            self.enclave.modify(RETYPE, address, pages, 4),
            (Ok(()), 0, pages * PAGE)
        );
        self.accept_range(TRIMMED, address, pages);
        assert_eq!(self.enclave.remove(address, pages), (Ok(()), pages * PAGE));
    }

    /// A call of `HoldState` that runs `leaf`, which is EMODPE or 0, on `page`.
    pub fn hold_state(&self, leaf: usize, page: usize, spinner: &Spinner) -> Record {
        self.record(
            Routine::HoldState,
            [leaf, self.enclave.secinfo(R), page, address_of(spinner)],
        )
    }
}
