//! The exits that a real machine adds, which no program asks for.
//!
//! A timer, and by chance any entry, starts a short walk: the thread is single-stepped, and takes
//! an AEX at the walk's end. If the walk meets an access to host memory or a split lock, the AEX may
//! be for a fault there, which the kernel has dealt with by the time that it resumes the thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::interrupts;
use super::state::Registers;
use crate::arch::{Access, Exception, is_canonical, page_of, rflags, vector};
use crate::enclave::Enclave;
use crate::sys;

/// One entry in this many starts a walk, of at most 2^8 instructions.
const WALKING_ENTRIES: u32 = 4;
const LONGEST_WALK_BITS: u32 = 8;
const TICK_MICROSECONDS: std::ops::Range<u64> = 50..2000;
const CACHE_LINE: usize = 64;
const UNIT: usize = 8;

/// One thread's part.
#[derive(Default)]
pub struct Noise {
    rng: Option<Rng>,
    /// The instructions that are left of the walk.
    steps: u32,
    /// The page that the TLB still has as it was before EMODPE.
    stale_page: Option<usize>,
}

/// What a thread does next.
pub enum Turn {
    Run,
    /// An AEX that the host never hears of.
    Exit(Option<Exception>),
}

/// Starts the timer of a noisy machine. It ends with the enclave.
pub fn start_timer(enclave: &Arc<Enclave>) -> io::Result<()> {
    let Some(mut rng) = enclave.machine.options.noise.map(Rng::with_seed) else {
        return Ok(());
    };
    let enclave = Arc::downgrade(enclave);
    let tick = move || {
        while enclave.upgrade().map(|it| interrupts::tick(&it)).is_some() {
            thread::sleep(Duration::from_micros(rng.u64(TICK_MICROSECONDS)));
        }
    };
    sys::with_signals_blocked(|| thread::Builder::new().name("sgx-timer".into()).spawn(tick))
        .map(drop)
}

impl Noise {
    fn rng(&mut self, enclave: &Enclave) -> Option<&mut Rng> {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        let seed = enclave.machine.options.noise?;
        let own = || Rng::with_seed(seed ^ THREADS.fetch_add(1, Relaxed) << 32);
        Some(self.rng.get_or_insert_with(own))
    }

    /// Starts a walk.
    pub fn tick(&mut self, enclave: &Enclave) {
        self.steps = self.rng(enclave).map_or(0, |rng| {
            let most = 1 << rng.u32(..=LONGEST_WALK_BITS);
            rng.u32(1..=most)
        });
    }

    /// Every entry flushes the TLB.
    pub fn enter(&mut self, enclave: &Enclave) {
        (self.steps, self.stale_page) = (0, None);
        if self
            .rng(enclave)
            .is_some_and(|rng| rng.u32(..WALKING_ENTRIES) == 0)
        {
            self.tick(enclave);
        }
    }

    pub fn is_walking(&self) -> bool {
        self.steps > 0
    }

    /// Whether the next write to a page that EMODPE has just made writable is to fault.
    pub fn keeps_tlb_entry(&mut self, enclave: &Enclave, page: usize) -> bool {
        let keeps = self.stale_page.is_none() && self.rng(enclave).is_some_and(Rng::bool);
        if keeps {
            self.stale_page = Some(page);
        }
        keeps
    }

    /// Fails if the access goes by a stale TLB entry.
    pub fn check_tlb(
        &self,
        enclave: &Enclave,
        address: usize,
        access: Access,
    ) -> Result<(), Exception> {
        if access != Access::Write || self.stale_page != Some(page_of(address)) {
            return Ok(());
        }
        enclave.check(address, access)?;
        enclave.machine.counters.stale_tlb_faults.add(1);
        Err(access.epcm_fault(address))
    }

    /// Decides on the instruction at RIP, which is about to run.
    pub fn turn(&mut self, enclave: &Enclave, registers: &mut Registers) -> Turn {
        if self.steps == 0 || enclave.check(registers.rip, Access::Fetch).is_err() {
            return Turn::Run;
        }
        self.steps -= 1;
        let mut code = [0; 15];
        let len = code.len().min(enclave.secs.range.end - registers.rip);
        enclave.memory.read_into(registers.rip, &mut code[..len]);
        let instruction =
            Decoder::with_ip(64, &code[..len], registers.rip as u64, DecoderOptions::NONE).decode();

        let counters = &enclave.machine.counters;
        let fault = repairable_fault(enclave, &instruction, *registers);
        if let Some(fault) = fault.filter(|_| self.rng(enclave).is_some_and(Rng::bool)) {
            match fault.vector {
                vector::AC => counters.split_locks.add(1),
                _ => counters.host_page_faults.add(1),
            }
            return Turn::Exit(Some(fault));
        }
        // These would show the trap flag, or take it out of the enclave.
        let ends_walk = matches!(
            instruction.mnemonic(),
            Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Syscall | Mnemonic::Enclu
        ) || enclave
            .thunks
            .get()
            .is_some_and(|it| it.starts_at(registers.rip));
        if self.steps == 0 || ends_walk {
            counters.interrupts.add(1);
            return Turn::Exit(None);
        }
        registers.rflags |= rflags::TF;
        Turn::Run
    }
}

/// The fault that an instruction could take on a real machine, although it is sound. This also
/// counts the accesses that Intel's guidance on stale data forbids.
fn repairable_fault(
    enclave: &Enclave,
    instruction: &Instruction,
    mut registers: Registers,
) -> Option<Exception> {
    if instruction.has_rep_prefix() && registers.rcx == 0 {
        return None;
    }
    let (fs, gs, general) = (
        registers.fs,
        registers.gs,
        registers.in_order().map(|it| *it),
    );
    let value = |register: Register, _, _| match register {
        Register::FS => Some(fs as u64),
        Register::GS => Some(gs as u64),
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr64() => Some(general[register.number()] as u64),
        _ => None,
    };
    let (size, mut factory, mut fault) = (
        instruction.memory_size().size(),
        InstructionInfoFactory::new(),
        None,
    );
    for operand in factory.info(instruction).used_memory() {
        let access = match operand.access() {
            OpAccess::Read | OpAccess::CondRead => Access::Read,
            OpAccess::None | OpAccess::NoMemAccess => continue,
            _ => Access::Write,
        };
        let address = usize::try_from(operand.virtual_address(0, value)?).ok()?;
        if instruction.has_lock_prefix() && address % CACHE_LINE + size > CACHE_LINE {
            fault = Some(Exception::plain(vector::AC));
        } else if !enclave.contains(address) && is_canonical(address) {
            enclave
                .machine
                .counters
                .narrow_host_accesses
                .add((!(address | size).is_multiple_of(UNIT)).into());
            fault = Some(access.fault(address, 0));
        }
    }
    fault
}
