//! Signal numbers, and sets of them.

use core::fmt;
use core::ops::{BitAnd, BitOr, Not};

use bellows_abi::call::Ending;
use bellows_base::errno::Result;
use bellows_base::error;
use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const SIGNAL_COUNT: usize = linux::_NSIG as usize;

/// The standard signals, from 1 on.
const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                     CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// A number from 1 to 64.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Signal(u32);

impl Signal {
    pub const ALRM: Self = Self(linux::SIGALRM);
    pub const BUS: Self = Self(linux::SIGBUS);
    pub const CHLD: Self = Self(linux::SIGCHLD);
    pub const CONT: Self = Self(linux::SIGCONT);
    pub const FPE: Self = Self(linux::SIGFPE);
    pub const HUP: Self = Self(linux::SIGHUP);
    pub const ILL: Self = Self(linux::SIGILL);
    pub const INT: Self = Self(linux::SIGINT);
    pub const KILL: Self = Self(linux::SIGKILL);
    pub const PIPE: Self = Self(linux::SIGPIPE);
    pub const PROF: Self = Self(linux::SIGPROF);
    pub const QUIT: Self = Self(linux::SIGQUIT);
    pub const SEGV: Self = Self(linux::SIGSEGV);
    pub const STOP: Self = Self(linux::SIGSTOP);
    pub const TRAP: Self = Self(linux::SIGTRAP);
    pub const IO: Self = Self(linux::SIGIO);
    pub const TERM: Self = Self(linux::SIGTERM);
    pub const TSTP: Self = Self(linux::SIGTSTP);
    pub const TTIN: Self = Self(linux::SIGTTIN);
    pub const TTOU: Self = Self(linux::SIGTTOU);
    pub const WINCH: Self = Self(linux::SIGWINCH);
    pub const XCPU: Self = Self(linux::SIGXCPU);
    pub const VTALRM: Self = Self(linux::SIGVTALRM);

    pub fn new(number: u32) -> Result<Self> {
        match number {
            1..=linux::_NSIG => Ok(Self(number)),
            _ => Err(error!(EINVAL, "no such signal")),
        }
    }

    pub fn number(self) -> u32 {
        self.0
    }

    pub fn index(self) -> usize {
        self.0 as usize - 1
    }

    pub(super) fn is_realtime(self) -> bool {
        self.0 >= linux::SIGRTMIN
    }

    /// Death by this signal.
    pub fn ending(self) -> Ending {
        Ending::Killed(self.byte())
    }

    pub fn byte(self) -> u8 {
        self.0.to_le_bytes()[0]
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.split(' ').nth(self.index()) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// The kernel's `sigset_t`.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);
    /// Those that cannot be blocked, ignored or caught.
    pub const FIXED: Self = Self::of(&[linux::SIGKILL, linux::SIGSTOP]);
    pub const STOPS: Self = Self::of(&[
        linux::SIGSTOP,
        linux::SIGTSTP,
        linux::SIGTTIN,
        linux::SIGTTOU,
    ]);
    pub const IGNORED_BY_DEFAULT: Self = Self::of(&[
        linux::SIGCHLD,
        linux::SIGCONT,
        linux::SIGURG,
        linux::SIGWINCH,
    ]);
    pub const SYNCHRONOUS: Self = Self::of(&[
        linux::SIGSEGV,
        linux::SIGBUS,
        linux::SIGILL,
        linux::SIGTRAP,
        linux::SIGFPE,
        linux::SIGSYS,
    ]);

    /// Those that tell of a fault in the program.
    pub const CRASHES: Self = Self(Self::SYNCHRONOUS.0 | Self::of(&[linux::SIGABRT]).0);
    /// Those that leave a core file.
    pub const DUMPING: Self =
        Self(Self::CRASHES.0 | Self::of(&[linux::SIGQUIT, linux::SIGXCPU, linux::SIGXFSZ]).0);

    const fn of(numbers: &[u32]) -> Self {
        match numbers {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: Signal) -> bool {
        self & signal.into() != Self::EMPTY
    }

    pub fn iter(mut self) -> impl Iterator<Item = Signal> {
        core::iter::from_fn(move || {
            let signal = self.first()?;
            self = self & !Self::from(signal);
            Some(signal)
        })
    }

    /// The one to deliver first: the lowest of those that instructions raise, else the lowest.
    pub fn first(self) -> Option<Signal> {
        let set = [self & Self::SYNCHRONOUS, self]
            .into_iter()
            .find(|&set| set != Self::EMPTY)?;
        Some(Signal(set.0.trailing_zeros() + 1))
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self(1 << signal.index())
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
