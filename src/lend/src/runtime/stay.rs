//! One stay in the enclave: moving in, the roll of its threads, and moving out.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bellows_pal::{BareEnclave, EmulatorOptions, Machine};
use bellows_vm::Kind;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::background::Background;
use super::carrier::Carrier;
use super::engine::Engine;
use super::futex::Futexes;
use super::gate::{self, DOOR, Door, Xsave};
use super::memory::{Areas, Inside, Memory};
use super::signals::{self, Actions, RESERVED, STRAYS};
use super::start::{self, control, program};
use super::thread::Thread;
use super::{clock, frame, sys};
use crate::control::{Cause, Place, Start};
use crate::layout::{ENCLAVE, USER};

/// The device's descriptor is at least this, so that the program's next ones are what they would have been.
const LOWEST_DESCRIPTOR: i32 = 60;
/// How long a program that has moved out waits for its supervisor.
const PATIENCE: Duration = Duration::from_secs(1);
const ARCH_GET_XCOMP_PERM: usize = 0x1022;
const AMX: u64 = 1 << 18;

static CURRENT: Mutex<Option<Arc<Stay>>> = Mutex::new(None);
/// What each stopped thread is to find.
static SEATS: Mutex<Vec<Option<(Carrier, Door)>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Roll {
    /// The threads that are in the stay or about to be.
    count: usize,
    /// The ids of those that may have to be kicked.
    running: Vec<usize>,
    parked: usize,
    cause: Option<Cause>,
    background: Option<Background>,
    is_over: bool,
}

pub struct Stay {
    pub memory: Memory,
    pub actions: Mutex<Actions>,
    pub futexes: Futexes,
    pub descriptor: usize,
    is_ending: AtomicBool,
    roll: Mutex<Roll>,
    changed: Condvar,
}

/// Opens the device on a high descriptor, and gives that too.
fn load_enclave() -> Result<(BareEnclave, usize)> {
    let mut fillers = vec![File::open("/proc/self/stat")?];
    while let Some(last) = fillers
        .last()
        .filter(|it| it.as_raw_fd() < LOWEST_DESCRIPTOR)
    {
        fillers.push(
            last.try_clone()
                .context("it has too few descriptors to spare")?,
        );
    }
    let descriptor = fillers.pop().map_or(0, |it| sys::flag(it.as_raw_fd()));
    let machine = match control().is_emulated.load(SeqCst) {
        0 => Machine::Hardware,
        _ => Machine::Emulator(EmulatorOptions {
            timed: control().is_timed.load(SeqCst) != 0,
            ..EmulatorOptions::default()
        }),
    };
    Ok((
        BareEnclave::load(machine, &gate::blueprint(), &control().sigstruct.get())?,
        descriptor,
    ))
}

/// Undoes what the emulator has done to the calling thread, which then must get no signal.
pub fn release_thread() {
    // A kick that is on its way arrives with this call.
    sys::thread_id();
    sys::set_blocked(u64::MAX);
    if control().is_emulated.load(SeqCst) != 0 {
        bellows_emu::interpose::release_thread();
    }
}

/// Makes the enclave, on one thread while the others are stopped. If it cannot, all is as it was.
pub extern "C" fn move_in() {
    let mut stack = frame::AltStack::NONE;
    sys::call(
        libc::SYS_sigaltstack,
        &[
            sys::address(&frame::AltStack::NONE),
            sys::address_mut(&mut stack),
        ],
    );
    let outcome = begin();
    release_thread();
    sys::call(libc::SYS_sigaltstack, &[sys::address(&stack), 0]);
    if let Err(error) = &outcome {
        control().set_obstacle(&format!("{error:#}"));
    }
    control().set_place(if outcome.is_ok() {
        Place::Inside
    } else {
        Place::Outside
    });
}

fn begin() -> Result<()> {
    let mut allowed = 0_u64;
    sys::call(
        libc::SYS_arch_prctl,
        &[ARCH_GET_XCOMP_PERM, sys::address_mut(&mut allowed)],
    );
    ensure!(allowed & AMX == 0, "it uses AMX");
    frame::prepare();
    clock::calibrate(&program().first_tick);
    let areas = Areas::hide()?;
    let mut actions = Actions::replace();
    match furnish(&areas, &actions) {
        Ok((engine, background, descriptor)) => {
            let roll = Roll {
                count: control().arrival_count.load(SeqCst),
                background: Some(background),
                ..Roll::default()
            };
            *CURRENT.lock() = Some(Arc::new(Stay {
                memory: Memory(RwLock::new(Some(Inside { engine, areas }))),
                actions: Mutex::new(actions),
                futexes: Futexes::new(),
                descriptor,
                is_ending: AtomicBool::new(false),
                roll: Mutex::new(roll),
                changed: Condvar::new(),
            }));
            Ok(())
        }
        Err(error) => {
            release_thread();
            actions.restore();
            sys::unmap(ENCLAVE);
            areas.reveal();
            Err(error)
        }
    }
}

fn furnish(areas: &Areas, actions: &Actions) -> Result<(Arc<Engine>, Background, usize)> {
    ensure!(
        !actions.handle_the_interrupt(),
        "it handles signal 62, which the emulator needs"
    );
    ensure!(
        sys::pending() & RESERVED == 0,
        "a signal of a fault is pending"
    );
    Carrier::free_all();
    let arrivals = &control().arrivals[..control().arrival_count.load(SeqCst)];
    let carriers: Vec<_> = arrivals
        .iter()
        .map(|_| Carrier::take())
        .collect::<Result<_, _>>()
        .context("it can start no thread")?;

    sys::set_blocked(!RESERVED);
    let (enclave, descriptor) = load_enclave()?;
    let engine = Arc::new(Engine::new(
        enclave,
        Some(control().limit.load(SeqCst)).filter(|&it| it != 0),
    )?);
    DOOR.set(engine.door(gate::FIRST_TCS));
    let inside = Inside {
        engine,
        areas: Areas::default(),
    };
    let no_epc = || anyhow!("there is too little EPC; raise --limit");
    for (range, area) in areas.parts(USER) {
        inside
            .reserve(range, area, Kind::Sparse)
            .map_err(|_| no_epc())?;
    }
    let mut seats = Vec::new();
    for (carrier, arrival) in carriers.into_iter().zip(arrivals) {
        let (rsp, fs) = carrier.place();
        arrival.start.set(&Start {
            rip: start::arrive as *const () as usize,
            rsp,
            fs,
        });
        seats.push(Some((
            carrier,
            inside.engine.new_door().ok_or_else(no_epc)?,
        )));
    }
    *SEATS.lock() = seats;
    if let Some(stats) = inside.engine.host().enclave.driver().stats() {
        let modelled = Duration::from_secs_f64(stats.load_seconds + stats.app_stall_seconds);
        control()
            .counts
            .modelled_pause_ns
            .store(modelled.as_nanos().try_into()?, SeqCst);
    }
    let background =
        Background::start(&inside.engine, DOOR.get()).context("it can start no thread")?;
    Ok((inside.engine, background, descriptor))
}

/// The thread that was stopped as the arrival with this index.
pub fn arrival(index: usize, vectors: &Xsave) -> Box<Thread> {
    let stay = CURRENT
        .lock()
        .clone()
        .expect("the stay waits for every arrival");
    let (carrier, door) = SEATS.lock()[index]
        .take()
        .expect("each thread arrives once");
    Thread::arrived(
        stay,
        carrier,
        door,
        &control().arrivals[index].stopped.get(),
        vectors,
    )
}

pub fn end_current(cause: Cause) {
    let stay = CURRENT.lock().clone();
    stay.inspect(|it| it.end(cause));
}

impl Stay {
    pub fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    /// Has every thread come to [`Self::park`].
    pub fn end(&self, cause: Cause) {
        let mut roll = self.roll.lock();
        if !self.is_ending.swap(true, SeqCst) {
            roll.cause = Some(cause);
            roll.running.iter().copied().for_each(signals::kick);
        }
    }

    /// Counts a thread that is about to start.
    pub fn expect(&self) {
        self.roll.lock().count += 1;
    }

    pub fn join(&self) {
        self.roll.lock().running.push(sys::thread_id());
    }

    /// The calling thread gets no more kicks.
    pub fn hush(&self) {
        let id = sys::thread_id();
        self.roll.lock().running.retain(|&it| it != id);
    }

    /// Counts a thread out, unless it is the last: the runtime's own would keep the process alive.
    pub fn dismiss(&self) -> bool {
        let mut roll = self.roll.lock();
        let has_others = roll.count > 1;
        roll.count -= usize::from(has_others);
        self.changed.notify_all();
        has_others
    }

    /// Returns once the program is outside, with every signal blocked. The last thread to come moves it.
    pub fn park(&self) {
        self.hush();
        release_thread();
        let mut roll = self.roll.lock();
        roll.parked += 1;
        while !roll.is_over {
            if roll.parked == roll.count
                && let Some(background) = roll.background.take()
            {
                let cause = roll.cause.unwrap_or(Cause::Request);
                control().departing.store(roll.count, SeqCst);
                MutexGuard::unlocked(&mut roll, || self.move_out(background, cause));
                roll.is_over = true;
                self.changed.notify_all();
            } else {
                self.changed.wait(&mut roll);
            }
        }
    }

    fn move_out(&self, background: Background, cause: Cause) {
        let (began, counts) = (Instant::now(), &control().counts);
        sys::set_blocked(!RESERVED);
        drop(background);
        let Inside { engine, areas } = self.memory.close().expect("a stay ends once");
        super::background::publish(&engine);
        release_thread();
        drop(engine);
        sys::unmap(ENCLAVE);
        areas.reveal();
        self.actions.lock().restore();
        CURRENT.lock().take();
        let strays = STRAYS.swap(0, SeqCst);
        for signal in (1..=64).filter(|it| strays >> (it - 1) & 1 != 0) {
            sys::call(libc::SYS_kill, &[sys::process_id(), signal]);
        }
        counts.epc_bytes.store(0, SeqCst);
        counts.returns[cause as usize].fetch_add(1, SeqCst);
        counts.return_ns.store(
            began.elapsed().as_nanos().try_into().unwrap_or(usize::MAX),
            SeqCst,
        );
        control().is_followed.store(0, SeqCst);
        control().set_place(Place::Outside);
        sys::call(
            libc::SYS_kill,
            &[
                sys::call(libc::SYS_getppid, &[]).cast_unsigned(),
                sys::flag(libc::SIGCHLD),
            ],
        );
        let deadline = Instant::now() + PATIENCE;
        while control().is_followed.load(SeqCst) == 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}
