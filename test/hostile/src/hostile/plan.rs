//! What a seed stands for: which misdeeds, and at which of their chances.

use fastrand::Rng;

macro_rules! misdeeds {
    ($($(#[$doc:meta])* $name:ident $chances:literal,)*) => {
        /// One way to misbehave.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Misdeed {
            $($(#[$doc])* $name,)*
        }

        /// Each misdeed, with the number of its chances among which the first is chosen. The
        /// numbers are a little under what a run of `test/programs/hostile.c` offers.
        const ALL: &[(Misdeed, u32)] = &[$((Misdeed::$name, $chances),)*];
    };
}

misdeeds! {
    /// Reports pages as served that nobody has read.
    FalseProgress 100,
    /// Sets or clears the worker's sleep flag.
    SleepFlag 100,
    /// Changes the parking words.
    ParkingWords 100,
    /// Fills the shared block with junk for a while.
    Scribble 200,
    StallWorker 200,
    KillWorker 200,
    /// Changes the number that any call returns, which may be a length.
    WrongResult 100,
    /// Lets a read return more than was asked for.
    LongRead 8,
    /// Fails any call, after serving it.
    WrongErrno 100,
    /// Changes the data that any call gives.
    WrongData 100,
    /// Returns from any call without serving it.
    SkipCall 100,
    /// Serves a call on another file or socket than the one that it names.
    WrongHandle 8,
    WrongNames 4,
    WrongClock 1,
    WrongCpuid 8,
    SkipTrim 4,
    SkipTracking 8,
    SkipRemoval 4,
    SkipRestriction 8,
    /// Says that it has too many mappings to close freed memory.
    RefuseClosing 4,
    /// Returns from the call that ends the run.
    ReturnFromEnd 1,
    /// Returns from the call that ends a thread, and denies that the thread is still there.
    ReturnFromEndThread 1,
    /// Starts a thread, and says that it could not.
    DenyThread 2,
    /// Enters on a TCS that is being made or removed.
    UnreadyTcs 2,
    /// Interrupts a thread that nobody asked it to.
    UnaskedInterrupt 200,
    /// Sets any bits in the word of forwarded signals.
    ForgedSignals 200,
    WrongResolver 1,
    /// Changes the bytes that a socket call is said to have moved, or an option's length.
    WrongCount 20,
    WrongAddress 6,
    WrongReadiness 30,
    ForgedEvents 16,
    /// Claims a posted call, and leaves junk in its slot for a while.
    StallCallWorker 1,
    UnaskedPages 200,
    UnaskedTrim 300,
    UnaskedRestriction 300,
    /// Puts new pages in the place of committed ones, for good.
    UnaskedRemoval 300,
    /// Puts new pages in the place of committed ones, and swaps them back and forth.
    SecondPage 300,
    /// Makes a program's pages fault, and repairs them before the enclave's handler runs.
    FaultProgram 200,
    /// The same, with the LibOS's pages.
    FaultLibos 300,
    /// Makes an entry that does not fit the thread's state.
    WrongEntry 200,
    /// Makes such an entry on another thread's TCS.
    WrongTcs 100,
    /// Enters the handler again, when the exception has been consumed.
    RepeatException 20,
    /// Interrupts the thread, and tells the handler that the kernel reported an exception.
    ForgedFault 300,
    /// Resumes without entering the handler.
    IgnoreException 20,
    /// Enters with DF and AC set, odd control words and junk in the registers.
    DirtyState 1,
    /// Offers a call block or a shared block that is not all in host memory.
    BlockInside 1,
    ImageInside 100,
    NonZeroBase 1,
    AlterManifest 1,
    AlterLibos 1,
    AlterImageBefore 1,
    AlterImageLater 300,
    /// Flips a bit in what a read of a store gives.
    AlterStoreBlock 2,
    /// Gives another block, of any store.
    SwapStoreBlock 2,
    /// Gives what a block held before it was rewritten.
    ReplayStoreBlock 1,
}

/// The most times that a misdeed is done. The host then relents, since it could stall any
/// enclave for ever.
const MAX_TIMES: u32 = 40;

/// When a misdeed is done.
pub(super) struct Schedule {
    pub(super) misdeed: Misdeed,
    /// The chances to let pass before the next time.
    wait: u32,
    gap: u32,
    pub(super) done: u32,
    times: u32,
}

impl Schedule {
    fn new((misdeed, chances): (Misdeed, u32), rng: &mut Rng) -> Self {
        let (gap, times) = match misdeed {
            Misdeed::DirtyState => (0, u32::MAX),
            Misdeed::ForgedEvents => (rng.u32(..3), rng.u32(1..4)),
            Misdeed::WrongResult | Misdeed::WrongErrno | Misdeed::WrongData | Misdeed::SkipCall => {
                (rng.u32(..4), rng.u32(1..8))
            }
            _ => (rng.u32(..=chances / 8), rng.u32(1..=MAX_TIMES)),
        };
        Self {
            misdeed,
            wait: rng.u32(..chances),
            gap,
            done: 0,
            times,
        }
    }

    /// Takes the very first chance.
    pub(super) fn hasten(&mut self) {
        self.wait = 0;
    }

    /// Counts a chance, and says whether to take it.
    pub(super) fn is_due(&mut self) -> bool {
        if self.wait > 0 || self.done == self.times {
            self.wait = self.wait.saturating_sub(1);
            return false;
        }
        self.wait = self.gap;
        self.done += 1;
        true
    }
}

/// One to three misdeeds. Consecutive seeds take each in turn as their first.
pub(super) fn of_seed(seed: u32, rng: &mut Rng) -> Vec<Schedule> {
    let mut chosen = vec![seed as usize % ALL.len()];
    for _ in 0..rng.u8(..4).saturating_sub(1) {
        chosen.push(rng.usize(..ALL.len()));
    }
    chosen.sort_unstable();
    chosen.dedup();
    let schedule = |index: usize| Schedule::new(ALL[index], rng);
    chosen.into_iter().map(schedule).collect()
}

/// The misdeeds in a list of names with commas between them.
pub(super) fn of_names(names: &str, rng: &mut Rng) -> Result<Vec<Schedule>, String> {
    let known = || ALL.iter().map(|(misdeed, _)| format!("{misdeed:?}"));
    let schedule = |name| match known().position(|known| known == name) {
        Some(index) => Ok(Schedule::new(ALL[index], rng)),
        None => Err(format!(
            "no misdeed is named {name:?}; choose from {}",
            known().collect::<Vec<_>>().join(",")
        )),
    };
    names.split(',').map(schedule).collect()
}
