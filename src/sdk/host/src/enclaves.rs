//! The enclaves that have attached, each with a ring and perhaps a worker.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};

use bellows_abi::page::PageRange;
use bellows_abi::ring::Ring;
use bellows_abi::sdk::{RING_ADDRESS_BITS, Request};
use bellows_worker::{Probe, Worker};
use parking_lot::Mutex;

use crate::system;

static ENCLAVES: Mutex<Vec<Arc<Enclave>>> = Mutex::new(Vec::new());

/// The enclave learns only the number of the ring's page.
#[repr(align(4096))]
struct RingPage(Ring);

const _: () = assert!(align_of::<RingPage>() == 1 << RING_ADDRESS_BITS.start);

struct Enclave {
    span: PageRange,
    ring: Box<RingPage>,
    probe: Probe,
    cpus: u16,
    worker: Worker,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_ending: AtomicBool,
}

/// Why the worker stops: the enclave is ending, or has asked for a page that is not its own.
struct Stop;

impl Enclave {
    fn new(span: PageRange) -> Self {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let cpus = u16::try_from(cpus).unwrap_or(u16::MAX);
        Self {
            span,
            ring: Box::new(RingPage(Ring::new())),
            probe: Probe::install(),
            cpus,
            worker: Worker::new(cpus),
            thread: Mutex::default(),
            is_ending: AtomicBool::new(false),
        }
    }

    fn read(&self, page: usize) -> Result<(), Stop> {
        if !self.span.contains(page) {
            return Err(Stop);
        }
        self.probe.read(page);
        Ok(())
    }

    /// With one processor a worker would only take turns with the thread that waits for it.
    fn start_worker(self: Arc<Self>) -> bool {
        let mut thread = self.thread.lock();
        if thread.is_none() && self.cpus > 1 {
            let enclave = Arc::clone(&self);
            let builder = thread::Builder::new().name("edmm-worker".into());
            *thread = system::without_signals(|| builder.spawn(move || enclave.work())).ok();
        }
        thread.is_some()
    }

    fn work(&self) {
        let go_on = || {
            if self.is_ending.load(Acquire) {
                Err(Stop)
            } else {
                Ok(())
            }
        };
        let Err(Stop) = self
            .worker
            .work(slice::from_ref(&self.ring.0), go_on, |page| self.read(page));
    }

    fn stop_worker(&self) {
        self.is_ending.store(true, Release);
        self.worker.wake();
        if let Some(thread) = self.thread.lock().take() {
            // It has nothing to report.
            let _ = thread.join();
        }
    }
}

fn find(address: usize) -> Option<Arc<Enclave>> {
    let enclaves = ENCLAVES.lock();
    enclaves
        .iter()
        .find(|enclave| enclave.span.contains(address))
        .cloned()
}

/// Serves a request about `range`, and gives its answer.
pub fn answer(request: Request, range: PageRange) -> bool {
    let Some(enclave) = find(range.start()) else {
        if request == Request::Attach {
            ENCLAVES.lock().push(Arc::new(Enclave::new(range)));
        }
        return request == Request::Attach;
    };
    let ring = &enclave.ring.0;
    match request {
        // The manager starts again, after a start that failed.
        Request::Attach => true,
        Request::StartWorker => enclave.start_worker(),
        Request::RingAddressBit(bit) => {
            std::ptr::from_ref(ring).expose_provenance() >> bit & 1 == 1
        }
        Request::Populate => range
            .pages()
            .try_for_each(|page| enclave.read(page))
            .is_ok(),
        Request::Yield => {
            thread::yield_now();
            true
        }
        Request::WakeWorker => {
            enclave.worker.wake();
            true
        }
        Request::DrainRing => enclave
            .worker
            .drain(slice::from_ref(ring), |page| enclave.read(page))
            .is_ok(),
    }
}

/// Runs `delete` on the enclave at `address` once nothing reads it, and keeps its ring until then.
pub fn detach<T>(address: usize, delete: impl FnOnce() -> T) -> T {
    let enclave = ENCLAVES
        .lock()
        .extract_if(.., |enclave| enclave.span.contains(address))
        .next();
    enclave.iter().for_each(|enclave| enclave.stop_worker());
    delete()
}
